"""Gymnasium's spaces as plain data, which a run stores so that it loads without its environment."""

import dataclasses
import keyword
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from acktr_tf.errors import UsageError

MASK_KEY = "action_mask"
_MIN_IMAGE_SIDE = 8
# The values of `kind` that config.json stores under another name.
_STORED_KINDS = {"discrete": "choice"}
_LOADED_KINDS = {stored: kind for kind, stored in _STORED_KINDS.items()}


class SpaceMismatchError(UsageError):
    """The message describes the actual and the expected value, and follows "X returned"."""


@dataclasses.dataclass(frozen=True)
class ArraySpec:
    """One array of an observation, or the action.

    Attributes:
        path: the keys and indices that lead to it in a Dict or Tuple.
        kind: `discrete` (unordered integers), `image`, `box` or `mask` (of valid actions).
        low, high: inclusive bounds, flattened. An observed box keeps only its extremes.
        image_axis: an image's height axis. Width follows it, and the other axes are channels.
        choice_counts: for a mask, the number of choices of each of the action's components.
    """

    name: str
    path: list[str | int]
    kind: str
    shape: list[int]
    dtype: str
    low: list[float]
    high: list[float]
    image_axis: int = 0
    choice_counts: list[int] = dataclasses.field(default_factory=list)

    @property
    def is_separate_mask(self) -> bool:
        """Whether this is a mask from outside the observation, which no network reads."""
        return self.kind == "mask" and not self.path

    def extract_component(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation


@dataclasses.dataclass(frozen=True)
class Spaces:
    observations: list[ArraySpec]
    action: ArraySpec

    @classmethod
    def describe(
        cls, observation_space: spaces.Space, action_space: spaces.Space, find_mask: bool = False
    ) -> Spaces:
        """With `find_mask`, a Dict observation's `action_mask` is a mask for a discrete action."""
        action, observations = _describe_array("action", [], action_space), list[ArraySpec]()
        for path, leaf in _iterate_leaves(observation_space, []):
            if not (find_mask and action.kind == "discrete" and path[:1] == [MASK_KEY]):
                observations.append(_describe_component(path, leaf))
            elif (mask := _describe_mask([MASK_KEY], action)) not in observations:
                observations.append(mask)
        if all(spec.kind == "mask" for spec in observations):
            raise UsageError("The observation space has no components for the policy to read.")
        names = _deduplicate_names([spec.name for spec in observations], str)
        pairs = zip(observations, names, strict=True)
        observations = [dataclasses.replace(spec, name=name) for spec, name in pairs]
        return cls(observations, action)

    def append_mask(self) -> Spaces:
        """Returns these spaces with a mask as the last component, if they can have and lack one."""
        if self.action.kind != "discrete" or self.mask_index is not None:
            return self
        name = _deduplicate_names([*(spec.name for spec in self.observations), MASK_KEY], str)[-1]
        mask = dataclasses.replace(_describe_mask([], self.action), name=name)
        return Spaces([*self.observations, mask], self.action)

    def stack_frames(self, count: int) -> Spaces:
        """Returns these spaces with a first axis of length `count` on each component but a mask."""

        def stack_spec(spec: ArraySpec) -> ArraySpec:
            repeats = count if spec.kind == "discrete" else 1
            return dataclasses.replace(
                spec,
                shape=[count, *spec.shape],
                low=spec.low * repeats,
                high=spec.high * repeats,
                image_axis=spec.image_axis + (spec.kind == "image"),
            )

        specs = [x if x.kind == "mask" or count == 1 else stack_spec(x) for x in self.observations]
        return Spaces(specs, self.action)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Spaces:
        def parse_spec(entries: dict[str, Any]) -> ArraySpec:
            parsed: dict[str, Any] = {
                key: [float(x) if isinstance(x, str) else x for x in entries[key]]
                for key in ("low", "high")
            }
            parsed["path"] = list(map(_convert_key, entries["path"]))
            parsed["kind"] = _LOADED_KINDS.get(entries["kind"], entries["kind"])
            return ArraySpec(**entries | parsed)

        return cls(list(map(parse_spec, data["observations"])), parse_spec(data["action"]))

    def to_json(self) -> dict[str, Any]:
        def serialize_spec(spec: ArraySpec) -> dict[str, Any]:
            # JSON has no infinity.
            bounds = {"low": spec.low, "high": spec.high}
            text = {k: [x if np.isfinite(x) else str(x) for x in v] for k, v in bounds.items()}
            entries = dataclasses.asdict(spec)
            if not spec.choice_counts:
                del entries["choice_counts"]
            return entries | text | {"kind": _STORED_KINDS.get(spec.kind, spec.kind)}

        return {
            "observations": list(map(serialize_spec, self.observations)),
            "action": serialize_spec(self.action),
        }

    @property
    def mask_index(self) -> int | None:
        """The index of the action mask in `observations`, or None if there is none."""
        return next((i for i, spec in enumerate(self.observations) if spec.kind == "mask"), None)

    @property
    def has_image(self) -> bool:
        return any(spec.kind == "image" for spec in self.observations)


def get_input_names(specs: Sequence[ArraySpec]) -> list[str]:
    """Returns the components' names as a SavedModel's signature needs them.

    They must be Python parameter names, start with a letter, and differ in more than letter case.
    """

    def convert_name(name: str) -> str:
        is_valid = name[:1].isalpha() and not keyword.iskeyword(name) and name != "self"
        return name if is_valid or not name else f"arg_{name}"

    return _deduplicate_names([convert_name(spec.name) for spec in specs], str.lower)


def _deduplicate_names(names: list[str], normalize: Callable[[str], str]) -> list[str]:
    """Appends _1, _2 and so on to each name that repeats an earlier one."""
    unique: dict[str, str] = {}
    for name in names:
        candidate, suffix = name, 0
        while normalize(candidate) in unique:
            suffix += 1
            candidate = f"{name}_{suffix}"
        unique[normalize(candidate)] = candidate
    return list(unique.values())


def _convert_key(key: Any) -> Any:
    """Returns an equal Dict key that survives JSON, which stores a tuple as a list."""
    if isinstance(key, list | tuple):
        return tuple(map(_convert_key, key))
    key = key.item() if isinstance(key, np.generic) else key
    if not isinstance(key, str | int | float | None):
        raise UsageError(f"A Dict key must be a string, a number or a tuple of those, not {key!r}.")
    return key


def _iterate_leaves(space: spaces.Space, path: list) -> Iterator[tuple[list, spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, subspace in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _iterate_leaves(subspace, [*path, _convert_key(key)])
    else:
        yield path, space


def _describe_component(path: list, space: spaces.Space) -> ArraySpec:
    keys = path if path and isinstance(path[0], str) else ["observation", *path]
    spec = _describe_array(
        re.sub(r"\W", "_", "_".join(map(str, keys)), flags=re.ASCII), path, space
    )
    if spec.kind == "discrete" and not isinstance(space, spaces.MultiBinary):
        return spec
    axis = None if spec.kind == "discrete" else _find_image_axis(spec)
    return dataclasses.replace(
        spec,
        kind="box" if axis is None else "image",
        image_axis=axis or 0,
        dtype="float32" if np.dtype(spec.dtype).kind == "f" else spec.dtype,
        low=[min(spec.low)],
        high=[max(spec.high)],
    )


def _describe_mask(path: list, action: ArraySpec) -> ArraySpec:
    counts = [int(high - low) + 1 for low, high in zip(action.low, action.high, strict=True)]
    return ArraySpec(MASK_KEY, path, "mask", [sum(counts)], "bool", [0], [1], 0, counts)


def _describe_array(name: str, path: list, space: spaces.Space) -> ArraySpec:
    low: Any
    high: Any
    if isinstance(space, spaces.Box):
        kind, low, high = "box", space.low, space.high
    elif isinstance(space, spaces.Discrete):
        kind, low, high = "discrete", space.start, space.start + (space.n - 1)
    elif isinstance(space, spaces.MultiDiscrete):
        kind, low, high = "discrete", space.start, space.start + (space.nvec - 1)
    elif isinstance(space, spaces.MultiBinary):
        kind, low, high = "discrete", np.zeros(space.shape, int), np.ones(space.shape, int)
    else:
        raise UsageError(
            f"The {name} space is a {type(space).__name__}: expected Box, Discrete, MultiDiscrete "
            "or MultiBinary, or for observations a Dict or Tuple of those. Pass a wrapper that "
            "removes or encodes it in --wrappers (wrappers= in Python), such as Gymnasium's "
            "FilterObservation or one of the environment's own, as in "
            "--wrappers=minigrid.wrappers:ImgObsWrapper."
        )
    if not np.size(low):
        raise UsageError(f"The {name} space is empty. Remove it from the environment.")
    shape, dtype = list(map(int, np.shape(low))), np.dtype(space.dtype).name
    return ArraySpec(
        name, path, kind, shape, dtype, np.ravel(low).tolist(), np.ravel(high).tolist()
    )


def _find_image_axis(spec: ArraySpec) -> int | None:
    """Returns the first of the two adjacent axes that most resemble an image's, or None."""
    shape = spec.shape
    if not 2 <= len(shape) <= 4:
        return None

    def rank_axis(axis: int) -> tuple[int, bool]:
        return min(shape[axis : axis + 2]), shape[axis] == shape[axis + 1]

    axis = max(range(len(shape) - 1), key=rank_axis)
    # A small matrix of floats is more often a list of vectors than a greyscale image.
    is_matrix = len(shape) == 2 and spec.dtype != "uint8"
    return axis if rank_axis(axis)[0] >= (32 if is_matrix else _MIN_IMAGE_SIDE) else None
