"""Reads an action mask, and converts it to one flat array of booleans."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from acktr_tf.envs.spaces import MASK_KEY, ArraySpec, SpaceMismatchError


def get_mask_entry(entries: Any) -> Any:
    """Returns the mask in an info or a Dict observation, or None."""
    return entries.get(MASK_KEY) if isinstance(entries, Mapping) else None


def flatten_mask(spec: ArraySpec, mask: Any, batch_shape: tuple[int, ...] = ()) -> np.ndarray:
    """Returns a copy, [*batch_shape, choices], of a flat mask or a tuple of components."""
    shape = (*batch_shape, *spec.shape)
    if type(mask) is np.ndarray and mask.shape == shape and mask.dtype.kind in "biuf":
        return mask.copy()
    if mask is None:
        raise SpaceMismatchError(f"no {MASK_KEY}: expected one of shape {shape} at every step")
    try:
        parts = [part.reshape(*batch_shape, -1) for part in _split_mask(mask, batch_shape)]
    except ValueError, TypeError:
        parts = []
    if [part.shape[-1] for part in parts] not in (spec.shape, spec.choice_counts):
        counts = spec.choice_counts
        split = f", or a tuple of arrays of lengths {counts}" if len(counts) > 1 else ""
        actual: Any = [part.shape[-1] for part in parts] if isinstance(mask, list | tuple) else None
        raise SpaceMismatchError(
            f"an {MASK_KEY} that does not fit the action space: expected booleans of shape "
            f"{shape}{split}, got {actual or getattr(mask, 'shape', reprlib.repr(mask))}"
        )
    return np.concatenate(parts, axis=-1)


def flatten_final_mask(spec: ArraySpec, mask: Any) -> np.ndarray:
    """No action follows a final observation, so its mask may be absent or have no valid action."""
    if mask is None or (hasattr(mask, "__len__") and not len(mask)):
        return np.ones(spec.shape, bool)
    mask = flatten_mask(spec, mask)
    return np.where(np.repeat(_find_valid_components(spec, mask), spec.choice_counts), mask, 1)


def flatten_mask_batch(spec: ArraySpec, mask: Any, is_final: np.ndarray) -> np.ndarray:
    """Returns [envs, choices] from a vector environment's mask. `is_final` is [envs]."""
    if mask is None or isinstance(mask, list) or getattr(mask, "dtype", None) == np.object_:
        rows = [None] * len(is_final) if mask is None else mask
        pairs = zip(rows, is_final, strict=True)
        return np.array(
            [(flatten_final_mask if x else flatten_mask)(spec, row) for row, x in pairs]
        )
    batch = flatten_mask(spec, mask, is_final.shape)
    for index in np.flatnonzero(is_final):
        batch[index] = flatten_final_mask(spec, batch[index])
    return batch


def cast_mask(spec: ArraySpec, mask: np.ndarray) -> np.ndarray:
    """Returns `mask`, [..., choices], as booleans. Each component must have a valid action."""
    booleans = mask.astype(bool, copy=False)
    if booleans is not mask and np.count_nonzero(is_invalid := booleans != mask):
        raise SpaceMismatchError(f"{mask[is_invalid][0]} in its {MASK_KEY}: expected 0 or 1")
    is_valid = _find_valid_components(spec, booleans)
    if np.count_nonzero(is_valid) < is_valid.size:
        component = f" for component {np.argwhere(~is_valid)[0, -1]}" * (is_valid.shape[-1] > 1)
        raise SpaceMismatchError(f"an {MASK_KEY} with no valid action{component}")
    return booleans


def _find_valid_components(spec: ArraySpec, mask: np.ndarray) -> np.ndarray:
    if len(spec.choice_counts) < 2:
        return mask.any(axis=-1, keepdims=True)
    return np.logical_or.reduceat(mask, np.cumsum([0, *spec.choice_counts[:-1]]), axis=-1)


def _split_mask(mask: Any, batch_shape: tuple[int, ...]) -> list[np.ndarray]:
    """Returns the whole mask if it is a regular array, and otherwise its components."""
    is_nested = isinstance(mask, tuple) and any(isinstance(x, np.ndarray | tuple) for x in mask)
    if not is_nested:
        try:
            values = np.asarray(mask)
        except ValueError:  # A list of arrays of different lengths.
            is_nested = True
    if is_nested:
        return [part for entry in mask for part in _split_mask(entry, batch_shape)]
    if values.dtype.kind not in "biuf" or values.shape[: len(batch_shape)] != batch_shape:
        raise ValueError
    return [values]
