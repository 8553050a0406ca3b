"""Converts the arrays of an older checkpoint to the present variables."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

# Format 1's groups by their present names. Within a group, the variables' order is unchanged.
_GROUPS = {
    "policy/normalizers/": "policy/normalizers/",
    "policy/trunk/": "policy/trunk/",
    "policy/head/": "policy/head/",
    "critic/": "critic/",
    "actor_optimizer/": "learner0/",
    "critic_optimizer/": "learner1/",
}
_BLOCK_STATE = re.compile(r"\w+_optimizer/.+/(diagonal|\w*(factor|inverse)_(a|g|eigenvalues))")


def migrate_format1(
    arrays: dict[str, np.ndarray], variables: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """Returns `arrays` under the names of `variables`, with values that act as they did.

    Format 1's keys are list indices. Raises ValueError if the arrays do not fit.
    """
    result = {name: x.numpy() for name, x in variables.items() if name.startswith("statistics/")}
    for group, old_group in _GROUPS.items():
        if names := [name for name in variables if name.startswith(group)]:
            values = [array for key, array in arrays.items() if key.startswith(old_group)]
            if group == "critic/" and len(values) == len(names) + 1:
                result["statistics/return_moments"] = values.pop().ravel()
            if block_indices := [i for i, name in enumerate(names) if _BLOCK_STATE.fullmatch(name)]:
                # K-FAC's blocks are contiguous. `restart_outdated_curvature` replaces omitted ones.
                start, stop = block_indices[0], block_indices[-1] + 1 - len(names)
                shapes = [tuple(variables[name].shape) for name in names[start:stop]]
                if shapes != [value.shape for value in values[start:stop]]:
                    del names[start:stop], values[start:stop]
            result |= zip(names, values, strict=True)
    for name, value in result.items():
        if name.startswith("policy/normalizers/"):
            # An image's channels shared their moments, and a constant feature was divided by 1.
            count, mean, std = np.broadcast_to(value, (3, variables[name].shape[1]))
            result[name] = np.stack([count, mean, np.where(std, std, 1), np.full_like(std, 10)])
        elif name == "policy/head/log_std/bias":
            # The forward pass clipped it.
            result[name] = value.clip(-9, 2)
    return result


def restart_outdated_curvature(
    arrays: dict[str, np.ndarray], variables: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """Returns `arrays` with no statistics in each K-FAC optimizer that now has other blocks.

    That happens when a layer with diagonal blocks gains an adapter. The weights, the momentum and
    the step counters are kept, and the next batch gives the factors, as at the start of a run.
    """
    arrays = dict(arrays)
    for group in ("actor_optimizer/", "critic_optimizer/"):
        stored, expected = (
            {name for name in names if name.startswith(group) and _BLOCK_STATE.fullmatch(name)}
            for names in (arrays, variables)
        )
        if expected and stored != expected and f"{group}batches" in arrays:
            # The difference of these counters is the number of skipped batches.
            arrays[f"{group}draws"] = arrays[f"{group}draws"] - arrays[f"{group}batches"]
            for name in stored:
                del arrays[name]
            for name in (*expected, f"{group}batches", f"{group}inverted_batches"):
                arrays[name] = np.zeros(variables[name].shape, variables[name].dtype)
    return arrays
