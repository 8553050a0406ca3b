"""Builds the agent and the learners that a config names."""

import functools

from acktr_tf.agents.a2c import A2C, FirstOrderLearner
from acktr_tf.agents.acktr import ACKTR, KfacLearner
from acktr_tf.agents.base import Agent
from acktr_tf.agents.learner import Learner
from acktr_tf.agents.losses import Objective
from acktr_tf.agents.reducer import SINGLE_LEARNER, Reducer
from acktr_tf.agents.trpo import TrpoLearner
from acktr_tf.config import AdamConfig, Config, KfacLearnerConfig, TrpoConfig
from acktr_tf.policies.policy import Policy

AGENTS: dict[str, type[Agent]] = {"acktr": ACKTR, "a2c": A2C, "trpo": A2C, "npg": A2C}


def create_agent(
    policy: Policy,
    config: Config,
    shard_count: int = 1,
    cores: int = 1,
    reducer: Reducer = SINGLE_LEARNER,
) -> Agent:
    # The inversions can run during a rollout, which needs the other half of the cores.
    create = functools.partial(create_learner, inversion_thread_count=max(cores // 2, 1))
    return AGENTS[config.run.algo](policy, config, create, shard_count, reducer)


def create_learner(
    objective: Objective, config: Config, inversion_thread_count: int = 1
) -> Learner:
    """Returns the learner of the actor or shared trunk, or that of a separate critic."""
    learner_config = config.actor if objective.trains_actor else config.critic
    if isinstance(learner_config, TrpoConfig):
        return TrpoLearner(objective, learner_config, has_line_search=config.run.algo == "trpo")
    if isinstance(learner_config, KfacLearnerConfig):
        # The critic's whole update is deferred, so it needs no thread for its inverses.
        is_background = config.background_inverses and objective.trains_actor
        # Negative seeds are apart from the stream that draws the actions.
        seed = -1 - config.run.seed
        return KfacLearner(objective, learner_config, seed, is_background, inversion_thread_count)
    assert isinstance(learner_config, AdamConfig)
    return FirstOrderLearner(objective, learner_config)
