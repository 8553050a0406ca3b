"""The policy: maps raw observations to a distribution over actions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras

from acktr_tf.backend import tf, tfd
from acktr_tf.envs.spaces import Spaces
from acktr_tf.policies import networks
from acktr_tf.policies.encoders import Encoder
from acktr_tf.policies.heads import MASKED_LOGIT, CategoricalHead, GaussianHead
from acktr_tf.policies.recurrence import RecurrentCore, RecurrentInput
from acktr_tf.policies.saved_trunk import SavedTrunk


class PolicyOutput(NamedTuple):
    """`distribution` has `parameters` [batch, n], which the head computed from `features`.

    `states` is a recurrent policy's state after each step, [batch, state size].
    """

    distribution: tfd.Distribution
    parameters: tf.Tensor
    features: tf.Tensor
    states: tf.Tensor | None


class Policy(keras.layers.Layer):
    """Encoders, a trunk, optionally a recurrent core, and a head.

    Args:
        network: the name of one of our networks, or the user's, as its function or its graph.
        use_xla: whether the encoders may use XLA, which an export cannot rely on.
        cell, cell_size: the recurrent core's type (none, gru or lstm) and its number of units.

    Attributes:
        network_names: the network that reads each component of the observation.
        is_mlp: whether XLA should compile it. It makes convolutions three times slower.
    """

    def __init__(
        self,
        spaces: Spaces,
        network: str | networks.NetworkBuilder | SavedTrunk,
        head_gain: float = 1.0,
        initial_log_std: float = 0.0,
        use_xla: bool = False,
        cell: str = "none",
        cell_size: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        # A closure, or Keras would track a user's builder that is a layer.
        self.spaces, self._get_network = spaces, lambda: network
        # A mask that is not part of the observation comes last, and is no input of the trunk.
        specs = [spec for spec in spaces.observations if not spec.is_separate_mask]
        self.encoders = [Encoder(spec, callable(network), use_xla) for spec in specs]
        self.network_names = [
            "your own" if callable(network) else networks.choose_network(network, encoder)
            for encoder in self.encoders
        ]
        self.is_mlp = set(self.network_names) <= set(networks.MLP_UNITS)
        self.trunk = self.create_trunk(for_critic=False)
        self._cell = cell, cell_size
        self.core = self.create_core(self.trunk)
        self.state_size = self.core.state_size if self.core else 0
        self.max_batch_size = networks.compute_max_batch_size(self.trunk)
        if spaces.action.kind == "discrete":
            self.head = CategoricalHead(spaces.action, head_gain)
        else:
            self.head = GaussianHead(spaces.action, head_gain, initial_log_std)
        self.head.build(get_feature_shape(self.trunk, self.core))
        self.built = True

    def split_inputs(self, inputs: Sequence[tf.Tensor]) -> tuple[Any, RecurrentInput | None]:
        """Splits the flat inputs of one step: the observation's components, then any state."""
        return (inputs[:-1], RecurrentInput(inputs[-1])) if self.core else (inputs, None)

    def compute_distribution(
        self,
        observations: Sequence[tf.Tensor],
        recurrent_input: RecurrentInput | None = None,
        pad_singleton: bool = False,
    ) -> PolicyOutput:
        """Returns π(· | s). Acting, the loss, the Fisher, the KL and the export all call this."""
        features, states = self.compute_features(observations, pad_singleton), None
        if self.core:
            assert recurrent_input
            features, states = self.core.compute_features(features, recurrent_input)
        parameters = self.head(features)
        if (index := self.spaces.mask_index) is not None:
            # Inside the parameters, the mask also holds for the old policy of a ratio or a KL.
            parameters = tf.where(observations[index], parameters, MASKED_LOGIT)
        return PolicyOutput(self.head.create_distribution(parameters), parameters, features, states)

    def compute_features(
        self,
        observations: Sequence[tf.Tensor],
        pad_singleton: bool = False,
        trunk: keras.Model | None = None,
    ) -> tf.Tensor:
        """Returns a trunk's output, [batch, features].

        Args:
            observations: the raw values of each component, [batch, ...].
            pad_singleton: repeat a batch of one image, which oneDNN convolves forty times more
                slowly than a batch of two.
            trunk: by default, the policy's own.
        """
        trunk, size = trunk or self.trunk, observations[0].shape[0] or 0
        if size > self.max_batch_size:
            halves = [x[: size // 2] for x in observations], [x[size // 2 :] for x in observations]
            return tf.concat([self.compute_features(x, trunk=trunk) for x in halves], axis=0)
        if pad_singleton and self.spaces.has_image:
            count = tf.shape(observations[0])[0]
            padding = tf.cast(tf.equal(count, 1), tf.int32)
            padded = [tf.concat([x, x[:padding]], axis=0) for x in observations]
            return self.compute_features(padded, trunk=trunk)[:count]
        return trunk([encode(x) for encode, x in zip(self.encoders, observations, strict=False)])

    def create_trunk(self, for_critic: bool) -> keras.Model:
        inputs = [
            keras.Input(encoder.encoded_shape, dtype=encoder.encoded_dtype, name=encoder.spec.name)
            for encoder in self.encoders
        ]
        network = self._get_network()
        if isinstance(network, SavedTrunk):
            return network
        if callable(network):
            return networks.build_user_trunk(network, inputs)
        return networks.build_standard_trunk(inputs, self.network_names, for_critic)

    def create_core(self, trunk: keras.Model) -> RecurrentCore | None:
        cell, size = self._cell
        return None if cell == "none" else RecurrentCore(cell, size, trunk.output_shape[-1])

    def get_named_variables(self) -> dict[str, keras.Variable]:
        """Returns the variables under their keys in a checkpoint."""
        named = {f"policy/normalizers/{e.spec.name}": w for e in self.encoders for w in e.weights}
        named |= name_trunk_variables("policy/trunk", self.trunk)
        named |= networks.name_variables("policy/core", [self.core] if self.core else [])
        return named | networks.name_variables("policy/head", [self.head])


def get_feature_shape(trunk: keras.Model, core: RecurrentCore | None) -> tuple[None, int]:
    return None, core.output_size if core else trunk.output_shape[-1]


def name_trunk_variables(group: str, trunk: Any, *layers: keras.Layer) -> dict[str, keras.Variable]:
    """Returns the weights of `trunk`, and then those of `layers`, under their keys in `group`."""
    if isinstance(trunk, SavedTrunk):
        weights = [*trunk.weights, *(weight for layer in layers for weight in layer.weights)]
        return dict(zip(trunk.weight_names, weights, strict=False))
    return networks.name_variables(group, [trunk, *layers])
