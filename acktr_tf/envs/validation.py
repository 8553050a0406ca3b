"""Checks the shape, type and range of data against its space, and casts it without loss."""

import math
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from acktr_tf.envs import masks
from acktr_tf.envs.spaces import MASK_KEY, ArraySpec, SpaceMismatchError
from acktr_tf.errors import UsageError

_FLOAT32_LIMIT = np.finfo(np.float32).max
FLOAT32_MAX = float(_FLOAT32_LIMIT)
_REAL_TYPES = (float, int, np.floating, np.integer)
_REWARD = ArraySpec("reward", [], "box", [], "float32", [-math.inf], [math.inf])
_FLAGS = {x: ArraySpec(x, [], "box", [], "bool", [0], [1]) for x in ("terminated", "truncated")}


def validate_observation(
    specs: Sequence[ArraySpec], observation: Any, action_mask: Any = None
) -> tuple[list[np.ndarray], bool]:
    """Returns the components with a batch axis, and whether `observation` was unbatched.

    `action_mask` takes precedence over the entry of that name in a Dict observation.
    """
    mask_spec = next((spec for spec in specs if spec.kind == "mask"), None)
    if mask_spec and mask_spec.path and action_mask is None:
        action_mask = masks.get_mask_entry(observation)
    if (mask_spec is None) != (action_mask is None):
        raise UsageError(
            f"This policy was trained with action masks. Pass {MASK_KEY}: {mask_spec.shape[0]} "
            "booleans for each observation."
            if mask_spec
            else f"This policy was trained without action masks, so it takes no {MASK_KEY}."
        )
    try:
        first_spec = next(spec for spec in specs if spec is not mask_spec)
        first = _extract_numeric_copy(first_spec, observation)
        is_single = first.ndim <= len(first_spec.shape)
        batch_shape = () if is_single else first.shape[:1]
        components = [
            cast_values(
                spec,
                masks.flatten_mask(spec, action_mask, batch_shape)
                if spec is mask_spec
                else copy_component(spec, observation, batch_shape),
            )
            for spec in specs
        ]
    except SpaceMismatchError as error:
        raise SpaceMismatchError(f"The observation has {error}.") from None
    return [component[None] for component in components] if is_single else components, is_single


def copy_component(
    spec: ArraySpec, observation: Any, batch_shape: tuple[int, ...] = ()
) -> np.ndarray:
    """Returns a numeric copy of one component, in its shape. `cast_values` checks its range."""
    values, shape = _extract_numeric_copy(spec, observation), (*batch_shape, *spec.shape)
    return values if values.shape == shape else _match_shape(spec, values, shape)


def cast_values(spec: ArraySpec, values: np.ndarray) -> np.ndarray:
    """Returns `values`, a component or a batch of it, as `array.dtype`."""
    if spec.dtype == "float32":
        # Float bounds are not enforced: many environments exceed them, and nothing is lost.
        valid = np.abs(values) <= _FLOAT32_LIMIT
        if np.count_nonzero(valid) < valid.size:
            raise _create_range_error(spec, values, valid, "a finite number that fits float32")
        return values.astype(np.float32, copy=False)
    if spec.kind == "mask":
        return masks.cast_mask(spec, values)
    if spec.kind == "image" and values.dtype == spec.dtype and spec.high == [255]:
        return values
    if spec.dtype == "bool" and values.dtype == bool:
        return values
    if spec.kind == "discrete" and not spec.shape and values.dtype.kind == "i":
        # For a few scalars, Python's comparisons are several times faster than NumPy's.
        items = values.ravel().tolist()
        if items and spec.low[0] <= min(items) and max(items) <= spec.high[0]:
            return values.astype(spec.dtype, copy=False)
    low, high = _get_integer_range(spec)
    valid = (values >= low) & (values <= high)
    if values.dtype.kind == "f":
        valid &= values == np.rint(values)
    if np.count_nonzero(valid) < valid.size:
        index = tuple(np.argwhere(~valid)[0])
        low, high = (np.broadcast_to(bound, values.shape)[index] for bound in (low, high))
        raise _create_range_error(spec, values, valid, f"an integer from {low} to {high}")
    return values.astype(spec.dtype, copy=False)


