"""The adapter of `keras.layers.EinsumDense`, and so of the projections in attention layers."""

import math
import re
from collections.abc import Sequence

import keras
import tensorflow as tf

from acktr_tf.kfac.adapters.base import LayerAdapter
from acktr_tf.kfac.config import KfacConfig
from acktr_tf.kfac.registry import register_adapter


@register_adapter(keras.layers.EinsumDense)
class EinsumDenseAdapter(LayerAdapter):
    """The kernel's contracted axes are W's rows, and its other axes are W's columns.

    The output's remaining axes are positions. The bias is a row of W if it spans exactly the
    columns, and otherwise gets a diagonal block.
    """

    block_version = 2
    requires_recorded_calls = False

    def __init__(self, layer: keras.Layer, config: KfacConfig) -> None:
        self._inputs, self._kernel, self._outputs = _split_equation(layer)
        self._rows = "".join(axis for axis in self._kernel if axis not in self._outputs)
        self._columns = "".join(axis for axis in self._outputs if axis in self._kernel)
        self._positions = "".join(axis for axis in self._outputs if axis not in self._kernel)
        super().__init__(layer, config)
        sizes = dict(zip(self._kernel, self.variables[0].shape, strict=True))
        self._arranged_shape = [sizes[axis] for axis in self._rows + self._columns]
        self.has_bias = len(self.variables) == 2
        self.output_size = math.prod(sizes[axis] for axis in self._columns)
        self.input_size = math.prod(sizes[axis] for axis in self._rows) + self.has_bias

    @classmethod
    def supports_layer(cls, layer: keras.Layer) -> bool:
        inputs, kernel, outputs = _split_equation(layer)
        names = [variable.name for variable in layer.trainable_weights]
        # A kernel axis that is in both the input and the output selects one of several matrices.
        is_one_matrix = all((axis in inputs) != (axis in outputs) for axis in kernel)
        return names in (["kernel"], ["kernel", "bias"]) and is_one_matrix

    def select_variables(self) -> list[keras.Variable]:
        is_bias_a_row = set(self.layer.bias_axes or "") == set(self._columns)
        return self.layer.trainable_weights[: 1 + is_bias_a_row]

    def extract_kernel_inputs(self, inputs: tf.Tensor) -> tf.Tensor:
        arranged = tf.einsum(f"{self._inputs}->{self._positions}{self._rows}", inputs)
        return tf.reshape(arranged, [1, -1, self.input_size - self.has_bias])

    def arrange_outputs(self, outputs: tf.Tensor) -> tf.Tensor:
        arranged = tf.einsum(f"{self._outputs}->{self._positions}{self._columns}", outputs)
        return tf.reshape(arranged, [1, -1, self.output_size])

    def join_weights(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        kernel = tf.einsum(f"{self._kernel}->{self._rows}{self._columns}", tensors[0])
        return tf.concat([tf.reshape(x, [-1, self.output_size]) for x in (kernel, *tensors[1:])], 0)

    def split_weights(self, matrix: tf.Tensor) -> list[tf.Tensor]:
        kernel = tf.reshape(matrix[: self.input_size - self.has_bias], self._arranged_shape)
        biases = [tf.reshape(matrix[-1], bias.shape) for bias in self.variables[1:]]
        return [tf.einsum(f"{self._rows}{self._columns}->{self._kernel}", kernel), *biases]


def _split_equation(layer: keras.Layer) -> list[str]:
    """Returns the subscripts of the input, the kernel and the output."""
    return re.split(",|->", layer.equation)
