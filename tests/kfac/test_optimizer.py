import keras
import numpy as np
import pytest
import scipy.linalg
import scipy.special
import tensorflow as tf
from keras import layers
from sklearn.datasets import load_digits

from acktr_tf import kfac
from acktr_tf.backend import tfd
from acktr_tf.errors import UsageError
from acktr_tf.kfac.likelihoods import Categorical, sample_loss_log_likelihood

CROSS_ENTROPY = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


@pytest.fixture(autouse=True)
def set_seed():
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="module")
def digits():
    x, y = load_digits(return_X_y=True)
    return (x / 16).astype("float32"), y


def run_custom_step(model, optimizer, x, y, loss=CROSS_ENTROPY):
    optimizer.observe(model, x, loss)
    with tf.GradientTape() as tape:
        value = loss(y, model(x, training=True))
    variables = model.trainable_variables
    optimizer.apply_gradients(zip(tape.gradient(value, variables), variables, strict=True))
    return value


@pytest.mark.parametrize("form", ["factored", "eigen"])
@pytest.mark.parametrize("hidden", [[], [64, 64]], ids=str)
@pytest.mark.parametrize("max_kl", [1e-4, 1e-2])
def test_measured_kl_is_within_a_factor_of_two_of_the_trust_region(form, max_kl, hidden):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 5)).astype("float32")
    y = (x[:, 0] * x[:, 1] > 0) + 2 * (np.abs(x[:, 2]) > 1)
    hidden_layers = [layers.Dense(units, "tanh") for units in hidden]
    model = keras.Sequential([keras.Input((5,)), *hidden_layers, layers.Dense(4)])
    optimizer = kfac.KFAC(100.0, max_kl=max_kl, damping=1e-4, damping_form=form, momentum=0.0)
    before = scipy.special.softmax(model(x), axis=1)
    run_custom_step(model, optimizer, x, y)
    kl = scipy.special.rel_entr(before, scipy.special.softmax(model(x), axis=1)).sum(1).mean()
    assert max_kl / 2 < kl < 2 * max_kl


@pytest.mark.parametrize(("momentum", "expected"), [(0.0, "full"), (0.5, "kronecker")])
def test_kl_estimator_is_independent_of_momentum_unless_auto(momentum, expected, digits):
    step_sizes = {}
    for estimator in ("auto", "kronecker", "full"):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([layers.Dense(16), layers.Dense(16), layers.Dense(10)])
        optimizer = kfac.KFAC(100.0, damping=1e-4, momentum=momentum, kl_estimator=estimator)
        run_custom_step(model, optimizer, *digits)
        step_sizes[estimator] = optimizer.step_size.numpy()
    assert step_sizes["full"] < 0.8 * step_sizes["kronecker"]
    assert step_sizes["auto"] == step_sizes[expected]
    with pytest.raises(UsageError, match="`observe` before each `apply`"):
        optimizer.apply(model.get_weights())


def test_steps_with_momentum_and_a_binding_trust_region_match_a_dense_solve():
    rng = np.random.default_rng(0)
    model = keras.Sequential([keras.Input((3,)), layers.Dense(4, "tanh"), layers.Dense(2)])
    optimizer = kfac.KFAC(0.25, max_kl=1e-3, momentum=0.9, damping=0.01, damping_form="eigen")
    optimizer.observe(model, rng.normal(size=(64, 3)), "mse")
    blocks = [np.kron(*(f.numpy()[0] for f in b.factors)) for b in optimizer.curvature.blocks]
    fisher = scipy.linalg.block_diag(*blocks) + 0.01 * np.eye(26)
    velocity = np.zeros(26)
    for scale in (1.0, 10.0, 0.1):
        gradients = [np.float32(scale * rng.normal(size=w.shape)) for w in model.weights]
        direction = np.linalg.solve(fisher, np.concatenate(gradients, axis=None))
        step_size = np.sqrt(2e-3 / (direction @ fisher @ direction))
        assert step_size < 0.25
        velocity = 0.9 * velocity + 0.1 * step_size * direction
        expected = np.concatenate(model.get_weights(), axis=None) - velocity
        optimizer.apply(gradients)
        assert optimizer.step_size.numpy() == pytest.approx(step_size, rel=1e-4)
        np.testing.assert_allclose(np.concatenate(model.get_weights(), None), expected, atol=2e-6)


