"""A GRU or LSTM between a trunk and a head, whose state resets at each episode's start."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import keras

from acktr_tf import kfac
from acktr_tf.backend import tf
from acktr_tf.kfac.adapters import LayerCall
from acktr_tf.kfac.patching import replace_attributes
from acktr_tf.policies.networks import create_dense

_GATE_COUNTS = {"gru": 3, "lstm": 4}
_STATE_PARTS = {"none": 0, "gru": 1, "lstm": 2}


class RecurrentInput(NamedTuple):
    """Makes a batch of `length` · `sequences` steps, ordered by time first, a batch of sequences.

    Attributes:
        state: the state before each sequence, [sequences, state size].
        episode_starts: where the state is reset before the step, [length, sequences]. None means
            sequences of one step, without a reset.
    """

    state: tf.Tensor
    episode_starts: tf.Tensor | None = None


def get_state_size(settings: Mapping[str, Any]) -> int:
    """Returns the size of a run's recurrent state, which is 0 for a feed-forward policy."""
    return _STATE_PARTS[settings["recurrent"]] * settings.get("recurrent_size", 0)


class RecurrentCore(keras.layers.Layer):
    """A cell, and a dense layer that reads both its output and its input.

    Keras' own layers cannot reset their state within a sequence.

    Args:
        cell: gru or lstm, with the equations and the order of gates of Keras' cells.
    """

    def __init__(self, cell: str, units: int, input_size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.cell, self.units = cell, units
        self.state_size, self.output_size = _STATE_PARTS[cell] * units, 2 * units
        gate_size = _GATE_COUNTS[cell] * units
        self.input_gates = create_dense(gate_size, gain=1.0, name="input_gates")
        self.input_gates.build((None, input_size))
        self.recurrent_gates = RecurrentGates(units, gate_size, name="recurrent_gates")
        self.output_layer = create_dense(self.output_size, "relu", name="output")
        self.output_layer.build((None, input_size + units))
        self.built = True

    def compute_features(
        self, inputs: tf.Tensor, recurrent_input: RecurrentInput
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the features and the state after each step, both [steps, ...] like `inputs`."""
        state, starts = recurrent_input
        gates, kernel = self.input_gates(inputs), tf.identity(self.recurrent_gates.kernel.value)
        offsets = self.recurrent_gates.create_offsets(gates)
        if starts is None:
            previous, states = state, self._take_step(state, gates, offsets, kernel)
        else:
            keeps = 1 - tf.cast(starts, tf.float32)[..., None]
            shape = [starts.shape[0], -1, gates.shape[-1]]
            sequences = tf.nest.map_structure(
                lambda x: tf.reshape(x, shape), [gates] + [offsets] * (offsets is not None)
            )
            states = tf.scan(
                lambda s, x: self._take_step(s * x[0], x[1], x[2] if x[2:] else None, kernel),
                (keeps, *sequences),
                state,
            )
            previous = tf.concat([state[None], states[:-1]], axis=0) * keeps
            previous, states = (tf.reshape(x, [-1, self.state_size]) for x in (previous, states))
        self.recurrent_gates.record_call(previous[:, : self.units], offsets)
        return self.output_layer(tf.concat([inputs, states[:, : self.units]], axis=1)), states

    def _take_step(
        self, state: tf.Tensor, gates: tf.Tensor, offsets: tf.Tensor | None, kernel: tf.Tensor
    ) -> tf.Tensor:
        hidden, *memory = tf.split(state, _STATE_PARTS[self.cell], axis=1)
        recurrent = hidden @ kernel if offsets is None else hidden @ kernel + offsets
        if self.cell == "lstm":
            i, f, candidate, o = tf.split(gates + recurrent, 4, axis=1)
            # The forget gate starts mostly open.
            cell = tf.sigmoid(f + 1) * memory[0] + tf.sigmoid(i) * tf.tanh(candidate)
            return tf.concat([tf.sigmoid(o) * tf.tanh(cell), cell], axis=1)
        (z, r, candidate), (hz, hr, hc) = (tf.split(x, 3, axis=1) for x in (gates, recurrent))
        update = tf.sigmoid(z + hz)
        return update * hidden + (1 - update) * tf.tanh(candidate + tf.sigmoid(r + hr) * hc)


class RecurrentGates(keras.layers.Layer):
    """Holds the recurrent kernel U. Its two methods do nothing unless K-FAC is recording."""

    def __init__(self, units: int, gate_size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernel = self.add_weight((units, gate_size), "orthogonal", name="kernel")
        self.built = True

    def create_offsets(self, like: tf.Tensor) -> tf.Tensor | None:
        return None

    def record_call(self, inputs: tf.Tensor, offsets: tf.Tensor | None) -> None: ...


@kfac.register_adapter(RecurrentGates)
class RecurrentGatesAdapter(kfac.LayerAdapter):
    """Time steps count as positions (Martens, Ba and Johnson 2018).

    The products hU exist only inside the loop. Zeros are added to them there, and the gradient with
    respect to those zeros is that of the products, through all later steps.
    """

    @contextlib.contextmanager
    def record_calls(self, cached: tf.Tensor | None = None) -> Iterator[list[LayerCall]]:
        calls: list[LayerCall] = []
        with replace_attributes(
            self.layer,
            create_offsets=lambda like: 0 * like,
            record_call=lambda inputs, offsets: calls.append(LayerCall(inputs, offsets)),
        ):
            yield calls
