"""The exact Fisher from per-example gradients, and K-FAC's blocks as dense matrices."""

import numpy as np
import scipy.linalg
import tensorflow as tf

from acktr_tf import kfac


def sample_normal(*shape, seed=0):
    return tf.constant(np.random.default_rng(seed).normal(size=shape))


def estimate_curvature(model, log_likelihood, batch_count=1, **config):
    optimizer = kfac.KFAC(**{"patch_examples": 10**6, **config})
    optimizer.attach(model)
    optimizer.build(model.trainable_variables)
    update = optimizer.curvature.update_factors
    step = (
        tf.function(lambda: update(log_likelihood))
        if batch_count > 1
        else lambda: update(log_likelihood)
    )
    for _ in range(batch_count):
        assert step()
    return optimizer.curvature


def compute_exact_fisher(log_likelihood, variables):
    """The mean of ∇∇ᵀ over the examples, with the variables flattened one after another."""
    with tf.GradientTape(persistent=True) as tape:
        terms = log_likelihood(None)
    one_hot_rows = tf.unstack(tf.eye(len(terms), dtype=terms.dtype))
    gradients = np.array(
        [
            np.concatenate(
                [tf.convert_to_tensor(g) for g in tape.gradient(terms, variables, p)], None
            )
            for p in one_hot_rows
        ]
    )
    return gradients.T @ gradients / len(gradients)


def assemble_factor(factor, size):
    return scipy.linalg.block_diag(*factor.numpy())[:size, :size]


def get_dense_factors(block):
    sizes = block.adapter.input_size, block.adapter.output_size
    return [
        assemble_factor(factor, size) for factor, size in zip(block.factors, sizes, strict=True)
    ]


def compute_kronecker_product(block):
    return np.kron(*get_dense_factors(block))


def create_independent_pairs(x, outputs):
    """Pairs each input with each unit output gradient, which makes the two independent."""
    directions = np.tile(np.eye(outputs) * np.sqrt(outputs), (len(x), 1))
    return tf.repeat(x, outputs, axis=0), directions


def create_linear_log_likelihood(model, x, directions):
    return lambda seed: tf.reduce_sum(tf.reshape(model(x), directions.shape) * directions, axis=1)


def assert_blocks_are_exact(curvature, log_likelihood):
    """Compares each Kronecker block with the exact Fisher of the weights that it covers."""
    assert curvature.kronecker_blocks
    for block in curvature.kronecker_blocks:
        # The index of each entry of W among the flattened variables.
        sizes = [np.prod(variable.shape) for variable in block.variables]
        parts = np.split(np.arange(1.0, sum(sizes) + 1), np.cumsum(sizes)[:-1])
        numbered = [part.reshape(v.shape) for part, v in zip(parts, block.variables, strict=True)]
        matrix = block.adapter.join_weights(numbered)
        indices = np.ravel(matrix).astype(int) - 1
        exact = compute_exact_fisher(log_likelihood, block.variables)[np.ix_(indices, indices)]
        assert np.abs(exact).max() > 1e-6
        np.testing.assert_allclose(compute_kronecker_product(block), exact, atol=1e-10)
        restored = np.concatenate(block.adapter.split_weights(matrix), axis=None)
        np.testing.assert_array_equal(np.flatnonzero(restored), np.sort(indices))
        np.testing.assert_array_equal(restored[indices], indices + 1)
