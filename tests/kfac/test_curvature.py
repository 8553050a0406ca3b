"""K-FAC's blocks against the exact Fisher, built from per-example gradients."""

import keras
import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers
from kfac.oracles import (
    compute_exact_fisher,
    compute_kronecker_product,
    create_independent_pairs,
    create_linear_log_likelihood,
    estimate_curvature,
    get_dense_factors,
    sample_normal,
)

from acktr_tf import kfac
from acktr_tf.backend import tfd
from acktr_tf.errors import UsageError
from acktr_tf.kfac.factors import FactorPartition, multiply_left, multiply_right
from acktr_tf.kfac.likelihoods import sample_log_likelihood

pytestmark = pytest.mark.usefixtures("use_float64")


def test_blocks_are_exact_for_one_example():
    model = keras.Sequential([keras.Input((3,)), layers.Dense(4, "tanh"), layers.Dense(2)])
    x = sample_normal(1, 3)

    def compute_log_likelihood(seed):
        return tf.nn.log_softmax(model(x))[:, 1]

    blocks = estimate_curvature(model, compute_log_likelihood).blocks
    assert len(blocks) == 2
    for block in blocks:
        np.testing.assert_allclose(
            compute_kronecker_product(block),
            compute_exact_fisher(compute_log_likelihood, block.variables),
        )


def test_blocks_are_exact_for_a_deep_linear_network():
    model = keras.Sequential([keras.Input((3,)), layers.Dense(4), layers.Dense(2, use_bias=False)])
    log_likelihood = create_linear_log_likelihood(
        model, *create_independent_pairs(sample_normal(6, 3), 2)
    )
    for block in estimate_curvature(model, log_likelihood).blocks:
        exact = compute_exact_fisher(log_likelihood, block.variables)
        np.testing.assert_allclose(compute_kronecker_product(block), exact, atol=1e-12)


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize(("strides", "dilation"), [(1, 1), (2, 1), ((3, 2), 1), (1, 2)])
def test_convolution_is_exact_when_positions_are_independent(padding, strides, dilation):
    convolution = layers.Conv2D(2, (3, 2), strides, padding, dilation_rate=dilation)
    model = keras.Sequential([keras.Input((5, 4, 2)), convolution, layers.Flatten()])
    log_likelihood = create_linear_log_likelihood(
        model, *create_independent_pairs(sample_normal(2, 5, 4, 2), model.output_shape[1])
    )
    (block,) = estimate_curvature(model, log_likelihood).blocks
    exact = compute_exact_fisher(log_likelihood, block.variables)
    np.testing.assert_allclose(compute_kronecker_product(block), exact, atol=1e-10)


def apply_twice(x):
    layer = layers.Dense(2)
    return layers.Concatenate()([layer(x[:, 0]), layer(x[:, 1])])


@pytest.mark.parametrize(
    "apply",
    [
        lambda x: layers.Dense(2)(x),
        lambda x: layers.TimeDistributed(layers.Dense(2))(x),
        apply_twice,
    ],
)
def test_shared_dense_layer_is_exact_when_its_uses_are_independent(apply):
    inputs = keras.Input((2, 3))
    model = keras.Model(inputs, apply(inputs))
    log_likelihood = create_linear_log_likelihood(
        model, *create_independent_pairs(sample_normal(4, 2, 3), 4)
    )
    (block,) = estimate_curvature(model, log_likelihood).kronecker_blocks
    exact = compute_exact_fisher(log_likelihood, block.variables)
    np.testing.assert_allclose(compute_kronecker_product(block), exact, atol=1e-12)


@pytest.mark.parametrize(("strides", "padding"), [(1, "valid"), (2, "same")])
def test_factors_match_their_definition_in_a_nonlinear_network(strides, padding):
    convolution = layers.Conv2D(3, 2, strides, padding, activation="tanh")
    model = keras.Sequential(
        [keras.Input((4, 4, 2), dtype="float64"), convolution, layers.Flatten(), layers.Dense(4)]
    )
    x, labels = 0.7 * sample_normal(20, 4, 4, 2), np.random.default_rng(1).integers(4, size=20)

    def compute_log_likelihood(seed):
        return tf.gather(tf.nn.log_softmax(model(x)), labels, batch_dims=1)

    # The forward and backward passes in NumPy. With these sizes, "same" adds no padding.
    kernel, bias, dense_kernel, dense_bias = model.get_weights()
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 2), (1, 2))[:, ::strides, ::strides]
    patches = np.moveaxis(windows, 3, -1).reshape(20, -1, 8)
    hidden = np.tanh(patches @ kernel.reshape(8, 3) + bias).reshape(20, -1)
    logit_gradients = np.eye(4)[labels] - scipy.special.softmax(
        hidden @ dense_kernel + dense_bias, 1
    )
    hidden_gradients = logit_gradients @ dense_kernel.T * (1 - hidden**2)
    expected = [
        (patches.reshape(-1, 8), hidden_gradients.reshape(-1, 3)),
        (hidden, logit_gradients),
    ]
    for block, (a, g) in zip(
        estimate_curvature(model, compute_log_likelihood).blocks, expected, strict=True
    ):
        a = np.c_[a, np.ones(len(a))]
        np.testing.assert_allclose(get_dense_factors(block)[0], a.T @ a / len(a), atol=1e-12)
        np.testing.assert_allclose(get_dense_factors(block)[1], g.T @ g / 20, atol=1e-12)


