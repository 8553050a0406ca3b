"""Times the ACKTR of stable-baselines 2.10.2 on Hopper."""

from typing import Any, Dict, Tuple

import gym
import gymnasium
import numpy as np
from stable_baselines import ACKTR
from stable_baselines.common.callbacks import BaseCallback
from stable_baselines.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from experiments.benchmarks.workers.timer import UNREACHABLE_STEPS, UpdateTimer, run_worker


class Hopper(gym.Env):
    """Gymnasium's Hopper behind the interface of Gym 0.15, whose own needs mujoco-py."""

    def __init__(self) -> None:
        self._env = gymnasium.make("Hopper-v4")
        observations: Any = self._env.observation_space
        actions: Any = self._env.action_space
        self.observation_space = gym.spaces.Box(observations.low, observations.high)
        self.action_space = gym.spaces.Box(actions.low, actions.high)

    def reset(self) -> np.ndarray:
        return self._env.reset()[0]

    def step(self, action: np.ndarray) -> Tuple[np.ndarray, float, bool, Dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._env.step(action)
        return observation, float(reward), terminated or truncated, info


class TimerCallback(BaseCallback):
    def __init__(self, timer: UpdateTimer) -> None:
        super().__init__()
        self._timer = timer

    def _on_rollout_start(self) -> None:
        # v_f_v stays 0 until the cold SGD steps are over and a gradient has been preconditioned.
        if self.model.sess.run(self.model.optim.v_f_v) > 0:
            self._timer.record_update(self.model.num_timesteps)
        elif self.model.num_timesteps > 100 * self.model.n_batch:
            raise RuntimeError("K-FAC is not running after 100 updates.")


def train(
    timer: UpdateTimer, num_envs: int, rollout_steps: int, processes: bool, threads: int
) -> None:
    env_factories = [Hopper] * num_envs
    envs = (
        SubprocVecEnv(env_factories, start_method="fork")
        if processes
        else DummyVecEnv(env_factories)
    )
    model = ACKTR("MlpPolicy", VecNormalize(envs), n_steps=rollout_steps, n_cpu_tf_sess=threads)
    model.learn(UNREACHABLE_STEPS, TimerCallback(timer))


if __name__ == "__main__":
    run_worker(train)
