"""The paper's metrics of one run, and statistics over seeds."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from acktr_tf.results.readers.evaluations import Evaluations
from acktr_tf.results.readers.history import (
    BEST_WINDOW,
    WINDOW,
    History,
    compute_running_mean,
    get_last_value,
    to_finite_or_none,
)

_RESAMPLES = 10_000


@dataclasses.dataclass(frozen=True)
class SamplesToThreshold:
    """The episodes and steps until a return threshold was reached."""

    episodes: float | None
    steps: float | None


def compute_last100_mean(history: History) -> float | None:
    """Returns the mean return of the last 100 episodes of `history`."""
    return get_last_value(history.scores)


def compute_top10_mean(history: History) -> float | None:
    """Returns the best mean return of 10 consecutive episodes of `history`."""
    if history.returns is None or len(history.returns) < BEST_WINDOW:
        return None
    return float(compute_running_mean(history.returns, BEST_WINDOW)[BEST_WINDOW - 1 :].max())


def compute_whole_run_mean(history: History) -> float | None:
    """Returns the mean return of all episodes of `history`."""
    if history.returns is None or not len(history.returns):
        return None
    return float(history.returns.mean())


def mask_partial_windows(history: History) -> np.ndarray:
    """Returns the scores of `history`, with −∞ where they average fewer than 100 episodes."""
    return np.where((history.episodes < WINDOW) | np.isnan(history.scores), -np.inf, history.scores)


def compute_samples_to_threshold(history: History, threshold: float) -> SamplesToThreshold | None:
    """Returns the samples until the last-100 mean of `history` first reaches `threshold`."""
    reached = np.flatnonzero(mask_partial_windows(history) >= threshold)
    if not reached.size:
        return None
    return SamplesToThreshold(
        to_finite_or_none(history.episodes[reached[0]]),
        to_finite_or_none(history.steps[reached[0]]),
    )


def find_steps_to_test_return(evaluations: Evaluations, threshold: float) -> float | None:
    """Returns the steps of the first of `evaluations` that reaches `threshold`."""
    return next(map(float, evaluations.steps[evaluations.returns >= threshold]), None)


def compute_peak_test_return(seeds: Sequence[Evaluations], max_steps: float) -> float | None:
    """Returns the maximum, up to `max_steps`, of the interquartile mean of the `seeds`' curves.

    The mean of each seed's own maximum would be higher, since it selects each seed's noise.
    """
    steps = np.unique(np.concatenate([seed.steps for seed in seeds]))
    steps = steps[(steps >= max(seed.steps[0] for seed in seeds)) & (steps <= max_steps)]
    curves = np.stack([np.interp(steps, seed.steps, seed.returns) for seed in seeds], -1)
    return to_finite_or_none(compute_interquartile_mean(curves).max(initial=-np.inf))


def compute_human_normalised_score(score: float, random: float, human: float) -> float:
    """Scales `score` so that the score `random` is 0 and the score `human` is 1."""
    return (score - random) / (human - random)


def compute_interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Returns the mean over the last axis without its lowest and highest quarter, rounded down."""
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(axis=-1)


def aggregate_seeds(values: Sequence[float | None]) -> float | None:
    """Returns the interquartile mean of `values`, or None if any is missing."""
    if not values or None in values:
        return None
    return to_finite_or_none(float(compute_interquartile_mean(np.array(values, float))))


def aggregate_info_means(seeds: Sequence[dict[str, float]]) -> dict[str, float | None]:
    """Returns the interquartile mean of each name in `seeds`, over the seeds that have it."""
    names = {name: None for means in seeds for name in means}
    return {n: aggregate_seeds([means[n] for means in seeds if n in means]) for n in names}


def compute_bootstrap_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Returns a 95% interval of the interquartile mean of `values`, if there are at least two."""
    if len(values) < 2:
        return None
    resamples = np.random.default_rng(0).choice(np.sort(values), (_RESAMPLES, len(values)))
    low, high = np.percentile(compute_interquartile_mean(resamples), [2.5, 97.5])
    return float(low), float(high)
