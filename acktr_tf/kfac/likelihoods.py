"""The distribution that a Keras loss is the negative log-likelihood of."""

from collections.abc import Callable
from typing import Any

import keras

from acktr_tf.backend import tf, tfd
from acktr_tf.errors import UsageError


class Categorical(tfd.Categorical):
    """Samples stay in range when logits are NaN, so that log_prob is NaN and does not raise."""

    def sample(self, *args: Any, **kwargs: Any) -> tf.Tensor:
        max_index = tf.shape(self.logits_parameter(), self.dtype)[-1] - 1
        return tf.minimum(super().sample(*args, **kwargs), max_index)


def sample_log_likelihood(distribution: tfd.Distribution, seed: tf.Tensor) -> tf.Tensor:
    """Returns log p(y) for y drawn from `distribution`. Its gradient's covariance is the Fisher."""
    return distribution.log_prob(tf.stop_gradient(distribution.sample(seed=seed)))


def create_log_likelihood_fn(
    forward_pass: Callable[[], Any], loss: Any, loss_weights: Any
) -> Callable[[tf.Tensor], tf.Tensor]:
    """Returns a function from a stateless seed to the sampled log-likelihood of a model, [batch].

    Args:
        forward_pass: returns the model's outputs for one batch.
        loss: a Keras loss, or a list with one for each output.
        loss_weights: None, or a weight for each output.
    """

    def compute_log_likelihood(seed: tf.Tensor) -> tf.Tensor:
        # The scope drops this extra pass's updates to batch normalisation's averages.
        with keras.StatelessScope():
            outputs = keras.tree.flatten(forward_pass())
        # As in a Keras loss, the likelihood of half-precision outputs is computed in float32.
        outputs = [tf.cast(y, tf.float32) if y.dtype.size < 4 else y for y in outputs]
        losses = loss if isinstance(loss, list | tuple) else [loss] * len(outputs)
        weights = [1.0] * len(outputs) if loss_weights is None else keras.tree.flatten(loss_weights)
        seeds = tf.unstack(tf.random.split(seed, len(outputs)))
        terms = zip(weights, losses, outputs, seeds, strict=True)
        return tf.add_n(
            [weight**0.5 * sample_loss_log_likelihood(*term) for weight, *term in terms]
        )

    return compute_log_likelihood


def sample_loss_log_likelihood(loss: Any, outputs: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Returns a sampled log-likelihood, [batch], whose Fisher is `loss`'s Gauss-Newton matrix."""
    terms = sample_log_likelihood(_create_distribution(keras.losses.get(loss), outputs), seed)
    terms = tf.reshape(terms, [tf.shape(outputs)[0], -1])
    # Keras averages an example's terms. That divides the Hessian by their count, and the Fisher
    # is quadratic in the log-likelihood.
    return tf.reduce_sum(terms, axis=1) * tf.math.rsqrt(tf.cast(tf.shape(terms)[1], terms.dtype))


def _create_distribution(loss: Any, outputs: tf.Tensor) -> tfd.Distribution:
    losses = keras.losses
    function = getattr(loss, "fn", loss)
    settings = loss.get_config() if isinstance(loss, losses.Loss) else {}
    from_logits = settings.get("from_logits", False)
    if function is losses.mean_squared_error:
        return tfd.Normal(outputs, tf.constant(0.5**0.5, outputs.dtype))
    if function is losses.binary_crossentropy:
        if not from_logits:
            outputs = _compute_clamped_log(outputs) - _compute_clamped_log(1 - outputs)
        return tfd.Bernoulli(logits=outputs)
    if function in (losses.categorical_crossentropy, losses.sparse_categorical_crossentropy):
        logits = outputs if from_logits else _compute_clamped_log(outputs)
        return Categorical(keras.ops.moveaxis(logits, settings.get("axis", -1), -1))
    name = getattr(loss, "name", None) or getattr(loss, "__name__", loss)
    raise UsageError(
        f"K-FAC has no output distribution for the loss {name!r}. Use mean squared error, or "
        "binary, categorical or sparse categorical cross-entropy."
    )


def _compute_clamped_log(probabilities: tf.Tensor) -> tf.Tensor:
    return tf.math.log(tf.maximum(probabilities, 1e-12))
