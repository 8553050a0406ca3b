"""The Kronecker factors A = E[aaᵀ] and G = E[ggᵀ], as pure functions.

A factor is stored as its square diagonal sub-blocks, [subblock_count, size, size]. All but very
wide layers have one sub-block, which is the full factor. A diagonal factor has size 1.
"""

import math
from typing import NamedTuple

import tensorflow as tf

from acktr_tf.kfac.parallel import multiply_in_parallel


class FactorPartition(NamedTuple):
    """The split of a factor into equal diagonal sub-blocks of `size`, padded with zeros."""

    feature_count: int
    subblock_count: int
    size: int

    @classmethod
    def from_max_size(cls, feature_count: int, max_size: int) -> FactorPartition:
        """Returns the largest equal sub-blocks with about `max_size` squared entries in all."""
        subblock_count = math.ceil(
            feature_count / max(1, min(feature_count, max_size**2 // feature_count))
        )
        return cls(feature_count, subblock_count, math.ceil(feature_count / subblock_count))

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.subblock_count, self.size, self.size

    @property
    def inversion_cost(self) -> int:
        return self.subblock_count * self.size**3

    def describe_shape(self) -> str:
        if self.subblock_count == 1:
            return f"{self.size}×{self.size}"
        if self.size == 1:
            return f"diagonal of {self.feature_count}"
        return f"{self.subblock_count} sub-blocks of {self.size}×{self.size}"

    @property
    def padded_size(self) -> int:
        return self.subblock_count * self.size


def sum_outer_products(x: tf.Tensor, partition: FactorPartition) -> tf.Tensor:
    """Returns the sum of xxᵀ over examples and positions, for x [batch, positions, features]."""
    rows = tf.reshape(x, [-1, partition.feature_count])
    if partition.subblock_count == 1:
        return tf.matmul(rows, rows, transpose_a=True)[None]
    rows = tf.pad(rows, [[0, 0], [0, partition.padded_size - partition.feature_count]])
    rows = tf.transpose(tf.reshape(rows, [-1, partition.subblock_count, partition.size]), [1, 0, 2])
    return tf.matmul(rows, rows, transpose_a=True)


def compute_input_factor(activations: list[tf.Tensor], partition: FactorPartition) -> tf.Tensor:
    """Returns A, the mean of aaᵀ over examples, positions and the layer's calls."""
    total = tf.add_n([sum_outer_products(a, partition) for a in activations])
    count = tf.add_n([tf.shape(a)[0] * tf.shape(a)[1] for a in activations])
    return total / tf.cast(count, total.dtype)


def compute_masked_input_factor(
    activations: list[tf.Tensor], gradients: list[tf.Tensor], partition: FactorPartition
) -> tf.Tensor:
    """Returns A as the mean over the positions whose gradient is not zero."""
    masks = [tf.reduce_any(g != 0, axis=-1, keepdims=True) for g in gradients]
    kept = [tf.where(m, a, tf.zeros_like(a)) for m, a in zip(masks, activations, strict=True)]
    total = tf.add_n([sum_outer_products(a, partition) for a in kept])
    count = tf.add_n([tf.reduce_sum(tf.cast(mask, total.dtype)) for mask in masks])
    return tf.math.divide_no_nan(total, count)


def compute_output_factor(
    gradients: list[tf.Tensor], example_count: tf.Tensor, partition: FactorPartition
) -> tf.Tensor:
    """Returns T·G, the sum of ggᵀ over a layer's T positions and calls, averaged over examples.

    A convolution's block is T·A⊗G (Grosse and Martens 2016). T is folded into G before damping.
    """
    total = tf.add_n([sum_outer_products(g, partition) for g in gradients])
    return total / tf.cast(example_count, total.dtype)


def update_debiased_average(
    average: tf.Tensor, value: tf.Tensor, decay: float, count: tf.Tensor
) -> tf.Tensor:
    """Returns the exponential moving average of `count` values, with weights that sum to 1."""
    # A plain average that starts at zero understates the curvature a hundredfold at decay 0.99,
    # and the first steps would overshoot the trust region.
    weight = (1.0 - decay) / (1.0 - decay ** tf.cast(count, tf.float64))
    return average + tf.cast(weight, value.dtype) * (value - average)


def multiply_left(subblocks: tf.Tensor, x: tf.Tensor, transpose: bool = False) -> tf.Tensor:
    """Returns Mx or Mᵀx, for the matrix M with `subblocks` on its diagonal."""
    count, size, _ = subblocks.shape
    if count == 1:
        matrix = tf.squeeze(subblocks, 0)
        if transpose:
            return tf.matmul(matrix, x, transpose_a=True)
        return multiply_in_parallel(matrix, x)
    if size == 1:
        return subblocks[:, 0] * x
    product = tf.matmul(subblocks, tf.reshape(x, [count, size, -1]), transpose_a=transpose)
    return tf.reshape(product, x.shape)


def multiply_right(x: tf.Tensor, subblocks: tf.Tensor, transpose: bool = False) -> tf.Tensor:
    """Returns xM or xMᵀ, for the matrix M with `subblocks` on its diagonal."""
    if subblocks.shape[0] == 1:
        return multiply_in_parallel(x, tf.squeeze(subblocks, 0), transpose)
    return tf.transpose(multiply_left(subblocks, tf.transpose(x), not transpose))
