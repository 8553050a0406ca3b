"""What a policy returns for one step, and what a rollout records."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from acktr_tf.envs.vector.base import EnvStep, EpisodeStatistics, Observations


class PolicyStep(NamedTuple):
    """A policy's output for a batch of observations. Arrays are [envs, ...].

    Attributes:
        actions: in the action space.
        raw_actions: the samples behind `actions`, before scaling and clipping.
        values: the outputs of a critic that shares the trunk, and otherwise None.
        state: a recurrent policy's next state, and otherwise None.
        cached_preactivations: a tensor for each layer, if there is an `ActivationCache`.
    """

    actions: np.ndarray
    raw_actions: np.ndarray
    distribution_parameters: np.ndarray
    values: np.ndarray | None = None
    state: np.ndarray | None = None
    cached_preactivations: Sequence[Any] = ()

    def select_rows(self, rows: slice) -> PolicyStep:
        *arrays, cached = self
        selected: list[Any] = [None if x is None else x[rows] for x in arrays]
        return PolicyStep._make([*selected, [x[rows] for x in cached]])


class Trajectory(NamedTuple):
    """The fields of `EnvStep` and `PolicyStep` over a rollout. Arrays are [time, envs, ...].

    Attributes:
        observations: one step longer than the other arrays, for the bootstrap.
        episode_starts: whether each of `observations` is the first of an episode.
        states: a recurrent policy's initial state, and then its state after each step, which is
            zeroed at `episode_starts` before its use. Otherwise None.
        is_valid: False for a step that only reset its environment. None if there is none.
        final_observations: by time and environment, for each episode truncated by a time limit.
        episode_timestamps: the `time.monotonic()` at which each of `episode_statistics` ended.
        cached_preactivations: for each layer, its tensors by time and then by shard.
    """

    observations: Observations
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    final_observations: dict[tuple[int, int], Observations]
    episode_statistics: list[EpisodeStatistics]
    episode_timestamps: list[float]
    actions: np.ndarray
    raw_actions: np.ndarray
    distribution_parameters: np.ndarray
    values: np.ndarray | None
    cached_preactivations: tuple[tuple[Any, ...], ...]
    episode_starts: np.ndarray
    states: np.ndarray | None
    is_valid: np.ndarray | None


def find_episode_starts(step: EnvStep) -> np.ndarray:
    """Returns whether each of the step's observations starts an episode."""
    starts = np.zeros(len(step.rewards), bool) if step.is_valid is None else ~step.is_valid
    for episode in step.episode_statistics:
        starts[episode.env_index] = True
    return starts


def flatten_time(x: np.ndarray) -> np.ndarray:
    """Returns [time, envs, ...] as [time · envs, ...]."""
    return x.reshape(-1, *x.shape[2:])
