"""Partially observable tasks, for `--env=experiments.benchmarks.memory_tasks:FUNCTION`."""

import gymnasium as gym
import numpy as np


def make_cartpole() -> gym.Env:
    """CartPole with both velocities set to 0, as in RL Baselines3 Zoo."""
    return _mask_observation(gym.make("CartPole-v1"), [1, 0, 1, 0])


def make_pendulum() -> gym.Env:
    """Pendulum with its angular velocity set to 0."""
    return _mask_observation(gym.make("Pendulum-v1"), [1, 1, 0])


def _mask_observation(env: gym.Env, mask: list[int]) -> gym.Env:
    weights = np.array(mask, np.float32)
    return gym.wrappers.TransformObservation(env, lambda x: x * weights, env.observation_space)
