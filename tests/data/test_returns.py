import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acktr_tf.data import returns


@given(st.integers(0, 1000), st.integers(1, 8), st.floats(0, 1), st.floats(0, 1))
def test_advantages_are_the_lambda_mixture_of_k_step_returns(seed, length, gamma, lam):
    rng = np.random.default_rng(seed)
    rewards, values, finals = rng.normal(size=(3, length + 1, 3))
    ended = rng.random((length, 3)) < 0.3
    next_values = np.where(ended, finals[1:], values[1:])
    actual = returns.compute_gae(
        rewards[:-1] + gamma * next_values - values[:-1], ended, gamma, lam
    )
    for t, env in np.ndindex(length, 3):
        horizon = next((k for k in range(1, length - t) if ended[t + k - 1, env]), length - t)
        k_step = [
            sum(gamma**i * rewards[t + i, env] for i in range(k))
            + gamma**k * next_values[t + k - 1, env]
            for k in range(1, horizon + 1)
        ]
        weights = [(1 - lam) * lam**k for k in range(horizon - 1)] + [lam ** (horizon - 1)]
        assert actual[t, env] == pytest.approx(np.dot(weights, k_step) - values[t, env], abs=1e-9)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_standardize_ignores_scale(scale):
    np.testing.assert_allclose(returns.standardize(np.array([1.0, 3.0]) * scale), [-1, 1])
    assert not returns.standardize(np.full(2, scale)).any()


@pytest.mark.parametrize(("episode_length", "expected"), [(np.inf, 30), (1, 3), (4, 3 / 0.325)])
def test_the_value_offset_is_the_value_of_a_constant_reward(episode_length, expected):
    discounts = 0.9 * (np.arange(1, 9) % episode_length != 0)
    assert returns.compute_value_offset(np.full(8, 3.0), discounts) == pytest.approx(expected)


@pytest.mark.parametrize(("reward", "spread"), [(1.0, 0.0), (0.9, 1.0), (0.0, 4.0)])
def test_values_spread_no_further_than_the_best_return_allows(reward, spread):
    values = np.array([[[3.0], [11.0]]] * 2)
    headroom = returns.compute_headroom(np.full((2, 1), reward), np.full((2, 1), 0.9), 1.0, 0.9)
    bounded = returns.bound_values(values, headroom)
    np.testing.assert_allclose(bounded[0].ravel(), [7 - spread, 7 + spread])