def test_the_inversion_period_grows_with_the_batch_count_up_to_inverse_period():
    model = keras.Sequential([keras.Input((2,)), layers.Dense(1)])
    optimizer = kfac.KFAC(inverse_period=5)
    rng, inverse, inverted_at = np.random.default_rng(0), 0, []
    for batch_count in range(1, 21):
        optimizer.observe(model, rng.normal(size=(4, 2)), "mse")
        previous, inverse = inverse, optimizer.curvature.inverses[0].numpy()
        if (inverse != previous).any():
            inverted_at.append(batch_count)
    # The period is half of the batch count, limited to [1, 5].
    assert inverted_at == [1, 2, 3, 5, 9, 14, 19]


def test_the_statistics_period_grows_with_the_step_count_up_to_statistics_period():
    model, optimizer = keras.Sequential([layers.Dense(1)]), kfac.KFAC(statistics_period=3)
    batch_counts = [0]
    for _ in range(19):
        run_custom_step(
            model, optimizer, np.eye(2), np.ones((2, 1)), keras.losses.MeanSquaredError()
        )
        batch_counts.append(optimizer.curvature.batch_count.numpy())
    # The period is a quarter of the step count, limited to [1, 3].
    assert list(np.flatnonzero(np.diff(batch_counts))) == [*range(9), 10, 12, 15, 18]


def test_steps_follow_the_momentum_rule_at_the_largest_step_size():
    model = keras.Sequential([keras.Input((2,)), layers.Dense(1)])
    optimizer = kfac.KFAC(0.1, max_kl=1e9, momentum=0.9)
    optimizer.observe(model, np.eye(2, dtype="float32"), "mse")
    gradients = [tf.ones(v.shape) for v in model.trainable_variables]
    direction = optimizer.curvature.precondition(gradients, model.trainable_variables)[0]
    start = model.get_weights()[0]
    optimizer.apply(gradients)
    optimizer.learning_rate = 0.05
    optimizer.apply(gradients)
    displacement = (0.1 * 0.1 + 0.05 * (0.9 * 0.1 + 0.1)) * direction
    np.testing.assert_allclose(model.get_weights()[0], start - displacement, rtol=1e-5)


@pytest.mark.parametrize(
    ("loss", "link", "target"),
    [
        (keras.losses.MeanSquaredError(), tf.identity, [[0.0, 0.0, 0.0]]),
        (CROSS_ENTROPY, tf.identity, [0]),
        ("categorical_crossentropy", tf.nn.softmax, [[1.0, 0.0, 0.0]]),
        (keras.losses.BinaryCrossentropy(from_logits=True), tf.identity, [[1.0, 0.0, 0.0]]),
        ("binary_crossentropy", tf.sigmoid, [[1.0, 0.0, 0.0]]),
    ],
)
def test_sampled_fisher_is_the_hessian_of_the_loss(loss, link, target):
    single_logits = tf.Variable([[0.5, -0.3, 1.0]])
    with tf.GradientTape(persistent=True) as outer:
        with tf.GradientTape() as inner:
            value = tf.reduce_sum(keras.losses.get(loss)(tf.constant(target), link(single_logits)))
        derivatives = tf.unstack(inner.gradient(value, single_logits)[0])
    hessian = np.concatenate(
        [outer.gradient(derivative, single_logits) for derivative in derivatives]
    )
    repeated_logits = tf.Variable(tf.repeat(single_logits, 50_000, axis=0))
    with tf.GradientTape() as tape:
        terms = sample_loss_log_likelihood(loss, link(repeated_logits), tf.constant([1, 2]))
    gradients = tape.gradient(terms, repeated_logits).numpy()
    np.testing.assert_allclose(gradients.T @ gradients / 50_000, hessian, rtol=0.03, atol=0.01)


