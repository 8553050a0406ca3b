"""Maps layer classes to the adapters that give them a Kronecker block."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import keras

from acktr_tf.kfac.config import KfacConfig

if TYPE_CHECKING:
    from acktr_tf.kfac.adapters import LayerAdapter

_ADAPTERS: dict[type[keras.Layer], type[LayerAdapter]] = {}


def register_adapter[T: type[LayerAdapter]](layer_class: type[keras.Layer]) -> Callable[[T], T]:
    """Returns a class decorator that makes a `LayerAdapter` the adapter of `layer_class`.

    It replaces any earlier adapter of that class, and also serves subclasses that inherit `call`.
    """

    def register_class(adapter_class: T) -> T:
        _ADAPTERS[layer_class] = adapter_class
        return adapter_class

    return register_class


def create_adapter(layer: keras.Layer, config: KfacConfig) -> LayerAdapter | None:
    """Returns the adapter of `layer`, or None if its variables get diagonal blocks."""
    layer_class = next((cls for cls in type(layer).__mro__ if cls in _ADAPTERS), None)
    # A subclass with its own `call` may compute something other than s = aW.
    if layer_class is None or type(layer).call is not layer_class.call:
        return None
    adapter_class = _ADAPTERS[layer_class]
    if adapter_class.block_version > config.block_version:
        return None
    return adapter_class(layer, config) if adapter_class.supports_layer(layer) else None
