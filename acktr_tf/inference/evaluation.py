"""Runs episodes with a trained policy."""

import contextlib
import dataclasses
import os
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from acktr_tf.config import POSITIVE, between, validate_setting, validate_value
from acktr_tf.data.trajectory import find_episode_starts
from acktr_tf.envs.compatibility import check_same_spaces
from acktr_tf.envs.env_config import EnvArgument, EnvConfig
from acktr_tf.envs.vector.base import EpisodeStatistics
from acktr_tf.envs.vector.sharding import (
    count_available_cores,
    generate_env_seeds,
    get_env_slices,
    inspect_env,
    open_shards,
)
from acktr_tf.inference import video as videos
from acktr_tf.inference.loading import resolve_policy
from acktr_tf.inference.stored_env import resolve_stored_env
from acktr_tf.inference.trained_policy import TrainedPolicy
from acktr_tf.runs.metrics import average_infos

DEFAULT_MAX_STEPS = 27_000
"""Atari's usual limit of 108,000 frames."""
_MAX_NUM_ENVS = 16


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Raw returns of complete episodes. `truncated` counts those that a time limit ended.

    `info` has the mean of each of `info_keys`, and of `is_success`, which is `success_rate`.
    `video_return` and `video_length` describe the recorded episode, which is not in `returns`.
    """

    env: str
    trained_steps: int
    greedy: bool
    mean: float
    std: float
    returns: list[float]
    lengths: list[int]
    max_steps: int
    truncated: int
    success_rate: float | None
    info: dict[str, float]
    video_return: float | None = None
    video_length: int | None = None


def evaluate(
    path: str | os.PathLike[str] | TrainedPolicy,
    episodes: int = 10,
    *,
    seed: int = 0,
    greedy: bool = False,
    video: str | os.PathLike[str] | None = None,
    env: EnvArgument | None = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[Any] | None = None,
    info_keys: Sequence[str] | None = None,
    checkpoint: str = "latest",
    max_steps: int | None = None,
) -> Evaluation:
    """Evaluates a run, an export, or a policy from `load` or a `Trainer`.

    Args:
        greedy: take the most likely action instead of sampling.
        video: a .mp4 or .gif file for one more episode, which starts as the first did.
        env: the run's function or `module:Id`, or another environment with the same spaces.
        env_kwargs: arguments for the environment, which override the stored ones.
        wrappers, info_keys: replace the stored ones.
        max_steps: replaces the time limit. By default, that of training or else 27,000.
    """
    episodes = validate_value("episodes", episodes, int, between(1, 1_000_000))
    if max_steps is not None:
        max_steps = validate_value("max_steps", max_steps, int, POSITIVE)
    with contextlib.ExitStack() as stack:
        video_path = stack.enter_context(videos.reserve_file(Path(video))) if video else None
        seed = validate_setting("seed", seed)
        policy = resolve_policy(path, checkpoint)
        defaults = policy.env_arguments
        env_config = resolve_stored_env(
            policy.metadata,
            defaults.get("env") if env is None else env,
            env_kwargs or {},
            defaults.get("wrappers") if wrappers is None else wrappers,
            info_keys,
        )
        with contextlib.closing(
            Evaluator(policy, env_config, episodes, seed, max_steps)
        ) as evaluator:
            result = evaluator.run_episodes(greedy)
        if not video_path:
            return result
        act, seeds = policy.start_episodes(seed, greedy).select_actions, _generate_seeds(seed, 0, 1)
        with _seed_global_generators(seed):
            episode = videos.record_video(video_path, env_config, act, seeds, evaluator.step_limit)
    return dataclasses.replace(
        result, video_return=episode.episode_return, video_length=episode.length
    )


class Evaluator:
    """Keeps environments open in which `policy` runs `episodes` episodes. See `evaluate`."""

    def __init__(
        self,
        policy: TrainedPolicy,
        env_config: EnvConfig,
        episodes: int,
        seed: int,
        max_steps: int | None = None,
        cores: int | None = None,
    ) -> None:
        self._policy, self._name, self._seed = policy, env_config.name, seed
        with _seed_global_generators(seed):
            properties = inspect_env(env_config)
        with _seed_global_generators(seed), contextlib.ExitStack() as stack:
            trained_on = f"{policy.metadata['env']}, which this policy was trained on"
            check_same_spaces(policy.spaces, trained_on, properties.spaces, env_config.name)
            self.step_limit = max_steps or (None if properties.time_limit else DEFAULT_MAX_STEPS)
            self._max_steps = self.step_limit or properties.time_limit or DEFAULT_MAX_STEPS
            num_envs = min(episodes, _MAX_NUM_ENVS, policy.metadata["num_envs"])
            num_envs = properties.num_envs or num_envs
            # Each instance runs a fixed number: the first to finish would be the short episodes.
            self._episode_counts = np.bincount(np.arange(episodes) % num_envs, minlength=num_envs)
            # No worker processes: an environment that trained on one core may not be picklable.
            cores = (cores or count_available_cores()) if env_config.is_atari else 1
            shards = open_shards(env_config, num_envs, cores, self.step_limit)
            self._shards = stack.enter_context(shards)
            self.close = stack.pop_all().close

    def run_episodes(self, greedy: bool, seed_offset: int = 0) -> Evaluation:
        seeds = _generate_seeds(self._seed, seed_offset, len(self._episode_counts))
        with _seed_global_generators(self._seed):
            results = self._collect_episodes(seeds, greedy)
        returns = [episode.episode_return for episode, _ in results]
        info = average_infos([episode.info for episode, _ in results])
        return Evaluation(
            env=self._name,
            trained_steps=self._policy.metadata["trained_steps"],
            greedy=greedy,
            mean=float(np.mean(returns)),
            std=float(np.std(returns)),
            returns=returns,
            lengths=[episode.length for episode, _ in results],
            max_steps=self._max_steps,
            truncated=sum(truncated for _, truncated in results),
            success_rate=info.get("is_success"),
            info=info,
        )

    def _collect_episodes(
        self, seeds: np.ndarray, greedy: bool
    ) -> list[tuple[EpisodeStatistics, bool]]:
        """Returns the episodes, each with whether a time limit ended it."""
        remaining_episode_counts = self._episode_counts.copy()
        results: list[list[tuple[EpisodeStatistics, bool]]] = [[] for _ in seeds]
        active_shards = []
        for shard, indices in zip(self._shards, get_env_slices(self._shards), strict=True):
            act = self._policy.start_episodes(seeds[indices][0], greedy).select_actions
            shard.step_async(act(shard.reset(seeds[indices])))
            active_shards.append((shard, indices, act))
        while active_shards:
            shard, indices, act = active_shards.pop(0)
            step = shard.step_wait()
            for episode in step.episode_statistics:
                env_index = indices.start + episode.env_index
                if remaining_episode_counts[env_index]:
                    remaining_episode_counts[env_index] -= 1
                    results[env_index].append((episode, bool(step.truncated[episode.env_index])))
            if remaining_episode_counts[indices].any():
                shard.step_async(act(step.observations, find_episode_starts(step)))
                active_shards.append((shard, indices, act))
        return [episode for episodes in results for episode in episodes]


def _generate_seeds(seed: int, offset: int, count: int) -> np.ndarray:
    # No training step has this index, so these are not the first training episodes.
    return generate_env_seeds(seed, 2**62 + offset, count)


@contextlib.contextmanager
def _seed_global_generators(seed: int) -> Iterator[None]:
    """Seeds Python's and NumPy's generators for environments that use them, then restores them."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(int(seed))
    np.random.seed(int(seed))  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
