"""The built-in layer adapters, one module a layer type. Importing a module registers it."""

from acktr_tf.kfac.adapters.base import LayerAdapter, LayerCall
from acktr_tf.kfac.adapters.bias import BiasAdapter
from acktr_tf.kfac.adapters.convolution import Conv2DAdapter, ConvolutionAdapter
from acktr_tf.kfac.adapters.dense import DenseAdapter
from acktr_tf.kfac.adapters.einsum_dense import EinsumDenseAdapter
from acktr_tf.kfac.adapters.embedding import EmbeddingAdapter
from acktr_tf.kfac.adapters.recurrent import RecurrentAdapter

__all__ = [
    "BiasAdapter",
    "Conv2DAdapter",
    "ConvolutionAdapter",
    "DenseAdapter",
    "EinsumDenseAdapter",
    "EmbeddingAdapter",
    "LayerAdapter",
    "LayerCall",
    "RecurrentAdapter",
]
