"""Converts comparisons to one JSON-serialisable dictionary per run."""

import json
from typing import Any

from acktr_tf.results.analysis import matching, metrics
from acktr_tf.results.analysis.metrics import SamplesToThreshold
from acktr_tf.results.analysis.run_groups import RunGroup
from acktr_tf.results.analysis.task_comparison import TaskComparison
from acktr_tf.results.readers import published
from acktr_tf.results.readers.evaluations import Evaluations
from acktr_tf.results.readers.history import INFO_PREFIX, SUCCESS_RATE, get_last_value
from acktr_tf.results.readers.published import PublishedScore
from acktr_tf.results.readers.run import Run

Record = dict[str, Any]


def build_run_records(comparisons: list[TaskComparison], order: list[Run]) -> list[Record]:
    """Returns a record for each run of `comparisons`, in the order of `order`."""
    records = {}
    for comparison in comparisons:
        for group in comparison.groups:
            shared = _build_group_record(comparison, group)
            for run in group.runs:
                scores = matching.get_curve_points(run.task, run.steps)
                scores += published.load_scores(run.task.published_name)
                records[run] = _build_run_record(comparison, run) | {
                    "method": shared,
                    "notes": comparison.collect_notes(group, run),
                    "published": [_build_published_record(run, entry) for entry in scores],
                }
    return [records[run] for run in order]


def to_json(records: list[Record]) -> str:
    """Serialises `records`."""
    return json.dumps(records, indent=2)


def _build_run_record(comparison: TaskComparison, run: Run) -> Record:
    score, samples = metrics.compute_last100_mean(run.history), SamplesToThreshold(None, None)
    if comparison.threshold is not None:
        samples = metrics.compute_samples_to_threshold(run.history, comparison.threshold) or samples
    return {
        "path": str(run.path),
        "task": run.env,
        "pixels": run.task.pixels,
        "algo": run.config.get("algo"),
        "seed": run.config.get("seed"),
        "episodes": run.episodes,
        "steps": run.steps,
        "trained_steps": run.trained_steps,
        "seconds": get_last_value(run.history.seconds),
        "steps_per_second": run.steps_per_second,
        "last100_mean": score,
        "top10_mean": metrics.compute_top10_mean(run.history),
        "whole_run_mean": metrics.compute_whole_run_mean(run.history),
        "human_normalised": comparison.normalise_score(score),
        "threshold": comparison.threshold,
        "threshold_source": comparison.threshold_source,
        "episodes_to_threshold": None if samples.episodes is None else round(samples.episodes),
        "steps_to_threshold": None if samples.steps is None else round(samples.steps),
        **_build_info_record(run.info_means),
        "evaluation": run.evaluations
        and _build_evaluation_record(run.evaluations, comparison.threshold),
    }


def _build_evaluation_record(evaluations: Evaluations, threshold: float | None) -> Record:
    steps = None if threshold is None else metrics.find_steps_to_test_return(evaluations, threshold)
    return {
        "count": len(evaluations.steps),
        "greedy": evaluations.greedy,
        "steps": round(evaluations.steps[-1]),
        "final_mean": float(evaluations.returns[-1]),
        "best_mean": float(evaluations.returns.max()),
        "steps_to_threshold": None if steps is None else round(steps),
        **_build_info_record(evaluations.info_means),
    }


def _build_info_record(means: dict[str, float]) -> Record:
    info = {name.removeprefix(INFO_PREFIX): x for name, x in means.items() if name != SUCCESS_RATE}
    return {"success_rate": means.get(SUCCESS_RATE), "info": info}


def _build_group_record(comparison: TaskComparison, group: RunGroup) -> Record:
    interval = metrics.compute_bootstrap_interval(group.scores)
    efficiency, ratios = comparison.efficiencies.get(group), None
    if efficiency and not efficiency.remark:
        ratios = {
            "reference": efficiency.reference,
            "level": efficiency.target_return,
            "steps_ratio": efficiency.steps_ratio,
            "episodes_ratio": efficiency.episodes_ratio,
        }
    return {
        "label": group.label,
        "seeds": len(group.seeds),
        "last100_iqm": metrics.aggregate_seeds(group.scores),
        "last100_interval": interval and list(interval),
        "top10_iqm": group.aggregate_metric(metrics.compute_top10_mean),
        "final_test_iqm": group.final_test_return,
        "sample_efficiency": ratios,
    }


def _build_published_record(run: Run, entry: PublishedScore) -> Record:
    differences = matching.list_metric_differences(run, entry)
    return vars(entry) | {
        "source_name": entry.source_name,
        "measure": published.METRICS[entry.metric],
        "citation": published.load_sources()[entry.source]["citation"],
        "run_score": matching.compute_comparable_score([run], entry),
        "differences": differences + matching.list_protocol_differences(run, entry),
    }
