"""Reads monitor files, which have one row per episode, and pools those of a run's workers."""

import dataclasses
import datetime
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from acktr_tf.errors import UsageError
from acktr_tf.results.readers.history import INFO_PREFIX, SUCCESS_RATE, WINDOW, History
from acktr_tf.results.readers.log_file import CorruptLineError, LogFile, LogSchema, read_log_file

_SCHEMA = LogSchema(
    names={"return": ["r"], "length": ["l"], "time": ["t"]},
    min_column_count=3,
    monotonic_column="time",
    allows_gaps=False,
    header_example="the columns r, l and t",
    # pandas adds these when it saves a table.
    extra_columns="(?!unnamed:|index$).+",
)
# The first line is JSON until a spreadsheet splits it into cells and doubles its quotes.
_START = re.compile(r't_start"*\s*:[\s"]*(\d{1,10}(?:\.\d*)?(?:[eE]\+?0?\d)?)(?![\w.])')
_ENV = re.compile(r'env_id"*\s*:\s*"+([^"]+)"')
# One run's workers start within seconds of each other, or within minutes on a busy cluster.
_SAME_RUN_SECONDS = 600
# A time below this fraction of the previous one is a restart, not a system clock adjustment.
_RESTART_FRACTION = 0.9


@dataclasses.dataclass(frozen=True)
class Monitor:
    """The pooled episodes of a run, with the `info_means` of the last 100."""

    env: str | None
    history: History
    info_means: dict[str, float]
    notes: list[str]


def read_monitors(paths: Sequence[Path]) -> Monitor:
    """Pools the episodes of the monitor files `paths` in the order in which they ended."""
    files = [read_log_file(path, _SCHEMA) for path in paths]
    start_times = {file.path: times for file in files if (times := _parse_start_times(file))}
    first_starts = {path: next(iter(times.values())) for path, times in start_times.items()}
    run_start = min(first_starts.values(), default=0.0)
    notes = [note for file in files for note in file.notes] + _describe_start_gaps(first_starts)
    nonempty_files = [file for file in files if len(file.line_numbers)]
    tables = [np.empty((5, 0))]
    for file in nonempty_files:
        if file.path not in start_times and len(nonempty_files) > 1:
            raise UsageError(
                f"{file.path} has no t_start above its header, so its episodes cannot be ordered "
                "among the other workers'. Restore its first line, or compare it alone."
            )
        offsets = {line: time - run_start for line, time in start_times.get(file.path, {}).items()}
        tables.append(_tabulate_episodes(file, offsets or {0: 0.0}, notes))
    returns, lengths, end_times, offsets_by_row, sessions = np.hstack(tables)
    # The workers of a run resume together, so a session follows all files' previous session.
    for session in range(1, int(sessions.max(initial=0)) + 1):
        rows = sessions == session
        end_times[rows] += end_times[sessions < session].max() - offsets_by_row[rows].min()
    order = np.argsort(end_times, kind="stable")
    history = History.from_episodes(returns[order], lengths[order], end_times[order])
    info_means = _compute_info_means(nonempty_files, order[-WINDOW:])
    return Monitor(_parse_env_id(files), history, info_means, notes)


def _compute_info_means(files: list[LogFile], rows: np.ndarray) -> dict[str, float]:
    """Returns the mean of each extra column over those `rows` of all `files` that have a value."""
    means = {}
    for name in {name: None for file in files for name in file.extra_columns}:
        columns = [f.extra_columns.get(name, np.full(len(f.line_numbers), np.nan)) for f in files]
        values = np.concatenate(columns)[rows]
        if (values := values[np.isfinite(values)]).size:
            means[SUCCESS_RATE if name == "is_success" else INFO_PREFIX + name] = float(
                values.mean()
            )
    return means


def _tabulate_episodes(file: LogFile, offsets: dict[int, float], notes: list[str]) -> np.ndarray:
    """Returns [5, episodes]: return, length, end time, clock offset and session index.

    A new session starts wherever the clock restarts and no later `t_start` accounts for it.

    Args:
        offsets: each `t_start` in seconds since the start of the run, by line number.
        notes: receives a note if the rows are not one session in chronological order.
    """
    header_indices = np.searchsorted(list(offsets), file.line_numbers) - 1
    offsets_by_row = np.array(list(offsets.values()))[np.maximum(header_indices, 0)]
    times = file.columns["time"]
    end_times = offsets_by_row + times
    is_decrease = np.diff(end_times) < 0
    previous_times = end_times[:-1] - offsets_by_row[1:]
    is_restart = is_decrease & (times[1:] < _RESTART_FRACTION * previous_times)
    sessions = np.append(0, np.cumsum(is_restart))
    if is_decrease.sum() > max(10, len(times) / 4):
        notes.append(f"The rows of {file.path.name} are not chronological, and were sorted by t.")
        sessions[:] = 0
    else:
        for part in np.split(end_times, np.flatnonzero(is_restart) + 1):
            np.maximum.accumulate(part, out=part)
        if (resumes := np.flatnonzero(is_restart | (np.diff(offsets_by_row) != 0))).size:
            notes.append(file.describe_resume(resumes[0] + 1))
    returns, lengths = file.columns["return"], _validate_lengths(file)
    return np.stack([returns, lengths, end_times, offsets_by_row, sessions])


def _parse_start_times(file: LogFile) -> dict[int, float]:
    """Returns each `t_start` by line number."""
    start_times = {}
    for number, line in file.metadata.items():
        if match := _START.search(line):
            start_times[number] = float(match[1])
        elif "t_start" in line and (file.line_numbers > number).any():
            raise CorruptLineError(file.path, number, "t_start is not a time in seconds")
    return start_times


def _validate_lengths(file: LogFile) -> np.ndarray:
    lengths = file.columns["length"]
    if (invalid_rows := np.flatnonzero((lengths < 0) | (lengths % 1 != 0))).size:
        problem = f"length is {lengths[invalid_rows[0]]:g}, not a count of steps"
        raise CorruptLineError(file.path, file.line_numbers[invalid_rows[0]], problem)
    return lengths


def _parse_env_id(files: list[LogFile]) -> str | None:
    # Stable-Baselines3 writes "None" for an environment that has no id.
    paths = {
        env: file.path
        for file in files
        for line in file.metadata.values()
        for env in _ENV.findall(line)
        if env != "None"
    }
    if len(paths) > 1:
        (first_env, first), (second_env, second), *_ = paths.items()
        raise UsageError(
            f"{first} has env_id {first_env!r} and {second.name} has env_id {second_env!r}, "
            "so they are not one run. Store each run in separate files in its own directory."
        )
    return next(iter(paths), None)


def _describe_start_gaps(starts: dict[Path, float]) -> list[str]:
    paths = sorted(starts, key=starts.__getitem__)
    gaps = np.flatnonzero(np.diff([starts[path] for path in paths]) > _SAME_RUN_SECONDS)
    if not gaps.size:
        return []
    first, final = (
        f"{datetime.datetime.fromtimestamp(starts[path], datetime.UTC):%Y-%m-%d %H:%M}"
        for path in (paths[0], paths[-1])
    )
    latest = ", ".join(sorted(path.name for path in paths[gaps[-1] + 1 :]))
    return [
        f"The start dates of its {len(paths)} monitor files, from {first} to {final} UTC, suggest "
        f"{gaps.size + 1} separate runs. All are pooled. For the latest alone, pass only {latest}."
    ]
