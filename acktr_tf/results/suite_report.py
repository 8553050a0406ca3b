"""Writes the paper's tables and figures for the runs of a suite."""

import dataclasses
from pathlib import Path

from acktr_tf.errors import UsageError
from acktr_tf.results.analysis.run_groups import group_by
from acktr_tf.results.analysis.task_comparison import collect_all_notes, compare_by_task
from acktr_tf.results.readers.discovery import RunFiles, iterate_runs
from acktr_tf.results.readers.run import read_run
from acktr_tf.results.reports import documents, plots, records
from acktr_tf.results.reports.redaction import redact_runs

_FIGURE_NAMES = {kind: f"curves_by_{kind}.png" for kind in ("steps", "time", "updates")}
_FIGURE_NAMES |= {"evaluations": "test_curves.png", "speed": "speed_by_batch.png"}


def write_suite_report(directory: Path, *, include_env_kwargs: bool = False) -> list[Path]:
    """Writes the report of a suite, and returns the paths of its files, the HTML page first.

    A run that failed, is unfinished or cannot be read is listed in the report and raises no error.

    Args:
        directory: contains `<task>/<method>/seed<N>`, or `<study>/<task>/<method>/seed<N>`, in
            which case each study's directory gets its own report.
        include_env_kwargs: whether labels show the values of `env_kwargs`.
    """

    def get_study_directory(files: RunFiles) -> Path:
        parts = files.path.relative_to(directory).parts
        return directory / parts[0] if len(parts) > 3 else directory

    studies = group_by(iterate_runs(directory), get_study_directory) or {directory: []}
    return [path for study in studies.items() for path in _write_report(*study, include_env_kwargs)]


def _write_report(directory: Path, run_files: list[RunFiles], include_values: bool) -> list[Path]:
    runs, notes = [], [] if run_files else ["No run has started."]
    for files in run_files:
        # Relative paths remain valid when the directory is moved or shared.
        path = files.path.relative_to(directory)
        try:
            runs.append(dataclasses.replace(read_run(files), path=path))
        except (UsageError, OSError) as error:
            notes.append(f"{path} is excluded. {error}")
    runs = redact_runs(runs, include_values)
    comparisons = compare_by_task(runs)
    title, notes = f"Results: {directory.resolve().name}", notes + collect_all_notes(comparisons)
    texts = {
        "report.html": documents.render_html(title, comparisons, notes),
        "tables.md": documents.render_markdown(title, comparisons, notes),
        "results.json": records.to_json(records.build_run_records(comparisons, runs)) + "\n",
    }
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (directory / name).write_text(text, encoding="utf-8")
    names = list(texts)
    for kind, name in _FIGURE_NAMES.items():
        if panels := plots.select_panels(comparisons, kind):
            names.append(name)
            column_count = 3 if len(panels) in (3, 5, 6, 9) else 4
            plots.save_plot(panels, column_count, directory / name, comparisons)
    return [directory / name for name in names]
