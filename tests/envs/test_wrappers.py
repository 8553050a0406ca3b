import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from sample_envs import Bandit, Corridor, run_steps

from acktr_tf.envs.env_config import resolve_env
from acktr_tf.envs.spaces import Spaces
from acktr_tf.envs.validation import validate_observation
from acktr_tf.envs.vector.base import EnvError
from acktr_tf.envs.vector.sharding import inspect_env
from acktr_tf.errors import UsageError

STORED = ["gymnasium.wrappers:FlattenObservation", "gymnasium.wrappers:TimeAwareObservation"]


@pytest.mark.parametrize(
    "wrappers",
    [
        " FlattenObservation, gymnasium.wrappers.TimeAwareObservation,",
        ["FlattenObservation", {"gymnasium.wrappers:TimeAwareObservation": None}],
        json.dumps(STORED),
    ],
)
def test_each_form_of_wrappers_is_stored_alike(wrappers):
    env_config = resolve_env("FrozenLake", wrappers=wrappers, info_keys="a, b,a")
    assert env_config.to_metadata() == {
        "env": "FrozenLake-v1",
        "env_kwargs": {},
        "pixels": False,
        "wrappers": STORED,
        "frame_stack": 1,
        "info_keys": ["a", "b"],
    }
    assert inspect_env(env_config).spaces.observations[0].shape == [17]


def test_wrappers_take_arguments_and_functions_change_the_fingerprint():
    def resolve_scaled(scale):
        def scale_reward(env):
            return gym.wrappers.TransformReward(env, lambda reward: scale * reward)

        return resolve_env("CartPole", wrappers=[{"ClipReward": {"max_reward": 0.5}}, scale_reward])

    assert run_steps(resolve_scaled(4), 1)[1][0].rewards.tolist() == [2, 2, 2]
    assert resolve_scaled(4).to_metadata()["wrappers"] == [
        {"gymnasium.wrappers:ClipReward": {"max_reward": 0.5}},
        "function scale_reward",
    ]
    assert resolve_scaled(4).fingerprint == resolve_scaled(4).fingerprint
    assert resolve_scaled(4).fingerprint != resolve_scaled(5).fingerprint


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPole", {"wrappers": "FlatenObservation"}, "Did you mean FlattenObservation"),
        ("CartPole", {"wrappers": "no_such.module.Name"}, "Cannot import 'no_such.module'"),
        ("CartPole", {"wrappers": [{"TimeLimit": None, "steps": 1}]}, "Each of wrappers must"),
        ("CartPole", {"wrappers": "[{"}, "not valid JSON"),
        ("CartPole", {"wrappers": "TimeLimit"}, "TimeLimit.*max_episode_steps.*Give its arguments"),
        ("CartPole", {"wrappers": [lambda env: None]}, "returned a NoneType"),
        ("CartPole", {"frame_stack": 0}, "frame_stack must be from 1"),
        ("CartPole", {"info_keys": [1]}, "info_keys must be a list of names"),
        ("Pong", {"wrappers": "ClipReward"}, "ClipReward.*cannot apply.*Pass a function"),
        (lambda: Bandit(spaces.Text(2), [], spaces.Discrete(2), []), {}, "Text.*--wrappers"),
    ],
)
def test_invalid_arguments_are_named(env, options, message):
    with pytest.raises(UsageError, match=message):
        inspect_env(resolve_env(env, **options))


def test_a_function_is_found_by_name_even_if_it_resembles_an_id(monkeypatch):
    monkeypatch.setattr("sample_envs.hopper", lambda: Corridor(), raising=False)
    for name in ("sample_envs:hopper", "sample_envs:Corridor"):
        env_config = resolve_env(name)
        assert (env_config.name, type(env_config.create_env())) == (name, Corridor)


@pytest.mark.parametrize("env", ["CartPole", "Blackjack-v1", "FrozenLake", "DictCorridor"])
def test_frame_stack_equals_gymnasiums_wrapper(env, monkeypatch):
    spec = EnvSpec("DictCorridor-v0", Corridor, kwargs={"mask_source": "observation"})
    monkeypatch.setitem(gym.registry, spec.id, spec)
    stacked = resolve_env(env, {"max_episode_steps": 4}, frame_stack=3, action_masks=False)
    wrappers = {"FrameStackObservation": {"stack_size": 3}}
    wrapped = resolve_env(env, {"max_episode_steps": 4}, wrappers=wrappers, action_masks=False)
    np.testing.assert_equal(run_steps(stacked, 10), run_steps(wrapped, 10))
    described = inspect_env(stacked).spaces
    assert described == inspect_env(wrapped).spaces
    assert validate_observation(described.observations, wrapped.create_env().reset()[0])[1]


@pytest.mark.parametrize(
    ("shape", "axis"), [((10, 10, 3), 1), ((3, 9, 9), 2), ((2, 9, 9, 3), 2), ((128,), None)]
)
def test_stacking_does_not_change_what_is_an_image(shape, axis):
    described = Spaces.describe(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2))
    (spec,) = described.stack_frames(16).observations
    assert (spec.shape, spec.image_axis if spec.kind == "image" else None) == ([16, *shape], axis)


@pytest.mark.parametrize(("frame_stack", "expected"), [(None, 4), (1, 1), (2, 2)])
def test_frame_stack_replaces_ataris_own(frame_stack, expected):
    first, _ = run_steps(resolve_env("Pong", frame_stack=frame_stack), 0, num_envs=1)
    assert first[0].shape == (1, expected, 84, 84)


def test_episodes_report_numbers_from_their_last_info():
    _, steps = run_steps(resolve_env(Corridor, info_keys=["count", "absent"]), 10)
    episodes = [episode for step in steps for episode in step.episode_statistics]
    assert {episode.info["is_success"] for episode in episodes} == {0, 1}
    assert all(x.info == {"is_success": x.length > 2, "count": x.length} for x in episodes)
    with pytest.raises(EnvError, match=r"'text' as info\['label'\]: expected a number"):
        run_steps(resolve_env(Corridor, info_keys="label"), 5)