def test_patch_examples_limits_the_images_in_a_but_not_in_g():
    model = keras.Sequential([keras.Input((4, 4, 2)), layers.Conv2D(2, 2)])
    x, directions = sample_normal(6, 4, 4, 2), sample_normal(6, 18, seed=1).numpy()

    def compute_factors(batch_size, patch_examples):
        log_likelihood = create_linear_log_likelihood(
            model, x[:batch_size], directions[:batch_size]
        )
        (block,) = estimate_curvature(model, log_likelihood, patch_examples=patch_examples).blocks
        return get_dense_factors(block)

    (a, g), (full_a, full_g) = compute_factors(6, 2), compute_factors(6, 6)
    np.testing.assert_allclose(a, compute_factors(2, 6)[0])
    np.testing.assert_allclose(g, full_g)
    assert not np.allclose(a, full_a)


class SquaredFeatures(layers.Layer):
    """A user's layer with features on axis 1: [batch, 3, positions] to [batch, 2, positions]."""

    def build(self, input_shape):
        self.w, self.b = self.add_weight((3, 2)), self.add_weight((2,))

    def call(self, x):
        return tf.einsum("bip,io->bop", x**2, self.w) + self.b[:, None]


class SquaredFeaturesAdapter(kfac.LayerAdapter):
    def extract_kernel_inputs(self, inputs):
        return tf.transpose(inputs**2, [0, 2, 1])

    def arrange_outputs(self, outputs):
        return tf.transpose(outputs, [0, 2, 1])


@pytest.fixture
def layer_class():
    """Returns a class that no other test has registered."""
    return type("UserLayer", (SquaredFeatures,), {})


def test_a_registered_adapter_gives_a_users_layer_its_exact_block(layer_class):
    model = keras.Sequential([keras.Input((3, 4)), layer_class()])
    log_likelihood = create_linear_log_likelihood(
        model, *create_independent_pairs(sample_normal(3, 3, 4), 8)
    )
    assert not estimate_curvature(model, log_likelihood).kronecker_blocks
    kfac.register_adapter(layer_class)(SquaredFeaturesAdapter)
    (block,) = estimate_curvature(model, log_likelihood).blocks
    exact = compute_exact_fisher(log_likelihood, model.trainable_variables)
    np.testing.assert_allclose(compute_kronecker_product(block), exact, atol=1e-10)


def test_an_adapter_whose_shapes_do_not_match_its_layer_is_rejected(layer_class):
    kfac.register_adapter(layer_class)(kfac.LayerAdapter)
    model = keras.Sequential([keras.Input((3, 6)), layer_class(name="user")])
    with pytest.raises(UsageError, match=r"'user' 6 inputs.* have 3"):
        estimate_curvature(model, lambda seed: model(sample_normal(2, 3, 6))[:, 0, 0])


class InheritedDense(layers.Dense):
    pass


class DoubledDense(layers.Dense):
    def call(self, x):
        return super().call(2 * x)


@pytest.mark.parametrize(
    ("create_layer", "expected_count"),
    [
        (lambda: InheritedDense(2), 1),
        (lambda: DoubledDense(2), 0),
        (lambda: layers.Dense(2, lora_rank=1), 0),
        (lambda: layers.Conv2D(2, 1, groups=2), 0),
    ],
)
def test_only_a_layer_that_its_adapter_describes_gets_a_kronecker_block(
    create_layer, expected_count
):
    model = keras.Sequential([keras.Input((1, 1, 2)), create_layer()])
    assert len(estimate_curvature(model, None, 0).kronecker_blocks) == expected_count


def test_sampled_outputs_give_a_gaussians_known_fisher():
    inputs = keras.Input((3,))
    model = keras.Model(inputs, [layers.Dense(2)(inputs), kfac.Bias(2, np.log(0.5))(inputs)])
    x = sample_normal(20_000, 3)

    def compute_log_likelihood(seed):
        mean, log_std = model(x)
        return sample_log_likelihood(tfd.Independent(tfd.Normal(mean, tf.exp(log_std)), 1), seed)

    blocks = {
        type(b.adapter.layer): b for b in estimate_curvature(model, compute_log_likelihood).blocks
    }
    np.testing.assert_allclose(
        get_dense_factors(blocks[layers.Dense])[1], np.eye(2) / 0.25, atol=0.15
    )
    np.testing.assert_allclose(
        compute_kronecker_product(blocks[kfac.Bias]), 2 * np.eye(2), atol=0.15
    )


