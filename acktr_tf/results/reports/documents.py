"""Renders comparisons as a document: terminal text, Markdown, or one HTML page."""

import base64

from acktr_tf.results.analysis.task_comparison import TaskComparison
from acktr_tf.results.reports import metric_tables, published_tables
from acktr_tf.results.reports.table import Table, escape_markdown, replace_control_characters


def render_text(comparisons: list[TaskComparison]) -> str:
    """Returns the tables of `comparisons` for a terminal."""
    scores, *tables = _build_summary_tables(comparisons) + _build_brief_tables(comparisons)
    if any(len(c.runs) > len(c.groups) for c in comparisons):
        tables.insert(0, scores)
    tables.insert(0, metric_tables.build_runs_table(comparisons))
    return "\n\n".join(table.render_text() for table in tables if table.rows)


def render_markdown(title: str, comparisons: list[TaskComparison], notes: list[str]) -> str:
    """Returns a Markdown page with `title`, a list of `notes` and the tables of `comparisons`."""
    builders = _build_summary_tables, _build_brief_tables, _build_detail_tables
    parts = [
        f"# {escape_markdown(title)}",
        "\n".join(f"- {escape_markdown(note)}" for note in notes),
        *(t.render_markdown() for build in builders for t in build(comparisons) if t.rows),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def render_html(title: str, comparisons: list[TaskComparison], notes: list[str]) -> str:
    """Returns a self-contained page with `title`, `notes`, and all of `comparisons`."""
    # Imported here because text output needs neither Jinja2 nor Matplotlib.
    import jinja2

    from acktr_tf.results.reports import plots

    colours, tasks = plots.assign_colours(comparisons), []
    for comparison in comparisons:
        panels = plots.select_panels([comparison], "steps", "evaluations", "time", "updates")
        svg = base64.b64encode(plots.render_svg(panels, colours)).decode() if panels else None
        heading = comparison.task.title if comparison.task.name else comparison.groups[0].label
        tables = published_tables.build_published_tables(comparison)
        tasks.append({"title": heading, "svg_base64": svg, "tables": tables})
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("acktr_tf.results.reports"),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: replace_control_characters(value) if type(value) is str else value,
    )
    tables = _build_summary_tables(comparisons) + _build_detail_tables(comparisons)
    return environment.get_template("report.html").render(
        title=title,
        notes=notes,
        tasks=tasks,
        summary_tables=[table for table in tables if not table.is_collapsed],
        detail_tables=[table for table in tables if table.is_collapsed],
    )


def _build_summary_tables(comparisons: list[TaskComparison]) -> list[Table]:
    return [
        metric_tables.build_scores_table(comparisons),
        metric_tables.build_evaluations_table(comparisons),
        metric_tables.build_threshold_table(comparisons),
        metric_tables.build_efficiency_table(comparisons),
        metric_tables.build_speed_table(comparisons),
        *published_tables.build_q_learning_tables(comparisons),
    ]


def _build_brief_tables(comparisons: list[TaskComparison]) -> list[Table]:
    return [t for c in comparisons for t in published_tables.build_published_tables(c, brief=True)]


def _build_detail_tables(comparisons: list[TaskComparison]) -> list[Table]:
    runs_table = metric_tables.build_runs_table(comparisons)
    return [runs_table, published_tables.build_sources_table(comparisons)]
