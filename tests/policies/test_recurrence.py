"""The recurrent core against Keras' cells, and its Kronecker block against exact gradients."""

import keras
import numpy as np
import pytest

from acktr_tf import kfac
from acktr_tf.backend import tf
from acktr_tf.policies.recurrence import RecurrentCore, RecurrentInput

LENGTH, COUNT, SIZE, UNITS = 5, 3, 2, 4
RNG = np.random.default_rng(0)
INPUTS = RNG.normal(size=(LENGTH, COUNT, SIZE)).astype(np.float32)
STARTS = np.zeros((LENGTH, COUNT), bool)
STARTS[0, 0] = STARTS[2, 1] = True


def unroll_keras_cell(core, state, offsets=None):
    """Returns the outputs and each step's previous output. `offsets` are added to hU."""
    is_lstm = core.cell == "lstm"
    cell = (keras.layers.LSTMCell if is_lstm else keras.layers.GRUCell)(UNITS)
    cell.build((None, SIZE))
    kernel, bias = core.input_gates.get_weights()
    bias = bias + np.repeat([0, 1, 0, 0], UNITS) if is_lstm else np.stack([bias, 0 * bias])
    cell.set_weights([kernel, core.recurrent_gates.kernel.numpy(), bias])
    bias, states = tf.constant(cell.bias.numpy()), tf.split(state, 1 + is_lstm, axis=1)
    outputs, previous = [], []
    for t in range(LENGTH):
        states = [tf.where(STARTS[t, :, None], 0.0, x) for x in states]
        previous.append(states[0])
        rows = []
        for i in range(COUNT):
            offset = 0 if offsets is None else offsets[t, i] * ([1] if is_lstm else [[0], [1]])
            with keras.StatelessScope([(cell.bias, bias + offset)]):
                rows.append(cell(INPUTS[t, i : i + 1], [x[i : i + 1] for x in states])[1])
        states = [tf.concat(parts, axis=0) for parts in zip(*rows, strict=True)]
        outputs.append(states[0])
    return tf.concat(outputs, axis=0), tf.concat(previous, axis=0)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_outputs_and_factors_equal_those_of_keras_cell_reset_by_hand(cell):
    keras.utils.set_random_seed(0)
    core = RecurrentCore(cell, UNITS, SIZE)
    core.input_gates.bias.assign(RNG.normal(size=core.input_gates.bias.shape))
    state = RNG.normal(size=(COUNT, core.state_size)).astype(np.float32)
    weights = RNG.normal(size=(LENGTH * COUNT, UNITS)).astype(np.float32)

    def compute_outputs():
        recurrent_input = RecurrentInput(tf.constant(state), tf.constant(STARTS))
        return core.compute_features(INPUTS.reshape(-1, SIZE), recurrent_input)[1][:, :UNITS]

    offsets = tf.zeros((LENGTH, COUNT, core.input_gates.units))
    with tf.GradientTape() as tape:
        tape.watch(offsets)
        expected, previous = unroll_keras_cell(core, state, offsets)
        total = tf.reduce_sum(weights * expected)
    np.testing.assert_allclose(compute_outputs(), expected, atol=1e-5)

    optimizer = kfac.KFAC()
    optimizer.attach(core.recurrent_gates)
    optimizer.build(core.recurrent_gates.weights)
    optimizer.curvature.update_factors(lambda _: tf.reduce_sum(weights * compute_outputs(), 1))
    (block,) = optimizer.curvature.kronecker_blocks
    gradients = tape.gradient(total, offsets).numpy().reshape(LENGTH * COUNT, -1)
    for factor, x in zip(block.factors, (previous.numpy(), gradients), strict=True):
        np.testing.assert_allclose(factor.numpy()[0], x.T @ x / len(x), atol=1e-5)
