"""`jit_compile=True` inverts the factors inside the graph, and float64 works throughout."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from acktr_tf import kfac

TOKENS = np.random.default_rng(0).integers(6, size=(32, 2))
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


@pytest.fixture
def set_precision():
    def set_policy(policy):
        keras.config.set_floatx("float64" if policy == "float64" else "float32")
        keras.config.set_dtype_policy(policy)

    yield set_policy
    set_policy("float32")


@pytest.mark.parametrize(("policy", "jit_compile"), [("mixed_float16", True), ("float64", False)])
def test_fit_trains_a_sequence_model(policy, jit_compile, set_precision):
    set_precision(policy)
    keras.utils.set_random_seed(0)
    tokens = keras.Input((2,), dtype="int32")
    hidden = layers.Embedding(6, 6)(tokens)
    logits = layers.SimpleRNN(6, None, use_bias=False, unroll=True)(hidden)
    model, optimizer = kfac.track(keras.Model(tokens, logits)), kfac.KFAC(max_kl=0.2)
    model.compile(optimizer, LOSS, jit_compile=jit_compile, run_eagerly=not jit_compile)
    assert model.fit(TOKENS, TOKENS[:, -1], epochs=15, verbose=0).history["loss"][-1] < 0.1
    assert model.jit_compile == jit_compile
    assert optimizer.skipped_steps.numpy() == 0


@pytest.mark.parametrize(
    ("form", "diagonal"),
    [("factored", [1, 1, -0.2]), ("eigen", [1, 2, 3])],
)
def test_xla_inverts_as_lapack_does(form, diagonal):
    model = keras.Sequential([keras.Input((2,)), layers.Dense(2)])
    optimizer = kfac.KFAC(damping_form=form)
    optimizer.observe(model, np.eye(2), "mse")
    curvature, (block,) = optimizer.curvature, optimizer.curvature.blocks
    block.factors[0].assign(np.diag(diagonal)[None] + 0.1)
    results = []
    for jit_compile in (False, True):
        inversion = tf.function(
            curvature.compute_inversion, jit_compile=jit_compile, autograph=False
        )()
        curvature.install_inverses(inversion)
        gradients = [tf.ones(variable.shape) for variable in block.variables]
        results.append(np.concatenate([*inversion[:2], *block.precondition(gradients)], None))
    assert (results[0][1] > 0) == (min(diagonal) < 0)
    np.testing.assert_allclose(*results, rtol=1e-3)


def test_a_custom_step_compiles_with_the_full_kl_estimator():
    keras.utils.set_random_seed(0)
    model, optimizer = keras.Sequential([layers.Dense(1)]), kfac.KFAC(momentum=0.0, max_kl=1.0)

    @tf.function(jit_compile=True, autograph=False)
    def train_step(x):
        optimizer.observe(model, x, "mse")
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x) - x[:, :1]))
        optimizer.apply(tape.gradient(loss, model.trainable_variables))
        return loss

    assert [train_step(np.float32(TOKENS)) for _ in range(40)][-1] < 1e-4
