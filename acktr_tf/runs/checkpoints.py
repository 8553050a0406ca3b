"""Checkpoints: NumPy archives of every variable, with the run's counters as JSON. No pickle."""

import contextlib
import dataclasses
import io
import json
import re
import sys
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from acktr_tf.errors import TrainingError, UsageError
from acktr_tf.runs.files import (
    atomic_write,
    find_backup_path,
    list_entry_names,
    remove_partial_files,
)
from acktr_tf.runs.migrations import migrate_format1, restart_outdated_curvature
from acktr_tf.runs.run_directory import FORMAT_VERSION, PROGRESS

if TYPE_CHECKING:
    from acktr_tf.envs.vector.base import EpisodeStatistics

Variables = Mapping[str, Any]
"""Keras variables by name. A name starts with its group, such as `policy/` or `critic/`."""

EPISODE_WINDOW = 100
_SUBDIRECTORY = "checkpoints"
# The stored key of `TrainingState.best_return`.
_BEST_RETURN_KEY = "best_score"
_BEST = "best.npz"
_PREVIOUS_BEST = "best-previous.npz"


class CorruptCheckpointError(UsageError):
    """A checkpoint file was read, and its content is invalid."""


@dataclasses.dataclass
class TrainingState:
    """A run's counters, which a checkpoint stores beside the variables.

    Attributes:
        recent_episodes: the return and length of the last 100 episodes.
        recent_infos: the numbers from `info` at the end of each of those episodes.
        best_return: the best policy's evaluated return, or else `score`. It identifies its file.
        evaluated_steps: the step count at the last evaluation, whose mean was `evaluated_return`.
        log_columns: for each log, the columns that follow its standard ones.
        log_sizes: the bytes in each log, to which a resumed run truncates it.
        checkpoint_names: the run's two newest checkpoints. No other file is ever pruned.
    """

    steps: int = 0
    updates: int = 0
    episodes: int = 0
    seconds: float = 0.0
    recent_episodes: list[tuple[float, int]] = dataclasses.field(default_factory=list)
    recent_infos: list[dict[str, float]] = dataclasses.field(default_factory=list)
    best_return: float | None = None
    evaluations: int = 0
    evaluated_steps: int = 0
    evaluated_return: float | None = None
    log_columns: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    log_sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    checkpoint_names: list[str] = dataclasses.field(default_factory=list)

    @property
    def score(self) -> float | None:
        """The mean return of the last 100 episodes."""
        return float(np.mean(self.recent_episodes, axis=0)[0]) if self.recent_episodes else None

    def record_episodes(self, episodes: Sequence[EpisodeStatistics]) -> None:
        self.episodes += len(episodes)
        episodes = episodes[-EPISODE_WINDOW:]
        pairs = [(episode.episode_return, episode.length) for episode in episodes]
        self.recent_episodes = (self.recent_episodes + pairs)[-EPISODE_WINDOW:]
        self.recent_infos = (self.recent_infos + [e.info for e in episodes])[-EPISODE_WINDOW:]

    def is_finished(self, settings: Mapping[str, Any]) -> bool:
        return self.steps >= settings["steps"] or self.has_reached_target(settings)

    def has_reached_target(self, settings: Mapping[str, Any]) -> bool:
        """Returns whether the last evaluation reached the `stop_at_return` of `settings`."""
        target, mean = settings.get("stop_at_return"), self.evaluated_return
        return target is not None and mean is not None and mean >= target


Snapshot = tuple[dict[str, np.ndarray], TrainingState]


@dataclasses.dataclass
class Checkpoint:
    path: Path
    state: TrainingState
    arrays: dict[str, np.ndarray]
    format_version: int = FORMAT_VERSION

    def restore(self, variables: Variables) -> None:
        """Assigns `variables`. In each of their groups but `statistics`, no array may remain."""
        arrays, groups = self.arrays, {name.partition("/")[0] for name in variables}
        if self.format_version == 1:
            with contextlib.suppress(ValueError):
                arrays = migrate_format1(arrays, variables)
        arrays = restart_outdated_curvature(arrays, variables)
        stored = {(name, x.shape) for name, x in arrays.items() if name.partition("/")[0] in groups}
        stored = {x for x in stored if x[0] in variables or not x[0].startswith("statistics/")}
        if mismatches := stored ^ {(name, tuple(x.shape)) for name, x in variables.items()}:
            raise UsageError(
                f"The weights in {self.path} do not fit this network, at {min(mismatches)[0]}. "
                "Use the network that the run started with, or another directory."
            )
        for name, variable in variables.items():
            variable.assign(arrays[name])


def copy_arrays(variables: Variables) -> dict[str, np.ndarray]:
    return {name: variable.numpy() for name, variable in variables.items()}


def save_checkpoint(
    directory: Path, variables: Variables, state: TrainingState, new_best: Snapshot | None = None
) -> None:
    """Writes a checkpoint and keeps the one before it, each with its best policy."""
    arrays, directory = copy_arrays(variables), directory / _SUBDIRECTORY
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise TrainingError(f"Training diverged: {name} is not finite, so it was not saved.")
    directory.mkdir(exist_ok=True)
    if new_best:
        if (directory / _BEST).exists():
            with atomic_write(directory / _PREVIOUS_BEST) as file:
                file.write((directory / _BEST).read_bytes())
        _write_checkpoint(directory / _BEST, *new_best)
    names = sorted({*state.checkpoint_names, _format_name(state.steps)})
    state.checkpoint_names = names[-2:]
    _write_checkpoint(directory / names[-1], arrays, state)
    for path in _list_newest_first(directory):
        if path.name in names[:-2] and not path.is_symlink():
            path.unlink()


