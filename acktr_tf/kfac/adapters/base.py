"""The interface between a Keras layer and its Kronecker block.

An adapter hooks into its layer only while statistics are computed. The model stays plain Keras,
so inference, saving and export have no overhead, and layers can be nested at any depth.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from acktr_tf.errors import UsageError
from acktr_tf.kfac.config import KfacConfig
from acktr_tf.kfac.patching import intercept_method, replace_attributes


class LayerCall(NamedTuple):
    """The input and the pre-activations of one call of a layer."""

    inputs: tf.Tensor
    preactivations: tf.Tensor


class LayerAdapter:
    """Presents a layer as s = aW, with a and s as [batch, positions, features].

    The layer's trainable weights are a kernel [..., outputs] and then, optionally, a bias
    [outputs]. Its `call` returns s, or `layer.activation(s)` if it has that attribute.

    Attributes:
        variables: the weights that form the rows of W, each reshaped to [-1, outputs].
        input_size: the row count of W, including the bias's row.
        output_size: the column count of W.
        name: distinguishes the blocks of a layer that has several.
        block_version: the lowest `KfacConfig.block_version` that uses this adapter.
        has_one_hot_inputs: whether A is diagonal.
        omits_positions_without_gradient: whether A omits positions where g = 0, as masked ones.
        requires_recorded_calls: whether a layer that cannot be recorded is rejected. If not, its
            factors are estimated from the gradient of its weights.
    """

    name = ""
    block_version = 1
    has_one_hot_inputs = False
    omits_positions_without_gradient = False
    requires_recorded_calls = True

    def __init__(self, layer: keras.Layer, config: KfacConfig = KfacConfig()) -> None:  # noqa: B008
        self.layer, self.config = layer, config
        self.variables: list[keras.Variable] = self.select_variables()
        self.has_bias = self.variables[-1].ndim == 1
        self.output_size: int = self.variables[0].shape[-1]
        self.input_size = sum(math.prod(variable.shape[:-1]) for variable in self.variables)

    @classmethod
    def supports_layer(cls, layer: keras.Layer) -> bool:
        """Returns whether this instance of the layer class gets a Kronecker block."""
        return bool(layer.trainable_weights)

    def select_variables(self) -> list[keras.Variable]:
        """Returns the weights in W. The layer's other weights get diagonal blocks."""
        return self.layer.trainable_weights

    def split_blocks(self) -> list[LayerAdapter]:
        """Returns an adapter for each of the layer's blocks. All read this one's recorded calls."""
        return [self]

    def join_weights(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        """Returns tensors shaped like `variables` as one matrix shaped like W."""
        column_count = self.variables[0].shape[-1]
        return tf.concat([tf.reshape(x, [-1, column_count]) for x in tensors], axis=0)

    def split_weights(self, matrix: tf.Tensor) -> list[tf.Tensor]:
        """Inverts `join_weights`. Entries that belong to another block are zero."""
        parts = tf.split(matrix, [math.prod(variable.shape[:-1]) for variable in self.variables])
        return [tf.reshape(part, v.shape) for part, v in zip(parts, self.variables, strict=True)]

    def extract_kernel_inputs(self, inputs: tf.Tensor) -> tf.Tensor:
        """Returns what the kernel multiplies, [batch, ..., kernel rows], from the layer's input."""
        return inputs

    def arrange_outputs(self, outputs: tf.Tensor) -> tf.Tensor:
        """Returns a tensor shaped like the layer's output as [batch, ..., outputs]."""
        return outputs

    def compute_activations(self, inputs: tf.Tensor) -> tf.Tensor:
        """Returns a, [batch, positions, input_size], with a 1 appended for the bias."""
        features = self.extract_kernel_inputs(tf.cast(inputs, self.variables[0].dtype))
        features = self._flatten_positions(features, self.input_size - self.has_bias, "inputs")
        if not self.has_bias:
            return features
        ones = tf.ones([*tf.unstack(tf.shape(features)[:2]), 1], features.dtype)
        return tf.concat([features, ones], axis=-1)

    def compute_gradients(self, preactivation_gradients: tf.Tensor) -> tf.Tensor:
        """Returns g, the gradient with respect to s, [batch, positions, output_size]."""
        gradients = self.arrange_outputs(tf.cast(preactivation_gradients, self.variables[0].dtype))
        return self._flatten_positions(gradients, self.output_size, "outputs")

    @contextlib.contextmanager
    def record_calls(self, cached: tf.Tensor | None = None) -> Iterator[list[LayerCall]]:
        """Yields a list that receives each call of the layer.

        Args:
            cached: pre-activations for the layer to use instead of those that it computes.
        """
        calls: list[LayerCall] = []
        identity = keras.activations.linear

        def record_call(call: Callable, inputs: tf.Tensor, *args: Any, **kwargs: Any) -> tf.Tensor:
            with replace_attributes(self.layer, activation=identity):
                calls.append(LayerCall(inputs, call(inputs, *args, **kwargs)))
            activation = getattr(self.layer, "activation", None) or identity
            return activation(calls[-1].preactivations if cached is None else cached)

        with intercept_method(self.layer, "call", record_call):
            yield calls

    def _flatten_positions(self, x: tf.Tensor, feature_count: int, name: str) -> tf.Tensor:
        if x.shape[-1] not in (feature_count, None):
            raise UsageError(
                f"{type(self).__name__} gives layer {self.layer.name!r} {x.shape[-1]} {name} at "
                f"each position, but the layer's trainable weights have {feature_count}."
            )
        return tf.reshape(x, [tf.shape(x)[0], -1, feature_count])
