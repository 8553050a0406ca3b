"""Test environments with known optimal policies, or with injected failures."""

import ctypes
import os
import random
import signal
import sys
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Bandit(gym.Env):
    """Returns one of two observations. The reward is at most `scale`, for that one's action."""

    def __init__(self, observation_space, observations, action_space, actions, scale=1.0):
        self.observation_space, self.observations = observation_space, observations
        self.action_space, self.actions = action_space, actions
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.context = self.np_random.integers(2)
        return self.observations[self.context], {}

    def step(self, action):
        assert self.action_space.contains(action), action
        error = np.abs(np.subtract(action, self.actions[self.context], dtype=float))
        if not isinstance(self.action_space, spaces.Box):
            error = error > 0
        return self.observations[self.context], self.scale * (1 - error.mean()), True, False, {}


class Counter(gym.Env):
    """Observes its step count, with reward 1. Fails at `failure_step`, counted over episodes."""

    observation_space = spaces.Dict(count=spaces.Box(0, np.inf, (1,)))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(
        self,
        length=5,
        ending="terminated",
        failure_mode=None,
        failure_step=0,
        exempt_pid=None,
        step_seconds=0,
    ):
        self.step_seconds = step_seconds
        self.length, self.ending, self.failure_mode, self.failure_step = (
            length,
            ending,
            failure_mode,
            failure_step,
        )
        self.exempt_pid, self.total_steps = exempt_pid, 0
        # Reused on purpose, as many environments do.
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[0] = 0
        return {"count": self.count}, {}

    def step(self, action):
        if self.step_seconds:
            time.sleep(self.step_seconds)
        self.count += 1
        self.total_steps += 1
        observation, reward = {"count": self.count}, 1.0
        is_exempt = self.exempt_pid == os.getpid()
        match (
            self.failure_mode if self.total_steps == self.failure_step and not is_exempt else None
        ):
            case "nan observation":
                observation = {"count": self.count * np.nan}
            case "infinite reward":
                reward = np.inf
            case "invalid shape":
                observation = {"count": np.zeros(3)}
            case "raise":
                raise ZeroDivisionError("the simulator failed")
            case "sigkill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "exit":
                sys.exit(0)
            case "missing file":
                os.stat("/no/such/map.txt")  # noqa: PTH116
            case "deadlock":
                print("hanging", flush=True)
                # PyDLL keeps the GIL, and a signal does not interrupt the wait for a mutex.
                library, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
                library.pthread_mutex_lock(mutex)
                library.pthread_mutex_lock(mutex)
        is_done = self.count[0] == self.length
        return (
            observation,
            reward,
            is_done and self.ending != "truncated",
            is_done and self.ending != "terminated",
            {},
        )


gym.register("Counter-v0", Counter)


class Corridor(gym.Env):
    """Observes its step count. Only action `count % 3` is valid, and none at the episode's end.

    Args:
        mask_source: `info`, `method`, `observation` or None.
        length: the episode's length, or None to draw it at each reset.
    """

    action_space = spaces.Discrete(3)

    def __init__(self, mask_source="info", length=None, ending="truncated"):
        self.mask_source, self.fixed_length, self.ending = mask_source, length, ending
        self.observation_space = spaces.Discrete(10)
        if mask_source == "observation":
            self.observation_space = spaces.Dict(
                action_mask=spaces.MultiBinary(3), count=self.observation_space
            )
        if mask_source == "method":
            self.action_masks = lambda: self.get_mask().astype(bool).tolist()

    def get_mask(self):
        return np.eye(3, dtype=np.int8)[self.count % 3] * np.int8(self.count < self.length)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count, self.length = 0, self.fixed_length or int(self.np_random.integers(1, 6))
        return self.observe()

    def step(self, action):
        self.count += 1
        observation, info = self.observe()
        is_done = self.count == self.length
        info |= {"is_success": is_done and self.length > 2, "count": self.count, "label": "text"}
        is_terminal = is_done and self.ending == "terminated"
        return observation, float(self.count), is_terminal, is_done and not is_terminal, info

    def observe(self):
        entry = {"action_mask": self.get_mask()}
        if self.mask_source == "observation":
            return entry | {"count": self.count}, {}
        return self.count, entry if self.mask_source == "info" else {}


class GlobalRandomCorridor(Corridor):
    """Draws its rewards from Python's and NumPy's global generators."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, action + random.random() + np.random.normal(), *rest  # noqa: NPY002


def run_steps(env_config, step_count, num_envs=3, cores=1, step_limit=None):
    """Returns the first observations, and the `EnvStep` of each step with action 0."""
    from acktr_tf.envs.vector.sharding import open_shards

    with open_shards(env_config, num_envs, cores, step_limit) as (shard,):
        first, steps = shard.reset(np.arange(num_envs) + 10), []
        action = shard.spaces.action
        for _ in range(step_count):
            shard.step_async(np.zeros((num_envs, *action.shape), action.dtype))
            steps.append(shard.step_wait())
    return first, steps
