"""Plots learning curves, with the published ones, and training speeds."""

import io
import itertools
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from acktr_tf.results.analysis import matching, metrics
from acktr_tf.results.analysis.run_groups import RunGroup
from acktr_tf.results.analysis.task_comparison import TaskComparison
from acktr_tf.results.readers import published
from acktr_tf.results.readers.run import Run
from acktr_tf.results.reports.metric_tables import list_speeds_by_batch
from acktr_tf.results.reports.table import replace_control_characters

_POINTS = 400
# Further curves of single runs would add only file size.
_MAX_RUN_CURVES = 50
_LEGEND_COLUMNS = 70
_PANEL_INCHES = 5.4, 4.0
_PUBLISHED_STYLES = {"acktr": "-", "a2c": "--", "trpo": ":", "ppo2": "-."}
_PAPER_MARKERS = {"acktr": "*", "a2c": "s", "trpo": "^"}
# Okabe and Ito's colours, which are colour-blind safe, and two darker ones.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255")
_STYLE: dict = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "legend.fontsize": 8,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "text.parse_math": False,  # A label may contain dollar signs.
}

# What one panel shows: a task, by "steps", "time" or "updates", its "evaluations" or its "speed".
Panel = tuple[TaskComparison, str]


def select_panels(comparisons: list[TaskComparison], *kinds: str) -> list[Panel]:
    """Returns the panels of `kinds` for which `comparisons` have data."""
    return list(filter(_has_data, itertools.product(comparisons, kinds)))


def assign_colours(comparisons: list[TaskComparison]) -> dict[str, str]:
    """Returns one colour for each label in `comparisons`."""
    labels = dict.fromkeys(g.label for comparison in comparisons for g in comparison.groups)
    return dict(zip(labels, itertools.cycle([*_COLOURS, *mpl.colors.TABLEAU_COLORS])))


def _has_data(panel: Panel) -> bool:
    comparison, kind = panel
    if kind == "speed":
        return bool(list_speeds_by_batch(comparison))
    return any(_get_curve(run, kind)[0].size for run in comparison.runs)


def save_plot(
    panels: Sequence[Panel], columns: int, path: Path, comparisons: list[TaskComparison]
) -> None:
    """Writes `panels` in `columns` to `path`. A label has one colour in all `comparisons`."""
    with mpl.rc_context(_STYLE):
        figure = draw_panels(panels, columns, assign_colours(comparisons))
        # Limits the height in pixels, since viewers reject larger images.
        figure.savefig(path, dpi=min(120, 30_000 / figure.get_figheight()))


def render_svg(panels: Sequence[Panel], colours: dict[str, str]) -> bytes:
    """Returns `panels` in one row, or four in two, with the `colours` of `assign_colours`."""
    with mpl.rc_context(_STYLE), io.BytesIO() as file:
        draw_panels(panels, 2 if len(panels) == 4 else 3, colours).savefig(file, format="svg")
        return file.getvalue()


def draw_panels(panels: Sequence[Panel], columns: int, colours: dict[str, str]) -> Figure:
    """Returns `panels` in a grid of `columns`, with the `colours` of `assign_colours`."""
    columns = min(columns, len(panels))
    rows, (width, height) = math.ceil(len(panels) / columns), _PANEL_INCHES
    height += 0.09 * max(len(comparison.groups) for comparison, _ in panels)
    figure = Figure((width * columns, height * rows), layout="constrained")
    for index, (comparison, kind) in enumerate(panels, start=1):
        title = replace_control_characters(comparison.task.title)
        axes = figure.add_subplot(rows, columns, index, title=title)
        if not _has_data((comparison, kind)):
            subject = kind if kind == "evaluations" else f"training returns by {kind}"
            axes.text(0.5, 0.5, f"No {subject} in the logs", ha="center", color="grey")
            axes.set_axis_off()
        elif kind == "speed":
            _draw_speeds(axes, comparison, colours)
        else:
            _draw_curves(axes, comparison, kind, colours)
    return figure


def _get_curve(run: Run, kind: str) -> tuple[np.ndarray, np.ndarray]:
    if kind == "evaluations":
        tests = run.evaluations
        return (tests.steps, tests.returns) if tests else (np.empty(0), np.empty(0))
    history = run.history
    x = run.updates if kind == "updates" else history.seconds if kind == "time" else history.steps
    known = np.isfinite(x + history.scores)
    return x[known], history.scores[known]


