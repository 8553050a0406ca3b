"""TRPO (Schulman et al. 2015), and NPG, which is TRPO without the line search.

Their update is `A2C.update` with this learner for the actor.
"""

import math
from collections.abc import Callable

import keras

from acktr_tf.agents.learner import Learner, Metrics, TrainingBatch, apply_constraints
from acktr_tf.agents.losses import Objective, compute_mean_kl
from acktr_tf.backend import tf
from acktr_tf.config import TrpoConfig
from acktr_tf.data.minibatches import Batch
from acktr_tf.graphs import GraphFunction, Hyperparameter
from acktr_tf.kfac.trust_region import compute_step_size
from acktr_tf.policies.policy import Policy

_MAX_HALVINGS = 10
_KL_TOLERANCE = 1.5


class TrpoLearner(Learner):
    """Takes one step a batch along F⁻¹∇, to the boundary of the trust region."""

    def __init__(self, objective: Objective, config: TrpoConfig, has_line_search: bool) -> None:
        super().__init__(objective)
        self.config, self._has_line_search = config, has_line_search
        self._damping = Hyperparameter(config.damping)
        self.skipped_steps, self._step_size = keras.Variable(0, dtype="int64"), 0.0
        self.propose_step = GraphFunction(self._build_proposal, objective.policy.is_mlp)
        self._try_weights = GraphFunction(self._build_trial)

    def apply_gradients(self, batch: TrainingBatch) -> None:
        max_kl = self.config.max_kl * batch.schedule.kl_decay * batch.schedule.step_fraction**2
        start, loss, direction, full_size = self.propose_step(
            batch.steps, batch.fisher_sample_indices, tf.constant(max_kl, tf.float32)
        )
        self._step_size = 0.0
        if not math.isfinite(full_size):
            self.skipped_steps.assign_add(1)
            return
        for halvings in range(_MAX_HALVINGS):
            size = float(full_size) / 2**halvings
            new_loss, kl = map(float, self._try_weights(batch.steps, start - size * direction))
            is_accepted = new_loss < float(loss) and kl <= _KL_TOLERANCE * max_kl
            if math.isfinite(new_loss + kl) and (is_accepted or not self._has_line_search):
                self._step_size = size
                return
        self._try_weights(batch.steps, start)

    def scale_last_update(self, fraction: float) -> None:
        self._step_size *= fraction

    def get_metrics(self) -> Metrics:
        return super().get_metrics() | {"step_size": self._step_size}

    def _build_proposal(
        self, batch: Batch, indices: tf.Tensor, max_kl: tf.Tensor
    ) -> list[tf.Tensor]:
        """Returns θ, the loss there, Δ = (F + λI)⁻¹∇ and η, which is NaN if ∇ is not finite."""
        objective, observations = self.objective, batch.gather_sequences(indices).observations

        def multiply_damped(v: tf.Tensor) -> tf.Tensor:
            return multiply_fisher(objective.policy, observations, v) + self._damping * v

        gradient = flatten_tensors(objective.compute_gradients(batch))
        direction = solve_conjugate_gradients(multiply_damped, gradient, self.config.cg_iterations)
        squared_norm = _compute_dot(direction, gradient)
        size = compute_step_size(squared_norm, max_kl, math.inf)
        size = tf.where(tf.math.is_finite(squared_norm), size, math.nan)
        return [
            flatten_tensors(objective.variables),
            objective.compute_loss(batch),
            direction,
            size,
        ]

    def _build_trial(self, batch: Batch, theta: tf.Tensor) -> list[tf.Tensor]:
        """Sets the weights to `theta`, and returns the loss and the KL divergence there."""
        variables = self.objective.variables
        parts = tf.split(theta, [math.prod(variable.shape) for variable in variables])
        for variable, part in zip(variables, parts, strict=True):
            variable.assign(tf.reshape(part, variable.shape))
        apply_constraints(variables)
        return [self.objective.compute_loss(batch), compute_mean_kl(self.objective.policy, batch)]


def solve_conjugate_gradients(
    multiply: Callable[[tf.Tensor], tf.Tensor], b: tf.Tensor, iterations: int
) -> tf.Tensor:
    """Returns x with Mx ≈ b, given `multiply`(v) = Mv for a positive definite M."""

    def iterate(x: tf.Tensor, residual: tf.Tensor, direction: tf.Tensor) -> list[tf.Tensor]:
        product, squared_norm = multiply(direction), _compute_dot(residual, residual)
        alpha = squared_norm / _compute_dot(direction, product)
        residual -= alpha * product
        beta = _compute_dot(residual, residual) / squared_norm
        return [x + alpha * direction, residual, residual + beta * direction]

    def is_unsolved(x: tf.Tensor, residual: tf.Tensor, direction: tf.Tensor) -> tf.Tensor:
        return _compute_dot(residual, residual) > 1e-12 * _compute_dot(b, b)

    start = [tf.zeros_like(b), b, b]
    return tf.while_loop(is_unsolved, iterate, start, maximum_iterations=iterations)[0]


def multiply_fisher(policy: Policy, observations: list[tf.Tensor], vector: tf.Tensor) -> tf.Tensor:
    """Returns Fv, exactly: F is the Hessian of KL(π_now ‖ π_θ) at the current θ."""
    variables = policy.trainable_weights
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            output = policy.compute_distribution(observations)
            fixed = policy.head.create_distribution(tf.stop_gradient(output.parameters))
            kl = tf.reduce_mean(fixed.kl_divergence(output.distribution))
        gradients = inner.gradient(kl, variables, unconnected_gradients="zero")
        derivative = _compute_dot(flatten_tensors(gradients), vector)
    return flatten_tensors(outer.gradient(derivative, variables, unconnected_gradients="zero"))


def flatten_tensors(tensors: list[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], axis=0)


def _compute_dot(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(x * y)
