"""A user's network as a graph, so that its run loads without the user's code and without pickle."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from acktr_tf.errors import UsageError
from acktr_tf.policies.saved_models import check_operations, convert_io_errors, load_saved_model


def save_trunk(trunk: keras.Model, path: Path) -> None:
    module = tf.Module()
    module.weights = [weight.value for weight in trunk.weights]
    signature = [[tf.TensorSpec(x.shape, x.dtype) for x in trunk.inputs]]
    module.features = tf.function(lambda inputs: trunk(inputs), input_signature=signature)
    with convert_io_errors():
        tf.saved_model.save(module, path)
    check_operations(path)


class SavedTrunk:
    """Replaces the model that `save_trunk` wrote. `weight_names` are its keys in a checkpoint."""

    def __init__(self, path: Path, weight_names: Sequence[str] = ()) -> None:
        self._module, self.weight_names = load_saved_model(path), weight_names
        self.weights = self.trainable_weights = list(self._module.weights)
        self.output_shape = tuple(self._module.features.concrete_functions[0].output_shapes)

    def __call__(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        return self._module.features(inputs)


def verify_trunk(trunk: keras.Model, path: Path) -> None:
    """Rejects an edited network, whose run would export a graph other than the one that learnt."""
    saved = SavedTrunk(path)
    for saved_weight, weight in zip(saved.weights, trunk.weights, strict=True):
        saved_weight.assign(weight.value)
    rng = np.random.default_rng(0)
    inputs = [tf.cast(rng.uniform(-0.9, 0.9, (8, *x.shape[1:])), x.dtype) for x in trunk.inputs]
    if not np.allclose(saved(inputs), trunk(inputs), rtol=1e-3, atol=1e-3):
        raise UsageError(
            f"network computes something other than the graph in {path}. "
            "Use the network that the run began with, or another directory."
        )
