"""The adapter of Keras' SimpleRNN, GRU and LSTM. Time steps are positions (Martens et al. 2018)."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import layers

from acktr_tf.kfac.adapters.base import LayerAdapter, LayerCall
from acktr_tf.kfac.adapters.recurrent_loop import RecurrentLoop
from acktr_tf.kfac.config import KfacConfig
from acktr_tf.kfac.patching import intercept_method
from acktr_tf.kfac.registry import register_adapter

_KERAS_LOOPS = layers.RNN.inner_loop, layers.GRU.inner_loop, layers.LSTM.inner_loop


@register_adapter(layers.RNN)
@register_adapter(layers.SimpleRNN)
@register_adapter(layers.GRU)
@register_adapter(layers.LSTM)
class RecurrentAdapter(LayerAdapter):
    """A step computes sₜ = [xₜ, hₜ₋₁, 1] W, where W stacks both kernels and the bias."""

    block_version = 2
    requires_recorded_calls = False
    omits_positions_without_gradient = True

    @classmethod
    def supports_layer(cls, layer: keras.Layer) -> bool:
        names = [variable.name for variable in layer.trainable_weights]
        return (
            type(layer.cell) in (layers.SimpleRNNCell, layers.GRUCell, layers.LSTMCell)
            and type(layer).inner_loop in _KERAS_LOOPS
            and names == ["kernel", "recurrent_kernel", "bias"][: 2 + layer.cell.use_bias]
        )

    def split_blocks(self) -> list[LayerAdapter]:
        if isinstance(self.layer.cell, layers.GRUCell):
            return [GruBlockAdapter(self.layer, self.config, index) for index in range(2)]
        return [self]

    @contextlib.contextmanager
    def record_calls(self, cached: tf.Tensor | None = None) -> Iterator[list[LayerCall]]:
        calls: list[LayerCall] = []
        with intercept_method(self.layer, "inner_loop", functools.partial(self._run_loop, calls)):
            yield calls

    def _run_loop(self, calls: list[LayerCall], _: Any, *args: Any, **kwargs: Any) -> Any:
        loop = RecurrentLoop(self.layer, *args, **kwargs)
        calls.append(LayerCall(loop.compute_kernel_inputs(), loop.preactivations))
        return loop.compute_outputs()


class GruBlockAdapter(RecurrentAdapter):
    """One of a GRU's two blocks. Its reset gate r keeps it from being a single product.

    With `reset_after`, the blocks are [x, 1] W and [h, 1] U. Without it, they are the columns of
    the two gates, which multiply [x, h, 1], and those of the candidate, for [x, r ⊙ h, 1].
    """

    def __init__(self, layer: keras.Layer, config: KfacConfig, index: int) -> None:
        super().__init__(layer, config)
        cell, self._index = layer.cell, index
        units, feature_count = cell.units, cell.kernel.shape[0]
        self._stacked_shape = self.input_size, self.output_size
        rows = list(range(self.input_size))
        if cell.reset_after:
            self.name = ("input", "recurrent")[index]
            kernel_rows = rows[:feature_count], rows[feature_count : feature_count + units]
            self._rows = kernel_rows[index] + rows[feature_count + units + index :][:1]
            self._columns = range(3 * units)
        else:
            self.name = ("gates", "candidate")[index]
            self._rows = rows
            self._columns = (range(2 * units), range(2 * units, 3 * units))[index]
        self.has_bias = cell.use_bias
        self.input_size, self.output_size = len(self._rows), len(self._columns)

    def compute_activations(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        return super().compute_activations(inputs[self._index])

    def arrange_outputs(self, outputs: tf.Tensor) -> tf.Tensor:
        size = self.output_size
        return outputs[..., -size:] if self._index else outputs[..., :size]

    def join_weights(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        stacked = super().join_weights(tensors)
        return tf.gather(stacked, self._rows)[:, self._columns.start : self._columns.stop]

    def split_weights(self, matrix: tf.Tensor) -> list[tf.Tensor]:
        padding = self._columns.start, self._stacked_shape[1] - self._columns.stop
        indices, rows = [[row] for row in self._rows], tf.pad(matrix, [(0, 0), padding])
        return super().split_weights(tf.scatter_nd(indices, rows, self._stacked_shape))
