"""Computes a run's value of a published metric, and lists why the two are not comparable."""

from collections.abc import Sequence

from acktr_tf.results.analysis import metrics
from acktr_tf.results.readers import published
from acktr_tf.results.readers.published import PublishedScore
from acktr_tf.results.readers.run import Run
from acktr_tf.results.readers.tasks import ATARI_PROTOCOL, Task

# Runs end on whole batches and episodes, so their step counts match only approximately.
STEP_TOLERANCE = 0.03
# The published metrics that can be computed from a training log. The others need an evaluation.
_TRAINING_METRICS = {
    "curve_point": metrics.compute_last100_mean,
    "curve_end": metrics.compute_last100_mean,
    "last100_mean": metrics.compute_last100_mean,
    "final_mean": metrics.compute_last100_mean,
    "top10_mean": metrics.compute_top10_mean,
    "whole_run_mean": metrics.compute_whole_run_mean,
}
# Their scores have no step count, so any run's last evaluation is comparable.
_UNTRAINED_ALGOS = ("human", "random")
ACTION_LABELS = {True: "greedy", False: "sampled"}


def get_curve_points(task: Task, steps: int | None) -> list[PublishedScore]:
    """Returns the points of the published curves of `task` at `steps`."""
    points = (curve.interpolate(steps or 0) for curve in published.load_curves(task.published_name))
    return [point for point in points if point]


def is_test_score(entry: PublishedScore) -> bool:
    """Whether `entry` was measured in evaluation episodes rather than in training."""
    return entry.metric not in _TRAINING_METRICS


def has_reached_steps(run: Run, entry: PublishedScore) -> bool:
    """Whether `run` has trained for the step count of `entry`."""
    return (run.trained_steps or 0) >= (entry.steps or 0) * (1 - STEP_TOLERANCE)


def compute_comparable_score(seeds: Sequence[Run], entry: PublishedScore) -> float | None:
    """Returns the value of `seeds` for the metric and step count of `entry`, if all have one."""
    if not seeds or any(run.config.get("init_from") for run in seeds):
        return None
    compute_score = _find_test_return if is_test_score(entry) else _compute_training_score
    score = metrics.aggregate_seeds([compute_score(run, entry) for run in seeds])
    if score is None or entry.metric != "peak_eval_mean":
        return score
    evaluations = [run.evaluations for run in seeds if run.evaluations]
    return metrics.compute_peak_test_return(evaluations, (entry.steps or 0) * (1 + STEP_TOLERANCE))


def _compute_training_score(run: Run, entry: PublishedScore) -> float | None:
    if not has_reached_steps(run, entry) or entry.steps is None:
        return None
    history = run.history
    if (run.steps or 0) > entry.steps * (1 + STEP_TOLERANCE):
        history = history.truncate(entry.steps)
    return _TRAINING_METRICS[entry.metric](history)


def _find_test_return(run: Run, entry: PublishedScore) -> float | None:
    """Returns the result of the evaluation at the steps of `entry`, or of the last that counts."""
    if not run.evaluations or not has_reached_steps(run, entry):
        return None
    steps, returns = run.evaluations.steps, run.evaluations.returns
    if entry.steps is None:
        return float(returns[-1]) if entry.algo in _UNTRAINED_ALGOS else None
    index = abs(steps - entry.steps).argmin()
    is_near = abs(steps[index] - entry.steps) <= STEP_TOLERANCE * entry.steps
    return float(returns[index]) if is_near or entry.metric == "peak_eval_mean" else None


def list_metric_differences(run: Run, entry: PublishedScore) -> list[str]:
    """Returns the reasons why `run` has no score that is comparable with `entry`."""
    reasons = ["the run starts from a trained policy"] if run.config.get("init_from") else []
    if is_test_score(entry) and not run.evaluations:
        reasons.append("a test score, and the run has no evaluations")
    if run.trained_steps is None:
        reasons.append("the run logs no steps")
    elif not has_reached_steps(run, entry):
        reasons.append("more steps than the run")
    elif not reasons and compute_comparable_score([run], entry) is None:
        if entry.steps is None:
            reasons.append("the source gives no steps")
        elif is_test_score(entry):
            reasons.append("the run has no evaluation at these steps")
        else:
            reasons.append("the run's log lacks this metric")
    return reasons


def get_published_greedy(task: Task, entry: PublishedScore) -> bool | None:
    """Returns whether the tests of `entry` took the most likely actions, or None if unknown."""
    return published.load_sources()[entry.source].get("greedy", {}).get(task.suite)


def differs_from_atari_protocol(run: Run) -> bool:
    """Whether the version of `run` is known and is not the published one."""
    return run.version not in (ATARI_PROTOCOL, None)


def list_protocol_differences(run: Run, entry: PublishedScore) -> list[str]:
    """Returns how the environment and the test actions of `run` differ from those of `entry`."""
    reasons = [f"the run changes the task with {name}" for name in run.env_modifiers]
    if is_test_score(entry) and run.config.get("eval_env", run.env) != run.env:
        reasons.append("the run is evaluated on another environment")
    greedy = get_published_greedy(run.task, entry)
    if greedy is not None and run.evaluations and run.evaluations.greedy == (not greedy):
        reasons.append(
            f"the test's actions are {ACTION_LABELS[greedy]}, and the run's are "
            f"{ACTION_LABELS[not greedy]}"
        )
    if run.task.suite == "atari":
        if differs_from_atari_protocol(run):
            reasons.append(f"the run is on {run.env}, not the published protocol, {ATARI_PROTOCOL}")
    elif entry.task_version is None or entry.task_version != run.version:
        published_version, run_version = (
            version or "not given" for version in (entry.task_version, run.version)
        )
        reasons.append(f"the task's version is {published_version}, and the run's is {run_version}")
    return reasons
