import gc
import math
import random
import threading
import time
from pathlib import Path

import numpy as np
import proclimits
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_envs import Corridor, Counter, GlobalRandomCorridor, run_steps

from acktr_tf.data.collector import Collector
from acktr_tf.data.trajectory import PolicyStep
from acktr_tf.envs.env_config import resolve_env
from acktr_tf.envs.vector import planning
from acktr_tf.envs.vector.planning import StepCost, WorkerPlan
from acktr_tf.envs.vector.sharding import PipelinedVectorEnv, count_available_cores, open_shards
from acktr_tf.envs.vector.sync import SyncVectorEnv
from acktr_tf.errors import UsageError
from acktr_tf.training.resources import get_available_bytes


class RecurrentSampler:
    """Like a policy, its output for a row depends on that row's input, its index and the seed."""

    state_size = 1

    def __call__(self, index, observations, state):
        state = state + observations[0].sum(axis=1, keepdims=True, dtype=np.float32)
        actions = (np.random.default_rng(index).integers(3, size=len(state)) + state[:, 0]) % 3
        return PolicyStep(actions.astype(int), actions, state, state=state)


def test_trajectories_do_not_depend_on_the_workers_which_leave_nothing_behind():
    env_config = resolve_env(GlobalRandomCorridor, frame_stack=2, info_keys="count")

    def collect_trajectories(plan):
        with open_shards(env_config, 5, 1, plan=plan) as shards:
            assert len(psutil.Process().children()) == child_count + plan.worker_count
            collector = Collector(shards, RecurrentSampler(), 20, np.arange(5))
            trajectories = [collector.collect_trajectory(100 * index) for index in range(2)]
        return [x._replace(episode_timestamps=None) for x in trajectories]

    gc.collect()
    child_count, descriptor_count = len(psutil.Process().children()), psutil.Process().num_fds()
    expected = collect_trajectories(WorkerPlan())
    assert len(np.unique(expected[1].rewards)) == 100 and expected[1].final_observations
    for plan in (WorkerPlan(2), WorkerPlan(2, is_pipelined=True)):
        np.testing.assert_equal(collect_trajectories(plan), expected)
    gc.collect()
    assert len(psutil.Process().children()) == child_count
    assert psutil.Process().num_fds() == descriptor_count
    assert "memfd:acktr_tf" not in Path("/proc/self/maps").read_text()


def test_instances_leave_the_callers_global_generators_alone():
    before = random.getstate(), np.random.get_state()[1:3]  # noqa: NPY002
    run_steps(resolve_env(GlobalRandomCorridor), 40)
    np.testing.assert_equal((random.getstate(), np.random.get_state()[1:3]), before)  # noqa: NPY002


def test_the_probe_tells_waiting_from_computing_and_takes_only_valid_actions():
    class SleepingCorridor(Corridor):
        def step(self, action):
            actions.append(self.get_mask()[action])
            time.sleep(0.002)
            return super().step(action)

    actions, probe = [], SyncVectorEnv(resolve_env(SleepingCorridor), 1)
    cost = planning.measure_step_cost(probe, probe.reset(np.array([0])))
    assert cost.seconds >= 0.002 and cost.cpu_seconds < cost.seconds / 2
    assert set(actions) == {1}


def test_a_pipeline_survives_an_abandoned_step():
    with open_shards(resolve_env(Counter), 4, 1, plan=WorkerPlan(1, True)) as (shard,):
        assert isinstance(shard, PipelinedVectorEnv)
        shard.reset(np.arange(4))
        shard.stages[1][0].step_async(np.zeros((2, 1)))
        assert shard.reset(np.arange(4))[0].tolist() == [[0]] * 4
        shard.step_async(np.zeros((4, 1)))
        assert shard.step_wait().observations[0].tolist() == [[1]] * 4


def test_an_environment_that_cannot_be_pickled_is_named():
    lock = threading.Lock()
    with (
        pytest.raises(UsageError, match="cannot be sent to a worker process"),
        open_shards(resolve_env(lambda: lock and Counter()), 2, 2, plan=WorkerPlan(1)),
    ):
        pass


@pytest.mark.parametrize(
    ("cost", "num_envs", "cores", "expected"),
    [
        (StepCost(16e-6, 16e-6), 50, 128, WorkerPlan()),
        (StepCost(70e-6, 70e-6), 50, 2, WorkerPlan(1)),
        (StepCost(1.1e-3, 1e-5), 32, 16, WorkerPlan(16, is_pipelined=True)),
        (StepCost(1.1e-3, 1.1e-3), 32, 16, WorkerPlan(15)),
        (StepCost(1.0, 0.0), 32, 1, WorkerPlan()),
    ],
)
def test_the_plan_follows_from_the_cost_and_the_cores(cost, num_envs, cores, expected):
    assert planning.plan_workers(cost, num_envs, cores, True) == expected


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.floats(-6, 0), st.floats(0, 1), st.integers(1, 256), st.integers(1, 64), st.booleans())
def test_plans_fit_and_more_cores_are_not_slower(exponent, fraction, num_envs, cores, can_pipeline):
    cost = StepCost(10**exponent, 10**exponent * fraction)
    plans = [planning.plan_workers(cost, num_envs, x, can_pipeline) for x in (cores, cores + 1)]
    count, is_pipelined = plans[0]
    assert count <= (min(cores, num_envs // 2) if is_pipelined else min(cores, num_envs) - 1)
    assert can_pipeline or not is_pipelined
    fewer, more = (planning.estimate_step_seconds(plan, cost, num_envs) for plan in plans)
    assert more <= fewer


@pytest.mark.parametrize(
    ("num_envs", "cores", "expected"),
    [(32, 1, ([32], 1)), (32, 2, ([16, 16], 2)), (32, 16, ([8] * 4, 8)), (3, 8, ([2, 1], 8))],
)
def test_atari_shards_and_threads_follow_from_the_cores(num_envs, cores, expected):
    assert planning.plan_atari_shards(num_envs, cores) == expected


def test_container_limits_cap_cores_and_memory(monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    for limit in (0.5, 2.5, 100, None):
        monkeypatch.setattr(proclimits, "get_cpu_limit", lambda limit=limit: limit)
        assert count_available_cores() == min(math.ceil(limit or 64), 64)
    budget = proclimits.MemoryBudget(limit=1000, used=400, available=600)
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: budget)
    assert get_available_bytes() == 600
