import os
import sys

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.envs.registration import EnvSpec
from sample_envs import Counter

from acktr_tf.data.collector import Collector
from acktr_tf.data.trajectory import PolicyStep
from acktr_tf.envs.env_config import resolve_env
from acktr_tf.envs.vector.atari import create_ale_env
from acktr_tf.envs.vector.base import EnvError
from acktr_tf.envs.vector.planning import WorkerPlan
from acktr_tf.envs.vector.sharding import (
    ConcatenatedVectorEnv,
    generate_env_seeds,
    inspect_env,
    open_shards,
)
from acktr_tf.errors import UsageError


def select_zero_actions(index, components):
    zeros = np.zeros((len(components[0]), 1), np.float32)
    return PolicyStep(zeros, zeros, zeros)


select_zero_actions.state_size = 0


def collect_test_trajectory(env_config, worker_count=0, num_envs=3, length=7):
    with open_shards(env_config, num_envs, 1, plan=WorkerPlan(worker_count)) as shards:
        return Collector(
            shards, select_zero_actions, length, generate_env_seeds(0, 0, num_envs)
        ).collect_trajectory(1000)


def resolve_counter(**kwargs):
    return resolve_env("sample_envs:Counter", kwargs)


@pytest.mark.parametrize("ending", ["terminated", "truncated", "both"])
def test_episodes_end_without_a_false_step_and_only_time_limits_keep_a_final_observation(ending):
    trajectory = collect_test_trajectory(resolve_counter(ending=ending), num_envs=1)
    assert trajectory.observations[0].ravel().tolist() == [0, 1, 2, 3, 4, 0, 1, 2]
    assert np.flatnonzero(trajectory.terminated).tolist() == [4] * (ending != "truncated")
    assert np.flatnonzero(trajectory.truncated).tolist() == [4] * (ending == "truncated")
    assert trajectory.episode_statistics == [(0, 5.0, 5, {})]
    final_observations = [
        (*index, final[0].item()) for index, final in trajectory.final_observations.items()
    ]
    assert final_observations == ([(4, 0, 5.0)] if ending == "truncated" else [])


def test_runs_with_neighbouring_seeds_share_no_environment_seed():
    assert not set(generate_env_seeds(0, 0, 32)) & set(generate_env_seeds(1, 0, 32))


@pytest.mark.parametrize(
    ("failure_mode", "worker_count", "error", "message"),
    [
        ("nan observation", 1, EnvError, "Counter-v0 returned NaN.*'count'.*step 3.*1009"),
        ("infinite reward", 0, EnvError, "infinity as its reward"),
        ("invalid shape", 0, EnvError, "'count' that does not fit"),
        ("raise", 1, ZeroDivisionError, "the simulator failed"),
        ("exit", 0, EnvError, r"Counter-v0 raised SystemExit\(0\) in step .*sample_envs.py"),
        ("exit", 1, EnvError, r"Counter-v0 raised SystemExit\(0\) in step .*sample_envs.py"),
        ("missing file", 0, FileNotFoundError, "Counter-v0 raised .* in step .*sample_envs.py"),
        ("sigkill", 1, EnvError, "killed by signal 9"),
    ],
)
def test_failures_reach_the_caller_and_leave_no_process(failure_mode, worker_count, error, message):
    before = psutil.Process().children()
    with pytest.raises(error, match=message):
        collect_test_trajectory(
            resolve_counter(
                failure_mode=failure_mode, failure_step=3, exempt_pid=worker_count and os.getpid()
            ),
            worker_count,
        )
    assert psutil.Process().children() == before


def test_nan_in_a_final_observation_is_found():
    with pytest.raises(EnvError, match="NaN"):
        collect_test_trajectory(resolve_counter(failure_mode="nan observation", failure_step=5))


def run_atari_steps(name, steps, action, step_limit=None):
    with open_shards(resolve_env(name), 2, 2, step_limit) as shards:
        vector_env = ConcatenatedVectorEnv(shards)
        vector_env.reset(np.array([1, 2]))
        history = []
        for t in range(steps):
            vector_env.step_async(np.full(2, action(t)))
            history.append(vector_env.step_wait())
    return history


