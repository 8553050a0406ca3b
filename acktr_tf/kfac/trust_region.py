"""The step size along the natural gradient Δ."""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf


def compute_step_size(
    squared_norm: tf.Tensor, max_kl: tf.Tensor, max_step_size: tf.Tensor
) -> tf.Tensor:
    """Returns η = min(η_max, √(2δ / ΔᵀFΔ)), given `squared_norm` = ΔᵀFΔ and `max_kl` = δ."""
    return tf.minimum(max_step_size, tf.sqrt(2 * max_kl / tf.maximum(squared_norm, 1e-30)))


def compute_inner_product(xs: Sequence[tf.Tensor], ys: Sequence[tf.Tensor]) -> tf.Tensor:
    """With Δ and ∇, returns ΔᵀFΔ for K-FAC's own damped F, since FΔ = ∇."""
    terms = [tf.reduce_sum(tf.convert_to_tensor(x) * y) for x, y in zip(xs, ys, strict=True)]
    return tf.add_n([tf.cast(term, tf.float32) for term in terms])


def compute_full_squared_norm(
    log_likelihood: Callable[[], tf.Tensor],
    directions: Sequence[tf.Tensor],
    variables: Sequence[keras.Variable],
) -> tf.Tensor:
    """Returns ΔᵀFΔ = E[(Δᵀ∇log p)²] for a batch's full Fisher, with its terms between layers."""
    # The gradient of Σ wₙ log pₙ is linear in w, so ∂/∂wₙ of its product with Δ is Δᵀ∇log pₙ.
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            terms = log_likelihood()
        weights = tf.ones_like(terms)
        outer.watch(weights)
        gradients = inner.gradient(terms, variables, weights, unconnected_gradients="zero")
        directional_derivative = compute_inner_product(gradients, directions)
    return tf.cast(
        tf.reduce_mean(tf.square(outer.gradient(directional_derivative, weights))), tf.float32
    )