def _draw_curves(
    axes: Axes, comparison: TaskComparison, kind: str, colours: dict[str, str]
) -> None:
    end = max(_get_curve(run, kind)[0].max(initial=0) for run in comparison.runs)
    unit, name = (1, "Updates" if kind == "updates" else "Steps")
    if kind == "time":
        unit, name = _select_time_unit(end)
    for group in comparison.groups:
        _draw_group(axes, group, kind, unit, colours[group.label])
    if kind == "steps":
        _draw_published(axes, comparison, end)
    low, high = axes.get_ylim()
    # A threshold far above the curves would stretch the y-axis.
    if comparison.threshold is not None and low <= comparison.threshold <= high + (high - low) / 2:
        label = f"threshold ({comparison.threshold_source})"
        axes.axhline(comparison.threshold, color="black", linewidth=0.6, label=label)
    if kind != "time":
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if end >= 10 else "{x:g}")
    ylabel = "Test return" if kind == "evaluations" else "Return, last 100 episodes"
    axes.set(xlabel=name, ylabel=ylabel)
    axes.set_xlim(0, 1.03 * end / unit or 1)
    longest = max(map(len, axes.get_legend_handles_labels()[1]), default=0)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2 if longest < 36 else 1)


def _select_time_unit(seconds: float) -> tuple[int, str]:
    units = [(86400, "Days"), (3600, "Hours"), (60, "Minutes")]
    return next((unit for unit in units if seconds >= 3 * unit[0]), (1, "Seconds"))


def _draw_group(axes: Axes, group: RunGroup, kind: str, unit: int, colour: str) -> None:
    """Draws the seeds' interquartile mean over their common range, and single runs faintly."""
    curves = {run: points for run in group.runs if (points := _get_curve(run, kind))[0].size}
    if len(curves) > 1:
        for x, y in itertools.islice(curves.values(), _MAX_RUN_CURVES):
            grid = np.linspace(x[0], x[-1], _POINTS)
            axes.plot(grid / unit, np.interp(grid, x, y), color=colour, alpha=0.3, linewidth=0.7)
    runs = group.evaluated_seeds if kind == "evaluations" else group.seeds
    if not (seeds := [curves[run] for run in runs if run in curves]):
        return
    start, stop = max(x[0] for x, _ in seeds), min(x[-1] for x, _ in seeds)
    grid = np.linspace(start, max(start, stop), _POINTS)
    values = np.stack([np.interp(grid, *seed) for seed in seeds], -1)
    mean = metrics.compute_interquartile_mean(values)
    # Matplotlib hides a label that starts with an underscore.
    label = replace_control_characters(group.label).lstrip("_")
    label += f", {len(seeds)} seeds" if len(seeds) > 1 else ""
    label = textwrap.fill(label, _LEGEND_COLUMNS)
    marker = "o" if stop <= start else None
    axes.plot(grid / unit, mean, color=colour, linewidth=1.8, marker=marker, label=label, zorder=3)


def _draw_published(axes: Axes, comparison: TaskComparison, end: float) -> None:
    for curve in published.load_curves(comparison.task.published_name):
        if end < curve.steps[0]:
            continue
        # The curve is truncated so that its later values do not stretch the y-axis.
        x = np.append(curve.steps[curve.steps < end], min(end, curve.steps[-1]))
        version = str(curve.end.task_version).removeprefix("NoFrameskip-")
        axes.plot(
            x,
            np.interp(x, curve.steps, curve.scores),
            _PUBLISHED_STYLES[curve.end.algo],
            color="#909090",
            linewidth=1.1,
            zorder=1,
            label=f"baselines {curve.end.algo} ({version}, smoothed)",
        )
    max_steps = max(run.trained_steps or 0 for run in comparison.runs) / (
        1 - matching.STEP_TOLERANCE
    )
    for score in published.load_scores(comparison.task.published_name):
        if score.source.startswith("acktr_fig") and score.steps and score.steps <= max_steps:
            label = f"paper's {score.algo}, end of curve"
            marker = _PAPER_MARKERS[score.algo]
            axes.plot(score.steps, score.score, marker, color="#505050", label=label)


def _draw_speeds(axes: Axes, comparison: TaskComparison, colours: dict[str, str]) -> None:
    groups, batches, speeds = zip(*list_speeds_by_batch(comparison), strict=True)
    labels = [
        f"{replace_control_characters(m.label)}\nbatch {b:,}"
        for m, b in zip(groups, batches, strict=True)
    ]
    bars = axes.barh(labels, speeds, height=0.6, color=[colours[m.label] for m in groups])
    axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=8)
    axes.tick_params(axis="y", labelsize=8)
    axes.grid(visible=False, axis="y")
    axes.set(xlabel="Steps per second", xlim=(0, 1.15 * max(speeds)))
    axes.set_ylim(max(len(speeds), 4) - 0.5, -0.5)  # A single bar would fill the panel.
