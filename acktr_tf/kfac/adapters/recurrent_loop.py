"""The time loop of Keras' recurrent layers, with its pre-activations outside the loop.

A gradient tape cannot reach a tensor inside Keras' own `tf.while_loop` or cuDNN kernel. Here the
input's term of every step is computed at once, and its gradient is that of the pre-activations.
"""

from typing import Any

import keras
import tensorflow as tf
from keras import layers


class RecurrentLoop:
    """Takes a layer and the arguments of its `inner_loop`, and runs the loop, time-major.

    Attributes:
        preactivations: xW + b, [time, batch, gates × units]. For a GRU with `reset_after`, the
            recurrent bias follows on the last axis, for the gradient with respect to hU.
    """

    def __init__(
        self,
        layer: keras.Layer,
        sequences: tf.Tensor,
        initial_state: list[tf.Tensor],
        mask: Any,
        training: bool = False,
    ) -> None:
        self._layer, self._cell = layer, (cell := layer.cell)
        self._x = self._arrange_by_time(tf.cast(sequences, cell.compute_dtype))
        mask = keras.tree.flatten(mask)[0]
        if mask is not None:
            mask = tf.reshape(tf.cast(mask, tf.bool), [*tf.unstack(tf.shape(sequences)[:2]), 1])
        self._mask = None if mask is None else self._arrange_by_time(mask)
        self._input_dropout = cell.get_dropout_mask(self._x[0]) if training else None
        self._state_dropout = (
            cell.get_recurrent_dropout_mask(initial_state[0]) if training else None
        )

        kernel, self._recurrent_kernel, *bias = (tf.cast(w, self._x.dtype) for w in cell.weights)
        biases = tf.reshape(bias[0], [-1, kernel.shape[1]]) if bias else tf.zeros_like(kernel[:1])
        s = _multiply_with_dropout(self._x, self._input_dropout, kernel) + biases[0]
        if getattr(cell, "reset_after", False):
            s = tf.concat([s, tf.broadcast_to(biases[-1], tf.shape(s))], axis=-1)
        self.preactivations = s

        steps = [s] if self._mask is None else [s, self._mask]
        self._states = tf.scan(self._run_masked_step, steps, list(initial_state))
        self._previous_h = tf.concat([initial_state[0][None], self._states[0][:-1]], axis=0)

    def compute_outputs(self) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
        """Returns what `inner_loop` does: the last output, all outputs and the final states."""
        outputs, mask = self._states[0], self._mask
        if mask is not None:
            # A masked step repeats the previous output, which is zero before the first valid step.
            if not self._layer.zero_output_for_mask:
                mask = tf.cumsum(tf.cast(mask, tf.int32)) > 0
            outputs = tf.where(mask, outputs, tf.zeros_like(outputs))
        return outputs[-1], tf.transpose(outputs, [1, 0, 2]), [state[-1] for state in self._states]

    def compute_kernel_inputs(self) -> Any:
        """Returns [x, h], [time, batch, features], or for a GRU the inputs of its two blocks.

        If each gate has its own dropout mask, they are equally distributed, and one is used.
        """
        x = _apply_dropout(self._x, self._input_dropout, 0)
        h = _apply_dropout(self._previous_h, self._state_dropout, 0)
        if not isinstance(self._cell, layers.GRUCell):
            return tf.concat([x, h], axis=-1)
        if self._cell.reset_after:
            return x, h
        _, reset_h = self._compute_gru_gates(self.preactivations, self._previous_h)
        candidate_x = _apply_dropout(self._x, self._input_dropout, -1)
        return tf.concat([x, h], axis=-1), tf.concat([candidate_x, reset_h], axis=-1)

    def _arrange_by_time(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.transpose(x, [1, 0, 2])
        return tf.reverse(x, [0]) if self._layer.go_backwards else x

    def _run_masked_step(self, states: list[tf.Tensor], step: list[tf.Tensor]) -> list[tf.Tensor]:
        new_states = self._run_step(step[0], *states)
        if self._mask is None:
            return new_states
        return [tf.where(step[1], new, old) for new, old in zip(new_states, states, strict=True)]

    def _run_step(self, s: tf.Tensor, h: tf.Tensor, c: tf.Tensor = None) -> list[tf.Tensor]:
        cell, kernel = self._cell, self._recurrent_kernel
        if isinstance(cell, layers.GRUCell) and not cell.reset_after:
            z, reset_h = self._compute_gru_gates(s, h)
            start = 2 * cell.units
            candidate = s[:, start:] + tf.matmul(reset_h, kernel[:, start:])
            return [z * h + (1 - z) * cell.activation(candidate)]
        recurrent = _multiply_with_dropout(h, self._state_dropout, kernel)
        if isinstance(cell, layers.SimpleRNNCell):
            return [cell.activation(s + recurrent)]
        sigmoid = cell.recurrent_activation
        if isinstance(cell, layers.LSTMCell):
            i, f, candidate, o = tf.split(s + recurrent, 4, axis=-1)
            c = sigmoid(f) * c + sigmoid(i) * cell.activation(candidate)
            return [sigmoid(o) * cell.activation(c), c]
        s, recurrent_bias = tf.split(s, 2, axis=-1)
        x_z, x_r, x_candidate = tf.split(s, 3, axis=-1)
        h_z, h_r, h_candidate = tf.split(recurrent + recurrent_bias, 3, axis=-1)
        z, r = sigmoid(x_z + h_z), sigmoid(x_r + h_r)
        return [z * h + (1 - z) * cell.activation(x_candidate + r * h_candidate)]

    def _compute_gru_gates(self, s: tf.Tensor, h: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the update gate z, and r ⊙ h, for a GRU without `reset_after`."""
        stop, masks = 2 * self._cell.units, self._state_dropout
        recurrent = _multiply_with_dropout(h, masks and masks[:2], self._recurrent_kernel[:, :stop])
        z, r = map(self._cell.recurrent_activation, tf.split(s[..., :stop] + recurrent, 2, axis=-1))
        return z, r * _apply_dropout(h, masks, -1)


def _apply_dropout(x: tf.Tensor, masks: Any, gate_index: int) -> tf.Tensor:
    """`masks` is None, one mask for all gates, or a list with one for each gate."""
    mask = masks[gate_index] if isinstance(masks, list) else masks
    return x if mask is None else x * tf.cast(mask, x.dtype)


def _multiply_with_dropout(x: tf.Tensor, masks: Any, kernel: tf.Tensor) -> tf.Tensor:
    kernels = tf.split(kernel, len(masks), axis=1) if isinstance(masks, list) else [kernel]
    products = [tf.matmul(_apply_dropout(x, masks, i), part) for i, part in enumerate(kernels)]
    return tf.concat(products, axis=-1)
