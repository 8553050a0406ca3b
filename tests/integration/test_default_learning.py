"""The default settings on tasks whose observations, rewards or network are badly scaled."""

import gymnasium as gym
import keras
import numpy as np
import pytest
from helpers import read_progress_column

import acktr_tf

DEFAULTS = dict(cores=1, progress=False)
EPISODE_LENGTH = 32


class SignEnv(gym.Env):
    """Pays `base`, plus `bonus` if the action is the sign of x[0]."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, base=0.0, bonus=1.0, observation_outliers=(), reward_outliers=()):
        self.base, self.bonus, self.step_count = base, bonus, 0
        self.observation_outliers = dict(observation_outliers)
        self.reward_outliers = dict(reward_outliers)

    def draw_observation(self):
        self.x = self.np_random.uniform(-1, 1, 2)
        return np.add(self.x, [self.observation_outliers.get(self.step_count, 0), 0])

    def is_correct(self, action):
        return action == (self.x[0] > 0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw_observation(), {}

    def step(self, action):
        self.step_count += 1
        reward = self.base + self.bonus * self.is_correct(action)
        reward += self.reward_outliers.get(self.step_count, 0)
        return self.draw_observation(), reward, False, self.step_count % EPISODE_LENGTH == 0, {}


class GridEnv(SignEnv):
    """Channel 0 holds x[0], and channel 1 noise that is 1,000 times as large."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2, 8, 8))

    def draw_observation(self):
        return np.tile((super().draw_observation() * [1, 1000])[:, None, None], (1, 8, 8))


class TokenEnv(SignEnv):
    observation_space = gym.spaces.MultiDiscrete([4] * 3)

    def draw_observation(self):
        tokens = self.np_random.integers(4, size=3)
        self.x = tokens % 2
        return tokens


class LateRewardEnv(SignEnv):
    action_space = gym.spaces.Box(-1, 1, (1,))

    def is_correct(self, action):
        return self.step_count > 320 and abs(action[0] - 0.3) < 0.4


def build_lstm(inputs):
    return keras.Model(inputs, keras.layers.LSTM(8)(keras.layers.Embedding(4, 4)(inputs)))


CASES = {
    "observation_outliers": (
        lambda: SignEnv(observation_outliers=dict.fromkeys(range(16), 9999) | {1800: 1e6}),
        {},
    ),
    "reward_outliers": (lambda: SignEnv(reward_outliers={10: -1e6, 1800: 1e6}), {}),
    "offset_and_small_bonus": (lambda: SignEnv(base=-100, bonus=0.001), {}),
    "unequal_channels": (GridEnv, {}),
    "tiny_features": (TokenEnv, dict(network=build_lstm)),
    "late_reward": (LateRewardEnv, dict(initial_log_std=2, steps=60_000)),
}


@pytest.mark.parametrize("case", CASES)
def test_the_defaults_learn(case, tmp_path):
    create_env, settings = CASES[case]
    acktr_tf.train(create_env, out=tmp_path, **DEFAULTS | {"steps": 36_000} | settings)
    env, mean_reward = (
        create_env(),
        read_progress_column(tmp_path, "eprewmean")[-1] / EPISODE_LENGTH,
    )
    assert (mean_reward - env.base) / env.bonus > 0.9


def test_a_constant_reward_gives_no_advantage_and_no_step(tmp_path):
    settings = dict(steps=4096, entropy_weight=0, **DEFAULTS)
    acktr_tf.train(lambda: SignEnv(base=0.7, bonus=0), out=tmp_path, **settings)
    assert read_progress_column(tmp_path, "policy_loss") == [0] * 4
    assert max(read_progress_column(tmp_path, "kl")[1:]) < 1e-6


def test_the_normaliser_stays_within_the_trust_region_of_a_nearly_certain_policy(tmp_path):
    settings = dict(steps=3072, initial_log_std=-9, learning_rate=1e-12, **DEFAULTS)
    acktr_tf.train("Pendulum", out=tmp_path, **settings)
    assert max(read_progress_column(tmp_path, "kl")) < 0.003
