"""Updates the observation normalisers while the networks keep computing the same functions."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import keras
import numpy as np

from acktr_tf import compat, kfac
from acktr_tf.agents.reducer import SINGLE_LEARNER, Reducer
from acktr_tf.backend import tf
from acktr_tf.graphs import VariableGroup
from acktr_tf.policies.encoders import Encoder
from acktr_tf.policies.normalizers import Moments, interpolate_moments, merge_moments

_MAX_SAMPLE_COUNT = 4096
_FRACTIONS = (*0.5 ** np.arange(30), 0.0)


class InputLayer(NamedTuple):
    """A dense or convolutional layer whose kernel rows `rows` multiply the features `features`."""

    layer: keras.Layer
    rows: np.ndarray
    features: np.ndarray


class NormalizerUpdater:
    """Moves the moments, and rescales the layers that read the standard scores to compensate.

    Without compensation, a policy that narrows its own observations would raise its own gain.

    Args:
        encoders: one for each component of the observation.
        trunks: the networks that read them.
    """

    def __init__(
        self,
        encoders: Sequence[Encoder],
        trunks: Sequence[keras.Model],
        reducer: Reducer = SINGLE_LEARNER,
    ) -> None:
        self._encoders, self._reducer = encoders, reducer
        self._normalizers = [e.normalizer for e in encoders if e.normalizer is not None]
        trunks = trunks if self._normalizers else []
        self._layers = [layer for trunk in trunks for layer in find_input_layers(trunk, encoders)]
        weights = [weight for input_layer in self._layers for weight in input_layer.layer.weights]
        self._variables = VariableGroup([x.moments for x in self._normalizers] + weights)

    def iterate_updates(self, observations: Sequence[tf.Tensor]) -> Iterator[None]:
        """Applies the update for a batch of observations, then half as much at each iteration."""
        if not self._normalizers:
            return
        max_count = _MAX_SAMPLE_COUNT // self._reducer.count
        samples = [
            self._reducer.gather_samples(encoder.get_feature_samples(np.asarray(values), max_count))
            for encoder, values in zip(self._encoders, observations, strict=False)
            if encoder.normalizer is not None
        ]
        values = self._variables.read()
        old = [Moments(*moments) for moments in values[: len(samples)]]
        weights = list(itertools.batched(values[len(samples) :], 2, strict=True))
        targets = list(map(merge_moments, old, samples, strict=True))
        for fraction in _FRACTIONS:
            new = [interpolate_moments(*pair, fraction) for pair in zip(old, targets, strict=True)]
            values = list(map(np.stack, new))
            affine_map = np.hstack(list(map(compute_compensation, old, new, samples, strict=True)))
            for (_, rows, features), (kernel, bias) in zip(self._layers, weights, strict=True):
                scale, offset = affine_map[:, features, None]
                kernel = kernel.copy()
                shift = (kernel[..., rows, :] * offset).reshape(-1, len(bias)).sum(axis=0)
                kernel[..., rows, :] *= scale
                values += [kernel, bias + shift]
            self._variables.assign(values)
            yield


def compute_compensation(old: Moments, new: Moments, samples: np.ndarray) -> np.ndarray:
    """Returns the scale and offset [2, features] that turn `new`'s standard scores into `old`'s.

    The map is exact while the clipping range stays the same. A range that grows, or a feature's
    first range, is left uncompensated: it would magnify the initial weights until they saturate.
    """
    scale = np.minimum(new.std * old.inverse_std, old.clip / new.clip)
    median = np.median(samples[:: len(samples) // 16 + 1], axis=0)
    offset = old.standardize(median) - scale * new.standardize(median)
    return np.where(old.std > 0, [scale, offset], [[1.0], [0.0]])


def find_input_layers(trunk: keras.Model, encoders: Sequence[Encoder]) -> list[InputLayer]:
    """Finds the layers that read standard scores unchanged, by passing random scores to `trunk`.

    Features are numbered consecutively over the `encoders` that have a normaliser.
    """
    rng, inputs, indices = np.random.default_rng(0), [], dict[tuple, int]()
    for encoder in encoders:
        values = np.zeros((3, *encoder.encoded_shape), np.float32)
        if encoder.normalizer is not None:
            scores = rng.normal(size=(3, encoder.normalizer.size)).astype(np.float32)
            values.reshape(3, -1, scores.shape[1])[:] = scores[:, None]
            indices |= {tuple(key): index for index, key in enumerate(scores.T, len(indices))}
        inputs.append(tf.cast(values, encoder.encoded_dtype))
    layers = [
        layer
        for layer in compat.flatten_layers(trunk)
        if type(layer) in (keras.layers.Dense, keras.layers.Conv2D)
        and [weight.name for weight in layer.trainable_weights] == ["kernel", "bias"]
    ]
    with contextlib.ExitStack() as stack:
        records = [stack.enter_context(kfac.LayerAdapter(x).record_calls()) for x in layers]
        trunk(inputs)
    input_layers = []
    for layer, calls in zip(layers, records, strict=True):
        if len(calls) != 1 or tf.is_symbolic_tensor(x := calls[0].inputs) or len(x) != 3:
            continue
        x = np.asarray(x, np.float32).reshape(3, -1, x.shape[-1])
        features = np.array([indices.get(tuple(key), -1) for key in x[:, 0].T])
        rows = np.flatnonzero((features >= 0) & (x == x[:, :1]).all(axis=(0, 1)))
        if rows.size and x.shape[-1] == layer.kernel.shape[-2]:
            input_layers.append(InputLayer(layer, rows, features[rows]))
    return input_layers
