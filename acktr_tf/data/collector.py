"""Collects a trajectory."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol

import numpy as np

from acktr_tf.data.trajectory import PolicyStep, Trajectory, find_episode_starts
from acktr_tf.envs.vector.base import EnvError, EnvStep, Observations, VectorEnv
from acktr_tf.envs.vector.sharding import (
    PipelinedVectorEnv,
    concatenate_observations,
    get_env_slices,
)


class ActionSource(Protocol):
    state_size: int

    def __call__(self, index: int, observations: Observations, *state: np.ndarray) -> PolicyStep:
        """`index`, that of the first of these steps within the run, seeds the samples."""


class _Transition(NamedTuple):
    t: int
    first_env_index: int
    policy_step: PolicyStep
    env_step: EnvStep
    timestamp: float


class Collector:
    """Runs each shard of environments on its own thread, for `length` steps a trajectory."""

    def __init__(
        self, shards: Sequence[VectorEnv], sample: ActionSource, length: int, seeds: np.ndarray
    ) -> None:
        self._shards = list(zip(shards, get_env_slices(shards), strict=True))
        self._sample_actions, self._length, self._num_envs = sample, length, len(seeds)
        first = concatenate_observations([shard.reset(seeds[envs]) for shard, envs in self._shards])
        # One set of buffers serves every trajectory. Each starts where the previous one ended.
        self._observations = [np.repeat(values[None], length + 1, axis=0) for values in first]
        self._episode_starts = np.ones((length + 1, len(seeds)), bool)
        self._states = np.zeros((length + 1, len(seeds), sample.state_size), np.float32)

    def collect_trajectory(self, total_steps: int) -> Trajectory:
        """Returns the trajectory after `total_steps`. The next call overwrites its buffers."""
        for buffer in (*self._observations, self._episode_starts, self._states):
            buffer[0] = buffer[-1]
        first, *others = self._shards
        with ThreadPoolExecutor() as executor:
            futures = [executor.submit(self._run_shard, *shard, total_steps) for shard in others]
            histories = self._run_shard(*first, total_steps)
            histories += [history for future in futures for history in future.result()]
        # By time and then by shard, whichever thread was ahead.
        transitions = [x for same_time in zip(*histories, strict=True) for x in same_time]
        env_steps = [x.env_step for x in transitions]
        policy_steps = [x.policy_step for x in transitions]

        def stack_field(steps: Sequence[EnvStep | PolicyStep], name: str) -> np.ndarray:
            values = np.concatenate([getattr(step, name) for step in steps])
            return values.reshape(self._length, self._num_envs, *values.shape[1:])

        is_valid = None
        if any(step.is_valid is not None for step in env_steps):
            all_valid = [
                np.ones(len(x.rewards), bool) if x.is_valid is None else x.is_valid
                for x in env_steps
            ]
            is_valid = np.concatenate(all_valid).reshape(self._length, self._num_envs)
        return Trajectory(
            observations=self._observations,
            rewards=stack_field(env_steps, "rewards"),
            terminated=stack_field(env_steps, "terminated"),
            truncated=stack_field(env_steps, "truncated"),
            final_observations={
                (x.t, x.first_env_index + index): final
                for x in transitions
                for index, final in x.env_step.final_observations.items()
            },
            episode_statistics=[
                episode._replace(env_index=x.first_env_index + episode.env_index)
                for x in transitions
                for episode in x.env_step.episode_statistics
            ],
            episode_timestamps=sorted(
                x.timestamp for x in transitions for _ in x.env_step.episode_statistics
            ),
            actions=stack_field(policy_steps, "actions"),
            raw_actions=stack_field(policy_steps, "raw_actions"),
            distribution_parameters=stack_field(policy_steps, "distribution_parameters"),
            values=None if policy_steps[0].values is None else stack_field(policy_steps, "values"),
            cached_preactivations=tuple(
                zip(*(step.cached_preactivations for step in policy_steps), strict=True)
            ),
            episode_starts=self._episode_starts,
            states=self._states if self._states.size else None,
            is_valid=is_valid,
        )

    def _run_shard(
        self, shard: VectorEnv, envs: slice, total_steps: int
    ) -> list[list[_Transition]]:
        """Returns the history of each stage of a pipeline, or that of the whole shard."""
        stages = shard.stages if isinstance(shard, PipelinedVectorEnv) else [(shard, envs)]

        def start_step(t: int, stage: VectorEnv, rows: slice) -> PolicyStep:
            # A stage also takes its actions from a call on the whole shard, whose other rows may
            # be stale. Its samples are then those that it would get without a pipeline.
            policy_step = self._act(t, envs, total_steps)
            policy_step = policy_step if stage is shard else policy_step.select_rows(rows)
            stage.step_async(policy_step.actions)
            return policy_step

        pending = [start_step(0, *stage) for stage in stages]
        histories: list[list[_Transition]] = [[] for _ in stages]
        for t in range(self._length):
            for index, (stage, rows) in enumerate(stages):
                try:
                    env_step = stage.step_wait()
                except EnvError as error:
                    step_count = total_steps + (t + 1) * self._num_envs
                    raise EnvError(f"{error} (step {step_count} of the run).") from None
                histories[index].append(self._store_step(t, rows, pending[index], env_step))
                if t + 1 < self._length:
                    pending[index] = start_step(t + 1, stage, rows)
        return histories

    def _act(self, t: int, envs: slice, total_steps: int) -> PolicyStep:
        observations = [buffer[t, envs] for buffer in self._observations]
        state = []
        if self._states.size:
            state = [self._states[t, envs] * ~self._episode_starts[t, envs, None]]
        index = total_steps + t * self._num_envs + envs.start
        return self._sample_actions(index, observations, *state)

    def _store_step(
        self, t: int, envs: slice, policy_step: PolicyStep, env_step: EnvStep
    ) -> _Transition:
        for buffer, values in zip(self._observations, env_step.observations, strict=True):
            buffer[t + 1, envs] = values
        self._episode_starts[t + 1, envs] = find_episode_starts(env_step)
        if self._states.size:
            self._states[t + 1, envs] = policy_step.state
        env_step.observations.clear()
        return _Transition(t, envs.start, policy_step, env_step, time.monotonic())
