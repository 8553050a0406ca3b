"""The blocks of embeddings, 1-D and 3-D convolutions and attention, against the exact Fisher."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers
from kfac.oracles import (
    assert_blocks_are_exact,
    compute_kronecker_product,
    create_independent_pairs,
    create_linear_log_likelihood,
    estimate_curvature,
    sample_normal,
)

from acktr_tf import kfac
from acktr_tf.errors import UsageError

pytestmark = pytest.mark.usefixtures("use_float64")


def assert_exact_for_independent_positions(layer, x):
    output_count = np.prod(layer(x).shape[1:])
    log_likelihood = create_linear_log_likelihood(layer, *create_independent_pairs(x, output_count))
    assert_blocks_are_exact(estimate_curvature(layer, log_likelihood), log_likelihood)


@settings(max_examples=10)
@given(
    length=st.integers(5, 7),
    size=st.integers(1, 3),
    steps=st.sampled_from([(1, 1), (2, 1), (3, 1), (1, 2)]),
    padding=st.sampled_from(["valid", "same", "causal"]),
    data_format=st.sampled_from(["channels_last", "channels_first"]),
)
def test_conv1d_is_exact_for_independent_positions(length, size, steps, padding, data_format):
    layer = layers.Conv1D(2, size, steps[0], padding, data_format, steps[1])
    shape = (length, 2) if data_format == "channels_last" else (2, length)
    assert_exact_for_independent_positions(layer, sample_normal(1, *shape))


@pytest.mark.parametrize(
    "arguments",
    [
        dict(strides=(2, 1, 2), padding="same"),
        dict(dilation_rate=(2, 1, 1), data_format="channels_first", use_bias=False),
    ],
)
def test_conv3d_is_exact_for_independent_positions(arguments):
    layer = layers.Conv3D(2, (2, 1, 3), **arguments)
    assert_exact_for_independent_positions(layer, sample_normal(1, 2, 3, 2, 3))


@pytest.mark.parametrize(
    ("equation", "output_shape", "bias_axes", "input_shape", "diagonal_count"),
    [
        ("abc,cde->abde", (2, 2, 3), "de", (2, 3), 0),
        ("abcd,cde->abe", (2, 3), "e", (2, 2, 3), 0),
        ("abc,ecd->adbe", (2, 2, 3), "de", (2, 3), 0),
        ("...b,cb->...c", 2, None, (2, 3), 0),
        ("abc,cd->ad", 2, "d", (2, 3), 0),
        ("abc,cd->abd", (2, 3), "bd", (2, 3), 1),
    ],
)
def test_einsum_dense_is_exact_for_independent_positions(
    equation, output_shape, bias_axes, input_shape, diagonal_count
):
    layer = layers.EinsumDense(equation, output_shape, bias_axes=bias_axes)
    assert_exact_for_independent_positions(layer, sample_normal(2, *input_shape))
    assert len(estimate_curvature(layer, None, 0).diagonal_blocks) == diagonal_count


def test_attention_is_exact_when_one_position_has_a_gradient():
    # Cross-attention over two keys, for one query. The two keys' gradients are opposite, so their
    # terms are not independent: the key and value projections are checked by their own positions.
    layer = layers.MultiHeadAttention(2, 2)
    query, value = sample_normal(1, 1, 3), sample_normal(1, 2, 3, seed=1)
    layer(query, value)

    def compute_log_likelihood(seed):
        return tf.reduce_sum(tf.sin(layer(query, value)), axis=[1, 2])

    curvature = estimate_curvature(layer, compute_log_likelihood)
    blocks = {block.adapter.layer.name: block for block in curvature.blocks}
    assert blocks.keys() == {"query", "key", "value", "attention_output"}
    for name in ("key", "value"):
        a = np.c_[value[0], np.ones(2)]
        np.testing.assert_allclose(blocks[name].factors[0][0], a.T @ a / 2)
        curvature.kronecker_blocks.remove(blocks[name])
    assert_blocks_are_exact(curvature, compute_log_likelihood)


@pytest.mark.parametrize("layer_class", [layers.Embedding, layers.ReversibleEmbedding])
def test_embedding_is_exact_for_independent_positions(layer_class):
    tokens = tf.constant([[0, 3], [3, 3], [1, 0]])
    assert_exact_for_independent_positions(layer_class(5, 2), tokens)


def test_embedding_omits_masked_positions():
    pooling = layers.GlobalAveragePooling1D()
    model = keras.Sequential([layers.Embedding(4, 2, mask_zero=True), pooling])
    assert_exact_for_independent_positions(model, tf.constant([[1, 0], [0, 3], [3, 0]]))


def test_embedding_includes_a_tied_output_layer():
    embedding, hidden = layers.Embedding(4, 2), sample_normal(1, 2)
    embedding.build()

    def compute_log_likelihood(seed):
        # Only the tied use has a gradient, which is the outer product of two vectors.
        features = tf.stop_gradient(embedding(tf.constant([1]))) + hidden
        logits = tf.matmul(features, embedding.embeddings, transpose_b=True)
        return tf.nn.log_softmax(logits)[:, 2]

    (block,) = estimate_curvature(embedding, compute_log_likelihood).blocks
    with tf.GradientTape() as tape:
        value = compute_log_likelihood(None)
    gradient = np.ravel(tape.gradient(value, embedding.embeddings))
    is_same_token = np.kron(np.eye(4), np.ones((2, 2)))
    expected = np.outer(gradient, gradient) * is_same_token
    np.testing.assert_allclose(compute_kronecker_product(block), expected, atol=1e-12)


@pytest.mark.parametrize("form", ["factored", "eigen"])
def test_a_large_vocabulary_has_linear_memory_and_the_damped_step(form):
    model = keras.Sequential([layers.Embedding(50_000, 1)])
    optimizer = kfac.KFAC(damping_form=form, damping=0.01)
    optimizer.observe(model, tf.constant([7, 7, 49_999]), "mse")
    (block,) = optimizer.curvature.blocks
    assert sum(np.prod(x.shape) for x in block.state.values()) < 4 * 50_000
    a, g = (np.ravel(factor) for factor in block.factors)
    assert list(np.flatnonzero(a)) == [7, 49_999]
    pi = np.sqrt(a.mean() / g)
    expected = a * g + 0.01 if form == "eigen" else (a + 0.1 * pi) * (g + 0.1 / pi)
    (direction,) = block.precondition([tf.ones([50_000, 1], tf.float64)])
    np.testing.assert_allclose(1 / np.ravel(direction), expected)


def test_a_layer_inside_a_function_gets_factors_from_the_gradient_of_its_weights():
    layer, x = layers.EinsumDense("ab,cb->ac", 2, bias_axes="c"), sample_normal(1, 3)
    layer(x)

    def compute_log_likelihood(seed):
        return tf.function(lambda: tf.reduce_sum(tf.sin(layer(x) + 1), axis=1), autograph=False)()

    curvature = estimate_curvature(layer, compute_log_likelihood)
    assert_blocks_are_exact(curvature, compute_log_likelihood)


def test_the_summary_lists_each_block_and_its_memory_without_building_the_optimizer(capsys):
    model = keras.Sequential(
        [
            keras.Input((4,), dtype="int32"),
            layers.Embedding(1000, 4, name="table"),
            layers.Conv1D(2, 1, groups=2, use_bias=False, name="grouped"),
            layers.EinsumDense("abc,bcd->abd", (4, 2), name="local"),
            layers.RNN([layers.GRUCell(1, use_bias=False, name="stacked")], return_sequences=True),
            layers.GRU(2, name="gru"),
        ]
    )
    optimizer, tracked, tables = kfac.KFAC(), kfac.track(model), []
    with pytest.raises(UsageError, match="needs a built model"):
        optimizer.summary()
    optimizer.summary(model, tables.append)
    tracked.compile(optimizer, "mse")
    optimizer.summary(print_fn=tables.append)
    assert not optimizer.built
    optimizer.build(model.trainable_variables)
    assert not capsys.readouterr().out
    optimizer.summary()
    assert tables == [capsys.readouterr().out.rstrip("\n")] * 2
    rows = [" ".join(line.split()) for line in tables[0].splitlines()]
    byte_count = sum(x.numpy().nbytes for b in optimizer.curvature.blocks for x in b.state.values())
    assert rows[-1] == f"Total {byte_count:,}"
    for expected in (
        "table embeddings Kronecker: A diagonal of 1000, G 4×4 16,256",
        "grouped kernel diagonal 32",
        "local kernel diagonal 128",
        "stacked recurrent_kernel diagonal 24",
        "kernel, recurrent_kernel, bias Kronecker (recurrent): A 3×3, G 6×6 720",
    ):
        assert any(row.endswith(expected) for row in rows), tables[0]
