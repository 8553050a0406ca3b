"""Atari games under the paper's protocol, stepped on ale-py's own threads."""

from typing import Any

import numpy as np
from ale_py.vector_env import AtariVectorEnv

from acktr_tf.config import ANY, FRACTION, between, validate_value
from acktr_tf.envs.env_config import EnvConfig
from acktr_tf.envs.spaces import Spaces
from acktr_tf.envs.vector.base import EnvStep, EpisodeStatistics, Observations, extract_episode_info
from acktr_tf.errors import UsageError

# The type, constraint and default of each argument that the vector environment honours.
_OPTIONS = {
    "repeat_action_probability": (float, FRACTION, 0.25),
    "full_action_space": (bool, ANY, False),
    "max_num_frames_per_episode": (int, between(1, 2**31 - 1), 108_000),
}
# Registered values that the preprocessing replaces. The frame skips are those of ale-py's own ids.
_REPLACED_VALUES = {
    "frameskip": (1, 4, (2, 5)),
    "obs_type": ("rgb", "grayscale"),
    "render_mode": ("rgb_array",),
    "continuous": (False,),
    "sound_obs": (False,),
}
FRAME_SKIP = 4
_FIRE = 1


def resolve_options(env_config: EnvConfig) -> dict[str, Any]:
    """Returns the game's options, or raises UsageError for an argument that would be ignored."""
    spec: Any = env_config.source
    wrappers = [wrapper.name for wrapper in spec.additional_wrappers] or None
    registered = spec.kwargs | {"max_episode_steps": spec.max_episode_steps, "wrappers": wrappers}
    ignored = {
        name: value
        for name, value in registered.items()
        if name != "game" and value not in (None, *_REPLACED_VALUES.get(name, ()))
    }
    if ignored := {k: v for k, v in (ignored | env_config.kwargs).items() if k not in _OPTIONS}:
        raise UsageError(
            f"{env_config.name} sets {ignored}, but Atari ids take only the env_kwargs "
            f"{tuple(_OPTIONS)}. To use others, pass a function that creates the game as env."
        )
    requested = {
        name: value
        for name, value in (spec.kwargs | env_config.kwargs).items()
        if value is not None
    }
    return {
        name: validate_value(name, requested.get(name, default), value_type, constraint)
        for name, (value_type, constraint, default) in _OPTIONS.items()
    }


def create_ale_env(env_config: EnvConfig, num_envs: int, **options: Any) -> AtariVectorEnv:
    options = resolve_options(env_config) | {"stack_num": env_config.frame_stack} | options
    return AtariVectorEnv(
        env_config.source.kwargs["game"],
        num_envs,
        frameskip=FRAME_SKIP,
        # `episodic_life` would restart the whole game at a lost life.
        life_loss_info=True,
        reward_clipping=False,
        autoreset_mode="SameStep",
        **options,
    )


class AleVectorEnv:
    """Clips rewards to their signs, terminates at a lost life, and reports raw game returns."""

    def __init__(
        self, env_config: EnvConfig, num_envs: int, num_threads: int, step_limit: int | None = None
    ) -> None:
        self.num_envs, self._info_keys = num_envs, env_config.info_keys
        self.options = resolve_options(env_config)
        if step_limit:
            self.options["max_num_frames_per_episode"] = min(step_limit * FRAME_SKIP, 2**31 - 1)
        self.time_limit = -(-self.options["max_num_frames_per_episode"] // FRAME_SKIP)
        self.sticky_actions = self.options["repeat_action_probability"]
        self._env = create_ale_env(
            env_config, num_envs, num_threads=min(num_threads, num_envs), **self.options
        )
        self.spaces = Spaces.describe(
            self._env.single_observation_space, self._env.single_action_space
        )
        self._has_fire = self._env.ale.get_action_set()[_FIRE].name == "FIRE"

    def reset(self, seeds: np.ndarray) -> Observations:
        observations, info = self._env.reset(seed=seeds)
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        self._info = info
        self._must_fire = np.zeros(self.num_envs, bool)
        return [observations]

    def step_async(self, actions: np.ndarray) -> None:
        # As baselines does. Without it, a greedy Breakout policy may never launch the ball.
        self.last_actions = np.where(self._must_fire, _FIRE, actions)
        self._env.send(self.last_actions)

    def step_wait(self) -> EnvStep:
        observations, rewards, terminated, truncated, info = self._env.recv()
        new_game = truncated | (info["episode_frame_number"] < self._info["episode_frame_number"])
        self._must_fire = terminated & ~new_game & self._has_fire
        self._returns += rewards
        self._lengths += 1
        episodes = [
            EpisodeStatistics(
                index,
                float(self._returns[index]),
                int(self._lengths[index]),
                self._get_last_info(index, terminated[index]),
            )
            for index in np.flatnonzero(new_game).tolist()
        ]
        self._info = info
        self._returns[new_game] = self._lengths[new_game] = 0
        truncated = truncated & ~terminated
        final_observations = {
            i: [info["final_obs"][i : i + 1].copy()] for i in np.flatnonzero(truncated).tolist()
        }
        return EnvStep(
            [observations],
            np.sign(rewards),
            terminated.copy(),
            truncated,
            final_observations,
            episodes,
        )

    def _get_last_info(self, index: int, terminated: bool) -> dict[str, float]:
        """Reads the info of the step before the last: that of the last is the next game's."""
        info = {key: values[index] for key, values in self._info.items()}
        return extract_episode_info(info | ({"lives": 0} if terminated else {}), self._info_keys)

    def close(self) -> None:
        # The threads end when the last reference is released.
        vars(self).pop("_env", None)