def load_latest_checkpoint(directory: Path, skip_corrupt: bool = False) -> Checkpoint | None:
    """Returns the newest checkpoint, or None if none was ever written.

    Args:
        skip_corrupt: fall back to an older checkpoint instead of raising CorruptCheckpointError.
    """
    paths = _list_newest_first(directory / _SUBDIRECTORY)
    for path in paths:
        try:
            return _read_checkpoint(path)
        except FileNotFoundError:
            if path.is_symlink():
                raise
            # Training has pruned it since the listing.
            return load_latest_checkpoint(directory, skip_corrupt)
        except CorruptCheckpointError as error:
            if not skip_corrupt:
                raise
            print(f"Skipping the corrupt checkpoint {path}: {error.__cause__}", file=sys.stderr)
    if paths:
        raise UsageError(
            f"Every checkpoint in {directory} is corrupt. Use a backup or a new directory."
        )
    log = directory / PROGRESS
    if log.exists() and log.read_bytes().count(b"\n") > 1:
        raise UsageError(
            f"{directory} has logs but no checkpoints. Use a backup or a new directory."
        )
    return None


def load_best_checkpoint(directory: Path) -> Checkpoint | None:
    """Returns the best policy, which is the latest until training has ranked one."""
    path = directory / _SUBDIRECTORY / _BEST
    if not path.exists():
        newest = load_latest_checkpoint(directory)
        if newest is None or newest.state.best_return is None:
            print(f"{directory} has too few episodes to rank: best is latest.", file=sys.stderr)
            return newest
    try:
        return _read_checkpoint(path)
    except FileNotFoundError:
        raise UsageError(f"{path} is missing. Restore it, or use checkpoint=latest.") from None


def discard_after(directory: Path, checkpoint: Checkpoint) -> None:
    """Makes `checkpoint` the newest, with its own best policy. Other files become backups."""
    directory, state = directory / _SUBDIRECTORY, checkpoint.state
    best_path = directory / _BEST
    matching_best = _find_best_path(directory, state)
    discarded = [path for path in _list_newest_first(directory) if path > checkpoint.path]
    if matching_best != best_path and best_path.exists():
        discarded.append(best_path)
    for path in discarded:
        print(f"Renamed {path} to {path.rename(find_backup_path(path)).name}.", file=sys.stderr)
    if matching_best:
        matching_best.replace(best_path)
    else:
        state.best_return = None
    # A checkpoint without `checkpoint_names` comes from a release that kept only two files.
    state.checkpoint_names = state.checkpoint_names or [
        path.name for path in _list_newest_first(directory)[:2]
    ]
    remove_partial_files(directory)


def _find_best_path(directory: Path, state: TrainingState) -> Path | None:
    """Returns the file of the policy whose evaluation or full window gave `state.best_return`."""
    for path in (directory / _BEST, directory / _PREVIOUS_BEST):
        try:
            stored = _read_checkpoint(path).state
        except FileNotFoundError, CorruptCheckpointError:
            continue
        is_ranked = stored.evaluations or stored.episodes >= EPISODE_WINDOW
        if stored.best_return == state.best_return and is_ranked:
            return path
    return None


def _format_name(steps: int) -> str:
    return f"step-{steps:012d}.npz"


def _list_newest_first(directory: Path) -> list[Path]:
    names = sorted(list_entry_names(directory), reverse=True)
    return [directory / name for name in names if re.fullmatch(r"step-\d{12}\.npz", name)]


def _compute_checksums(arrays: dict[str, np.ndarray]) -> dict[str, int]:
    """Ties each array to its name, which the archive's own checksums do not."""
    return {name: zlib.crc32(np.ascontiguousarray(array)) for name, array in arrays.items()}


def _write_checkpoint(path: Path, arrays: dict[str, Any], state: TrainingState) -> None:
    header = {"format_version": FORMAT_VERSION, "checksums": _compute_checksums(arrays)}
    counters = dataclasses.asdict(state)
    counters[_BEST_RETURN_KEY] = counters.pop("best_return")
    text = json.dumps(counters | header)
    with atomic_write(path) as file:
        np.savez(file, progress=np.frombuffer(text.encode(), np.uint8), **arrays)


def _read_checkpoint(path: Path) -> Checkpoint:
    # An OSError here, such as a denied permission, does not mean that the content is corrupt.
    data = path.read_bytes()
    try:
        # Reading every member checks its CRC.
        with np.lib.npyio.NpzFile(io.BytesIO(data)) as archive:
            arrays = dict(archive)
        metadata = json.loads(arrays.pop("progress").tobytes())
        format_version = metadata.pop("format_version", 1)
        if format_version > 1 and metadata.pop("checksums") != _compute_checksums(arrays):
            raise ValueError("its arrays are not those that were saved under their names")
        state = TrainingState(best_return=metadata.pop(_BEST_RETURN_KEY, None), **metadata)
        if path.name.startswith("step-") and path.name != _format_name(state.steps):
            raise ValueError(f"it holds step {state.steps}")
    except MemoryError:
        raise
    except Exception as error:
        raise CorruptCheckpointError(
            f"The checkpoint {path} is corrupt ({error}). Restore it from a backup, or move it "
            "away to use another checkpoint."
        ) from error
    return Checkpoint(path, state, arrays, format_version)
