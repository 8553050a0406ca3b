"""The tables that compare runs with published scores."""

import statistics

from acktr_tf.results.analysis import matching, metrics
from acktr_tf.results.analysis.run_groups import RunGroup, group_by
from acktr_tf.results.analysis.task_comparison import TaskComparison
from acktr_tf.results.readers import published
from acktr_tf.results.readers.published import PublishedScore
from acktr_tf.results.reports.cells import Cell, format_count, format_percent, format_score
from acktr_tf.results.reports.table import Row, Table


def build_published_tables(comparison: TaskComparison, *, brief: bool = False) -> list[Table]:
    """Returns a table of the scores that are comparable with `comparison`, and one of the rest.

    Args:
        brief: of the rest, keep only the paper's and those at step counts that a run reached.
    """
    groups = [group for group in comparison.groups if group.seeds or group.evaluated_seeds]
    runs = [run for group in groups for run in group.seeds + group.evaluated_seeds]
    if not runs:
        return []
    longest = max(runs, key=lambda run: run.trained_steps or 0)
    comparable_rows, context_rows = [], []
    scores = published.load_scores(comparison.task.published_name)
    for entry in [*_select_curve_points(comparison), *scores]:
        metric = published.METRICS[entry.metric]
        if (greedy := matching.get_published_greedy(comparison.task, entry)) is not None:
            metric += f" ({matching.ACTION_LABELS[greedy]})"
        row = {
            "Source": entry.source_name,
            "Method": _format_algo(entry.algo),
            "Version": entry.task_version if comparison.task.suite == "mujoco" else None,
            "Metric": metric,
            "Steps": format_count(entry.steps),
            "Published score": format_score(entry.score),
        }
        group_cells = {f"Score of {g.label}": _format_comparable_score(g, entry) for g in groups}
        if any(group_cells.values()):
            comparable_rows.append(row | group_cells)
        elif not brief or _is_in_brief_table(entry, matching.has_reached_steps(longest, entry)):
            reasons = "; ".join(matching.list_metric_differences(longest, entry))
            context_rows.append(row | {"Not comparable because": reasons})
    title, caveat = comparison.task.title, _describe_env_differences(comparison)
    caption = "Same metric and step count; for a curve, the last-100 return."
    if any(group.evaluations for group in groups):
        caption += " A best test is the maximum of the seeds' mean curve, up to those steps."
    caption += f" {caveat}"
    return [
        Table(f"{title}: published, with a comparable metric", comparable_rows, caption),
        Table(f"{title}: published, for context only", context_rows, caveat, is_collapsed=True),
    ]


def build_q_learning_tables(comparisons: list[TaskComparison]) -> list[Table]:
    """Returns the paper's comparison with Q-learning for `comparisons`, by game and in total."""
    games, results = [], []
    for comparison in comparisons:
        table4_scores = published.get_table4_scores(comparison.task.published_name)
        for group in comparison.groups:
            score = metrics.aggregate_seeds(group.scores)
            if score is None or (normalised := comparison.normalise_score(score)) is None:
                continue
            on_par = is_on_par(score, table4_scores) if table4_scores else None
            results.append((group.label, normalised, on_par))
            if table4_scores:
                games.append(
                    _build_game_row(comparison.task.title, group, table4_scores, bool(on_par))
                )
    totals = []
    for label, entries in group_by(results, lambda result: result[0]).items():
        verdicts = [on_par for *_, on_par in entries if on_par is not None]
        median = statistics.median(normalised for _, normalised, _ in entries)
        totals.append(
            {
                "Method": label,
                "Games": format_count(len(entries)),
                "Median human-normalised": format_percent(median),
                "On a par with Q-learning": f"{sum(verdicts)} of {len(verdicts)}",
            }
        )
    caption = (
        "The metrics differ: the last-100 return is a training score at the steps shown, the "
        "paper's ACKTR is one at 50M steps, and the Q-learning columns are test scores, at 50M "
        "steps where known. On a par means no lower than the lowest of the five."
    )
    several_games = len(results) > len(totals)
    return [
        Table("Against Q-learning", games, caption, is_collapsed=True),
        Table("Over all games", totals if several_games else [], is_collapsed=True),
    ]


