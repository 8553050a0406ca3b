"""The run groups of each task, with the task's return threshold."""

import dataclasses
import functools
from collections.abc import Mapping

from acktr_tf.errors import UsageError
from acktr_tf.results.analysis import run_groups
from acktr_tf.results.analysis.efficiency import Efficiency, compute_efficiencies
from acktr_tf.results.analysis.metrics import compute_human_normalised_score
from acktr_tf.results.analysis.run_groups import RunGroup, get_group_key, group_by
from acktr_tf.results.readers import published, tasks
from acktr_tf.results.readers.run import Run
from acktr_tf.results.readers.tasks import Task, Thresholds


@dataclasses.dataclass(frozen=True)
class TaskComparison:
    """The run groups of one task."""

    task: Task
    groups: list[RunGroup]
    threshold: float | None
    threshold_source: str | None

    @functools.cached_property
    def runs(self) -> list[Run]:
        return [run for group in self.groups for run in group.runs]

    def normalise_score(self, score: float | None) -> float | None:
        """Returns `score` human-normalised, or None if the task is not an Atari game."""
        if score is None or self.task.suite != "atari":
            return None
        random, human = published.get_random_and_human_scores(self.task.published_name)
        return compute_human_normalised_score(score, random, human)

    @functools.cached_property
    def efficiencies(self) -> dict[RunGroup, Efficiency]:
        """Each group's sample efficiency, against a reference on the same environment."""
        groups = [group for group in self.groups if group.seeds]
        results: dict[RunGroup, Efficiency] = {}
        for comparable in group_by(groups, lambda group: group.runs[0].env_variant).values():
            results |= compute_efficiencies(comparable, self.threshold)
        return results

    def collect_notes(self, group: RunGroup, run: Run) -> list[str]:
        """Returns the caveats for `run`, which belongs to `group`."""
        notes = list(run.notes)
        if reason := group.exclusion_reasons.get(run):
            notes.append(f"Excluded from the statistics over seeds: {reason}.")
        if len({seed.evaluations.greedy for seed in group.runs if seed.evaluations}) > 1:
            notes.append("Some seeds of its method were tested with sampled actions, some not.")
        return notes + self._task_notes

    @functools.cached_property
    def _task_notes(self) -> list[str]:
        notes = []
        if self.task.name is None:
            notes.append("Its log names no task. Set --task=ID to compare it with other runs.")
        if self.task.pixels and not self.task.suite:
            notes.append("It learns from pixels, so no score published from state applies.")
        if len(envs := sorted({str(run.env) for run in self.runs})) > 1:
            notes.append(f"Scores on {' and '.join(envs)} are not strictly comparable.")
        if len({run.env_variant for run in self.runs}) > 1:
            notes.append(
                "The runs of its task differ in env_kwargs, wrappers, frame_stack or the "
                "environment function. Seeds are pooled and ratios are computed only within one "
                "environment."
            )
        return notes


def compare_by_task(runs: list[Run], thresholds: Thresholds = None) -> list[TaskComparison]:
    """Returns a comparison for each task among `runs`. `thresholds` override the defaults."""
    # Runs that name no task may be of different tasks, so they share no plot and no ratio.
    runs_by_task = group_by(runs, lambda run: run.task if run.env else get_group_key(run)).values()
    for name in thresholds if isinstance(thresholds, Mapping) else ():
        if not any(tasks.matches_task(name, task_runs[0].task) for task_runs in runs_by_task):
            titles = ", ".join(sorted({run.task.title for run in runs}))
            raise UsageError(f"A threshold is given for {name!r}, but the runs are of: {titles}.")
    comparisons, common = [], run_groups.find_common_label_keys(list(runs_by_task))
    for task_runs in runs_by_task:
        task, env = task_runs[0].task, task_runs[0].env
        score, source = tasks.resolve_threshold(task, env, thresholds) or (None, None)
        groups = run_groups.group_runs(task_runs, common)
        comparisons.append(TaskComparison(task, groups, score, source))
    return comparisons


def collect_all_notes(comparisons: list[TaskComparison]) -> list[str]:
    """Returns each distinct note of `comparisons` once, prefixed with the paths of its runs."""
    pairs = [
        (note, str(run.path))
        for comparison in comparisons
        for group in comparison.groups
        for run in group.runs
        for note in comparison.collect_notes(group, run)
    ]
    lines = []
    for note, note_pairs in group_by(pairs, lambda pair: pair[0]).items():
        paths = [path for _, path in note_pairs]
        names = ", ".join(paths) if len(paths) <= 3 else f"{paths[0]} and {len(paths) - 1} more"
        lines.append(f"{names}: {note}")
    return lines
