"""A user's Gymnasium `VectorEnv`, under any autoreset mode."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from acktr_tf.envs import masks, validation
from acktr_tf.envs.env_config import EnvConfig
from acktr_tf.envs.spaces import MASK_KEY, SpaceMismatchError, Spaces
from acktr_tf.envs.vector.base import (
    EnvError,
    EnvStep,
    EpisodeStatistics,
    Observations,
    attribute_errors,
    extract_episode_info,
)

_GYMNASIUM_TYPES = (gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv)


class ExternalVectorEnv:
    """Resets an instance in the step that ends its episode if it can, and else flags that step.

    Args:
        step_limit: the maximum episode length. Where single instances cannot be reset, those that
            finish after one has reached it take invalid steps until all can be reset together.
    """

    sticky_actions = None

    def __init__(self, env_config: EnvConfig, env: Any, step_limit: int | None = None) -> None:
        self.num_envs: int = env.num_envs
        self._config, self._env, self._step_limit = env_config, env, step_limit
        self.spaces = Spaces.describe(
            env.single_observation_space, env.single_action_space, env_config.action_masks
        )
        base = getattr(env, "unwrapped", env)
        self._is_gymnasium_type = isinstance(base, _GYMNASIUM_TYPES)
        self.time_limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        self._mode = AutoresetMode(
            getattr(base, "autoreset_mode", None)
            or env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        )
        # Support for `reset_mask` cannot be tested for: most classes that lack it reset every
        # instance. Without shared memory, AsyncVectorEnv resets it again at its next step.
        self._has_partial_reset = self._mode is AutoresetMode.DISABLED or (
            type(env) in _GYMNASIUM_TYPES and getattr(env, "shared_memory", True)
        )
        self._mask_method = self._find_mask_method()

    def reset(self, seeds: np.ndarray) -> Observations:
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        self._is_idle, self._needs_full_reset = np.zeros(self.num_envs, bool), False
        with self._attribute_errors():
            seed = seeds.tolist() if self._is_gymnasium_type else int(seeds[0])
            observation, info = self._env.reset(seed=seed)
            if self._config.action_masks and (self._mask_method or MASK_KEY in info):
                self.spaces = self.spaces.append_mask()
            return self._convert_batch(observation, info, self._is_idle)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = np.array(actions)

    def step_wait(self) -> EnvStep:
        with self._attribute_errors():
            observation, *values, info = self._env.step(self._actions)
            rewards, terminated, truncated = validation.validate_step_values(values, self.num_envs)
            is_valid = ~self._is_idle
            rewards, has_ended = np.where(is_valid, rewards, 0), (terminated | truncated) & is_valid
            self._returns += rewards
            self._lengths += is_valid
            is_done = has_ended | (self._lengths == self._step_limit)
            is_reset = has_ended & (self._mode is AutoresetMode.SAME_STEP)
            # An idle instance has just been reset, unless it waits for the others.
            is_final = (is_done & ~is_reset) | (self._is_idle & self._needs_full_reset)
            step = EnvStep(
                self._convert_batch(observation, info, is_final),
                rewards,
                terminated | self._is_idle,
                is_done & ~terminated,
                {},
                [],
                None if is_valid.all() else is_valid,
            )
            for index in np.flatnonzero(is_done).tolist():
                self._finish_episode(index, info, is_reset[index], step)
            self._reset_instances(step.observations, is_done, has_ended, is_reset)
        return step

    def close(self) -> None:
        if not self._config.is_instance:
            with attribute_errors(self._config.name):
                self._env.close()

    def _finish_episode(self, index: int, info: Any, is_reset: bool, step: EnvStep) -> None:
        last_info = _select_row(info, index)
        recorded = last_info.get("episode")
        if is_reset and "final_info" in last_info:
            last_info = last_info["final_info"]
        if step.truncated[index]:
            step.final_observations[index] = (
                self._convert_final_observation(info, index, last_info)
                if is_reset
                else [values[index : index + 1].copy() for values in step.observations]
            )
        # RecordEpisodeStatistics has the return from before the wrappers around it.
        recorded = last_info.get("episode", recorded)
        total = recorded["r"] if isinstance(recorded, Mapping) and "r" in recorded else None
        step.episode_statistics.append(
            EpisodeStatistics(
                index,
                float(self._returns[index] if total is None else total),
                int(self._lengths[index]),
                extract_episode_info(last_info, self._config.info_keys),
            )
        )
        self._returns[index] = self._lengths[index] = 0

    def _reset_instances(
        self, batch: Observations, is_done: np.ndarray, has_ended: np.ndarray, is_reset: np.ndarray
    ) -> None:
        """Resets the instances that need it into `batch`, or marks them idle for the next step."""
        selected = is_done & ~is_reset
        if self._has_partial_reset:
            arguments = {"options": {"reset_mask": selected.copy()}}
        else:
            self._needs_full_reset |= bool((is_done & ~has_ended).any())
            self._is_idle = self._is_idle | is_done if self._needs_full_reset else selected
            if not (self._needs_full_reset and self._is_idle.all()):
                return
            selected, arguments = self._is_idle, {}
            self._is_idle, self._needs_full_reset = ~selected, False
        if selected.any():
            observation, info = self._env.reset(**arguments)
            first = self._convert_batch(observation, info, ~selected)
            for values, first_values in zip(batch, first, strict=True):
                values[selected] = first_values[selected]

    def _convert_batch(self, observation: Any, info: Any, is_final: np.ndarray) -> Observations:
        """`is_final` marks the rows that no action follows, whose masks may be empty or absent."""
        batch = []
        for spec in self.spaces.observations:
            if spec.kind != "mask":
                values = validation.copy_component(spec, observation, (self.num_envs,))
            else:
                mask = masks.get_mask_entry(observation if spec.path else info)
                mask = self._mask_method() if self._mask_method and not spec.path else mask
                values = masks.flatten_mask_batch(spec, mask, is_final)
            batch.append(validation.cast_values(spec, values))
        return batch

    def _convert_final_observation(self, info: Any, index: int, last_info: Any) -> Observations:
        if "final_obs" not in info:
            raise SpaceMismatchError("no info['final_obs'], which autoreset_mode SameStep requires")
        observation = _select_row(info["final_obs"], index)
        rows = [
            masks.flatten_final_mask(
                spec, masks.get_mask_entry(observation if spec.path else last_info)
            )
            if spec.kind == "mask"
            else validation.copy_component(spec, observation)
            for spec in self.spaces.observations
        ]
        pairs = zip(self.spaces.observations, rows, strict=True)
        return [validation.cast_values(spec, row[None]) for spec, row in pairs]

    def _find_mask_method(self) -> Any:
        """Returns a function that calls `action_masks` of the vector environment or of each one."""
        env = self._env
        while not hasattr(env, "action_masks") and isinstance(env, gym.vector.VectorWrapper):
            env = env.env
        if self._is_gymnasium_type and not hasattr(env, "action_masks"):
            has_method = all(env.call("has_wrapper_attr", "action_masks"))
            return (lambda: list(env.call("action_masks"))) if has_method else None
        return getattr(env, "action_masks", None)

    @contextlib.contextmanager
    def _attribute_errors(self) -> Iterator[None]:
        try:
            with attribute_errors(self._config.name):
                yield
        except SpaceMismatchError as error:
            raise EnvError(f"{self._config.name} returned {error}") from None


def _select_row(batch: Any, index: int) -> Any:
    """Returns one instance's part of a batch. `_key` marks the instances that have `key`."""
    if isinstance(batch, Mapping):
        return {
            key: _select_row(value, index)
            for key, value in batch.items()
            if f"_{key}" not in batch or batch[f"_{key}"][index]
        }
    if isinstance(batch, tuple):
        return tuple(_select_row(value, index) for value in batch)
    is_batched = isinstance(batch, list) or np.ndim(batch)
    return batch[index] if is_batched and index < len(batch) else batch
