"""The adapter of `keras.layers.Dense`."""

import keras

from acktr_tf.kfac.adapters.base import LayerAdapter
from acktr_tf.kfac.registry import register_adapter


@register_adapter(keras.layers.Dense)
class DenseAdapter(LayerAdapter):
    """A dense layer has one position, or one for each item of a sequence that it is applied to."""

    @classmethod
    def supports_layer(cls, layer: keras.Layer) -> bool:
        # With LoRA, quantization or a frozen kernel, the trainable weights are not W.
        names = [variable.name for variable in layer.trainable_weights]
        return names == (["kernel", "bias"] if layer.use_bias else ["kernel"])
