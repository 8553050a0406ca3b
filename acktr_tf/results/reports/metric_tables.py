"""The tables of the runs' metrics."""

import math
import statistics

from acktr_tf.results.analysis import matching, metrics
from acktr_tf.results.analysis.efficiency import compute_group_samples
from acktr_tf.results.analysis.run_groups import RunGroup
from acktr_tf.results.analysis.task_comparison import TaskComparison
from acktr_tf.results.readers.history import SUCCESS_RATE
from acktr_tf.results.reports.cells import format_count, format_percent, format_ratio, format_score
from acktr_tf.results.reports.table import Row, Table


def build_runs_table(comparisons: list[TaskComparison]) -> Table:
    """Returns the totals and returns of each run in `comparisons`."""
    rows = [
        {
            "Run": str(run.path),
            "Task": run.env and run.env + (" from pixels" if run.task.pixels else ""),
            "Method": group.label if run.config else None,
            "Episodes": format_count(run.episodes),
            "Steps": format_count(run.steps),
            "Last-100 return": format_score(score := metrics.compute_last100_mean(run.history)),
            "Best-10 return": format_score(metrics.compute_top10_mean(run.history)),
            "Human-normalised": format_percent(comparison.normalise_score(score)),
            **_format_info_means([run.info_means]),
            "Final test return": format_score(run.evaluations.returns[-1])
            if run.evaluations
            else None,
        }
        for comparison, group in _list_groups(comparisons)
        for run in group.runs
    ]
    caption = (
        "Last-100 and best-10 returns are means over consecutive training episodes. Success rates "
        "and info values are means over the last 100."
    )
    return Table("Runs", rows, caption, is_collapsed=True)


def build_scores_table(comparisons: list[TaskComparison]) -> Table:
    """Returns the statistics over seeds of each group in `comparisons`."""
    rows = []
    for comparison, group in _list_groups(comparisons):
        if group.evaluations and not group.seeds:
            continue
        score = metrics.aggregate_seeds(group.scores)
        interval = metrics.compute_bootstrap_interval(group.scores)
        rows.append(
            {
                "Task": comparison.task.title,
                "Method": group.label,
                "Seeds": f"{len(group.seeds)} of {len(group.runs)}",
                "Steps": format_count(group.steps),
                "Last-100 return": format_score(score),
                "95% interval": interval and " to ".join(str(format_score(x)) for x in interval),
                "Standard deviation": format_score(statistics.stdev(group.scores))
                if interval
                else None,
                "Best-10 return": format_score(group.aggregate_metric(metrics.compute_top10_mean)),
                "Human-normalised": format_percent(comparison.normalise_score(score)),
                **_format_info_means([run.info_means for run in group.seeds]),
            }
        )
    caption = (
        "Interquartile means over seeds. The bootstrap interval of the last-100 return "
        "lies within the range of the seeds, so with few seeds it understates the uncertainty."
    )
    return Table("Scores over seeds", rows, caption)


def build_evaluations_table(comparisons: list[TaskComparison]) -> Table:
    """Returns the test scores of each group in `comparisons` that was evaluated in training."""
    rows = []
    for comparison, group in _list_groups(comparisons):
        if not (seeds := group.evaluations):
            continue
        threshold = math.inf if comparison.threshold is None else comparison.threshold
        steps = [metrics.find_steps_to_test_return(seed, threshold) for seed in seeds]
        actions = {matching.ACTION_LABELS[seed.greedy] for seed in seeds if seed.greedy is not None}
        best_return = metrics.aggregate_seeds([seed.returns.max() for seed in seeds])
        rows.append(
            {
                "Task": comparison.task.title,
                "Method": group.label,
                "Seeds": f"{len(seeds)} of {len(group.runs)}",
                "Actions": " and ".join(sorted(actions)),
                "Steps": format_count(metrics.aggregate_seeds([s.steps[-1] for s in seeds])),
                "Final test return": format_score(group.final_test_return),
                "Best test return": format_score(best_return),
                "Threshold": format_score(comparison.threshold),
                "Steps to threshold": format_count(
                    metrics.aggregate_seeds([math.inf if x is None else x for x in steps])
                ),
                **_format_info_means([seed.info_means for seed in seeds]),
            }
        )
    caption = (
        "Interquartile means over seeds, of the evaluations made during training. Steps, success "
        "rates and info values are those of the last evaluation."
    )
    return Table("Test scores", rows, caption)


