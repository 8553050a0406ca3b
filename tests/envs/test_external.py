import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from sample_envs import Corridor, Counter, run_steps

from acktr_tf.envs.env_config import resolve_env
from acktr_tf.envs.vector.base import EnvError
from acktr_tf.envs.vector.sharding import inspect_env
from acktr_tf.errors import UsageError


def create_vector_env(num_envs, mode="NextStep", **kwargs):
    return SyncVectorEnv([functools.partial(Corridor, **kwargs)] * num_envs, autoreset_mode=mode)


def list_transitions(env_config, env_index, **options):
    """Returns one instance's valid steps, each with the observation that it starts from."""
    previous, steps = run_steps(env_config, 24, **options)
    transitions = []
    for step in steps:
        values = [step.rewards, step.terminated, step.truncated]
        final = step.final_observations.get(env_index)
        episodes = [x for x in step.episode_statistics if x.env_index == env_index]
        if step.is_valid is None or step.is_valid[env_index]:
            transitions.append([[x[env_index] for x in (*previous, *values)], final, episodes])
        else:
            assert ([x[env_index] for x in values], final, episodes) == ([0, True, False], None, [])
        previous = step.observations
    return transitions


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("wrappers", [[], [VectorWrapper]])
@pytest.mark.parametrize(
    "kwargs",
    [
        {"mask_source": "info"},
        {"mask_source": "observation"},
        {"mask_source": "method", "ending": "terminated"},
    ],
)
def test_each_autoreset_mode_gives_the_transitions_of_single_instances(mode, wrappers, kwargs):
    options = {"frame_stack": 2, "info_keys": "count"}
    single = resolve_env(Corridor, kwargs, **options)
    vector = resolve_env(create_vector_env(3, mode, **kwargs), wrappers=wrappers, **options)
    assert inspect_env(vector).spaces == inspect_env(single).spaces
    for env_index in range(3):
        actual, expected = list_transitions(vector, env_index), list_transitions(single, env_index)
        assert (len(actual) < 24) == (mode is AutoresetMode.NEXT_STEP and bool(wrappers))
        np.testing.assert_equal(actual, expected[: max(len(actual), 12)])
    assert vector.is_instance and not vector.source.closed


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("wrappers", [[], [VectorWrapper]])
def test_step_limit_truncates_episodes_and_the_next_starts_from_a_reset(mode, wrappers):
    env_config = resolve_env(create_vector_env(3, mode), wrappers=wrappers)
    transitions = list_transitions(env_config, 1, step_limit=3)
    episodes = [episode for *_, episodes in transitions for episode in episodes]
    assert len(episodes) > 4 and max(episode.length for episode in episodes) == 3
    assert all(x.episode_return == sum(range(x.length + 1)) for x in episodes)


@pytest.mark.parametrize("shared_memory", [False, True])
def test_async_vector_env_takes_no_false_step(shared_memory):
    env = gym.vector.AsyncVectorEnv([Corridor] * 2, shared_memory, context="fork")
    actual = list_transitions(resolve_env(env), 0, num_envs=2)
    env.close()
    np.testing.assert_equal(actual[:12], list_transitions(resolve_env(Corridor), 0)[:12])


def test_a_native_vector_env_reports_returns_from_before_its_reward_wrapper():
    wrappers = "gymnasium.wrappers.vector:RecordEpisodeStatistics"
    wrappers += ",gymnasium.wrappers.vector.NormalizeReward"
    env_config = resolve_env(
        lambda num_envs: gym.make_vec("CartPole-v1", num_envs), wrappers=wrappers
    )
    assert inspect_env(env_config).time_limit == 500
    episodes = [x for step in run_steps(env_config, 40)[1] for x in step.episode_statistics]
    assert len(episodes) > 6 and all(x.episode_return == x.length for x in episodes)


def test_num_envs_is_passed_to_a_function_or_else_fixed():
    created = []

    def create_and_record(num_envs):
        created.append(create_vector_env(num_envs))
        return created[-1]

    assert inspect_env(resolve_env(create_and_record)).num_envs is None
    assert len(run_steps(resolve_env(create_and_record), 1, num_envs=5, cores=2)[0][0]) == 5
    assert [(env.num_envs, env.closed) for env in created] == [(1, True), (5, True)]
    for env in (lambda: create_vector_env(4), functools.partial(create_vector_env, num_envs=4)):
        assert inspect_env(resolve_env(env)).num_envs == 4
    with pytest.raises(UsageError, match="num_envs is 3, but VectorEnv SyncVectorEnv has 4"):
        run_steps(resolve_env(create_vector_env(4)), 1)


@pytest.mark.parametrize(
    ("failure_mode", "message"),
    [("nan observation", "NaN as its component 'count'"), ("infinite reward", "as its reward")],
)
def test_invalid_values_are_named(failure_mode, message):
    env = SyncVectorEnv([lambda: Counter(failure_mode=failure_mode, failure_step=2)] * 3)
    with pytest.raises(EnvError, match=message):
        run_steps(resolve_env(env), 2)


def test_a_wrapper_for_single_instances_is_rejected():
    with pytest.raises(UsageError, match=r"takes a single.*gymnasium\.wrappers\.vector"):
        inspect_env(resolve_env(create_vector_env(2), wrappers="FlattenObservation"))