def test_a_lost_life_ends_the_return_but_not_the_game_and_the_ball_is_served():
    history = run_atari_steps("Breakout", 400, lambda t: 0)
    end, episode = next(
        (t, e) for t, s in enumerate(history) for e in s.episode_statistics if e.env_index == 0
    )
    assert episode.length == end + 1
    assert sum(step.terminated[0] for step in history[: end + 1]) == 5
    assert not any(step.final_observations for step in history)


def test_atari_learns_from_signs_reports_raw_returns_and_bootstraps_at_its_time_limit():
    history = run_atari_steps("SpaceInvaders", 150, lambda t: 1, step_limit=150)
    end, step = next((t, step) for t, step in enumerate(history) if step.episode_statistics)
    env_index, episode_return, *_ = step.episode_statistics[0]
    signs = [step.rewards[env_index] for step in history[: end + 1]]
    assert set(signs) == {0, 1}
    assert episode_return >= 5 * sum(signs)
    final = step.final_observations[env_index][0][0]
    np.testing.assert_array_equal(final[:3], history[end - 1].observations[0][env_index, 1:])


@pytest.mark.parametrize(("name", "sticky"), [("Pong", 0.0), ("ALE/Pong-v5", 0.25)])
def test_frames_are_skipped_once_and_only_v5_is_sticky(name, sticky):
    env = create_ale_env(resolve_env(name), 1)
    frame_numbers = [env.reset(seed=0)[1]["episode_frame_number"].item()]
    frame_numbers += [
        env.step(np.zeros(1, int))[4]["episode_frame_number"].item() for _ in range(3)
    ]
    assert np.diff(frame_numbers).tolist() == [4, 4, 4]

    def record_frames(**options):
        env = create_ale_env(resolve_env(name), 1, **options)
        env.reset(seed=0)
        return [env.step(np.array([2 + step % 2]))[0].copy() for step in range(40)]

    frames = record_frames()
    assert np.array_equal(frames, record_frames(repeat_action_probability=sticky))
    assert not np.array_equal(frames, record_frames(repeat_action_probability=0.25 - sticky))


def test_ids_that_the_script_registers_exist_in_workers(monkeypatch):
    class ScriptEnv(Counter):
        pass

    monkeypatch.setattr(sys.modules["__main__"], "ScriptEnv", ScriptEnv, raising=False)
    spec = EnvSpec("Script-v0", "__main__:ScriptEnv", kwargs={"length": 7})
    monkeypatch.setitem(gym.registry, spec.id, spec)
    trajectory = collect_test_trajectory(
        resolve_env(lambda: gym.make("Script-v0", disable_env_checker=True)),
        worker_count=1,
        num_envs=2,
    )
    assert trajectory.episode_statistics == [(0, 7, 7, {}), (1, 7, 7, {})]


@pytest.mark.parametrize("option", [{"mode": 1}, {"obs_type": "ram"}, {"frameskip": 2}])
def test_a_registered_atari_option_is_not_ignored(option, monkeypatch):
    spec = EnvSpec("Variant-v0", "ale_py.env:AtariEnv", kwargs={"game": "pong"} | option)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with pytest.raises(UsageError, match=f"Variant-v0 sets {option}"):
        inspect_env(resolve_env(spec.id))


@pytest.mark.parametrize(
    ("env", "env_kwargs", "expected"),
    [
        ("Pong", {"max_num_frames_per_episode": 4e3}, (1000, 0)),
        (lambda: gym.make("ALE/Pong-v5"), {}, (None, 0.25)),
        ("CartPole", {"max_episode_steps": 1e3}, (1000, None)),
        (lambda: gym.wrappers.TimeLimit(gym.make("CartPole-v1"), 30), {}, (30, None)),
    ],
)
def test_the_time_limit_and_sticky_actions_are_those_of_the_instance(env, env_kwargs, expected):
    assert inspect_env(resolve_env(env, env_kwargs))[1:3] == expected
