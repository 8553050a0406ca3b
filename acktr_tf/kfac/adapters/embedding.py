"""The adapter of `keras.layers.Embedding`."""

import contextlib
from collections.abc import Iterator

import keras
import tensorflow as tf

from acktr_tf.kfac.adapters.base import LayerAdapter, LayerCall
from acktr_tf.kfac.registry import register_adapter


@register_adapter(keras.layers.Embedding)
@register_adapter(keras.layers.ReversibleEmbedding)
class EmbeddingAdapter(LayerAdapter):
    """A lookup is a dense layer on one-hot inputs, so A is diagonal.

    The factors come from the table's own gradient and not from recorded calls. That includes
    any other use of the table, such as a tied output layer, and omits masked positions.
    """

    block_version = 2
    has_one_hot_inputs = True
    requires_recorded_calls = False

    @classmethod
    def supports_layer(cls, layer: keras.Layer) -> bool:
        # With LoRA or quantization, the table is not trainable.
        return [variable.name for variable in layer.trainable_weights[:1]] == ["embeddings"]

    def select_variables(self) -> list[keras.Variable]:
        return self.layer.trainable_weights[:1]

    @contextlib.contextmanager
    def record_calls(self, cached: tf.Tensor | None = None) -> Iterator[list[LayerCall]]:
        yield []
