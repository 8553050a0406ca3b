"""Usage: python -m experiments.report

Makes every table and figure in experiments/results from the curves there.
"""

import statistics
import sys
from pathlib import Path

from absl import flags

from acktr_tf.cli.command import run_command
from acktr_tf.errors import UsageError
from acktr_tf.results.analysis import matching
from acktr_tf.results.analysis.run_groups import group_by
from acktr_tf.results.analysis.task_comparison import TaskComparison, compare_by_task
from acktr_tf.results.reports import metric_tables, plots
from acktr_tf.results.reports.cells import Cell, format_count, format_score
from acktr_tf.results.reports.table import Table, escape_markdown
from experiments import archive
from experiments.archive import Entry

_INTRODUCTION = """# Measured results

`python -m experiments.report` makes this page and its figures from the `.jsonl` files beside it.
[The results](../../docs/results.md) discusses them, and says how to add runs.

The last-100 return is the mean of the last 100 training episodes, and the best-10 return that of
the best 10 consecutive ones. The test return is the final policy's, with its most likely actions.
Each is a mean over the seeds. baselines' return is its published curve for the same algorithm and
steps. The figures and the smaller tables take the interquartile mean instead, which differs from
four seeds on. They read curves of about 100 points, so a sample count is rounded up by up to 1% of
the run."""

_SAMPLE_TABLES = metric_tables.build_threshold_table, metric_tables.build_efficiency_table
# Only the timed studies ran on an idle machine, so only they show speeds.
_TABLES = {
    "ablation_speed": (metric_tables.build_speed_table,),
    "ablation_inverses": (metric_tables.build_speed_table,),
}
_PANELS = {
    "ablation_batch": ("steps", "updates"),
    "ablation_speed": ("speed",),
    "ablation_inverses": ("steps", "speed"),
}
_OVERVIEW_SUITES = "mujoco_state", "atari"
_OVERVIEW_TASKS = "HalfCheetah", "Walker2d", "Pong"


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("results", str(archive.DIRECTORY), "The results directory.", values)


def build_row(seeds: list[Entry]) -> dict[str, Cell]:
    """Returns the table row for `seeds`, the entries of one method on one task."""

    def format_mean(name: str) -> Cell:
        values = [entry[name] for entry in seeds if entry.get(name) is not None]
        return format_score(statistics.fmean(values)) if len(values) == len(seeds) else None

    runs = list(map(archive.to_run, seeds))
    first, scores = runs[0], [run.history.scores[-1] for run in runs]
    points = matching.get_curve_points(first.task, first.config["steps"])
    published = {point.algo: point.score for point in points}
    spread = f"{format_score(min(scores))} to {format_score(max(scores))}"
    return {
        "Task": first.env,
        "Method": seeds[0]["method"],
        "Preset": first.config["preset"],
        "Steps": format_count(first.config["steps"]),
        "Seeds": str(len(seeds)),
        "Last-100 return": format_score(statistics.fmean(scores)),
        "Range over seeds": spread if len(seeds) > 1 else None,
        "Best-10 return": format_mean("top10_mean"),
        "Test return": format_mean("test_mean"),
        "baselines' return": format_score(published.get(first.config["algo"])),
    }


def render_section(path: Path) -> str:
    """Returns the Markdown section for the suite file `path`."""
    entries = archive.read_entries(path)
    groups = group_by(
        entries,
        lambda e: (*archive.get_key(e)[:-1], e["config"]["steps"], archive.to_run(e).env_variant),
    )
    table = Table(path.stem, list(map(build_row, groups.values())))
    provenance_lines = dict.fromkeys(
        "- " + escape_markdown(f"{e['command']} (at {e['commit']}, {e['hardware']})")
        for e in entries
    )
    figure = f"![The figure of {path.stem}]({path.stem}.png)"
    comparisons = _compare_entries(entries)
    others = [build_table(comparisons) for build_table in _TABLES.get(path.stem, _SAMPLE_TABLES)]
    subsections = ["#" + other.render_markdown() for other in others if other.rows]
    return "\n\n".join([table.render_markdown(), figure, "\n".join(provenance_lines), *subsections])


def render_page(directory: Path) -> str:
    """Returns the Markdown page for the suite files in `directory`."""
    return "\n\n".join([_INTRODUCTION, *map(render_section, _find_suite_files(directory))]) + "\n"


def draw_suite(path: Path) -> None:
    """Writes the figure for the suite file `path`, with the suffix .png."""
    comparisons, kinds = (
        _compare_entries(archive.read_entries(path)),
        _PANELS.get(path.stem, ("steps",)),
    )
    panels = [(comparison, kind) for comparison in comparisons for kind in kinds]
    plots.save_plot(panels, 3 if len(kinds) == 1 else 2, path.with_suffix(".png"), comparisons)


def draw_overview(directory: Path) -> None:
    """Writes the README's figure to `directory`: ACKTR alone, on a few tasks."""
    paths = [path for path in _find_suite_files(directory) if path.stem in _OVERVIEW_SUITES]
    entries = [e for path in paths for e in archive.read_entries(path) if e["method"] == "acktr"]
    comparisons = [
        comparison
        for comparison in _compare_entries(entries)
        if comparison.task.name in _OVERVIEW_TASKS
    ]
    if comparisons:
        panels = [(comparison, "steps") for comparison in comparisons]
        plots.save_plot(panels, len(panels), directory / "overview.png", comparisons)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    directory = Path(values.results)
    if arguments or not _find_suite_files(directory):
        raise UsageError(f"report takes only --results, a directory of {archive.SUFFIX} files.")
    for path in _find_suite_files(directory):
        draw_suite(path)
    draw_overview(directory)
    (directory / "README.md").write_text(render_page(directory), encoding="utf-8")
    print(directory / "README.md")


def _compare_entries(entries: list[Entry]) -> list[TaskComparison]:
    return compare_by_task(list(map(archive.to_run, entries)))


def _find_suite_files(directory: Path) -> list[Path]:
    return sorted(directory.glob(f"*{archive.SUFFIX}"))


if __name__ == "__main__":
    run_command(__doc__, define_flags, run, sys.argv[1:])
