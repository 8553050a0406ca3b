"""Keras layers that K-FAC adds."""

from typing import Any

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable("acktr_tf")
class Bias(keras.layers.Layer):
    """A learnt vector that ignores its input, such as a policy's log standard deviation.

    It is a dense layer without a kernel, and so has a Kronecker block whose A is 1.
    """

    def __init__(self, units: int, initial_value: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.initial_value = initial_value
        self.activation = keras.activations.linear

    def build(self, input_shape: Any) -> None:
        initializer = keras.initializers.Constant(self.initial_value)
        self.bias = self.add_weight(shape=[self.units], initializer=initializer, name="bias")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.activation(tf.broadcast_to(self.bias, [tf.shape(inputs)[0], self.units]))
