"""The functions of a trained policy, which `TrainedPolicy` calls and an export stores."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from acktr_tf.backend import tf
from acktr_tf.envs.spaces import ArraySpec, Spaces
from acktr_tf.graphs import SEED_SPEC
from acktr_tf.policies.critics import Critic
from acktr_tf.policies.encoders import get_input_specs
from acktr_tf.policies.policy import Policy, PolicyOutput

Outputs = dict[str, tf.Tensor]
UNPADDED = "unpadded"
"""The key of `serving_default` for other runtimes, where padding one image doubles the work."""


class Endpoint(NamedTuple):
    """A TensorFlow function that returns named tensors, and its named inputs."""

    function: Callable[..., Outputs]
    signature: list[tf.TensorSpec]


def get_signatures(spaces: Spaces, state_size: int) -> dict[str, list[tf.TensorSpec]]:
    """Returns each endpoint's inputs: its own, the observation's components, and any state."""
    state = ArraySpec("state", [], "box", [state_size], "float32", [], [])
    # First, so that a component of the same name is the one that gets a suffix.
    own = [state] * bool(state_size)
    specs = get_input_specs([*own, *spaces.observations, spaces.action])
    inputs = specs[len(own) : -1] + specs[: len(own)]
    return {
        "serving_default": inputs,
        UNPADDED: inputs,
        "sample_with_seed": [SEED_SPEC, *inputs],
        "log_probs": [specs[-1], *inputs],
        "values": inputs,
    }


def create_endpoints(
    policy: Policy, get_critic: Callable[[], tuple[Critic, Any]] | None
) -> dict[str, Endpoint]:
    """Returns the endpoints by name. Those of a recurrent policy also output the next `state`.

    Args:
        get_critic: returns the critic, and the mean and scale [2] of its outputs.
    """

    def compute_output(inputs: Sequence[tf.Tensor], pad_singleton: bool = True) -> PolicyOutput:
        return policy.compute_distribution(*policy.split_inputs(inputs), pad_singleton)

    def add_state(state: tf.Tensor | None, **outputs: tf.Tensor) -> Outputs:
        return outputs if state is None else outputs | {"state": state}

    def compute_mode(inputs: Sequence[tf.Tensor], pad_singleton: bool) -> Outputs:
        output = compute_output(inputs, pad_singleton)
        action = policy.head.convert_to_action(output.distribution.mode(), prefer_float32=True)
        return add_state(output.states, action=action)

    def sample_actions(seed: tf.Tensor, *inputs: tf.Tensor) -> Outputs:
        output = compute_output(inputs)
        action = policy.head.convert_to_action(
            output.distribution.sample(seed=seed), prefer_float32=True
        )
        return add_state(output.states, action=action)

    def compute_log_probs(action: tf.Tensor, *inputs: tf.Tensor) -> Outputs:
        output = compute_output(inputs)
        log_prob = policy.head.compute_action_log_probs(output.distribution, action)
        return add_state(output.states, log_prob=log_prob)

    def compute_values(*inputs: tf.Tensor) -> Outputs:
        assert get_critic
        with tf.init_scope():
            critic, moments = get_critic()
        outputs, states = critic.compute_values(*policy.split_inputs(inputs), pad_singleton=True)
        mean, scale = tf.unstack(tf.cast(moments, tf.float32))
        return add_state(states, value=mean + scale * outputs)

    functions: dict[str, Callable[..., Outputs]] = {
        "serving_default": lambda *inputs: compute_mode(inputs, pad_singleton=True),
        UNPADDED: lambda *inputs: compute_mode(inputs, pad_singleton=False),
        "sample_with_seed": sample_actions,
        "log_probs": compute_log_probs,
        **({"values": compute_values} if get_critic else {}),
    }
    signatures = get_signatures(policy.spaces, policy.state_size)
    return {name: Endpoint(function, signatures[name]) for name, function in functions.items()}
