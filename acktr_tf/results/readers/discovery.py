"""Finds runs and their log files."""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from acktr_tf.errors import UsageError
from acktr_tf.runs.run_directory import CONFIG, MONITOR

_WORKER_FILE = re.compile(r"[\d.]+monitor\.(csv|json)", re.IGNORECASE)
_PROGRESS_NAMES = ("progress.csv", "progress.json")
_EVALUATION_NAMES = ("evaluations.csv", "evaluations.npz")


@dataclasses.dataclass(frozen=True)
class RunFiles:
    """The files of one run. `config` is set only for a run of this package."""

    path: Path
    monitors: list[Path]
    progress: Path | None = None
    config: Path | None = None
    evaluations: Path | None = None


def find_runs(paths: Iterable[Path]) -> list[RunFiles]:
    """Returns each run under `paths` once. Numbered worker files of a directory are one run."""
    runs: dict[Path, RunFiles] = {}
    workers: dict[Path, dict[str, Path]] = {}
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path} does not exist. Specify a run, a suite or a log file.")
        if path.is_file() and _WORKER_FILE.fullmatch(path.name):
            workers.setdefault(path.parent.resolve(), {})[path.name] = path
            continue
        found = list(iterate_runs(path)) if path.is_dir() else [_get_run_of_file(path)]
        if not found:
            raise UsageError(
                f"{path} contains no run: no file under it is named *monitor.csv, "
                "*monitor.json, progress.csv, progress.json, evaluations.csv or evaluations.npz. "
                "Other formats, such as TensorBoard events, .xlsx and compressed files, are not "
                "supported."
            )
        for run in found:
            runs.setdefault(run.path.resolve(), run)
    for first, *others in (list(files.values()) for files in workers.values()):
        run = RunFiles(first.parent if others else first, [first, *others])
        runs.setdefault(run.path.resolve(), run)
    return list(runs.values())


def iterate_runs(root: Path) -> Iterator[RunFiles]:
    """Yields a run for each directory under `root` that contains logs, in natural order."""
    visited = set()
    for name, subdirectories, names in os.walk(root, followlinks=True):
        directory = Path(name)
        if directory.resolve() in visited:
            subdirectories.clear()
            continue
        visited.add(directory.resolve())
        subdirectories[:] = sorted(
            (name for name in subdirectories if name[0] != "."), key=_get_natural_sort_key
        )
        files = {name.lower(): directory / name for name in sorted(names) if name[0] != "."}
        monitors = [files[name] for name in files if name.endswith(("monitor.csv", "monitor.json"))]
        progress, evaluations = (
            next((files[name] for name in candidates if name in files), None)
            for candidates in (_PROGRESS_NAMES, _EVALUATION_NAMES)
        )
        config = _find_native_config(directory)
        if config:
            subdirectories.clear()
        if monitors or progress or config or evaluations:
            yield RunFiles(directory, monitors, progress, config, evaluations)


def _get_run_of_file(path: Path) -> RunFiles:
    config = _find_native_config(path.parent)
    if path.name.lower() in _PROGRESS_NAMES:
        return RunFiles(path, [], path, config)
    if path.suffix.lower() == ".npz" or path.stem.lower().startswith("evaluations"):
        return RunFiles(path, [], config=config, evaluations=path)
    return RunFiles(path, [path], config=config if path.name == MONITOR else None)


def _find_native_config(directory: Path) -> Path | None:
    """Returns the config.json of `directory`, unless another program wrote it."""
    path = directory / CONFIG
    text = path.read_bytes() if path.is_file() else b""
    return path if b'"format_version"' in text and b'"algo"' in text else None


def _get_natural_sort_key(name: str) -> str:
    # Decimals are not padded, so that rate0.0003 sorts before rate0.001.
    return re.sub(r"(?<![.\d])\d+", lambda digits: digits[0].zfill(12), name)
