"""Distributes an environment's instances over the cores."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import proclimits

from acktr_tf.envs.env_config import EnvConfig, is_vector_env
from acktr_tf.envs.fingerprint import ignore_mutations
from acktr_tf.envs.spaces import Spaces
from acktr_tf.envs.vector.atari import AleVectorEnv
from acktr_tf.envs.vector.base import EnvStep, Observations, VectorEnv, attribute_errors
from acktr_tf.envs.vector.external import ExternalVectorEnv
from acktr_tf.envs.vector.frame_stack import stack_frames
from acktr_tf.envs.vector.planning import (
    WorkerPlan,
    measure_step_cost,
    plan_atari_shards,
    plan_workers,
    split_evenly,
)
from acktr_tf.envs.vector.subprocess import open_workers
from acktr_tf.envs.vector.sync import SyncVectorEnv
from acktr_tf.errors import UsageError


def count_available_cores() -> int:
    """Returns the fewest cores that the affinity mask and each enclosing cgroup allow."""
    return math.ceil(min(os.process_cpu_count() or 1, proclimits.get_cpu_limit() or math.inf))


@contextlib.contextmanager
def open_shards(
    env_config: EnvConfig,
    num_envs: int,
    cores: int,
    step_limit: int | None = None,
    plan: WorkerPlan | None = None,
) -> Iterator[list[VectorEnv]]:
    """Yields shards: vector environments that can step independently of each other.

    Atari gets several, which never wait for each other. Other tasks get one, since a call of a
    small policy costs the same for any `num_envs`.

    Args:
        plan: the worker processes, instead of those that `cores` and the step's cost suggest.
    """
    with ignore_mutations(*env_config.functions), contextlib.ExitStack() as stack:

        def close_on_exit[T: VectorEnv](shard: T) -> T:
            stack.callback(shard.close)
            return shard

        if env_config.is_atari:
            sizes, thread_count = plan_atari_shards(num_envs, cores)
            yield [
                close_on_exit(AleVectorEnv(env_config, size, thread_count, step_limit))
                for size in sizes
            ]
            return
        with attribute_errors(env_config.name):
            env = env_config.create_env(num_envs)
        if is_vector_env(env):
            external = close_on_exit(ExternalVectorEnv(env_config, env, step_limit))
            if env.num_envs != num_envs:
                raise UsageError(
                    f"num_envs is {num_envs}, but {env_config.name} has {env.num_envs} instances."
                )
            yield [stack_frames(external, env_config.frame_stack)]
            return
        if plan or min(cores, num_envs) > 1:
            with contextlib.closing(SyncVectorEnv(env_config, 1, step_limit, env)) as probe:
                observations = probe.reset(np.zeros(1, int))
                spaces = probe.spaces
                # A pipeline calls the policy twice on the whole batch, which images make slow.
                plan = plan or plan_workers(
                    measure_step_cost(probe, observations), num_envs, cores, not spaces.has_image
                )
            env = None
        worker_count, is_pipelined = plan or WorkerPlan()
        if is_pipelined:
            halves = [split_evenly(size, worker_count) for size in split_evenly(num_envs, 2)]
            stages = stack.enter_context(open_workers(env_config, spaces, halves, step_limit))
            yield [PipelinedVectorEnv([stack_frames(x, env_config.frame_stack) for x in stages])]
            return
        # This process steps some instances itself, which is faster than waking one more worker.
        local_size, *sizes = split_evenly(num_envs, worker_count + 1)
        remote = []
        if sizes:
            remote = stack.enter_context(open_workers(env_config, spaces, [sizes], step_limit))
        local = close_on_exit(SyncVectorEnv(env_config, local_size, step_limit, env))
        shard = ConcatenatedVectorEnv([local, *remote]) if remote else local
        yield [stack_frames(shard, env_config.frame_stack)]


class EnvProperties(NamedTuple):
    """What a run needs to know about its environment before it opens it.

    Attributes:
        sticky_actions: an Atari game's probability of repeating an action, and else None.
        num_envs: the number of instances, if the user's vector environment fixes it.
    """

    spaces: Spaces
    time_limit: int | None
    sticky_actions: float | None
    env_type: str
    num_envs: int | None = None


def inspect_env(env_config: EnvConfig) -> EnvProperties:
    """Opens one instance, and closes it again. A user's instance is at most reset."""
    if env_config.is_atari:
        with contextlib.closing(AleVectorEnv(env_config, 1, 1)) as game:
            return EnvProperties(game.spaces, game.time_limit, game.sticky_actions, "atari")
    with ignore_mutations(*env_config.functions), contextlib.ExitStack() as stack:
        with attribute_errors(env_config.name):
            env = env_config.create_env()
        shard = (
            ExternalVectorEnv(env_config, env)
            if is_vector_env(env)
            else SyncVectorEnv(env_config, 1, first_env=env)
        )
        stack.callback(shard.close)
        # A mask in the info shows only at a reset.
        if env_config.action_masks and shard.spaces.action.kind == "discrete":
            shard.reset(np.arange(shard.num_envs))
    is_fixed = isinstance(shard, ExternalVectorEnv) and not env_config.takes_num_envs
    return EnvProperties(
        shard.spaces.stack_frames(env_config.frame_stack),
        shard.time_limit,
        shard.sticky_actions,
        "pixels" if shard.spaces.has_image else "state",
        shard.num_envs if is_fixed or shard.num_envs > 1 else None,
    )


