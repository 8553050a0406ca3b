"""Instances of any Gymnasium environment, stepped sequentially in this process."""

import contextlib
import math
import sys
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from acktr_tf import compat
from acktr_tf.envs import masks
from acktr_tf.envs.env_config import EnvConfig
from acktr_tf.envs.monitor import EpisodeMonitor
from acktr_tf.envs.spaces import SpaceMismatchError, Spaces
from acktr_tf.envs.validation import FLOAT32_MAX, cast_values, copy_component
from acktr_tf.envs.vector.base import (
    EnvError,
    EnvStep,
    EpisodeStatistics,
    Observations,
    attribute_errors,
    extract_episode_info,
)


class SyncVectorEnv:
    """Validates what its instances return, and resets each in the step that ends its episode.

    Args:
        step_limit: the maximum episode length, which replaces that of any `TimeLimit` wrapper.
        first_env: the first instance, if it exists already.
    """

    def __init__(
        self,
        env_config: EnvConfig,
        num_envs: int,
        step_limit: int | None = None,
        first_env: gym.Env | None = None,
    ) -> None:
        self.num_envs = num_envs
        self._config, self._name = env_config, env_config.name
        self._step_limit = step_limit
        self._monitors: list[EpisodeMonitor] = []
        with attribute_errors(env_config.name), contextlib.ExitStack() as stack:
            for index in range(num_envs):
                env = env_config.create_env() if index or first_env is None else first_env
                if any(env.unwrapped is other.env.unwrapped for other in self._monitors):
                    raise EnvError(f"{env_config.name} must create a new environment at each call.")
                self._monitors.append(EpisodeMonitor(env))
                stack.callback(self._monitors[-1].close)
            self.envs = [monitor.env for monitor in self._monitors]
            self.spaces = Spaces.describe(
                env.observation_space, env.action_space, env_config.action_masks
            )
            self._cleanup = stack.pop_all()
        self._mask_index = self.spaces.mask_index
        self._mask_methods = {
            monitor: monitor.env.get_wrapper_attr("action_masks")
            for monitor in self._monitors
            if monitor.env.has_wrapper_attr("action_masks")
            and callable(monitor.env.get_wrapper_attr("action_masks"))
        }
        spec = self.spaces.observations[0]
        self._plain_shape = None if spec.path else tuple(spec.shape)
        # Checking these in plain Python halves the overhead of a worker with few instances.
        self._is_short_vector = (
            not spec.path
            and spec.dtype == "float32"
            and len(spec.shape) == 1
            and spec.shape[0] <= 64
        )
        self._plain_dtype = env.observation_space.dtype
        limits = [wrapper for env in self.envs for wrapper in _find_time_limits(env)]
        self.time_limit = step_limit or min(map(compat.get_time_limit, limits), default=None)
        for wrapper in limits if step_limit else ():
            compat.disable_time_limit(wrapper)
        self.sticky_actions: float | None = None
        # Workers start faster without importing the emulator.
        if "ale_py" in sys.modules and isinstance(env.unwrapped, sys.modules["ale_py"].AtariEnv):
            self.sticky_actions = round(env.unwrapped.ale.getFloat("repeat_action_probability"), 6)

    def reset(self, seeds: np.ndarray) -> Observations:
        rows: list[Observations] = []
        with attribute_errors(self._name):
            for monitor, seed in zip(self._monitors, seeds, strict=True):
                try:
                    observation = monitor.reset(int(seed))
                    if not rows:
                        self._detect_mask(monitor)
                    rows.append(self._copy_components(observation, monitor))
                except SpaceMismatchError as error:
                    raise self._create_error(error, 0) from None
        return self._stack_rows(rows, self._monitors)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = np.array(actions)

    def step_wait(self) -> EnvStep:
        count, specs = self.num_envs, self.spaces.observations
        observations = [np.empty((count, *spec.shape), spec.dtype) for spec in specs]
        flags = np.zeros((2, count), bool)
        step = EnvStep(observations, np.empty(count), flags[0], flags[1], {}, [])
        with attribute_errors(self._name):
            self.step_into(self._actions, step)
        return step

    def step_into(self, actions: np.ndarray, step: EnvStep) -> None:
        """Fills `step`, whose flags must be False. The instances may keep their `actions`."""
        rows: list[Observations] = []
        is_box = self.spaces.action.kind == "box"
        for index, monitor in enumerate(self._monitors):
            action = actions[index, ...] if is_box else actions[index]
            try:
                observation, step.rewards[index], terminated, truncated = monitor.step(action)
                truncated = truncated or monitor.length == self._step_limit
                if terminated or truncated:
                    observation = self._finish_episode(
                        index, observation, terminated, truncated, step
                    )
                if not self._is_short_vector:
                    rows.append(self._copy_components(observation, monitor))
                elif (
                    type(observation) is np.ndarray
                    and observation.shape == self._plain_shape
                    and observation.dtype.kind == "f"
                    and math.hypot(*observation.tolist()) <= FLOAT32_MAX
                ):
                    step.observations[0][index] = observation
                else:
                    row = self._copy_components(observation, monitor)
                    step.observations[0][index] = self._stack_rows([row], [monitor])[0][0]
            except SpaceMismatchError as error:
                raise self._create_error(error, monitor.length) from None
        for index, values in enumerate(self._stack_rows(rows, self._monitors) if rows else ()):
            step.observations[index][:] = values

    def close(self) -> None:
        with attribute_errors(self._name):
            self._cleanup.close()

    def _finish_episode(
        self, index: int, observation: Any, terminated: bool, truncated: bool, step: EnvStep
    ) -> Any:
        monitor = self._monitors[index]
        row = self._copy_components(observation, monitor, True, terminated)
        final_observation = self._stack_rows([row], [monitor])
        step.terminated[index], step.truncated[index] = terminated, not terminated
        if not terminated:
            step.final_observations[index] = final_observation
        # Before the reset, since an environment may reuse its info.
        info = extract_episode_info(monitor.info, self._config.info_keys)
        observation, episode = monitor.reset_after_episode(truncated)
        if episode:
            step.episode_statistics.append(EpisodeStatistics(index, *episode, info))
        return observation

    def _detect_mask(self, monitor: EpisodeMonitor) -> None:
        has_mask = monitor in self._mask_methods or masks.get_mask_entry(monitor.info) is not None
        if self._config.action_masks and has_mask:
            self.spaces = self.spaces.append_mask()
            self._mask_index = self.spaces.mask_index
            self._is_short_vector &= self._mask_index is None

    def _copy_components(
        self,
        observation: Any,
        monitor: EpisodeMonitor,
        is_final: bool = False,
        is_terminal: bool = False,
    ) -> list[Any]:
        row = self._copy_observation(observation)
        if self._mask_index is not None:
            spec = self.spaces.observations[self._mask_index]
            if is_terminal:
                mask = None
            elif spec.path or monitor not in self._mask_methods:
                mask = masks.get_mask_entry(observation if spec.path else monitor.info)
            else:
                mask = self._mask_methods[monitor]()
            flatten = masks.flatten_final_mask if is_final else masks.flatten_mask
            row.insert(self._mask_index, flatten(spec, mask))
        return row

    def _copy_observation(self, observation: Any) -> list[Any]:
        # Fast paths for an observation that already has its space's shape and type.
        if type(observation) is np.ndarray:
            if observation.shape == self._plain_shape and observation.dtype is self._plain_dtype:
                return [observation.copy()]
        elif type(observation) is int and self._plain_shape == () and abs(observation) < 2**63:
            return [observation]
        specs = self.spaces.observations
        return [copy_component(spec, observation) for spec in specs if spec.kind != "mask"]

    def _stack_rows(self, rows: list[Observations], monitors: list[EpisodeMonitor]) -> Observations:
        """Checks ranges once per batch, and row by row only to locate an error."""
        specs = self.spaces.observations
        try:
            columns = zip(specs, zip(*rows, strict=True), strict=True)
            return [cast_values(spec, np.array(column)) for spec, column in columns]
        except SpaceMismatchError:
            for row, monitor in zip(rows, monitors, strict=True):
                try:
                    list(map(cast_values, specs, map(np.asarray, row), strict=True))
                except SpaceMismatchError as error:
                    raise self._create_error(error, monitor.length) from None
            raise

    def _create_error(self, error: SpaceMismatchError, episode_step: int) -> EnvError:
        return EnvError(f"{self._name} returned {error}, at step {episode_step} of an episode")


def _find_time_limits(env: gym.Env) -> Iterator[gym.wrappers.TimeLimit]:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            yield env
        env = env.env
