"""The value function."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from acktr_tf.envs.vector.base import Observations
from acktr_tf.errors import UsageError
from acktr_tf.graphs import GraphFunction, NumpyFunction, VariableGroup
from acktr_tf.policies import networks
from acktr_tf.policies.encoders import get_input_specs
from acktr_tf.policies.policy import Policy, get_feature_shape, name_trunk_variables
from acktr_tf.policies.recurrence import RecurrentInput
from acktr_tf.policies.saved_trunk import SavedTrunk


class Critic:
    """A linear head on the policy's trunk and recurrent core, or on those of its own.

    Args:
        trunk: a separate trunk to use instead of a new one.
    """

    def __init__(self, policy: Policy, shared_trunk: bool, trunk: SavedTrunk | None = None) -> None:
        self._policy, self.trunk, self.core = policy, policy.trunk, policy.core
        if not shared_trunk:
            self.trunk = trunk or policy.create_trunk(for_critic=True)
            self.core = policy.create_core(self.trunk)
        self.head = networks.create_dense(1, gain=1.0, name="value")
        self.head.build(get_feature_shape(self.trunk, self.core))
        self.layers = [self.head]
        if not shared_trunk:
            self.layers = [self.trunk, *filter(None, [self.core]), self.head]
        own = {id(weight) for layer in self.layers for weight in layer.trainable_weights}
        if own & set(map(id, policy.weights)):
            raise UsageError(
                "network gave the actor and the critic the same layers. Build new ones at each "
                "call, or set shared_trunk."
            )
        self._head_weights = VariableGroup(self.head.weights)
        self._observation_specs = get_input_specs(policy.spaces.observations)
        self._predict = NumpyFunction(
            lambda *x: [self.compute_values(x, pad_singleton=True)[0]], self._observation_specs
        )
        self._unroll = GraphFunction(lambda x, state: [*self.compute_values(x, state, True)])
        self._unroll_by_length: dict[int, Callable[..., list[tf.Tensor]]] = {}

    def get_named_variables(self) -> dict[str, keras.Variable]:
        return name_trunk_variables("critic", *self.layers)

    def apply_head(self, features: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(self.head(features), axis=1)

    def compute_values(
        self,
        observations: Sequence[tf.Tensor],
        recurrent_input: RecurrentInput | None = None,
        pad_singleton: bool = False,
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Returns the head's outputs [batch], and the states as `Policy.compute_distribution`."""
        features = self._policy.compute_features(observations, pad_singleton, self.trunk)
        states = None
        if self.core:
            assert recurrent_input
            features, states = self.core.compute_features(features, recurrent_input)
        return self.apply_head(features), states

    def predict_values(self, observations: Observations) -> np.ndarray:
        """Calls `compute_values` on chunks, so that memory does not grow with the batch."""
        size = 128 if self._policy.spaces.has_image else 4096
        chunks = (
            [x[i : i + size] for x in observations] for i in range(0, len(observations[0]), size)
        )
        return np.concatenate([self._predict(*chunk)[0] for chunk in chunks])

    def predict_sequences(
        self, observations: Observations, state: np.ndarray, episode_starts: np.ndarray
    ) -> list[np.ndarray]:
        """Returns a recurrent critic's outputs and states. All but `state` is [time, envs, ...]."""
        if (length := len(episode_starts)) not in self._unroll_by_length:
            specs = RecurrentInput(
                tf.TensorSpec([None, state.shape[1]]), tf.TensorSpec([length, None], tf.bool)
            )
            self._unroll_by_length[length] = self._unroll.trace([self._observation_specs, specs])
        inputs = [*(x.reshape(-1, *x.shape[2:]) for x in observations), state, episode_starts]
        outputs = self._unroll_by_length[length](*map(tf.constant, inputs))
        return [x.numpy().reshape(*episode_starts.shape, *x.shape[1:]) for x in outputs]

    def rescale_outputs(self, scale: float, offset: float) -> None:
        """Changes the head so that each output y becomes `scale` · y + `offset`."""
        kernel, bias = self._head_weights.read()
        self._head_weights.assign([kernel * scale, bias * scale + offset])
