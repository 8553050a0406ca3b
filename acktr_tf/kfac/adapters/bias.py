"""The adapter of `kfac.Bias`."""

import tensorflow as tf

from acktr_tf.kfac.adapters.base import LayerAdapter
from acktr_tf.kfac.layers import Bias
from acktr_tf.kfac.registry import register_adapter


@register_adapter(Bias)
class BiasAdapter(LayerAdapter):
    """Without a kernel, a is the constant 1."""

    def compute_activations(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.ones([1, 1, 1], self.variables[0].dtype)