def validate_reward(reward: Any) -> float:
    if isinstance(reward, _REAL_TYPES) and -FLOAT32_MAX <= (real := float(reward)) <= FLOAT32_MAX:
        return real
    value = copy_component(_REWARD, reward)
    cast_values(_REWARD, value)
    return float(value)


def validate_flag(name: str, flag: Any) -> bool:
    """Returns `terminated` or `truncated` as a bool."""
    if isinstance(flag, (bool, np.bool_)):
        return bool(flag)
    return bool(cast_values(_FLAGS[name], copy_component(_FLAGS[name], flag)))


def validate_step_values(values: Sequence[Any], num_envs: int) -> list[np.ndarray]:
    """Returns a vector environment's rewards, `terminated` and `truncated`, each [envs]."""
    if len(values) != 3:
        raise SpaceMismatchError(f"{len(values) + 2} values from step: expected Gymnasium's 5")
    rewards = copy_component(_REWARD, values[0], (num_envs,))
    cast_values(_REWARD, rewards)
    flags = zip(_FLAGS.values(), values[1:], strict=True)
    return [
        rewards.astype(np.float64),
        *(cast_values(spec, copy_component(spec, flag, (num_envs,))) for spec, flag in flags),
    ]


def _extract_numeric_copy(spec: ArraySpec, observation: Any) -> np.ndarray:
    try:
        value = spec.extract_component(observation) if spec.path else observation
    except LookupError, TypeError:
        actual = f"keys {list(observation)}" if isinstance(observation, dict) else None
        raise SpaceMismatchError(
            f"no {_get_label(spec)}: expected an entry at {spec.path}, "
            f"got {actual or reprlib.repr(observation)}"
        ) from None
    try:
        values = np.asarray(value)
        if values.dtype.kind in "biuf":
            return values.copy()  # An environment may reuse its array.
        if (values := np.array(values.tolist())).dtype.kind in "biuf":  # Numbers as objects.
            return values
    except ValueError, TypeError:
        pass
    raise SpaceMismatchError(
        f"{reprlib.repr(value)} ({getattr(value, 'dtype', type(value).__name__)}) as its "
        f"{_get_label(spec)}: expected {spec.dtype} of shape {tuple(spec.shape)}"
    )


def _match_shape(spec: ArraySpec, values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    # Axes of length 1 do not affect the order of the elements.
    if values.squeeze().shape == tuple(length for length in shape if length != 1):
        return values.reshape(shape)
    raise SpaceMismatchError(
        f"a {_get_label(spec)} that does not fit its space: expected shape "
        f"{tuple(spec.shape)}, got {values.shape}"
    )


def _get_integer_range(spec: ArraySpec) -> tuple[Any, Any]:
    """Returns the declared bounds where they define the encoding, or else those of the type."""
    if spec.kind == "discrete":
        return np.array(spec.low).reshape(spec.shape), np.array(spec.high).reshape(spec.shape)
    is_binary = spec.dtype == "bool" or (spec.dtype, spec.low, spec.high) == ("int8", [0], [1])
    if is_binary or (spec.kind, spec.dtype) == ("image", "uint8"):
        return int(spec.low[0]), int(spec.high[0])
    limits = np.iinfo(spec.dtype)
    return limits.min, limits.max


def _create_range_error(
    spec: ArraySpec, values: np.ndarray, valid: np.ndarray, expected: str
) -> SpaceMismatchError:
    index = np.argwhere(~valid)[0].tolist()
    value = values[*index]
    actual = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else value
    location = f" at index {index}" if index else ""
    return SpaceMismatchError(f"{actual} as its {_get_label(spec)}{location}: expected {expected}")


def _get_label(spec: ArraySpec) -> str:
    is_step_value = not spec.path and spec.name != "observation"
    return spec.name if is_step_value else f"component {spec.name!r}"