def test_fit_trains_every_layer_and_resumes_after_loading(digits, tmp_path):
    x, y = digits[0].reshape(-1, 8, 8, 1), digits[1]
    hidden_layers = [
        layers.Conv2D(8, 3, activation="relu"),
        layers.BatchNormalization(),
        layers.Flatten(),
    ]
    model = kfac.track(keras.Sequential([keras.Input((8, 8, 1)), *hidden_layers, layers.Dense(10)]))
    initial_values = [variable.numpy() for variable in model.trainable_variables]
    model.compile(optimizer=kfac.KFAC(), loss=CROSS_ENTROPY, metrics=["accuracy"])
    assert model.fit(x, y, epochs=2, verbose=0).history["accuracy"][-1] > 0.97
    assert len(initial_values) == 6
    for variable, initial_value in zip(model.trainable_variables, initial_values, strict=True):
        assert np.abs(variable.numpy() - initial_value).min() > 0, variable.path
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    for candidate in (model, loaded):
        candidate.fit(x[:640], y[:640], shuffle=False, verbose=0)
    np.testing.assert_allclose(loaded(x), model(x), atol=1e-3)


def test_fit_solves_a_badly_scaled_regression_with_named_outputs():
    x = np.random.default_rng(0).normal(size=(2048, 2)).astype("float32")
    y = {"sum": x.sum(1, keepdims=True), "sign": (x[:, :1] > 0).astype("float32")}
    inputs = keras.Input((2,))
    outputs = [layers.Dense(1, name="sum")(inputs), layers.Dense(1, "sigmoid", name="sign")(inputs)]
    model = kfac.track(keras.Model(inputs, outputs))
    model.compile(optimizer=kfac.KFAC(), loss={"sum": "mse", "sign": "binary_crossentropy"})
    x = x * np.float32([10, 1]) + 3
    model.fit(x, y, epochs=4, verbose=0)
    total, sign = model(x)
    assert np.mean((total - y["sum"]) ** 2) < 1e-3
    assert np.mean((sign.numpy() > 0.5) == y["sign"]) > 0.97


def test_a_custom_loop_trains_inside_tf_function(digits):
    model = keras.Sequential([layers.Dense(32, "relu"), layers.Dropout(0.1), layers.Dense(10)])
    optimizer = kfac.KFAC()
    step = tf.function(lambda x, y: run_custom_step(model, optimizer, x, y))
    assert [float(step(*digits)) for _ in range(60)][-1] < 0.1


def test_a_batch_with_nan_changes_nothing_and_is_counted(digits):
    x, y = digits[0][:50], digits[1][:50]
    model, optimizer = keras.Sequential([layers.Dense(10)]), kfac.KFAC()
    run_custom_step(model, optimizer, x, y)
    state = [*model.weights, *optimizer.curvature.blocks[0].factors]
    before = [variable.numpy() for variable in state]
    run_custom_step(model, optimizer, x * np.nan, y)
    for variable, value in zip(state, before, strict=True):
        np.testing.assert_array_equal(variable.numpy(), value)
    assert optimizer.skipped_steps.numpy() == 1


def test_samples_from_nan_logits_are_in_range():
    distribution = tfd.Independent(Categorical(np.full((2, 3), np.nan, "float32")), 1)
    assert distribution.sample(seed=(0, 0)).numpy().max() < 3


def test_invalid_arguments_are_named(digits):
    model = keras.Sequential([keras.Input((64,)), layers.Dense(10)])
    with pytest.raises(UsageError, match="huber"):
        kfac.KFAC().observe(model, digits[0], keras.losses.Huber())
    with pytest.raises(UsageError, match="damping must be above 0"):
        kfac.KFAC(damping=0)
    with pytest.raises(UsageError, match="kl_estimator must be auto or kronecker or full"):
        kfac.KFAC(kl_estimator="exact")
    model.compile(optimizer=kfac.KFAC(), loss=CROSS_ENTROPY)
    with pytest.raises(UsageError, match=r"kfac\.track"):
        model.fit(*digits, verbose=0)
