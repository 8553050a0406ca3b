"""Chooses the worker processes for an environment, from the cores and the cost of its step.

The choice depends on timing, so it must change nothing but the speed.
"""

import contextlib
import math
import statistics
import time
from typing import Any, NamedTuple

import numpy as np

from acktr_tf.envs.vector.base import Observations
from acktr_tf.envs.vector.sync import SyncVectorEnv

# Estimates in seconds, for one step of all instances.
_POLICY_SECONDS = 250e-6  # One call of a small policy.
_LATENCY_SECONDS = 120e-6  # Waking the workers and waiting for the slowest, however many they are.
_SIGNAL_SECONDS = 15e-6  # The parent's time for each worker.
# More processes take memory and time to start, so they must be faster by this factor.
_MIN_SPEED_UP = 1.05
# For a step as cheap as CartPole's, the gain is within the error of the estimates, unless the
# instances are so many that they take this long together.
_MIN_INSTANCE_SECONDS, _MIN_BATCH_SECONDS = 25e-6, 2e-3
_MAX_PROBE_STEPS, _MAX_PROBE_SECONDS = 25, 0.05


class StepCost(NamedTuple):
    """The seconds of one step of one instance, and how many of those it computes."""

    seconds: float
    cpu_seconds: float


class WorkerPlan(NamedTuple):
    """With `is_pipelined`, the parent steps no instance, and acts on half while the rest step."""

    worker_count: int = 0
    is_pipelined: bool = False


def measure_step_cost(probe: SyncVectorEnv, observations: Observations) -> StepCost:
    """Steps an instance that has been reset to `observations`, and that training does not use."""
    env, action, mask_index = probe.envs[0], probe.spaces.action, probe.spaces.mask_index
    costs: list[tuple[float, float]] = []
    step, deadline = env.step, time.perf_counter() + _MAX_PROBE_SECONDS

    def time_step(action: Any) -> Any:
        cpu_start, start = time.thread_time(), time.perf_counter()
        result = step(action)
        costs.append((time.perf_counter() - start, time.thread_time() - cpu_start))
        return result

    # Timing `step_wait` would count the overhead of a batch for each instance.
    vars(env)["step"] = time_step
    # Training reports an error, with the step of the run at which it occurs.
    with contextlib.suppress(Exception):
        while len(costs) < _MAX_PROBE_STEPS and time.perf_counter() < deadline:
            if mask_index is None:
                actions = env.action_space.sample()
            else:
                counts = probe.spaces.observations[mask_index].choice_counts
                masks = np.split(observations[mask_index][0], np.cumsum(counts)[:-1])
                actions = np.add([mask.argmax() for mask in masks], action.low)
            probe.step_async(np.reshape(actions, (1, *action.shape)).astype(action.dtype))
            observations = probe.step_wait().observations
    return StepCost(*map(statistics.median, zip(*costs or [(0, 0)], strict=True)))


def plan_workers(cost: StepCost, num_envs: int, cores: int, can_pipeline: bool) -> WorkerPlan:
    """Returns the plan with the fewest workers of those that are nearly the fastest."""
    if cost.seconds < _MIN_INSTANCE_SECONDS and cost.seconds * num_envs < _MIN_BATCH_SECONDS:
        return WorkerPlan()
    plans = [WorkerPlan(count) for count in range(min(cores, num_envs))]
    if can_pipeline and cores > 1:
        # The parent needs a core of its own, unless the workers mostly wait.
        limit = cores if cost.cpu_seconds < cost.seconds / 2 else cores - 1
        plans += [WorkerPlan(count, True) for count in range(1, min(limit, num_envs // 2) + 1)]
    seconds = {plan: estimate_step_seconds(plan, cost, num_envs) for plan in plans}
    return min(plan for plan in plans if seconds[plan] <= _MIN_SPEED_UP * min(seconds.values()))


def estimate_step_seconds(plan: WorkerPlan, cost: StepCost, num_envs: int) -> float:
    """Returns the time to act on all instances and to step them once."""
    serial = _POLICY_SECONDS + plan.worker_count * _SIGNAL_SECONDS
    if plan.is_pipelined:
        stage = math.ceil(math.ceil(num_envs / 2) / plan.worker_count) * cost.seconds
        return 2 * max(stage, serial) + _LATENCY_SECONDS
    parallel = math.ceil(num_envs / (plan.worker_count + 1)) * cost.seconds
    return serial + parallel + (_LATENCY_SECONDS if plan.worker_count else 0)


def plan_atari_shards(num_envs: int, cores: int) -> tuple[list[int], int]:
    """Returns the size of each shard, and the number of emulator threads for each.

    Each shard's step holds the GIL for a time, so beyond two, a shard needs 8 instances to pay.
    """
    sizes = split_evenly(num_envs, min(cores, max(num_envs // 8, 2), 8))
    # Twice a shard's fraction of the cores, since about half of the shards are acting at a time.
    return sizes, min(math.ceil(2 * cores / len(sizes)), cores)


def split_evenly(total: int, part_count: int) -> list[int]:
    """Returns up to `part_count` nearly equal positive integers that sum to `total`."""
    return [len(part) for part in np.array_split(range(total), min(part_count, total))]
