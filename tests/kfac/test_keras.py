"""Keras' training features either work with K-FAC or are rejected by name."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from acktr_tf import kfac
from acktr_tf.errors import UsageError

X = np.random.default_rng(0).normal(size=(32, 4)).astype("float32")
Y = np.sin(X[:, :1])


def create_network(model_class=keras.Sequential):
    keras.utils.set_random_seed(0)
    hidden = layers.Dense(8, "tanh", name="hidden")
    return model_class([keras.Input((4,)), hidden, layers.Dense(1)])


def compile_model(network=None, optimizer=None, **arguments):
    model = kfac.track(network or create_network())
    model.compile(optimizer or kfac.KFAC(), "mse", **{"run_eagerly": True} | arguments)
    return model


def flatten_weights(model):
    return np.concatenate([np.ravel(weight) for weight in model.trainable_weights])


def train_steps(model, step_count=3, x=X):
    for _ in range(step_count):
        model.train_on_batch(x, Y)
    return flatten_weights(model)


def apply_gradients(gradient_values, **settings):
    """Returns the weights before and after each step, for constant gradients and one curvature."""
    network, optimizer = create_network(), kfac.KFAC(**settings)
    optimizer.observe(network, X, "mse")
    history = [flatten_weights(network)]
    for value in gradient_values:
        optimizer.apply([tf.fill(v.shape, value) for v in network.trainable_variables])
        history.append(flatten_weights(network))
    return np.array(history)


@pytest.fixture
def set_dtype_policy():
    yield keras.config.set_dtype_policy
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize(
    ("policy", "momentum", "auto_scale_loss"),
    [("mixed_float16", 0.0, True), ("mixed_float16", 0.5, False), ("mixed_bfloat16", 0.5, True)],
)
def test_mixed_precision_trains_and_resumes(
    policy, momentum, auto_scale_loss, set_dtype_policy, tmp_path
):
    set_dtype_policy(policy)
    optimizer = kfac.KFAC(momentum=momentum)
    model = compile_model(None, optimizer, run_eagerly=False, auto_scale_loss=auto_scale_loss)
    losses = model.fit(X, Y, epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 10
    assert optimizer.skipped_steps.numpy() == 0
    model.save(tmp_path / "model.keras")
    set_dtype_policy("float32")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_equal(*([v.numpy() for v in m.optimizer.variables] for m in (loaded, model)))


def test_half_precision_variables_are_rejected(set_dtype_policy):
    set_dtype_policy("float16")
    with pytest.raises(UsageError, match=r"float16.*hidden/kernel"):
        train_steps(compile_model())


@pytest.mark.parametrize(
    "create_optimizer",
    [
        lambda: kfac.KFAC(loss_scale_factor=1000.0),
        lambda: keras.optimizers.LossScaleOptimizer(kfac.KFAC()),
    ],
)
def test_loss_scaling_does_not_change_the_steps(create_optimizer):
    actual = train_steps(compile_model(optimizer=create_optimizer()))
    np.testing.assert_allclose(actual, train_steps(compile_model()), atol=1e-4)


def test_loss_scale_optimizer_works_in_a_custom_loop_without_momentum():
    network = create_network()
    optimizer = keras.optimizers.LossScaleOptimizer(kfac.KFAC(momentum=0.0))

    @tf.function
    def train_step():
        optimizer.inner_optimizer.observe(network, X, "mse")
        with tf.GradientTape() as tape:
            loss = optimizer.scale_loss(keras.losses.MeanSquaredError()(Y, network(X)))
        variables = network.trainable_variables
        optimizer.apply(tape.gradient(loss, variables), variables)

    train_step()
    expected = train_steps(compile_model(optimizer=kfac.KFAC(momentum=0.0)), 1)
    np.testing.assert_allclose(flatten_weights(network), expected, atol=1e-4)


@pytest.mark.parametrize("max_kl", [1e-4, 1e9])
@pytest.mark.parametrize(
    ("name", "clip"),
    [
        ("clipvalue", lambda gradients: [tf.clip_by_value(g, -0.05, 0.05) for g in gradients]),
        ("clipnorm", lambda gradients: [tf.clip_by_norm(g, 0.05) for g in gradients]),
        ("global_clipnorm", lambda gradients: tf.clip_by_global_norm(gradients, 0.05)[0]),
    ],
)
def test_clipping_precedes_preconditioning_and_the_step_size(name, clip, max_kl):
    weights = []
    for settings, transform in (({name: 0.05}, list), ({}, clip)):
        network, optimizer = create_network(), kfac.KFAC(max_kl=max_kl, **settings)
        optimizer.observe(network, X, "mse")
        optimizer.apply(transform([v + 0.5 for v in network.trainable_variables]))
        weights.append(flatten_weights(network))
    np.testing.assert_allclose(*weights, atol=1e-5)


def test_accumulation_takes_one_step_on_the_mean_of_the_finite_gradients():
    actual = apply_gradients([1.0, np.nan, -5.0], gradient_accumulation_steps=2)
    np.testing.assert_allclose(actual, apply_gradients([-2.0])[[0, 0, 0, 1]], atol=1e-6)


def test_weight_decay_is_decoupled_and_omitted_in_a_skipped_step():
    actual = apply_gradients([np.inf, 1.0], weight_decay=0.1)
    initial, undecayed = apply_gradients([1.0])
    expected = [initial, initial, undecayed - 0.15 * 0.1 * initial]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_ema_averages_the_weights():
    actual = apply_gradients([1.0, 1.0], use_ema=True, ema_momentum=0.75, ema_overwrite_frequency=2)
    _, first, second = apply_gradients([1.0, 1.0])
    np.testing.assert_allclose(actual[-1], 0.75 * first + 0.25 * second, atol=1e-6)


def test_base_optimizer_arguments_work_together_in_fit():
    settings = dict(weight_decay=1e-3, use_ema=True, ema_momentum=0.5, global_clipnorm=1.0)
    optimizer = kfac.KFAC(gradient_accumulation_steps=2, loss_scale_factor=64.0, **settings)
    model = compile_model(optimizer=optimizer, run_eagerly=False, steps_per_execution=2)
    losses = model.fit(X, Y, batch_size=16, epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 10
    assert int(optimizer.iterations) == 20


def test_a_finite_gradient_whose_natural_gradient_overflows_changes_nothing():
    np.testing.assert_array_equal(*apply_gradients([1e36]))


@keras.saving.register_keras_serializable("tests")
class ShiftedModel(keras.Model):
    """Overrides each method that `fit`, `evaluate` and `predict` call."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = layers.Dense(1)
        self.example_count = keras.metrics.Sum(name="example_count")

    def call(self, x):
        return self.dense(x)

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        return super().compute_loss(x, y + 2, y_pred, sample_weight, training)

    def compute_metrics(self, x, y, y_pred, sample_weight=None):
        self.example_count.update_state(tf.shape(x)[0])
        return super().compute_metrics(x, y, y_pred, sample_weight)

    def train_step(self, data):
        return super().train_step(data) | {"train_marker": 1.0}

    def test_step(self, data):
        return super().test_step(data) | {"test_marker": 1.0}

    def predict_step(self, data):
        return super().predict_step(data) - 2


