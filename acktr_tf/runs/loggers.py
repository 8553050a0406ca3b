"""monitor.csv, progress.csv, evaluations.csv and TensorBoard's events."""

import contextlib
import json
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from acktr_tf.backend import tf  # isort: skip

from tensorflow.core.util.event_pb2 import Event

from acktr_tf.policies.saved_models import convert_io_errors
from acktr_tf.runs.checkpoints import TrainingState
from acktr_tf.runs.csv_logs import CsvLog
from acktr_tf.runs.metrics import COLUMNS, EVALUATION_COLUMNS, Row
from acktr_tf.runs.run_directory import EVALUATIONS, MONITOR, PROGRESS

_COLUMNS = {MONITOR: ("r", "l", "t"), PROGRESS: COLUMNS, EVALUATIONS: EVALUATION_COLUMNS}
_EVENTS = "events.out.tfevents."
# The start time, and after a resume also that of the run's first file.
_EVENTS_NAME = re.compile(re.escape(_EVENTS) + r"\d+\.\d{6}(\.resumes-\d+\.\d{6})?")


class RunLogger:
    """Appends to a run's logs, after truncating them to the `state` of a checkpoint."""

    def __init__(
        self, directory: Path, env_id: str, start_time: float, state: TrainingState
    ) -> None:
        self._directory, sizes = directory, state.log_sizes
        comment = f"#{json.dumps({'t_start': start_time, 'env_id': env_id})}\n"
        self._state, self._logs = state, dict[str, CsvLog]()
        event_names = [name for name in sizes if _EVENTS_NAME.fullmatch(name)]
        suffix = f".resumes-{event_names[0].removeprefix(_EVENTS)}" if event_names else ""
        for path in directory.glob(f"{_EVENTS}*"):
            if path.name in event_names:
                os.truncate(path, min(sizes[path.name], path.stat().st_size))
            elif suffix and path.name.endswith(suffix) and _EVENTS_NAME.fullmatch(path.name):
                path.unlink()
        path = directory / f"{_EVENTS}{time.time():.6f}{suffix}"
        self._event_names = [*event_names, path.name]
        with contextlib.ExitStack() as self._stack:
            self._open_log(MONITOR, state.episodes, comment)
            self._open_log(PROGRESS, state.updates)
            if state.evaluations or (directory / EVALUATIONS).exists():
                self._open_log(EVALUATIONS, state.evaluations)
            with convert_io_errors():
                self._events = tf.io.TFRecordWriter(str(path))
            self._write_event(Event(file_version="brain.Event:2"))
            self._stack = self._stack.pop_all()

    def write_update(self, episodes: Iterable[tuple[Any, ...]], row: Row) -> None:
        """Logs one update: its episodes' return, length, time and `info`, and its metrics."""
        self._logs[MONITOR].write_rows(
            [{"r": r, "l": length, "t": round(t, 6), **info} for r, length, t, info in episodes]
        )
        self._write_row(PROGRESS, row, "")

    def write_evaluation(self, row: Row) -> None:
        if EVALUATIONS not in self._logs:
            self._open_log(EVALUATIONS, 0)
        self._write_row(EVALUATIONS, row, "eval/")

    def get_added_columns(self) -> dict[str, list[str]]:
        """Returns the value of `TrainingState.log_columns`."""
        added = {name: log.columns[len(_COLUMNS[name]) :] for name, log in self._logs.items()}
        return {name: columns for name, columns in added.items() if columns}

    def sync_files(self) -> dict[str, int]:
        """Syncs the logs to disk, and returns their sizes for a checkpoint."""
        for log in self._logs.values():
            log.sync()
        paths = [self._directory / name for name in [*self._logs, *self._event_names]]
        # The first events file stays listed if it is deleted, since later files are named after it.
        return {path.name: path.stat().st_size if path.exists() else 0 for path in paths}

    def close(self) -> None:
        with self._stack, convert_io_errors():
            self._events.close()

    def _open_log(self, name: str, row_count: int, comment: str = "") -> None:
        columns = [*_COLUMNS[name], *self._state.log_columns.get(name, [])]
        size = self._state.log_sizes.get(name, 0)
        log = CsvLog(self._directory / name, comment, columns, size, row_count)
        self._logs[name] = self._stack.enter_context(contextlib.closing(log))

    def _write_row(self, log_name: str, row: Row, tag_prefix: str) -> None:
        cells = {name: f"{x:.7g}" if isinstance(x, float) else x for name, x in row.items()}
        self._logs[log_name].write_rows([cells])
        event = Event(step=row["total_timesteps"])
        for name, value in row.items():
            if value is not None and name != "total_timesteps":
                event.summary.value.add(tag=tag_prefix + name, simple_value=value)
        self._write_event(event)

    def _write_event(self, event: Event) -> None:
        event.wall_time = time.time()
        with convert_io_errors():
            self._events.write(event.SerializeToString())
            self._events.flush()