def test_other_layers_get_the_fishers_diagonal():
    model = keras.Sequential([keras.Input((), dtype="int32"), layers.Embedding(3, 2)])
    tokens = tf.constant([0, 0, 0, 1])

    def compute_log_likelihood(seed):
        distribution = tfd.Independent(tfd.Normal(model(tokens), np.float64(1)), 1)
        return sample_log_likelihood(distribution, seed)

    (block,) = estimate_curvature(
        model, compute_log_likelihood, 600, factor_decay=0.9999, block_version=1
    ).diagonal_blocks
    np.testing.assert_allclose(block.factors[0], [[0.75] * 2, [0.25] * 2, [0] * 2], rtol=0.2)


def test_moving_average_is_debiased():
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1, use_bias=False)])
    inputs = iter([1.0, 2.0, 3.0])

    def compute_log_likelihood(seed):
        return model(np.full((1, 1), next(inputs)))[:, 0]

    curvature = estimate_curvature(model, compute_log_likelihood, factor_decay=0.9)
    curvature.update_factors(compute_log_likelihood)
    curvature.update_factors(compute_log_likelihood)
    expected = np.average([1, 4, 9], weights=[0.81, 0.9, 1])
    assert curvature.blocks[0].factors[0].numpy().item() == pytest.approx(expected)


@settings(max_examples=12)
@given(
    inputs=st.integers(1, 7),
    outputs=st.integers(1, 5),
    damping=st.floats(1e-4, 10),
    max_size=st.sampled_from([3, 4, 100]),
    form=st.sampled_from(["factored", "eigen"]),
)
def test_preconditioner_equals_the_dense_solve(inputs, outputs, damping, max_size, form):
    model = keras.Sequential([keras.Input((inputs,)), layers.Dense(outputs, "tanh")])
    log_likelihood = create_linear_log_likelihood(
        model, sample_normal(5, inputs), sample_normal(5, outputs, seed=1).numpy()
    )
    curvature = estimate_curvature(
        model, log_likelihood, damping=damping, damping_form=form, max_factor_size=max_size
    )
    curvature.install_inverses(curvature.invert_snapshot(*map(np.array, curvature.take_snapshot())))
    a, g = get_dense_factors(curvature.blocks[0])
    if form == "eigen":
        fisher = np.kron(a, g) + damping * np.eye(len(a) * len(g))
    else:
        pi = np.sqrt((np.trace(a) / len(a)) / (np.trace(g) / len(g)))
        root = np.sqrt(damping)
        fisher = np.kron(a + pi * root * np.eye(len(a)), g + root / pi * np.eye(len(g)))
    gradients = [sample_normal(*v.shape, seed=2) for v in model.trainable_variables]
    directions = curvature.precondition(gradients, model.trainable_variables)
    expected = np.linalg.solve(fisher, np.concatenate([np.ravel(g) for g in gradients]))
    actual = np.concatenate([np.ravel(d) for d in directions])
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9)


def test_a_wide_factor_keeps_its_diagonal_sub_blocks():
    model = keras.Sequential([keras.Input((7,)), layers.Dense(1, use_bias=False)])
    x = sample_normal(9, 7)
    (block,) = estimate_curvature(model, lambda seed: model(x)[:, 0], max_factor_size=5).blocks
    same_block = np.arange(7)[:, None] // 3 == np.arange(7) // 3
    np.testing.assert_allclose(
        get_dense_factors(block)[0], x.numpy().T @ x.numpy() / 9 * same_block, atol=1e-6
    )


@given(st.integers(1, 10**6), st.integers(1000, 5000))
def test_sub_blocks_cover_the_features_in_bounded_memory(features, max_size):
    partition = FactorPartition.from_max_size(features, max_size)
    assert partition.padded_size >= features
    assert np.prod(partition.shape) <= 1.5 * max_size**2
    assert (partition.subblock_count == 1) == (features <= max_size)


def test_a_layer_that_is_never_called_is_rejected_by_name():
    model = keras.Sequential([keras.Input((2,)), layers.Dense(2), layers.Dense(1, name="unused")])
    with pytest.raises(UsageError, match="'unused'"):
        estimate_curvature(model, lambda seed: model.layers[0](sample_normal(3, 2))[:, 0])


@given(st.integers(500, 600), st.booleans())
def test_products_are_equal_with_and_without_splitting(rows, transpose):
    x, a, g = (
        sample_normal(rows, 3),
        sample_normal(1, rows, rows, seed=1),
        sample_normal(1, 3, 3, seed=2),
    )
    left, right = (np.transpose(m[0]) if transpose else m[0].numpy() for m in (a, g))
    product = multiply_right(multiply_left(a, x, transpose), g, transpose)
    np.testing.assert_allclose(product, left @ x.numpy() @ right, atol=1e-10)
