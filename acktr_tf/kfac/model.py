"""Lets Keras' own `fit` train with K-FAC."""

import functools
from collections.abc import Callable
from typing import Any

import keras

from acktr_tf import compat
from acktr_tf.errors import UsageError
from acktr_tf.kfac.distribute import has_peer_replicas
from acktr_tf.kfac.likelihoods import create_log_likelihood_fn
from acktr_tf.kfac.optimizer import KFAC
from acktr_tf.kfac.patching import intercept_method, replace_attributes

# The wrapper runs these itself, so an override in the wrapped model would have no effect.
_UNDELEGATED_METHODS = (
    *("compile", "fit", "evaluate", "predict"),
    *(f"{mode}_on_batch" for mode in ("train", "test", "predict")),
    *(f"make_{mode}_function" for mode in ("train", "test", "predict")),
)


def _delegate_method(name: str) -> Callable[..., Any]:
    """Returns a method that calls the wrapped model's, as if that model had been compiled."""

    def call_wrapped_method(self: TrackedModel, *args: Any, **kwargs: Any) -> Any:
        with replace_attributes(self.model, **compat.get_compiled_state(self)):
            attribute = getattr(self.model, name)
            return attribute(*args, **kwargs) if callable(attribute) else attribute

    return call_wrapped_method


@keras.saving.register_keras_serializable("acktr_tf")
class TrackedModel(keras.Model):
    """Runs the steps, loss and metrics of `model`, and passes each training batch to `KFAC`.

    It holds the optimizer and the other arguments of `compile`, and shares `model`'s weights.
    """

    def __init__(self, model: keras.Model, dtype: Any = None, **kwargs: Any) -> None:
        super().__init__(dtype=dtype or model.dtype_policy, autocast=False, **kwargs)
        self.model = model
        # Keras matches named losses, targets and metrics to outputs through these.
        self.output_names = getattr(model, "output_names", None)

    def __init_subclass__(cls) -> None:
        raise UsageError(f"{cls.__name__} must subclass keras.Model, and be passed to kfac.track.")

    # The wrapper has no weights of its own, so it is built exactly when `model` is.
    built = property(lambda self: "model" in vars(self) and self.model.built, lambda *_: None)
    metrics = property(_delegate_method("metrics"))
    reset_metrics = _delegate_method("reset_metrics")
    get_metrics_result = _delegate_method("get_metrics_result")
    compute_metrics = _delegate_method("compute_metrics")
    compute_loss = _delegate_method("compute_loss")
    test_step = _delegate_method("test_step")
    predict_step = _delegate_method("predict_step")
    _run_train_step = _delegate_method("train_step")

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        return self.model(inputs, training=training)

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """Takes the arguments of `keras.Model.compile`. With `KFAC`, `loss` defines the Fisher."""
        optimizer = keras.optimizers.get(optimizer)
        if kfac := _find_kfac(optimizer):
            if loss is None:
                raise UsageError(
                    "KFAC needs `loss` in `compile`, even if the model overrides `compute_loss` or "
                    "`train_step`: it defines the output distribution for the Fisher."
                )
            # "auto" would select XLA on a GPU, and XLA's inversion is slower than LAPACK's.
            if kwargs.get("jit_compile") == "auto" or "jit_compile" not in kwargs:
                kwargs["jit_compile"] = False
            kfac.attach(self.model)
        super().compile(optimizer, loss, loss_weights, *args, **kwargs)
        self._get_losses = lambda: map(self._order_by_output, (loss, loss_weights))

    def train_step(self, data: Any) -> Any:
        """Runs `model.train_step`, and updates the factors just before it applies gradients."""
        if not (kfac := _find_kfac(self.optimizer)):
            return self._run_train_step(data)
        forward_passes = []

        # A custom step may transform `data`, so the Fisher uses the arguments of its forward pass.
        def record_call(call: Callable, *args: Any, **kwargs: Any) -> Any:
            forward_passes.append(functools.partial(self.model, *args, **kwargs))
            return call(*args, **kwargs)

        def observe_and_apply(apply: Callable, *args: Any, **kwargs: Any) -> None:
            if not forward_passes:
                raise UsageError("With KFAC, `train_step` must call the model itself: `self(x)`.")
            kfac.build(self.trainable_variables)
            kfac.update_curvature(create_log_likelihood_fn(forward_passes[-1], *self._get_losses()))
            apply(*args, **kwargs)

        # With replicas, LossScaleOptimizer calls `kfac.apply` on other threads, inside `tf.cond`.
        optimizer = self.optimizer if has_peer_replicas() else kfac
        with (
            intercept_method(self.model, "call", record_call),
            intercept_method(optimizer, "apply", observe_and_apply),
        ):
            return self._run_train_step(data)

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is not None and not force:  # type: ignore[has-type]
            return
        super().make_train_function(force)
        train_function, kfac = self.train_function, _find_kfac(self.optimizer)  # type: ignore[has-type]

        # The traced function would keep training the variables that it was traced with.
        def validate_and_train(iterator: Any) -> Any:
            if kfac and kfac.built:
                kfac.validate_variables(self.trainable_variables)
            return train_function(iterator)

        self.train_function = validate_and_train

    def get_config(self) -> dict[str, Any]:
        model = keras.saving.serialize_keras_object(self.model)
        return {"name": self.name, "dtype": self.dtype_policy.name, "model": model}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> TrackedModel:
        return cls(**config | {"model": keras.saving.deserialize_keras_object(config["model"])})

    def get_compile_config(self) -> dict[str, Any]:
        config = super().get_compile_config()
        # Keras omits this argument, which decides whether the optimizer's state has a loss scale.
        is_scaled = config and isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer)
        return config and config | {"auto_scale_loss": is_scaled}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            self.optimizer.build(self.trainable_variables)

    def _order_by_output(self, setting: Any) -> Any:
        """Turns a dictionary keyed by output into a list in the order of the flattened outputs."""
        if not isinstance(setting, dict):
            return setting
        names = self.output_names or []
        return [
            setting[name] for name in (names if set(names) == set(setting) else sorted(setting))
        ]


def track(model: keras.Model) -> TrackedModel:
    """Returns `model` in a form that can be compiled with `KFAC` and trained with `fit`.

    Raises:
        UsageError: if `model` overrides `compile`, `fit` or another method that runs the steps.
    """
    if isinstance(model, TrackedModel):
        return model
    for name in _UNDELEGATED_METHODS:
        if getattr(getattr(model, name), "__func__", None) is not getattr(keras.Model, name):
            raise UsageError(
                f"kfac.track cannot keep {type(model).__name__}'s override of `{name}`. Remove the "
                "override, or call `optimizer.observe(model, x, loss)` in your own training loop."
            )
    return TrackedModel(model)


def _find_kfac(optimizer: keras.Optimizer | None) -> KFAC | None:
    """Returns the `KFAC` that `optimizer` is, or that it wraps for loss scaling."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    return optimizer if isinstance(optimizer, KFAC) else None
