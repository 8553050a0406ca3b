"""Counts what a network will allocate, so that one too large is rejected in time."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from acktr_tf.backend import tf
from acktr_tf.config import Config
from acktr_tf.envs.spaces import Spaces
from acktr_tf.policies.policy import Policy
from acktr_tf.training import resources

# A variable itself, and its gradient, snapshot and checkpoint, which can exist together.
_COPIES = 4


@contextlib.contextmanager
def limit_variable_memory(config: Config, spaces: Spaces) -> Iterator[None]:
    """Checks each variable that is created in this context before its initializer runs."""
    available, total = (
        resources.get_available_bytes(),
        resources.estimate_rollout_bytes(config, spaces),
    )
    graph = tf.Graph()

    def create_variable(next_creator: Callable[..., tf.Variable], **kwargs: Any) -> tf.Variable:
        nonlocal total
        if callable(initializer := kwargs["initial_value"]):
            with graph.as_default():
                value = initializer()
            total += _COPIES * value.shape.num_elements() * value.dtype.size
            resources.require_memory(
                total,
                available,
                f"The network, up to its {kwargs['name']} of shape {value.shape},",
                "Use a smaller network or observation, or a lower max_factor_size.",
            )
        return next_creator(**kwargs)

    with tf.variable_creator_scope(create_variable):
        yield


def check_activation_memory(policy: Policy, config: Config) -> None:
    """Checks the intermediate results of the largest pass through the network."""
    features = tf.function(policy.trunk.call, autograph=False)
    graph = features.get_concrete_function(
        [tf.TensorSpec(x.shape, x.dtype) for x in policy.trunk.inputs]
    ).graph
    shapes = [x.shape for op in graph.get_operations() for x in op.outputs if x.shape.rank]
    float_count = sum(shape[1:].num_elements() or 0 for shape in shapes if shape[0] is None)
    learners = filter(None, (config.actor, config.critic))
    minibatches = min(getattr(learner, "minibatches", 1) for learner in learners)
    step_count = max(
        config.batch.size // minibatches, config.fisher_sample_size * config.sequence_length
    )
    resources.require_memory(
        4 * float_count * step_count + resources.estimate_rollout_bytes(config, policy.spaces),
        resources.get_available_bytes(),
        f"A gradient on {step_count:,} steps",
        "Lower num_envs or rollout_steps, or raise minibatches and critic_minibatches.",
    )