def generate_env_seeds(seed: int, start: int, num_envs: int) -> np.ndarray:
    """Returns unrelated seeds. With seed + i, the runs with seeds 0 and 1 would share episodes."""
    return np.random.default_rng([seed, start]).integers(2**31 - 1, size=num_envs)


def get_env_slices(shards: Sequence[VectorEnv]) -> list[slice]:
    """Returns the range of environment indices of each shard."""
    offsets = itertools.accumulate((shard.num_envs for shard in shards), initial=0)
    return [slice(*pair) for pair in itertools.pairwise(offsets)]


def concatenate_observations(batches: Sequence[Observations]) -> Observations:
    return [np.concatenate(arrays) for arrays in zip(*batches, strict=True)]


def concatenate_steps(steps: Sequence[EnvStep]) -> EnvStep:
    joined = EnvStep(
        concatenate_observations([step.observations for step in steps]),
        np.concatenate([step.rewards for step in steps]),
        np.concatenate([step.terminated for step in steps]),
        np.concatenate([step.truncated for step in steps]),
        {},
        [],
    )
    offset = 0
    for step in steps:
        joined.extend_episodes(offset, step.final_observations, step.episode_statistics)
        offset += len(step.rewards)
    return joined


class ConcatenatedVectorEnv:
    """Presents several vector environments as one."""

    def __init__(self, shards: Sequence[VectorEnv]) -> None:
        self.num_envs = sum(shard.num_envs for shard in shards)
        self._shards_and_slices = list(zip(shards, get_env_slices(shards), strict=True))

    @property
    def spaces(self) -> Spaces:
        return self._shards_and_slices[0][0].spaces

    def reset(self, seeds: np.ndarray) -> Observations:
        return concatenate_observations(
            [shard.reset(seeds[indices]) for shard, indices in self._shards_and_slices]
        )

    def step_async(self, actions: np.ndarray) -> None:
        for shard, indices in self._shards_and_slices:
            shard.step_async(actions[indices])

    def step_wait(self) -> EnvStep:
        return concatenate_steps([shard.step_wait() for shard, _ in self._shards_and_slices])

    def close(self) -> None:
        for shard, _ in self._shards_and_slices:
            shard.close()


class PipelinedVectorEnv(ConcatenatedVectorEnv):
    """Has two `stages` on the same workers, so a caller can act on one while the other steps."""

    def __init__(self, stages: Sequence[VectorEnv]) -> None:
        super().__init__(stages)
        self.stages = self._shards_and_slices
