import statistics

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from acktr_tf.results.analysis import metrics
from acktr_tf.results.readers.history import History

SCORES = st.floats(-1e4, 1e4)


def build_history(returns):
    count = len(returns)
    return History.from_episodes(np.array(returns, float), np.full(count, 7), np.ones(count))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(count=st.integers(10, 300), seed=st.integers(0, 99))
def test_window_means_equal_those_taken_one_by_one(count, seed):
    returns = np.random.default_rng(seed).normal(0, 100, count).tolist()
    history = build_history(returns)
    best = max(statistics.fmean(returns[i : i + 10]) for i in range(count - 9))
    assert metrics.compute_top10_mean(history) == pytest.approx(best)
    assert metrics.compute_last100_mean(history) == pytest.approx(statistics.fmean(returns[-100:]))


def test_too_few_episodes_have_no_best_ten():
    assert metrics.compute_top10_mean(build_history([1] * 9)) is None
    assert metrics.compute_last100_mean(build_history([])) is None


def test_a_threshold_is_reached_when_100_episodes_average_it():
    history = build_history([0] * 200 + [10] * 100)
    assert metrics.compute_samples_to_threshold(history, 5) == metrics.SamplesToThreshold(
        episodes=250, steps=1750
    )
    assert metrics.compute_samples_to_threshold(history, 10.1) is None


def test_one_high_first_episode_does_not_reach_a_threshold():
    assert metrics.compute_samples_to_threshold(build_history([100] + [0] * 200), 5) is None


@settings(derandomize=True, deadline=None)
@given(st.lists(SCORES, min_size=1, max_size=20))
def test_interquartile_mean_is_scipys_trimmed_mean(values):
    expected = scipy.stats.trim_mean(values, 0.25)
    assert metrics.aggregate_seeds(values) == pytest.approx(expected, abs=1e-9)


def test_bootstrap_interval_agrees_with_scipy():
    values = np.random.default_rng(1).normal(100, 20, 12)
    expected = scipy.stats.bootstrap(
        [values],
        lambda x, axis: scipy.stats.trim_mean(x, 0.25, axis=axis),
        method="percentile",
        rng=2,
    ).confidence_interval
    assert metrics.compute_bootstrap_interval(list(values)) == pytest.approx(
        tuple(expected), abs=0.5
    )
    assert metrics.compute_bootstrap_interval([3.0]) is None