def build_threshold_table(comparisons: list[TaskComparison]) -> Table:
    """Returns the samples that each group in `comparisons` needs to reach its threshold."""
    rows = []
    for comparison, group in _list_groups(comparisons):
        if (threshold := comparison.threshold) is None or not group.seeds:
            continue
        reached = [
            r for r in group.seeds if metrics.compute_samples_to_threshold(r.history, threshold)
        ]
        samples = compute_group_samples(group, threshold)
        rows.append(
            {
                "Task": comparison.task.title,
                "Method": group.label,
                "Threshold": format_score(threshold),
                "Threshold source": comparison.threshold_source,
                "Seeds that reach it": f"{len(reached)} of {len(group.seeds)}",
                "Episodes": format_count(samples.episodes),
                "Steps": format_count(samples.steps),
            }
        )
    caption = (
        "Until the mean of 100 consecutive episodes first reaches it. Empty if over a quarter of "
        "the seeds never do."
    )
    return Table("Episodes and steps to human level or a threshold", rows, caption)


def build_efficiency_table(comparisons: list[TaskComparison]) -> Table:
    """Returns each group's sample efficiency, for those `comparisons` that have several groups."""
    rows = [
        {
            "Task": comparison.task.title,
            "Method": group.label,
            "Reference": efficiency.reference,
            "Target return": format_score(efficiency.target_return),
            "Steps to target": format_count(efficiency.steps),
            "Steps / reference": format_ratio(efficiency.steps_ratio),
            "Episodes / reference": format_ratio(efficiency.episodes_ratio),
            "Remark": efficiency.remark,
        }
        for comparison in comparisons
        if len(comparison.efficiencies) > 1
        for group, efficiency in comparison.efficiencies.items()
    ]
    caption = (
        "2x means twice the samples of the reference, which is the first method that learned on "
        "the same environment. The target is the threshold or, if lower, the best return of both."
    )
    return Table("Sample efficiency", rows, caption)


def build_speed_table(comparisons: list[TaskComparison]) -> Table:
    """Returns the training speed of each group in `comparisons`."""
    rows = []
    for comparison in comparisons:
        speeds = list_speeds_by_batch(comparison)
        a2c_speeds = {
            (group.runs[0].env_variant, batch): speed
            for group, batch, speed in reversed(speeds)
            if group.algo == "a2c"
        }
        for group, batch, speed in speeds:
            a2c = a2c_speeds.get((group.runs[0].env_variant, batch))
            rows.append(
                {
                    "Task": comparison.task.title,
                    "Method": group.label,
                    "Batch size": format_count(batch),
                    "Steps per second": format_count(speed),
                    "Time / A2C": format_ratio(a2c / speed) if a2c else None,
                }
            )
    caption = (
        "Start-up is excluded. A2C has the same batch size. Speeds are comparable only between "
        "runs with the same cores and the same background load."
    )
    return Table("Speed by batch size", rows, caption, is_collapsed=True)


def list_speeds_by_batch(comparison: TaskComparison) -> list[tuple[RunGroup, int, float]]:
    """Returns the groups of `comparison` with their batch size and steps per second, if logged."""
    speeds = [
        (group, batch, speed)
        for group in comparison.groups
        if (batch := group.runs[0].batch_size) and (speed := group.steps_per_second)
    ]
    return sorted(speeds, key=lambda entry: entry[1])


def _format_info_means(seeds: list[dict[str, float]]) -> Row:
    means = metrics.aggregate_info_means(seeds)
    success_cell = {"Success rate": format_percent(means.pop(SUCCESS_RATE, None))}
    return success_cell | {name: format_score(mean) for name, mean in means.items()}


def _list_groups(comparisons: list[TaskComparison]) -> list[tuple[TaskComparison, RunGroup]]:
    return [(comparison, group) for comparison in comparisons for group in comparison.groups]
