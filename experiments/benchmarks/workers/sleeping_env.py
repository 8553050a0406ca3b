"""An environment that takes time but no processor, so that few cores can stand in for many."""

import time
from typing import Any

import gymnasium as gym
import numpy as np

STEP_SECONDS = 0.001


class SleepingEnv(gym.Env):
    """Has Hopper's spaces, and episodes of 1,000 steps on average."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (11,))
    action_space = gym.spaces.Box(-1, 1, (3,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        length = self.np_random.integers(500, 1500)
        self._observations = list(self.np_random.standard_normal((length + 1, 11), np.float32))
        return self._observations.pop(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        time.sleep(STEP_SECONDS)
        return self._observations.pop(), float(action[0]), False, not self._observations, {}
