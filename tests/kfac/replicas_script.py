"""Compares two replicas with one. Logical devices must be set before TensorFlow starts."""

from acktr_tf import kfac  # isort: skip

import contextlib

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from acktr_tf.kfac import likelihoods

X = np.float32(np.random.default_rng(0).normal(size=(16, 3)))
Y = np.sin(X[:, :1])


def train_model(strategy):
    """Returns the weights and the optimizer's variables after 12 batches."""
    keras.utils.set_random_seed(0)
    with strategy.scope() if strategy else contextlib.nullcontext():
        model = kfac.track(
            keras.Sequential([keras.Input((3,)), layers.Dense(4, "tanh"), layers.Dense(1)])
        )
        optimizer = kfac.KFAC(damping=0.01, kl_estimator="full", weight_decay=0.01)
        model.compile(optimizer, "mse", run_eagerly=not strategy)
    model.fit(X, Y, batch_size=8, epochs=6, shuffle=False, verbose=0)
    assert optimizer.skipped_steps.numpy() == 0
    assert "call" not in vars(model.model)
    return [variable.value for variable in (*model.weights, *optimizer.variables)]


def main():
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    # Without sampling, the steps must agree to rounding.
    likelihoods.sample_loss_log_likelihood = lambda loss, y, seed: tf.sin(y[:, 0])
    for expected, actual in zip(train_model(None), train_model(strategy), strict=True):
        first, second = strategy.experimental_local_results(actual)
        np.testing.assert_array_equal(first, second)
        np.testing.assert_allclose(first, expected, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    main()
