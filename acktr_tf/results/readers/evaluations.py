"""Reads the evaluations made during training: our CSV file, or Stable-Baselines3's archive."""

import contextlib
import dataclasses
import zipfile
import zlib
from pathlib import Path

import numpy as np

from acktr_tf.errors import UsageError
from acktr_tf.results.readers import log_file
from acktr_tf.results.readers.history import SUCCESS_RATE

_SCHEMA = log_file.LogSchema(
    names={"steps": ["total_timesteps"], "return": ["mean_return"]},
    min_column_count=2,
    monotonic_column="steps",
    allows_gaps=True,
    header_example="the columns total_timesteps and mean_return",
    extra_columns="greedy|success_rate|info/.+",
)


@dataclasses.dataclass(frozen=True)
class Evaluations:
    """The evaluations of one run, at least one, in order of steps.

    Attributes:
        steps, returns: the training steps and the mean test return, [evaluations].
        greedy: whether the actions were the most likely ones, or None if that is not logged.
        info_means: `success_rate` and each `info/KEY` of the last evaluation.
    """

    steps: np.ndarray
    returns: np.ndarray
    greedy: bool | None
    info_means: dict[str, float]


def read_evaluations(path: Path, notes: list[str]) -> Evaluations | None:
    """Returns the evaluations in `path`, or None if it has none. Appends caveats to `notes`."""
    if path.suffix.lower() == ".npz":
        columns = _read_archive(path)
    else:
        file = log_file.read_log_file(path, _SCHEMA)
        columns = file.columns | file.extra_columns
        notes += file.notes
    steps, returns = columns.pop("steps"), columns.pop("return")
    rows = np.flatnonzero(np.isfinite(steps + returns))[::-1]
    # Of the rows with equal steps, the last was written after a resume.
    rows = rows[np.unique(steps[rows], return_index=True)[1]]
    if not rows.size:
        return None
    greedy = None
    if "greedy" in columns and np.isfinite((modes := columns.pop("greedy")[rows])[-1]):
        greedy, rows = bool(modes[-1]), rows[modes == modes[-1]]
        if len(rows) < len(modes):
            notes.append(f"Only the rows of {path.name} with greedy={greedy:d} were read.")
    info_means = {n: float(x[rows[-1]]) for n, x in columns.items() if np.isfinite(x[rows[-1]])}
    return Evaluations(steps[rows], returns[rows], greedy, info_means)


def _read_archive(path: Path) -> dict[str, np.ndarray]:
    """Returns the columns of an `EvalCallback` archive, averaged over each test's episodes."""

    def read_means(name: str) -> np.ndarray:
        values = archive[name].astype(float)
        return values.mean(axis=tuple(range(1, values.ndim)))

    try:
        with zipfile.ZipFile(path) as members:
            if sum(member.file_size for member in members.infolist()) > log_file.MAX_BYTES:
                raise ValueError(f"its arrays exceed {log_file.MAX_BYTES / 1e6:,.0f} MB")
        with np.load(path, allow_pickle=False) as archive:
            columns = {"steps": read_means("timesteps"), "return": read_means("results")}
            if columns["steps"].ndim != 1 or columns["steps"].shape != columns["return"].shape:
                raise ValueError("timesteps and results differ in length")
            # `successes` is absent, pickled or shorter unless every episode reports is_success.
            with contextlib.suppress(KeyError, ValueError):
                if (rates := read_means("successes")).shape == columns["steps"].shape:
                    columns[SUCCESS_RATE] = rates
    except (KeyError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(
            f"{path} is not supported: {str(error).strip('.')}. It must have the numeric arrays "
            "timesteps and results, as Stable-Baselines3's EvalCallback writes them."
        ) from None
    return columns
