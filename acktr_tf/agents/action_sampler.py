"""Samples the actions of a rollout."""

import contextlib
import threading

import numpy as np

from acktr_tf.agents.activation_cache import ActivationCache
from acktr_tf.backend import tf
from acktr_tf.data.trajectory import PolicyStep
from acktr_tf.envs.vector.base import Observations
from acktr_tf.errors import TrainingError
from acktr_tf.graphs import SEED_SPEC, NumpyFunction
from acktr_tf.policies.critics import Critic
from acktr_tf.policies.encoders import get_input_specs
from acktr_tf.policies.policy import Policy


class ActionSampler:
    """An `ActionSource` for the collector.

    Args:
        shared_critic: a critic on the policy's trunk, whose outputs then cost almost nothing.
        pad_singleton: whether a call can have a batch of size 1.
    """

    def __init__(
        self,
        policy: Policy,
        shared_critic: Critic | None,
        cache: ActivationCache | None,
        seed: int,
        pad_singleton: bool,
    ) -> None:
        def sample_actions(seed: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
            with contextlib.ExitStack() as stack:
                records = stack.enter_context(cache.record_calls()) if cache else []
                output = policy.compute_distribution(*policy.split_inputs(inputs), pad_singleton)
            raw_actions = output.distribution.sample(seed=seed)
            values = [shared_critic.apply_head(output.features)] if shared_critic else []
            cached = [call.preactivations for (call,) in records]
            if pad_singleton:
                cached = [x[: tf.shape(raw_actions)[0]] for x in cached]
            actions = policy.head.convert_to_action(raw_actions)
            state = [output.states] if policy.core else []
            return [actions, raw_actions, output.parameters, *values, *state, *cached]

        signature = [SEED_SPEC, *get_input_specs(policy.spaces.observations)]
        signature += [tf.TensorSpec([None, policy.state_size])] if policy.core else []
        self._function = NumpyFunction(sample_actions, signature, policy.is_mlp)
        self._device, self._thread_id = policy.head.weights[0].value.device, threading.get_ident()
        self._seed, self.state_size = seed, policy.state_size
        self._fields = ["actions", "raw_actions", "distribution_parameters"]
        self._fields += ["values"] * bool(shared_critic) + ["state"] * bool(policy.core)

    def __call__(self, index: int, observations: Observations, *state: np.ndarray) -> PolicyStep:
        seed = np.array([self._seed, index % 2**31], np.int32)
        # A shard's thread does not inherit the device scope. Entering one would slow a small MLP.
        has_scope = threading.get_ident() == self._thread_id
        with contextlib.nullcontext() if has_scope else tf.device(self._device):
            tensors = self._function.compute_tensors(seed, *observations, *state)
        arrays = {name: x.numpy() for name, x in zip(self._fields, tensors, strict=False)}
        if not np.isfinite(arrays["distribution_parameters"]).all():
            raise TrainingError("The policy's output is not finite. Check the network's layers.")
        return PolicyStep(**arrays, cached_preactivations=tensors[len(arrays) :])
