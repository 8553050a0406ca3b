"""The adapters of `keras.layers.Conv1D`, `Conv2D` and `Conv3D`."""

import math

import keras
import tensorflow as tf

from acktr_tf.kfac.adapters.dense import DenseAdapter
from acktr_tf.kfac.registry import register_adapter


@register_adapter(keras.layers.Conv1D)
@register_adapter(keras.layers.Conv3D)
class ConvolutionAdapter(DenseAdapter):
    """A convolution is a dense layer applied to the patch under each output position."""

    block_version = 2
    requires_recorded_calls = False

    @classmethod
    def supports_layer(cls, layer: keras.Layer) -> bool:
        return super().supports_layer(layer) and layer.groups == 1

    def extract_kernel_inputs(self, inputs: tf.Tensor) -> tf.Tensor:
        # Each example holds hundreds of patches, so a few examples estimate A well, and all of them
        # would cost more than the gradient.
        return self._extract_patches(self.arrange_outputs(inputs[: self.config.patch_examples]))

    def arrange_outputs(self, outputs: tf.Tensor) -> tf.Tensor:
        if self.layer.data_format == "channels_last":
            return outputs
        return tf.transpose(outputs, [0, *range(2, self.layer.rank + 2), 1])

    def _extract_patches(self, x: tf.Tensor) -> tf.Tensor:
        """Returns [batch, positions, kernel rows], for x [batch, *spatial axes, channels]."""
        layer, rank = self.layer, self.layer.rank
        for index in range(rank):
            # Each spatial axis becomes two: the output position, and the offset in the kernel.
            axis, stride = 2 * index + 1, layer.strides[index]
            offsets = range(0, layer.kernel_size[index] * layer.dilation_rate[index])
            offsets = offsets[:: layer.dilation_rate[index]]
            length, paddings = tf.shape(x)[axis], [[0, 0]] * len(x.shape)
            if layer.padding == "causal":
                paddings[axis] = [offsets[-1], 0]
            elif layer.padding == "same":
                total = tf.maximum(offsets[-1] - (length - 1) % stride, 0)
                paddings[axis] = [total // 2, total - total // 2]
            starts = tf.range(0, length + sum(paddings[axis]) - offsets[-1], stride)
            x = tf.gather(tf.pad(x, paddings), starts[:, None] + list(offsets), axis=axis)
        x = tf.transpose(x, [0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1])
        return tf.reshape(x, [tf.shape(x)[0], -1, math.prod(self.variables[0].shape[:-1])])


@register_adapter(keras.layers.Conv2D)
class Conv2DAdapter(ConvolutionAdapter):
    """Uses TensorFlow's own kernel for the patches of an image."""

    block_version = 1
    requires_recorded_calls = True

    def _extract_patches(self, x: tf.Tensor) -> tf.Tensor:
        return tf.image.extract_patches(
            x,
            sizes=[1, *self.layer.kernel_size, 1],
            strides=[1, *self.layer.strides, 1],
            rates=[1, *self.layer.dilation_rate, 1],
            padding=self.layer.padding.upper(),
        )
