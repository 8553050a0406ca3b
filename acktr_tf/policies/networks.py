"""The paper's networks. Each maps encoded observations to features; the heads come after."""

import collections
import math
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras

from acktr_tf import compat
from acktr_tf.errors import UsageError
from acktr_tf.policies.encoders import Encoder
from acktr_tf.user_modules import import_user_module

NetworkBuilder = Callable[[Any], keras.Model]
"""Takes a `keras.Input`, or a dictionary of them by component, and returns a model of features."""


class Convolutional(NamedTuple):
    convolutions: list[tuple[int, int, int]]
    """Filters, kernel size and stride."""
    units: int
    critic_activation: str = "relu"


CONVOLUTIONAL = {
    "nature32": Convolutional([(32, 8, 4), (64, 4, 2), (32, 3, 1)], 512),
    "nature64": Convolutional([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512),
    "small_cnn": Convolutional([(8, 8, 4), (16, 4, 2)], 128),
    "pixel_cnn": Convolutional([(32, 3, 2), (32, 3, 2)], 256, "elu"),
}

MLP_UNITS = {"mlp": 64, "wide_mlp": 128}


def create_dense(
    units: int, activation: str | None = None, gain: float = math.sqrt(2), name: str | None = None
) -> keras.Layer:
    initializer = keras.initializers.Orthogonal(gain)
    return keras.layers.Dense(units, activation, kernel_initializer=initializer, name=name)


def choose_network(name: str, encoder: Encoder) -> str:
    """Returns the network for one component of the observation, given the setting `name`."""
    if encoder.spec.kind != "image":
        return name if name in MLP_UNITS else "mlp"
    if name == "auto":
        return "nature32" if min(encoder.encoded_shape[:2]) >= 64 else "pixel_cnn"
    return name


def _build_layers(name: str, x: keras.KerasTensor, for_critic: bool) -> keras.KerasTensor:
    if name in MLP_UNITS:
        for _ in range(2):
            x = create_dense(MLP_UNITS[name], "elu" if for_critic else "tanh")(x)
        return x
    network = CONVOLUTIONAL[name]
    activation = network.critic_activation if for_critic else "relu"
    for filters, size, stride in network.convolutions:
        if min(x.shape[1:3]) < size:
            raise UsageError(f"The image is too small for network {name}. Use network auto.")
        x = keras.layers.Conv2D(
            filters,
            size,
            stride,
            activation=activation,
            data_format="channels_last",
            kernel_initializer=keras.initializers.Orthogonal(math.sqrt(2)),
        )(x)
    return create_dense(network.units, activation)(_flatten_features(x))


def build_standard_trunk(
    inputs: list[keras.KerasTensor], names: list[str], for_critic: bool
) -> keras.Model:
    """Gives each image its own convolutions, and all the other components one MLP."""
    # Unnamed, since a component's name, such as "dense", could be that of a layer.
    inputs = [keras.Input(x.shape[1:], dtype=x.dtype) for x in inputs]
    components = list(zip(names, inputs, strict=True))
    parts = [_build_layers(name, x, for_critic) for name, x in components if name in CONVOLUTIONAL]
    if vectors := [(name, _flatten_features(x)) for name, x in components if name in MLP_UNITS]:
        parts.append(
            _build_layers(vectors[0][0], _concatenate_features([x for _, x in vectors]), for_critic)
        )
    return keras.Model(inputs, _concatenate_features(parts))


def build_user_trunk(builder: NetworkBuilder, inputs: list[keras.KerasTensor]) -> keras.Model:
    try:
        return _call_builder(builder, {x.name: x for x in inputs})
    except ValueError as error:
        if "times in the model" not in str(error):
            raise
    # A component has the name of a layer. Names are kept otherwise, since Keras can match by them.
    unnamed = {x.name: keras.Input(x.shape[1:], dtype=x.dtype) for x in inputs}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
        return _call_builder(builder, unnamed)


def _call_builder(builder: NetworkBuilder, by_name: dict[str, keras.KerasTensor]) -> keras.Model:
    inputs = list(by_name.values())
    argument = inputs[0] if len(inputs) == 1 else by_name
    model = builder(argument)
    if not isinstance(model, keras.Model):
        raise UsageError(f"network must return a keras.Model, not a {type(model).__name__}.")
    output = model(argument)
    if not isinstance(output, keras.KerasTensor):
        raise UsageError("network's model must have one output: the features that the heads read.")
    for layer in compat.flatten_layers(model):
        if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable:
            raise UsageError(
                f"Layer {layer.name!r} is a BatchNormalization, whose statistics would make the "
                "policy that learns differ from the one that acts. Use LayerNormalization."
            )
    return keras.Model(inputs, _flatten_features(output))


def compute_max_batch_size(trunk: Any) -> int:
    """Returns how many examples one call of `trunk` may have when it is differentiated.

    oneDNN uses a reference kernel, which takes minutes, for a convolution whose input positions
    times its channels exceed 2 GiB. This keeps each call under half of that.
    """
    sizes = [1]
    for layer in compat.flatten_layers(trunk) if isinstance(trunk, keras.Layer) else []:
        if hasattr(layer, "kernel_size") and (config := layer.get_build_config()):
            shape = [length or 1 for length in config.get("input_shape", [1, 1])[1:]]
            channels = shape[-1 if layer.data_format == "channels_last" else 0]
            filters = getattr(layer, "filters", None) or channels
            sizes.append(4 * math.prod(shape) // channels * max(channels, filters))
    return max(2**30 // max(sizes), 4)


def name_variables(group: str, models: Sequence[keras.Layer]) -> dict[str, keras.Variable]:
    """Returns the weights of `models` as GROUP/LAYER/WEIGHT.

    Keras numbers unnamed layers across the process. Here they are numbered within the group.
    """
    # Inner layers come later, so each weight ends up with the layer that owns it.
    layers = [layer for model in models for layer in compat.flatten_layers(model)]
    owners = {id(weight): layer for layer in layers for weight in layer.weights}
    named, counts = {}, collections.Counter[tuple[str, str]]()
    for weight in (weight for model in models for weight in model.weights):
        layer = owners[id(weight)]
        stem = re.sub(r"_\d+$", "", layer.name)
        is_generated = stem.replace("_", "") == type(layer).__name__.lower().replace("_", "")
        key = stem if is_generated else layer.name, weight.name
        named[f"{group}/{key[0]}{f'#{counts[key]}' if counts[key] else ''}/{key[1]}"] = weight
        counts[key] += 1
    return named


def find_builder(name: str) -> NetworkBuilder:
    """Returns the function that `module:function` names."""
    module, _, function = name.partition(":")
    builder = getattr(import_user_module(module), function, None) if module and function else None
    if not callable(builder):
        raise UsageError(f"network {name!r} names no function. Write it as module:function.")
    return builder


def _flatten_features(x: keras.KerasTensor) -> keras.KerasTensor:
    return x if len(x.shape) == 2 else keras.layers.Flatten(data_format="channels_last")(x)


def _concatenate_features(parts: list[keras.KerasTensor]) -> keras.KerasTensor:
    return parts[0] if len(parts) == 1 else keras.layers.Concatenate()(parts)