def is_on_par(score: float, table4_scores: dict[str, float]) -> bool:
    """Whether `score` is at least the lowest Q-learning score in `table4_scores`."""
    return score >= min(table4_scores[algo] for algo in published.Q_LEARNING)


def build_sources_table(comparisons: list[TaskComparison]) -> Table:
    """Returns the citations of the published scores for the tasks of `comparisons`."""
    names = [comparison.task.published_name for comparison in comparisons]
    used = {entry.source for name in names for entry in published.load_scores(name)}
    rows = [
        {"Source": source["name"], "Citation": source["citation"], "Remarks": source["remarks"]}
        for name, source in published.load_sources().items()
        if name in used
    ]
    return Table("Sources of the published scores", rows, is_collapsed=True)


def _select_curve_points(comparison: TaskComparison) -> list[PublishedScore]:
    """Returns the curves' points at each group's steps, once for step counts that nearly agree."""
    ends: list[int] = []
    for steps in sorted(round(group.steps) for group in comparison.groups if group.steps):
        if not ends or steps > ends[-1] * (1 + matching.STEP_TOLERANCE):
            ends.append(steps)
    points = [p for steps in ends for p in matching.get_curve_points(comparison.task, steps)]
    curve_ends = [
        curve.steps[-1] for curve in published.load_curves(comparison.task.published_name)
    ]
    # A point near the end of a curve would duplicate the curve_end score.
    return [p for p in points if (p.steps or 0) < max(curve_ends) * (1 - matching.STEP_TOLERANCE)]


def _format_comparable_score(group: RunGroup, entry: PublishedScore) -> Cell:
    seeds = group.evaluated_seeds if matching.is_test_score(entry) else group.seeds
    if entry.metric == "curve_point":
        # The point lies at the seeds' mean end, which the shortest seed may not reach.
        seeds = [run for run in seeds if matching.has_reached_steps(run, entry)]
    return format_score(matching.compute_comparable_score(seeds, entry))


def _format_algo(algo: str) -> str:
    names = {"human": "Human", "random": "Random", "deepq": "DQN", "ppo2_mpi": "PPO2 with MPI"}
    return names.get(algo, algo.upper().replace("_", "+"))


def _is_in_brief_table(entry: PublishedScore, reached: bool) -> bool:
    if entry.metric == "eval_noop_mean":
        # The Q-learning scores have a table of their own.
        return entry.source == published.HUMAN_SOURCE
    return reached or entry.source.startswith("acktr_")


def _describe_env_differences(comparison: TaskComparison) -> str:
    caveats = []
    envs = ", ".join(sorted({str(run.env) for run in comparison.runs}))
    if comparison.task.suite == "mujoco":
        caveats.append(f"The runs are on {envs}; other versions are not strictly comparable.")
    elif any(map(matching.differs_from_atari_protocol, comparison.runs)):
        caveats.append(f"The runs are on {envs}; the published protocol has no sticky actions.")
    if names := sorted({name for run in comparison.runs for name in run.env_modifiers}):
        caveats.append(
            f"{' and '.join(names)} may make a run's task differ from the published one."
        )
    return " ".join(caveats)


def _build_game_row(game: str, group: RunGroup, scores: dict[str, float], on_par: bool) -> Row:
    return {
        "Game": game,
        "Method": group.label,
        "Steps": format_count(group.steps),
        "Last-100 return": format_score(metrics.aggregate_seeds(group.scores)),
        "Final test return": format_score(group.final_test_return),
        "Paper's ACKTR": format_score(scores["acktr"]),
        **{_format_algo(a): format_score(scores[a]) for a in published.Q_LEARNING},
        "On a par": "yes" if on_par else "no",
    }
