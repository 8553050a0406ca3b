"""The number of samples that run groups need to reach a return."""

import dataclasses
import functools
import math

import numpy as np

from acktr_tf.results.analysis import metrics
from acktr_tf.results.analysis.metrics import SamplesToThreshold
from acktr_tf.results.analysis.run_groups import RunGroup
from acktr_tf.results.readers.history import WINDOW, History

# The maximum of a flat learning curve stays within this many standard errors of its start.
_MIN_STANDARD_ERRORS = 6
# A run has not learned if it covers less than this fraction of the way to the best return.
_MIN_PROGRESS_FRACTION = 0.1


@dataclasses.dataclass(frozen=True)
class Efficiency:
    """A group's samples to reach `target_return`, divided by those of `reference`.

    Attributes:
        remark: why there are no ratios, or "reference" for the reference itself.
    """

    reference: str | None = None
    target_return: float | None = None
    steps: float | None = None
    steps_ratio: float | None = None
    episodes_ratio: float | None = None
    remark: str | None = None


@dataclasses.dataclass(frozen=True)
class _CurveSummary:
    """A run's first and best last-100 means, and the standard error of such a mean."""

    initial: float
    best: float
    standard_error: float

    def has_improved(self, best_return: float) -> bool:
        """Whether the improvement is significant, given the `best_return` of any run."""
        return self.best - self.initial > max(
            _MIN_STANDARD_ERRORS * self.standard_error,
            _MIN_PROGRESS_FRACTION * (best_return - self.initial),
        )


def compute_group_samples(group: RunGroup, threshold: float) -> SamplesToThreshold:
    """Returns the interquartile mean of the samples that the seeds need to reach `threshold`.

    A seed that never reaches it counts as infinite, since omitting it would bias the mean.
    """
    never = SamplesToThreshold(math.inf, math.inf)
    seed_samples = [
        metrics.compute_samples_to_threshold(run.history, threshold) or never for run in group.seeds
    ]
    return SamplesToThreshold(
        metrics.aggregate_seeds([samples.episodes for samples in seed_samples]),
        metrics.aggregate_seeds([samples.steps for samples in seed_samples]),
    )


def compute_efficiencies(
    groups: list[RunGroup], threshold: float | None
) -> dict[RunGroup, Efficiency]:
    """Compares each of `groups`, which share an environment, with the first one that learned.

    The target of a pair is `threshold` or, if lower, the best return that all their seeds that
    learned reach. A group has learned if at most a quarter of its seeds have not, since the
    interquartile mean of its samples is then finite.
    """
    limit = math.inf if threshold is None else threshold
    curves = {m: [c for run in m.seeds if (c := _summarize_curve(run.history))] for m in groups}
    best = min(limit, max((c.best for seeds in curves.values() for c in seeds), default=limit))
    compute_samples, results, reference = functools.cache(compute_group_samples), {}, None
    for group, seeds in curves.items():
        learned = [curve for curve in seeds if curve.best >= limit or curve.has_improved(best)]
        if len(group.seeds) - len(learned) > len(group.seeds) // 4:
            remark = "no significant improvement" if seeds else "fewer than 100 episodes"
            counts = f"only {len(learned)} of {len(group.seeds)} seeds learned"
            results[group] = Efficiency(remark=counts if learned else remark)
            continue
        initial, target = max(c.initial for c in learned), min(limit, *(c.best for c in learned))
        if reference is None:
            reference, reference_initial, reference_target = group, initial, target
        target = min(target, reference_target)
        if target < limit and target <= max(initial, reference_initial):
            remark = "reference" if group is reference else "a seed starts above the target"
            results[group] = Efficiency(reference.label, remark=remark)
            continue
        samples, baseline = compute_samples(group, target), compute_samples(reference, target)
        results[group] = Efficiency(
            reference.label,
            target,
            samples.steps,
            _divide(samples.steps, baseline.steps),
            _divide(samples.episodes, baseline.episodes),
            "reference" if group is reference else None,
        )
    return results


def _summarize_curve(history: History) -> _CurveSummary | None:
    has_new_episodes = np.diff(history.episodes, prepend=0) != 0
    is_valid = has_new_episodes & (metrics.mask_partial_windows(history) > -np.inf)
    scores, episodes = history.scores[is_valid], history.episodes[is_valid]
    if not scores.size:
        return None
    standard_error = 0.0
    if scores.size > 2:
        # Second differences remove the trend. Overlapping windows shrink them by √(stride / 100).
        stride = np.fmin(abs(np.diff(episodes).mean()), WINDOW)
        standard_error = math.sqrt(np.mean(np.diff(scores, 2) ** 2) * WINDOW / stride) / 2
    return _CurveSummary(float(scores[0]), float(scores.max()), standard_error)


def _divide(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None
