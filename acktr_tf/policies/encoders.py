"""Turns raw observations into what a network takes."""

import contextvars
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from acktr_tf.envs.spaces import ArraySpec, get_input_names
from acktr_tf.policies.normalizers import Normalizer

ALLOW_XLA = contextvars.ContextVar("allow_xla", default=True)
"""False while an export is traced, since its runtime may lack XLA."""


class Encoder(keras.layers.Layer):
    """Makes a component's images channels-last, discrete values one-hot, and numbers standardised.

    Args:
        keep_integers: pass integers other than images as int32, choices from 0, for an embedding.
        use_xla: let XLA scale and transpose an image in one pass, which is seven times as fast.
    """

    def __init__(self, spec: ArraySpec, keep_integers: bool, use_xla: bool, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.spec = spec
        axis = spec.image_axis
        self._as_integers = keep_integers and spec.kind != "image" and spec.dtype != "float32"
        self.encoded_dtype = "int32" if self._as_integers else "float32"
        self.encoded_shape = tuple(spec.shape) or (1,)
        self.normalizer = None
        if spec.kind == "image":
            height, width = spec.shape[axis : axis + 2]
            self.encoded_shape = (height, width, math.prod(spec.shape) // (height * width))
            self._scale_image = self._encode_image
            if spec.dtype != "uint8":
                self.normalizer = Normalizer(self.encoded_shape[-1])
            elif use_xla:
                self._scale_image = tf.function(
                    self._encode_image, jit_compile=True, autograph=False
                )
        elif spec.kind == "discrete" and not self._as_integers:
            self._sizes = np.subtract(spec.high, spec.low) + 1
            self.encoded_shape = (int(self._sizes.sum()),)
        elif not self._as_integers and spec.kind != "mask":
            self.normalizer = Normalizer(math.prod(spec.shape))
        self.built = True

    def get_feature_samples(self, values: np.ndarray, max_count: int) -> np.ndarray:
        """Returns up to `max_count` rows of the normaliser's input, from raw `values` [batch, ...].

        A row is an observation, or one pixel of an image.
        """
        assert self.normalizer is not None
        row_count = values.size // self.normalizer.size
        indices = np.arange(row_count)
        if row_count > max_count:
            # Random, since a fixed stride could fall on the same pixel of every image.
            indices = np.random.default_rng(0).choice(row_count, max_count, replace=False)
        if self.spec.kind != "image":
            return values.reshape(row_count, -1)[indices]
        images = values.transpose(self._get_channels_last_axes())
        return images[np.unravel_index(indices, images.shape[:3])].reshape(len(indices), -1)

    def call(self, values: tf.Tensor) -> tf.Tensor:
        spec = self.spec
        if spec.kind == "image":
            return (self._scale_image if ALLOW_XLA.get() else self._encode_image)(values)
        values = tf.reshape(values, [-1, math.prod(spec.shape)])
        if spec.kind == "discrete":
            values = tf.cast(values, tf.int64) - np.array(spec.low, np.int64)
        if self._as_integers:
            values = tf.cast(values, tf.int32)
        elif spec.kind == "mask":
            values = tf.cast(values, tf.float32)
        elif self.normalizer is not None:
            values = self.normalizer(tf.cast(values, tf.float32))
        else:
            # TFLite cannot unstack int64.
            columns = zip(tf.unstack(tf.cast(values, tf.int32), axis=1), self._sizes, strict=True)
            values = tf.concat([tf.one_hot(column, size) for column, size in columns], axis=1)
        return tf.reshape(values, [-1, *self.encoded_shape])

    def _encode_image(self, images: tf.Tensor) -> tf.Tensor:
        images = tf.cast(images, tf.float32)
        images = tf.transpose(images, self._get_channels_last_axes())
        images = tf.reshape(images, [-1, *self.encoded_shape])
        if self.normalizer is None:
            images *= 1 / max(self.spec.high[0], 1)
        else:
            images = self.normalizer(images)
        return images

    def _get_channels_last_axes(self) -> list[int]:
        spatial = [self.spec.image_axis + 1, self.spec.image_axis + 2]
        return [
            0,
            *spatial,
            *(i + 1 for i in range(len(self.spec.shape)) if i + 1 not in spatial),
        ]


def get_input_specs(specs: Sequence[ArraySpec]) -> list[tf.TensorSpec]:
    """Returns the signature of a batch of raw observations."""
    components = zip(specs, get_input_names(specs), strict=True)
    return [tf.TensorSpec([None, *spec.shape], spec.dtype, name) for spec, name in components]
