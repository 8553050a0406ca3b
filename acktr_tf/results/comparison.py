"""Compares runs with each other and with published scores."""

import dataclasses
import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from acktr_tf.errors import UsageError
from acktr_tf.results.analysis.task_comparison import (
    TaskComparison,
    collect_all_notes,
    compare_by_task,
)
from acktr_tf.results.readers.discovery import find_runs
from acktr_tf.results.readers.run import Run, read_run
from acktr_tf.results.readers.tasks import Thresholds
from acktr_tf.results.reports import documents
from acktr_tf.results.reports.records import Record, build_run_records
from acktr_tf.results.reports.redaction import redact_runs

PathLike = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Runs in the order of the input paths, and the same runs by task and group."""

    runs: list[Run]
    task_comparisons: list[TaskComparison]

    def build_records(self) -> list[Record]:
        """Returns one JSON-serialisable dictionary per run."""
        return build_run_records(self.task_comparisons, self.runs)

    def write_files(self, plot: PathLike | None, report: PathLike | None) -> None:
        """Writes the learning curves to `plot` and the HTML page to `report`, where given."""
        plot_path = _prepare_output_path(plot, "plot", (".png", ".svg", ".pdf"))
        report_path = _prepare_output_path(report, "report", (".html", ".htm"))
        if plot_path:
            from acktr_tf.results.reports import plots

            kinds = ["steps", "time"] + ["evaluations"] * any(run.evaluations for run in self.runs)
            panels = list(itertools.product(self.task_comparisons, kinds))
            column_count = len(kinds) * (1 if len(self.task_comparisons) <= 4 else 2)
            plots.save_plot(panels, column_count, plot_path, self.task_comparisons)
        if report_path:
            notes = collect_all_notes(self.task_comparisons)
            page = documents.render_html("Comparison of runs", self.task_comparisons, notes)
            report_path.write_text(page, encoding="utf-8")


def compare(
    *paths: PathLike | Iterable[PathLike],
    plot: PathLike | None = None,
    report: PathLike | None = None,
    task: str | None = None,
    threshold: Thresholds = None,
    frames: bool | PathLike | Iterable[PathLike] = False,
    include_env_kwargs: bool = False,
) -> list[Record]:
    """Returns what `acktr compare --json` prints: one dictionary per run.

    Args:
        paths: runs, suites or log files, or lists of them.
        plot: an image file to write the learning curves to.
        report: an HTML file to write.
        task: the environment id of the logs that name none.
        threshold: the return to reach, or one for each task by name. By default it is human level
            on Atari and Gymnasium's `reward_threshold` elsewhere.
        frames: whether other programs' Atari monitor files count frames in `l`, or the paths of
            those that do.
        include_env_kwargs: whether labels show `env_kwargs` and the arguments of `wrappers`, which
            may be credentials. By default each value is replaced by an index.
    """
    flat_paths = [path for entry in paths for path in _to_paths(entry)]
    comparison = read_comparison(
        flat_paths,
        task=task,
        threshold=threshold,
        frames=frames,
        include_env_kwargs=include_env_kwargs,
    )
    comparison.write_files(plot, report)
    return comparison.build_records()


def read_comparison(
    paths: Iterable[PathLike],
    *,
    task: str | None = None,
    threshold: Thresholds = None,
    frames: bool | PathLike | Iterable[PathLike] = False,
    include_env_kwargs: bool = False,
) -> Comparison:
    """Reads the runs under `paths`. The arguments are those of `compare`."""
    run_files = find_runs(_to_paths(paths))
    if not run_files:
        raise UsageError("Specify at least one run, suite or log file to compare.")
    frame_count_paths = {files.path for files in run_files} if frames is True else set()
    for root in [] if isinstance(frames, bool) else _to_paths(frames):
        paths_under_root = {
            f.path for f in run_files if f.path.resolve().is_relative_to(root.resolve())
        }
        if not paths_under_root:
            raise UsageError(f"The frames path {root} contains none of the runs to compare.")
        frame_count_paths |= paths_under_root
    runs = [
        read_run(files, env=task, frames=files.path in frame_count_paths) for files in run_files
    ]
    runs = redact_runs(runs, include_env_kwargs)
    return Comparison(runs, compare_by_task(runs, threshold))


def _to_paths(entry: PathLike | Iterable[PathLike]) -> list[Path]:
    entries = [entry] if isinstance(entry, str | os.PathLike) else entry
    return [Path(path).expanduser() for path in entries]


def _prepare_output_path(
    name: PathLike | None, kind: str, suffixes: tuple[str, ...]
) -> Path | None:
    if name is None:
        return None
    path = Path(name).expanduser()
    # This also prevents `--report run/monitor.csv` from overwriting a log.
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"The {kind} {str(name)!r} must end in {' or '.join(suffixes)}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
