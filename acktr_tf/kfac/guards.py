"""Keeps NaN and infinity out of the weights and the statistics."""

from collections.abc import Callable

import tensorflow as tf


def run_if_finite(check_value: tf.Tensor, function: Callable[[], object]) -> tf.Tensor:
    """Runs `function` if the scalar `check_value` is finite, and returns whether it is."""

    def run_function() -> tf.Tensor:
        function()
        return tf.constant(True)

    return tf.cond(tf.math.is_finite(check_value), run_function, lambda: tf.constant(False))
