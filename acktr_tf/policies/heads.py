"""Policy heads: features → parameters → a TensorFlow Probability distribution → an action.

A distribution's samples are [batch, components]. `convert_to_action` maps them to actions.
"""

from typing import Any

import keras
import numpy as np

from acktr_tf import kfac
from acktr_tf.backend import tf, tfd
from acktr_tf.envs.spaces import ArraySpec
from acktr_tf.kfac.likelihoods import Categorical
from acktr_tf.policies.networks import create_dense

# The Fisher of the mean grows as 1/σ², so a σ that collapsed would overflow it.
_LOG_STD_RANGE = (-9.0, 2.0)
# Environments write "no bound" as infinity, or as the largest float.
_UNBOUNDED = 1e18
# Its probability is exactly 0. With −∞, the entropy and the KL would be NaN.
MASKED_LOGIT = -1e9


class CategoricalHead(keras.layers.Layer):
    """Independent choices, for Discrete, MultiDiscrete and MultiBinary actions."""

    def __init__(self, action: ArraySpec, gain: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._action = action
        sizes = np.subtract(action.high, action.low) + 1
        self._valid = np.arange(sizes.max()) < sizes[:, None]
        self.logits = create_dense(int(sizes.sum()), gain=gain, name="logits")

    def build(self, shape: Any) -> None:
        self.logits.build(shape)

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return self.logits(features)

    def create_distribution(self, parameters: tf.Tensor) -> tfd.Distribution:
        if not self._valid.all():
            # Pads the components with fewer choices, with choices that are never taken.
            columns = (np.cumsum(self._valid) - 1).reshape(self._valid.shape)
            parameters = tf.where(self._valid, tf.gather(parameters, columns, axis=1), MASKED_LOGIT)
        return tfd.Independent(Categorical(tf.reshape(parameters, [-1, *self._valid.shape])), 1)

    def compute_action_log_probs(
        self, distribution: tfd.Distribution, action: tf.Tensor
    ) -> tf.Tensor:
        action = tf.reshape(tf.cast(action, tf.int64), [-1, len(self._action.low)])
        sample = tf.cast(action - np.array(self._action.low, np.int64), tf.int32)
        # Not `log_prob`, whose operation TFLite lacks: its converter reads every signature.
        log_probs = tf.nn.log_softmax(distribution.distribution.logits)
        return tf.reduce_sum(log_probs * tf.one_hot(sample, log_probs.shape[-1]), axis=[1, 2])

    def convert_to_action(self, sample: tf.Tensor, prefer_float32: bool = False) -> tf.Tensor:
        action = tf.cast(sample, tf.int64) + np.array(self._action.low, np.int64)
        return tf.reshape(tf.cast(action, self._action.dtype), [-1, *self._action.shape])


class GaussianHead(keras.layers.Layer):
    """A diagonal Gaussian for Box actions, whose log σ is a bias. ±1 maps to the bounds."""

    def __init__(
        self, action: ArraySpec, gain: float, initial_log_std: float, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._action = action
        self.mean = create_dense(len(action.low), gain=gain, name="mean")
        self.log_std = kfac.Bias(len(action.low), initial_log_std, name="log_std")

    def build(self, shape: Any) -> None:
        self.mean.build(shape)
        self.log_std.build(shape)
        # A projection after each step. A clip in `call` would have no gradient to return by.
        self.log_std.bias.constraint = lambda value: tf.clip_by_value(value, *_LOG_STD_RANGE)

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return tf.concat([self.mean(features), self.log_std(features)], axis=1)

    def create_distribution(self, parameters: tf.Tensor) -> tfd.Distribution:
        mean, log_std = tf.split(parameters, 2, axis=1)
        return tfd.Independent(tfd.Normal(mean, tf.exp(log_std)), 1)

    def compute_action_log_probs(
        self, distribution: tfd.Distribution, action: tf.Tensor
    ) -> tf.Tensor:
        """Returns the log density in the action's units. A constant component counts as ±1."""
        low, high = np.array(self._action.low, float), np.array(self._action.high, float)
        center, radius = _compute_center_and_radius(low, high)
        radius = np.where(radius, radius, 1)
        sample = (tf.reshape(tf.cast(action, tf.float32), [-1, len(low)]) - center) / radius
        return distribution.log_prob(sample) - float(np.log(radius).sum())

    def compute_overshoot(self, mean: tf.Tensor) -> tf.Tensor:
        """Returns how far each component lies beyond ±1, on the sides that have a bound."""
        has_low, has_high = _has_bounds(np.array(self._action.low), np.array(self._action.high))
        return tf.nn.relu(tf.where(mean < 0, -mean * has_low, mean * has_high) - 1)

    def convert_to_action(self, sample: tf.Tensor, prefer_float32: bool = False) -> tf.Tensor:
        """Scales and clips `sample`, in float64 by default.

        Args:
            prefer_float32: compute in float32, since TFLite has no float64 arithmetic, unless
                float32 is too coarse for the bounds.
        """
        low, high = np.array(self._action.low, float), np.array(self._action.high, float)
        center, radius = _compute_center_and_radius(low, high)
        dtype = tf.float64
        if prefer_float32 and _fits_float32(center, radius, self._action.dtype):
            dtype = tf.float32
            low, high = -_round_down_to_float32(-low), _round_down_to_float32(high)
        action = tf.cast(sample, dtype) * radius + center
        if np.dtype(self._action.dtype).kind != "f":
            action = tf.round(action)
        action = tf.cast(tf.clip_by_value(action, low, high), self._action.dtype)
        return tf.reshape(action, [-1, *self._action.shape])


def _has_bounds(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return low > -_UNBOUNDED, high < _UNBOUNDED


def _compute_center_and_radius(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An open side is placed 2 from the other one, or at ±1 if both are open."""
    has_low, has_high = _has_bounds(low, high)
    low = np.where(has_low, low, np.where(has_high, high - 2, -1))
    high = np.where(has_high, high, low + 2)
    return (high + low) / 2, (high - low) / 2


def _fits_float32(center: np.ndarray, radius: np.ndarray, dtype: str) -> bool:
    """Returns whether float32 resolves each range as finely as `dtype`, or into 1,000 steps."""
    rounded = center.astype(np.float32)
    is_fine = np.where(radius > 0, np.spacing(np.abs(rounded)) <= radius / 500, rounded == center)
    return np.can_cast(dtype, np.float32) or bool(is_fine.all())


def _round_down_to_float32(bounds: np.ndarray) -> np.ndarray:
    """The nearest float32 to a bound can lie outside a float64 space."""
    rounded = np.minimum(bounds, np.finfo(np.float32).max).astype(np.float32)
    return np.where(rounded > bounds, np.nextafter(rounded, -np.inf), rounded)
