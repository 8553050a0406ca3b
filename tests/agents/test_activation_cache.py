import contextlib

import numpy as np
import pytest
import sample_envs
from gymnasium.spaces import Box, Discrete
from helpers import create_config, create_policy

from acktr_tf.agents.factory import create_agent
from acktr_tf.agents.losses import Objective
from acktr_tf.data.collector import Collector
from acktr_tf.envs.env_config import resolve_env
from acktr_tf.envs.vector.sync import SyncVectorEnv


@pytest.mark.parametrize(("shared_trunk", "sizes"), [(True, [3, 2]), (False, [2, 1])])
def test_the_gradient_from_the_rollouts_activations_equals_the_plain_one(shared_trunk, sizes):
    space = Box(0, 255, (12, 12, 2), np.uint8, seed=0)
    pictures = [space.sample(), space.sample()]
    env_config = resolve_env(lambda: sample_envs.Bandit(space, pictures, Discrete(2), [0, 1]))
    config = create_config(
        "pixels", algo="a2c", num_envs=sum(sizes), rollout_steps=9, shared_trunk=shared_trunk
    )
    policy = create_policy(space, Discrete(2))
    with contextlib.closing(create_agent(policy, config, shard_count=2)) as agent:
        shards = [SyncVectorEnv(env_config, size) for size in sizes]
        collector = Collector(shards, agent.sample_actions, 9, np.arange(sum(sizes)))
        batch = agent.compute_training_batch(collector.collect_trajectory(0), 0)[0].steps
    assert len(batch.cached_preactivations) == 3
    plain = Objective(policy, agent.critic if shared_trunk else None, config.loss)
    gradients = agent.actor_learner.objective.compute_gradients(batch)
    for actual, expected in zip(gradients, plain.compute_gradients(batch), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())
