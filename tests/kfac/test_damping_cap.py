"""`max_relative_damping` against a dense calculation."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from acktr_tf import kfac


@pytest.mark.parametrize("input_std", [1e-2, 1e-1, 10.0])
def test_damping_follows_the_input_variance_up_to_its_setting(input_std):
    x = np.float32(1 + input_std * np.random.default_rng(0).normal(size=(64, 3)))
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    optimizer = kfac.KFAC(damping=0.5, max_relative_damping=0.1, damping_form="eigen")
    optimizer.observe(model, x, "mse")
    a, g = (np.float64(factor)[0] for factor in optimizer.curvature.blocks[0].factors)
    damping = min(0.5, 0.1 * x.var(axis=0).sum() * np.trace(g))
    expected = np.linalg.solve(np.kron(a, g) + damping * np.eye(8), np.arange(8.0))
    gradients = [tf.reshape(tf.range(6.0), (3, 2)), tf.constant([6.0, 7.0])]
    directions = optimizer.curvature.precondition(gradients, model.trainable_variables)
    np.testing.assert_allclose(np.vstack(directions).ravel(), expected, rtol=0.02)


@pytest.mark.parametrize("value", [0.0, 0.3])
def test_a_constant_input_keeps_the_whole_damping(value):
    layers = [keras.layers.Dense(5, "tanh"), keras.layers.Dense(2)]
    optimizer = kfac.KFAC(damping=0.5, max_relative_damping=0.1)
    optimizer.observe(
        keras.Sequential([keras.Input((3,)), *layers]), tf.fill((64, 3), value), "mse"
    )
    assert optimizer.curvature.compute_damping() == 0.5
