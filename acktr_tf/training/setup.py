"""Builds and restores the agent of a request."""

import contextlib
import json
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path

from acktr_tf.backend import limit_threads, tf  # isort: skip

import keras
import threadpoolctl

from acktr_tf.agents.base import Agent
from acktr_tf.agents.factory import create_agent
from acktr_tf.agents.reducer import SINGLE_LEARNER, CollectiveReducer
from acktr_tf.config import EVALUATION_SETTINGS, GRAPH_INPUTS, NETWORKS
from acktr_tf.graphs import share_graphs
from acktr_tf.inference.endpoints import create_endpoints
from acktr_tf.inference.trained_policy import TrainedPolicy
from acktr_tf.policies import networks, saved_trunk
from acktr_tf.policies.policy import Policy
from acktr_tf.runs import checkpoints, run_directory
from acktr_tf.runs.checkpoints import Checkpoint, TrainingState
from acktr_tf.training import memory_check, warm_start
from acktr_tf.training.communicator import Communicator
from acktr_tf.training.request import TrainingRequest

# These are read only by Python, or only give a variable its initial value.
_HOST_SETTINGS = {
    *("seed", "steps", "schedule_steps", "learning_rate", "head_gain", "initial_log_std"),
    *("gamma", "initial_gamma", "gae_lambda", "critic_lambda", "critic_learning_rate"),
    *EVALUATION_SETTINGS,
}


def create_device_scope(
    request: TrainingRequest, shard_count: int, device: str
) -> Callable[[], contextlib.AbstractContextManager[None]]:
    """Returns the context in which the agent is built and trained."""
    limit_threads(request.cores, shard_count)
    thread_pools = threadpoolctl.ThreadpoolController()

    @contextlib.contextmanager
    def use_device() -> Iterator[None]:
        # BLAS's idle threads spin, and would take the cores from the environments.
        with thread_pools.limit(limits=1, user_api="blas"), tf.device(device):
            yield

    return use_device


def build_agent(
    request: TrainingRequest,
    shard_count: int,
    device: str,
    state: TrainingState,
    communicator: Communicator | None,
) -> tuple[Agent, TrainedPolicy]:
    """Returns the agent, and a policy that reads its variables."""
    config, builder, spaces = request.learner_config, request.network, request.spaces
    reducer, num_envs = SINGLE_LEARNER, request.config.batch.num_envs
    if communicator:
        reducer = CollectiveReducer(communicator, num_envs, communicator.index, communicator.count)
    network = config.network
    if isinstance(builder, str) and builder not in NETWORKS:
        builder = networks.find_builder(builder)
    recurrent = config.recurrent
    cell = (recurrent.recurrent, recurrent.recurrent_size) if recurrent else ("none", 0)
    keras.utils.set_random_seed(config.run.seed)
    structure = _describe_structure(request, shard_count, device)
    with share_graphs(structure), memory_check.limit_variable_memory(config, spaces):
        policy = Policy(spaces, builder, network.head_gain, network.initial_log_std, True, *cell)
        memory_check.check_activation_memory(policy, config)
        agent = create_agent(policy, config, shard_count, request.cores, reducer)
        return agent, _create_policy_view(agent, request, state)


def _describe_structure(request: TrainingRequest, shard_count: int, device: str) -> Hashable:
    """Returns all that the agent's graphs can depend on. A custom network could depend on more."""
    # A collective refers to its own run's communicator.
    if request.config.network.network not in NETWORKS or request.num_learners > 1:
        return object()
    settings = {
        name: value != 0 if name.removeprefix("critic_") in GRAPH_INPUTS else value
        for name, value in request.config.settings.items()
        if name not in _HOST_SETTINGS
    }
    return json.dumps([settings, request.metadata["spaces"], shard_count, device])


def restore_agent(agent: Agent, request: TrainingRequest, checkpoint: Checkpoint | None) -> None:
    """Continues from `checkpoint` or, without one, from the run `init_from`, if any."""
    network, directory = request.config.network, request.directory
    if checkpoint and directory:
        checkpoint.restore(agent.get_named_variables())
        if network.network not in NETWORKS:
            saved_trunk.verify_trunk(agent.policy.trunk, directory / run_directory.NETWORK)
        checkpoints.discard_after(directory, checkpoint)
    elif source := request.metadata["init_from"]:
        variables = agent.get_model_variables()
        warm_start.load_initial_weights(Path(source), variables, network.shared_trunk)


def _create_policy_view(
    agent: Agent, request: TrainingRequest, state: TrainingState
) -> TrainedPolicy:
    value_scale = tf.Variable([0.0, 1.0], dtype=tf.float64, trainable=False)

    def synchronize() -> None:
        agent.wait_for_background_update()
        value_scale.assign(agent.estimator.variables["return_moments"].numpy()[1:])

    return TrainedPolicy(
        lambda: request.metadata | {"trained_steps": state.steps},
        create_endpoints(agent.policy, lambda: (agent.critic, value_scale)),
        request.config.run.seed,
        synchronize,
        request.env_arguments,
    )
