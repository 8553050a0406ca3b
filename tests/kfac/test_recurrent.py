"""The blocks of SimpleRNN, GRU and LSTM against Keras' own loop and the exact Fisher."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers
from kfac.oracles import (
    assert_blocks_are_exact,
    create_independent_pairs,
    create_linear_log_likelihood,
    estimate_curvature,
    sample_normal,
)

from acktr_tf import kfac
from acktr_tf.kfac.registry import create_adapter

LAYERS = {
    "simple": layers.SimpleRNN,
    "gru": layers.GRU,
    "gru_reset_before": functools.partial(layers.GRU, reset_after=False),
    "lstm": layers.LSTM,
}
MASK = tf.constant([[False, True, False, True], [True, True, True, False]])

pytestmark = [
    pytest.mark.usefixtures("use_float64"),
    # Keras warns that a layer which returns only its last output passes on no mask.
    pytest.mark.filterwarnings("ignore:Layer .* with a mask attached"),
]


def create_layer(name, **arguments):
    bias_initializer = keras.initializers.RandomNormal(stddev=0.5, seed=0)
    layer = LAYERS[name](2, bias_initializer=bias_initializer, **arguments)
    layer.build((None, None, 3))
    return layer


def sample_states(name, batch_size):
    return [sample_normal(batch_size, 2, seed=seed + 1) for seed in range(1 + (name == "lstm"))]


def sum_outputs(outputs):
    """Returns a scalar that depends on every output differently."""
    flat = tf.concat([tf.reshape(x, [-1]) for x in keras.tree.flatten(outputs)], 0)
    return tf.reduce_sum(tf.sin(flat + tf.range(len(flat), dtype=flat.dtype)))


@pytest.mark.parametrize("name", LAYERS)
@settings(max_examples=6)
@given(
    arguments=st.fixed_dictionaries(
        dict.fromkeys(
            ["go_backwards", "return_sequences", "zero_output_for_mask", "use_bias"], st.booleans()
        )
    ),
    dropout=st.sampled_from([{}, {"dropout": 0.3}, {"dropout": 0.3, "recurrent_dropout": 0.3}]),
    is_masked=st.booleans(),
)
def test_recording_keeps_the_outputs_and_its_terms_sum_to_the_gradient(
    name, arguments, dropout, is_masked
):
    layer = create_layer(name, return_state=True, seed=0, **arguments, **dropout)
    adapter = create_adapter(layer, kfac.KfacConfig())

    def call_layer():
        # The scope keeps the dropout seed, so both calls have the same masks.
        with keras.StatelessScope():
            x, mask = sample_normal(2, 4, 3), MASK if is_masked else None
            return sum_outputs(layer(x, sample_states(name, 2), mask=mask, training=True))

    with tf.GradientTape(persistent=True) as tape:
        expected = call_layer()
        with adapter.record_calls() as calls:
            actual = call_layer()
    np.testing.assert_allclose(actual, expected)
    ((inputs, preactivations),) = calls
    gradients = tape.gradient(expected, layer.trainable_weights)
    for part in adapter.split_blocks():
        a = part.compute_activations(inputs)
        g = part.compute_gradients(tape.gradient(actual, preactivations))
        # With `recurrent_dropout`, each gate has its own masks, and A uses the first gate's.
        columns = slice(2 if "recurrent_dropout" in dropout else None)
        np.testing.assert_allclose(
            np.einsum("tbi,tbo->io", a, g)[:, columns],
            part.join_weights(gradients)[:, columns],
            atol=1e-12,
        )


@pytest.mark.parametrize("name", LAYERS)
def test_bidirectional_blocks_are_exact_for_one_unmasked_step(name):
    layer = layers.Bidirectional(create_layer(name, return_sequences=True))
    x, states = sample_normal(1, 3, 3), sample_states(name, 1) * 2

    def compute_log_likelihood(seed):
        return sum_outputs(layer(x, states, mask=tf.constant([[False, True, False]])))[None]

    compute_log_likelihood(None)
    curvature = estimate_curvature(layer, compute_log_likelihood)
    assert not curvature.diagonal_blocks
    assert_blocks_are_exact(curvature, compute_log_likelihood)


def test_a_block_is_exact_when_time_steps_are_independent():
    cell = layers.SimpleRNNCell(2, activation=None, recurrent_initializer="zeros")
    layer = layers.RNN(cell, return_sequences=True)
    x, directions = create_independent_pairs(sample_normal(2, 3, 3), 6)
    layer(x)
    log_likelihood = create_linear_log_likelihood(layer, x, directions)
    assert_blocks_are_exact(estimate_curvature(layer, log_likelihood), log_likelihood)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_graph_for_any_sequence_length_gives_the_eager_factors(jit_compile):
    stack = [create_layer(name, return_sequences=True) for name in ("gru_reset_before", "lstm")]
    model, x = keras.Sequential([keras.Input((None, 3)), layers.Masking()]), sample_normal(2, 4, 3)
    x *= tf.cast(MASK, x.dtype)[..., None]

    def compute_log_likelihood(x, seed):
        return tf.reduce_sum(tf.sin(tf.add_n([layer(model(x)) for layer in stack])), axis=[1, 2])

    parent = keras.Layer()
    parent.stack = stack
    expected = estimate_curvature(parent, functools.partial(compute_log_likelihood, x))
    actual = estimate_curvature(parent, None, 0)
    update = tf.function(
        lambda x: actual.update_factors(functools.partial(compute_log_likelihood, x)),
        input_signature=[tf.TensorSpec([None, None, 3], x.dtype)],
        jit_compile=jit_compile,
        autograph=False,
    )
    assert update(x)
    assert len(actual.blocks) == 3
    for blocks in zip(actual.blocks, expected.blocks, strict=True):
        for factors in zip(*(block.factors for block in blocks), strict=True):
            np.testing.assert_allclose(*factors, atol=1e-10)
