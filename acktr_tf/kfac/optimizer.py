"""The K-FAC optimizer: natural gradient, trust region and momentum."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from acktr_tf import compat
from acktr_tf.errors import UsageError
from acktr_tf.kfac import distribute
from acktr_tf.kfac.config import FORMER_BEHAVIOR, KfacConfig
from acktr_tf.kfac.curvature import Curvature, SampledLogLikelihood
from acktr_tf.kfac.guards import run_if_finite
from acktr_tf.kfac.likelihoods import create_log_likelihood_fn
from acktr_tf.kfac.summary import format_summary
from acktr_tf.kfac.trust_region import (
    compute_full_squared_norm,
    compute_inner_product,
    compute_step_size,
)

_STEPS_PER_PERIOD_INCREASE = 4


@keras.saving.register_keras_serializable("acktr_tf")
@compat.override_update_step
class KFAC(keras.optimizers.Optimizer):
    """Steps by −ηΔ, averaged with momentum. Δ = F⁻¹∇, and η keeps the step in the trust region.

    Use it to compile a model from `kfac.track`, or call `observe` before each step of your own.

    Args:
        learning_rate: η_max, the largest step size.
        **settings: fields of `KfacConfig`, and the arguments of any Keras optimizer. Those
            that unscale, accumulate or clip act on the gradient ∇, before preconditioning.
    """

    def __init__(self, learning_rate: Any = 0.15, **settings: Any) -> None:
        names = [field.name for field in dataclasses.fields(KfacConfig) if field.name in settings]
        config = KfacConfig(**{name: settings.pop(name) for name in names})
        super().__init__(learning_rate=learning_rate, **settings)
        self.config = config
        self._kl_log_likelihood: SampledLogLikelihood | None = None

    def attach(
        self, *models: keras.layers.Layer, reducer: distribute.Reducer | None = None
    ) -> None:
        """Sets the models in which `build` searches for layers, and the curvature's `reducer`."""
        # A closure bypasses Keras' tracking, which would save the model a second time.
        self._get_layers = lambda: models
        self._reducer = reducer

    def summary(self, model: keras.Model | None = None, print_fn: Callable = print) -> None:
        """Prints each layer's block, and the memory of its factors and inverses.

        Args:
            model: a built model, if the optimizer has been neither compiled nor used yet.
            print_fn: receives the table as one string.
        """
        if self.built and model is None:
            print_fn(format_summary(self.curvature))
            return
        models = [model] if model is not None else getattr(self, "_get_layers", list)()
        if not models or not all(x.built for x in models):
            raise UsageError(
                "`summary` needs a built model: pass it as `model`, or compile it with this "
                "optimizer. To build a model, give it a `keras.Input` or call it on a batch."
            )
        variables = [variable for x in models for variable in x.trainable_variables]
        # Specs in place of variables allocate nothing, and leave the optimizer unbuilt.
        print_fn(format_summary(Curvature(models, variables, self.config, tf.TensorSpec)))

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        if not hasattr(self, "_get_layers"):
            raise UsageError(
                "KFAC has no curvature to use. Compile `kfac.track(model)`, or in your own loop "
                "call `optimizer.observe(model, x, loss)` before each step."
            )
        for variable in variables:
            if variable.dtype not in ("float32", "float64") or variable.overwrite_with_gradient:
                raise UsageError(
                    f"KFAC cannot train the {variable.dtype} or float8-scaling variable "
                    f"{variable.path!r}. Use the dtype policy float32, float64, mixed_float16 or "
                    "mixed_bfloat16."
                )
        super().build(variables)
        # A closure, or Keras would count the model's variables among the optimizer's own.
        model_variables = list(variables)
        self._get_model_variables = lambda: model_variables
        self.curvature = Curvature(
            self._get_layers(), variables, self.config, self.add_variable, self._reducer
        )
        self._momenta = [self.add_variable_from_reference(v, "momentum") for v in variables]
        self.max_kl = self.add_variable(
            (), keras.initializers.Constant(self.config.max_kl), name="max_kl"
        )
        self.step_size = self.add_variable((), name="step_size")
        self.skipped_steps = self.add_variable((), dtype="int64", name="skipped_steps")

    def observe(self, model: keras.Model, x: Any, loss: Any, loss_weights: Any = None) -> None:
        """Updates the factors from a batch of inputs, and then the inverses, each when due.

        Args:
            loss: a cross-entropy or squared-error Keras loss, or a list with one for each output.
            loss_weights: a list with a weight for each output.
        """
        if not self.built:
            if not model.built:
                model(x)
            self.attach(model)
            distribute.run_once_for_all_replicas(lambda: self.build(model.trainable_variables))

        forward_pass = functools.partial(model, x, training=True)
        self.update_curvature(create_log_likelihood_fn(forward_pass, loss, loss_weights))

    def update_curvature(self, log_likelihood: SampledLogLikelihood) -> None:
        """Does the work of `observe` for any sampled log-likelihood. Needs a built optimizer."""
        curvature = self.curvature

        def update_factors(log_likelihoods: Any) -> None:
            distribute.run_on_each_replica(curvature.update_factors, log_likelihoods)

        def update_if_due(log_likelihoods: Any) -> None:
            self.set_kl_log_likelihood(log_likelihoods)
            tf.cond(
                self._are_statistics_due(), lambda: update_factors(log_likelihoods), lambda: None
            )
            tf.cond(
                curvature.are_inverses_due(),
                lambda: curvature.install_inverses(curvature.compute_inversion()),
                lambda: None,
            )

        distribute.run_once_for_all_replicas(update_if_due, log_likelihood)

    def set_kl_log_likelihood(self, log_likelihood: SampledLogLikelihood) -> None:
        """Sets the batch whose full Fisher limits the next `apply` in the same tf.function."""
        self._kl_log_likelihood, self._kl_graph_id = log_likelihood, id(compat.get_function_graph())

    def validate_variables(self, variables: Sequence[keras.Variable]) -> None:
        """Raises UsageError unless `variables` are trainable, and are those given to `build`."""
        expected = {id(v): v.path for v in self._get_model_variables()}
        actual = {id(v): v.path for v in variables if v.trainable}
        if expected.keys() != actual.keys():
            removed = [path for key, path in expected.items() if key not in actual]
            added = [path for key, path in actual.items() if key not in expected]
            raise UsageError(
                f"The trainable variables have changed since KFAC was built: frozen or missing "
                f"{removed}, added {added}. After changing a layer's `trainable`, create a new "
                "KFAC and call `compile` again."
            )

    def apply(
        self, grads: Sequence[Any], trainable_variables: Sequence[keras.Variable] | None = None
    ) -> None:
        """Takes one step, or counts it in `skipped_steps` if the gradient is not finite."""
        if trainable_variables is not None:
            self.build(trainable_variables)
        elif not self.built:
            raise UsageError("Call `observe` or `build` before `apply` without variables.")
        variables = list(trainable_variables or self._get_model_variables())
        self.validate_variables(variables)
        if all(grad is None for grad in grads):
            raise UsageError("KFAC received no gradient: the loss depends on no variable.")
        gradients = [
            tf.zeros(variable.shape, variable.dtype) if grad is None else tf.convert_to_tensor(grad)
            for grad, variable in zip(grads, variables, strict=True)
        ]
        apply = super().apply

        def apply_if_finite(gradients: list[Any]) -> None:
            # Keras has divided each replica's loss by the number of replicas.
            gradients = [distribute.reduce_over_replicas("sum", gradient) for gradient in gradients]
            total = tf.add_n([tf.cast(tf.reduce_sum(x), tf.float32) for x in gradients])
            # Until one batch of statistics has been finite, there is no curvature to step with.
            total = tf.where(self.curvature.batch_count.value > 0, total, float("nan"))
            self._run_or_skip(total, functools.partial(apply, gradients, variables))

        distribute.run_once_for_all_replicas(apply_if_finite, gradients)

    def update_variables(
        self, gradients: list[tf.Tensor], variables: list[keras.Variable], learning_rate: Any
    ) -> None:
        """Steps along Δ = F⁻¹∇. Keras' `apply` calls this with the unscaled, clipped ∇."""
        directions = self.curvature.precondition(gradients, variables)
        step_size = self.compute_step_size(directions, gradients, variables)
        self.apply_directions(directions, step_size, variables)

    def compute_step_size(
        self, directions: list[tf.Tensor], gradients: list[tf.Tensor], variables: list[Any]
    ) -> tf.Tensor:
        """Returns η for the natural gradient `directions`, or NaN if no step can be taken."""
        squared_norm = self._compute_squared_norm(directions, gradients, variables)
        max_kl, max_size = (tf.cast(x, tf.float32) for x in (self.max_kl, self.learning_rate))
        size = compute_step_size(squared_norm, max_kl, max_size)
        is_valid = tf.math.is_finite(squared_norm) & (self.curvature.batch_count.value > 0)
        return tf.where(is_valid, size, float("nan"))

    def apply_directions(
        self, directions: list[tf.Tensor], size: tf.Tensor, variables: list[keras.Variable]
    ) -> None:
        """Steps by −`size` · `directions`, averaged with momentum. NaN counts as a skipped step."""
        momenta = dict(zip(map(id, self._get_model_variables()), self._momenta, strict=True))

        def take_step() -> None:
            decay = self.config.momentum
            self.assign(self.step_size, size)
            for direction, variable in zip(directions, variables, strict=True):
                rate, step_size = (tf.cast(x, variable.dtype) for x in (self.learning_rate, size))
                # η_max stays outside the average, as in the authors' code, so a new rate acts at
                # once. Inside, it would lag by ten steps, and a KL-adapted rate would oscillate.
                fraction, momentum = tf.math.divide_no_nan(step_size, rate), momenta[id(variable)]
                average = decay * momentum.value + (1 - decay) * fraction * direction
                self.assign(momentum, average)
                self.assign_sub(variable, rate * average)

        self._run_or_skip(size, take_step)

    def scale_last_step(self, fraction: float) -> None:
        """Scales the momentum and `step_size`, for a caller that kept `fraction` of the step."""
        for variable in (*self._momenta, self.step_size):
            variable.assign(variable * fraction)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | dataclasses.asdict(self.config)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> KFAC:
        return super().from_config(FORMER_BEHAVIOR | config, custom_objects)

    def _are_statistics_due(self) -> tf.Tensor:
        # The curvature changes fastest at first, so the period grows gradually.
        step = tf.cast(self.iterations, tf.int64)
        period = tf.clip_by_value(
            step // _STEPS_PER_PERIOD_INCREASE, 1, self.config.statistics_period
        )
        return (step % period == 0) | (self.curvature.batch_count.value == 0)

    def _run_or_skip(self, check_value: tf.Tensor, step: Callable[[], None]) -> None:
        self.skipped_steps.assign_add(tf.cast(~run_if_finite(check_value, step), tf.int64))

    def _compute_squared_norm(
        self, directions: list[tf.Tensor], gradients: list[tf.Tensor], variables: list[Any]
    ) -> tf.Tensor:
        """Returns ΔᵀFΔ, for the Fisher that `kl_estimator` selects.

        K-FAC's F omits the terms between layers, which can make it 2 to 5 times too small. With
        momentum μ, only the fraction 1 − μ of a step is applied at once, which leaves a margin.
        """
        estimate = compute_inner_product(directions, gradients)
        log_likelihood, self._kl_log_likelihood = self._kl_log_likelihood, None
        estimator = self.config.kl_estimator
        if estimator == "kronecker" or (
            estimator == "auto" and (self.config.momentum or not log_likelihood)
        ):
            return estimate
        if not log_likelihood or self._kl_graph_id != id(compat.get_function_graph()):
            raise UsageError(
                f"With kl_estimator={estimator!r} and momentum={self.config.momentum}, call "
                "`observe` before each `apply`, in the same tf.function."
            )
        seed = tf.stack(
            [tf.cast(self.config.seed, tf.int32), -1 - tf.cast(self.iterations, tf.int32)]
        )

        def compute_norm(function: SampledLogLikelihood) -> tf.Tensor:
            return compute_full_squared_norm(lambda: function(seed), directions, variables)

        norms = distribute.run_on_each_replica(compute_norm, log_likelihood)
        if reducer := self.curvature.reducer:
            norms = reducer.all_reduce_sum([norms])[0] / reducer.count
        return tf.maximum(estimate, distribute.reduce_over_replicas("mean", norms))