def test_a_subclass_keeps_its_loss_steps_and_metrics(tmp_path):
    optimizer = kfac.KFAC(0.3, max_kl=1.0, momentum=0.5)
    model = compile_model(ShiftedModel(), optimizer, run_eagerly=False, metrics=["mae"])
    y = X[:, :1]
    history = model.fit(X, y, epochs=30, verbose=0).history
    assert history.keys() == {"loss", "mae", "example_count", "train_marker"}
    assert history["example_count"] == [32] * 30
    assert model.evaluate(X, y, verbose=0, return_dict=True)["test_marker"] == 1
    np.testing.assert_allclose(model(X), y + 2, atol=0.01)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded.predict(X, verbose=0), y, atol=0.01)
    assert loaded.optimizer.iterations.numpy() == 30
    assert not model.model.compiled


def test_a_subclass_keeps_its_metrics_property():
    class UnreportedLoss(keras.Sequential):
        metrics = property(lambda self: [])

    assert compile_model(create_network(UnreportedLoss)).fit(X, Y, verbose=0).history == {}


def test_the_fisher_uses_the_inputs_that_a_custom_train_step_passes_to_the_model():
    class Rescaled(keras.Sequential):
        def train_step(self, data):
            return super().train_step((data[0] / 256, data[1]))

    actual = train_steps(compile_model(create_network(Rescaled)), x=256 * X)
    np.testing.assert_array_equal(actual, train_steps(compile_model()))


def test_a_train_step_that_does_not_call_the_model_is_rejected():
    class WeightsOnly(keras.Sequential):
        def train_step(self, data):
            self.optimizer.apply(self.get_weights(), self.trainable_variables)

    with pytest.raises(UsageError, match="`train_step` must call the model"):
        train_steps(compile_model(create_network(WeightsOnly)))


@pytest.mark.parametrize("name", ["compile", "fit", "predict_on_batch", "make_train_function"])
def test_an_override_that_cannot_be_kept_is_rejected(name):
    model_class = type("Custom", (keras.Sequential,), {name: lambda self: None})
    with pytest.raises(UsageError, match=f"Custom's override of `{name}`"):
        kfac.track(create_network(model_class))


def test_unsupported_usage_is_named():
    with pytest.raises(UsageError, match="needs `loss`"):
        kfac.track(ShiftedModel()).compile(kfac.KFAC())
    with pytest.raises(UsageError, match=r"Custom must subclass keras\.Model"):
        type("Custom", (kfac.TrackedModel,), {})


@pytest.mark.parametrize("has_input", [True, False])
def test_a_saved_model_resumes_with_its_optimizer_state(has_input, tmp_path):
    model = compile_model(create_network() if has_input else keras.Sequential([layers.Dense(1)]))
    train_steps(model)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(train_steps(loaded), train_steps(model))


@pytest.mark.parametrize("trainable", [True, False])
def test_changing_trainable_between_fits_requires_a_new_optimizer(trainable):
    model = compile_model(run_eagerly=False)
    hidden = model.model.get_layer("hidden")
    # The optimizer is built at the first step, so a change before it takes effect.
    hidden.trainable = not trainable
    for is_training in (not trainable, trainable):
        kernel = hidden.kernel.numpy()
        model.fit(X, Y, verbose=0)
        assert (hidden.kernel.numpy() != kernel).any() == is_training
        hidden.trainable = not is_training
        with pytest.raises(UsageError, match="hidden/kernel"):
            model.fit(X, Y, verbose=0)
        model.compile(model.optimizer, "mse")
        with pytest.raises(UsageError, match="hidden/kernel"):
            model.fit(X, Y, verbose=0)
        model.compile(kfac.KFAC(), "mse", run_eagerly=True)


def test_freezing_a_layer_in_a_custom_loop_is_rejected():
    network, optimizer = create_network(), kfac.KFAC()
    optimizer.observe(network, X, "mse")
    variables = network.trainable_variables
    network.get_layer("hidden").trainable = False
    for passed in (variables, network.trainable_variables):
        with pytest.raises(UsageError, match="hidden/kernel"):
            optimizer.apply([tf.ones(v.shape) for v in passed], passed)
