"""Running standardisation of observations, robust to outliers and valid at any scale."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

MIN_CLIP, MAX_CLIP = 10.0, 1000.0
# In standard deviations: how far a sample may lie from the median of its batch.
_SAMPLE_WINDOW = 5.0
_MIN_BATCH_WEIGHT = 0.002


class Moments(NamedTuple):
    """Statistics of each feature, as float64 arrays [features].

    Attributes:
        std: the standard deviation. It is 0 until the feature has varied, and so is its score.
        clip: the bound on the absolute standard score.
    """

    sample_count: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    clip: np.ndarray

    @property
    def inverse_std(self) -> np.ndarray:
        return _divide_or_zero(1.0, self.std)

    def standardize(self, samples: np.ndarray) -> np.ndarray:
        """Returns the standard scores of `samples` [..., features], as `Normalizer` does."""
        return np.clip((samples - self.mean) * self.inverse_std, -self.clip, self.clip)


def merge_moments(old: Moments, samples: np.ndarray) -> Moments:
    """Returns the moments after a batch. Without outliers, they are those of all samples.

    Args:
        samples: [samples, features].
    """
    samples = _clip_outliers(samples, old.std)
    batch_mean = samples.mean(axis=0, dtype=np.float64)
    batch_std = samples.std(axis=0, dtype=np.float64)
    # The history can be the outlier too, after a faulty start. The longer it is, the further it
    # may lie from a batch: one standard deviation of the batch for each 1,000 samples.
    window = np.where(batch_std > 0, np.clip(old.sample_count / 1000, 3, 100) * batch_std, np.inf)
    shift, old_std = np.clip(old.mean - batch_mean, -window, window), np.minimum(old.std, window)
    weight = np.maximum(len(samples) / (old.sample_count + len(samples)), _MIN_BATCH_WEIGHT)
    std = np.sqrt((1 - weight) * (old_std**2 + weight * shift**2) + weight * batch_std**2)
    return Moments(
        old.sample_count + len(samples), batch_mean + (1 - weight) * shift, std, old.clip
    )


def interpolate_moments(old: Moments, new: Moments, fraction: float) -> Moments:
    """Returns moments whose standard scores lie `fraction` of the way from `old`'s to `new`'s."""
    old_scale, new_scale = (1 - fraction) * old.inverse_std, fraction * new.inverse_std
    std = _divide_or_zero(1.0, old_scale + new_scale)
    mean = new.mean + (old.mean - new.mean) * old_scale * std
    # A policy that holds still narrows its observations, and must still see a large disturbance.
    clip = np.clip(_divide_or_zero(old.clip * old.std, std), MIN_CLIP, MAX_CLIP)
    return Moments(new.sample_count, mean, std, clip)


def _clip_outliers(samples: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Clips each feature to a window around its median, a few typical deviations wide."""
    # Sorting is several times faster along a contiguous axis.
    columns = np.sort(np.ascontiguousarray(samples.T, np.result_type(samples, np.float32)))
    median = columns[:, len(samples) // 2]
    deviations = np.sort(np.abs(columns - median[:, None]))
    # The 90th percentile of the deviations that are not 0, so that a sparse feature has one too.
    indices = len(samples) - 1 - np.count_nonzero(deviations, axis=1) // 10
    window = _SAMPLE_WINDOW * np.maximum(deviations[np.arange(len(median)), indices], std)
    return np.clip(samples, median - window, median + window)


def _divide_or_zero(x: Any, y: np.ndarray) -> np.ndarray:
    return np.divide(x, y, out=np.zeros_like(y), where=y > 0)


class Normalizer(keras.layers.Layer):
    """Turns each of `size` features on the last axis into its clipped standard score."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = size
        # One variable for all of `Moments`, as each variable read slows every call of a policy.
        self.moments = self.add_weight(
            shape=(4, size), initializer="zeros", dtype="float64", trainable=False, autocast=False
        )
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        _, mean, std, clip = tf.unstack(tf.cast(self.moments.value, tf.float32))
        # No fixed epsilon, which would swamp a feature of size 1e-7.
        return tf.maximum(tf.minimum((x - mean) / tf.where(std > 0, std, np.inf), clip), -clip)
