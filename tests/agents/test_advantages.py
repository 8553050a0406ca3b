"""Value offsets, return scales and step fractions."""

import keras
import numpy as np
import pytest
import scipy.stats
from gymnasium import spaces
from helpers import create_config, create_policy

from acktr_tf.agents.advantages import AdvantageEstimator, PeakTracker
from acktr_tf.data.trajectory import Trajectory
from acktr_tf.policies.critics import Critic

SHAPE = 64, 16
VECTOR = spaces.Box(-1, 1, (2,))
RNG = np.random.default_rng(0)
OBSERVATIONS = [RNG.normal(size=(65, 16, 2)).astype(np.float32)]
NOISE = RNG.normal(size=SHAPE)


def create_trajectory(rewards, terminated=False):
    flags = dict(terminated=np.full(SHAPE, terminated), truncated=np.zeros(SHAPE, bool))
    fields = dict(observations=OBSERVATIONS, rewards=rewards, final_observations={}, **flags)
    return Trajectory(**dict.fromkeys(Trajectory._fields) | fields)


@pytest.fixture
def estimator():
    keras.utils.set_random_seed(0)
    policy = create_policy(VECTOR, VECTOR)
    policy.encoders[0].normalizer.moments.assign(np.tile([[1], [0], [1], [10.0]], 2))
    return AdvantageEstimator(Critic(policy, shared_trunk=False), create_config().advantages)


def update_statistics(estimator, rewards):
    return estimator.update_statistics(estimator.estimate(create_trajectory(rewards)))


def test_estimating_twice_gives_the_same_result_and_an_offset_changes_no_advantage(estimator):
    update_statistics(estimator, NOISE)
    first, second, shifted = (
        estimator.estimate(create_trajectory(NOISE + offset)) for offset in (0, 0, -1000)
    )
    np.testing.assert_equal(first, second)
    np.testing.assert_allclose(shifted.advantages, first.advantages, atol=1e-6)


@pytest.mark.parametrize(
    ("gamma", "steps", "value"),
    [(0.995, 0, 100), (0.996, 75_000, 1 / 0.007), (0.995, 10**6, 200), (0.9, 0, 10)],
)
def test_gamma_rises_from_its_initial_value_and_never_exceeds_its_setting(gamma, steps, value):
    config = create_config(gamma=gamma, initial_gamma=0.99).advantages
    estimator = AdvantageEstimator(Critic(create_policy(VECTOR, VECTOR), False), config)
    estimates = estimator.estimate(create_trajectory(np.ones(SHAPE)), steps)
    np.testing.assert_allclose(estimates.values, value)


def test_a_new_scale_of_returns_preserves_the_values(estimator):
    update_statistics(estimator, NOISE)
    trajectory = create_trajectory(5 * NOISE + 3)
    before = estimator.estimate(trajectory)
    std = estimator.variables["return_moments"].numpy()[2]
    estimator.update_statistics(before)
    assert estimator.variables["return_moments"].numpy()[2] > 3 * std
    after = estimator.estimate(trajectory)
    assert before.values.std() > 1
    np.testing.assert_allclose(after.values, before.values, atol=1e-3)


def test_a_task_that_becomes_solved_gets_no_step_until_it_fails_again(estimator):
    failures = 1.0 - (NOISE > 1)
    assert [update_statistics(estimator, failures) for _ in range(9)] == [1] * 9
    assert update_statistics(estimator, np.ones(SHAPE)) == 0
    assert update_statistics(estimator, failures) == 1


def test_a_steady_reward_far_below_the_best_keeps_full_steps(estimator):
    for _ in range(9):
        update_statistics(estimator, 1 + NOISE)
    estimates = estimator.estimate(create_trajectory(np.ones(SHAPE)))
    steady = estimates._replace(advantages=1e-6 * NOISE)
    assert estimator.update_statistics(steady) == 1


def test_a_few_outliers_do_not_raise_the_peak():
    tracker = PeakTracker()
    assert [tracker.update(x) for x in [1e6] * 7 + [2.0] * 20][-1] == 2


def test_a_step_that_only_resets_has_no_advantage_and_changes_no_statistic(estimator):
    is_valid = np.ones(SHAPE, bool)
    is_valid[10] = False
    trajectory = create_trajectory((NOISE - 9) * is_valid, terminated=True)
    estimates = estimator.estimate(trajectory._replace(is_valid=is_valid))
    estimator.update_statistics(estimates)
    advantages = estimator.standardize(estimates)[0]
    assert estimates.max_reward == NOISE[is_valid].max() - 9
    assert not advantages[10].any()
    np.testing.assert_allclose(advantages[is_valid], scipy.stats.zscore(NOISE[is_valid]))
