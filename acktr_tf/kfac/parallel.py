"""Splits a large matrix product into two operations that TensorFlow can run concurrently."""

import tensorflow as tf

_MIN_ROWS_TO_SPLIT = 512


def multiply_in_parallel(x: tf.Tensor, y: tf.Tensor, transpose_y: bool = False) -> tf.Tensor:
    """Returns xy or xyᵀ for two matrices. One operation may be limited to half of the cores."""
    if x.shape[0] < _MIN_ROWS_TO_SPLIT:
        return tf.matmul(x, y, transpose_b=transpose_y)
    # A slice that starts at a multiple of 16 rows is aligned, and so is not copied.
    split_index = x.shape[0] // 32 * 16
    halves = x[:split_index], x[split_index:]
    return tf.concat([tf.matmul(half, y, transpose_b=transpose_y) for half in halves], 0)
