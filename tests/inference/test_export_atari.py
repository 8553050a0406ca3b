"""An Atari export's preprocessing, against the environment that training uses."""

import contextlib
import re

import numpy as np
import pytest
from helpers import TESTS

from acktr_tf.envs.env_config import resolve_env
from acktr_tf.envs.vector.atari import AleVectorEnv, create_ale_env
from acktr_tf.inference.export_metadata import build_export_metadata


def describe_preprocessing(env_config, env, /, **entries):
    metadata = env_config.to_metadata() | {"family": "atari", "spaces": env.spaces.to_json()}
    return build_export_metadata(metadata | entries, False)["preprocessing"]


def load_documented_function():
    page, namespace = (TESTS.parent / "docs/exporting.md").read_text(), {}
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(next(block for block in blocks if "def play_game" in block), namespace)
    return namespace["play_game"]


@pytest.mark.parametrize(
    ("game", "options"),
    [
        ("Breakout", {}),
        ("Breakout", {"kwargs": {"full_action_space": True}, "frame_stack": 2}),
        ("MsPacman", {}),  # Has no FIRE.
    ],
)
def test_the_documented_game_has_our_observations_and_return(game, options):
    env_config, rng = resolve_env(game, **options), np.random.default_rng(0)
    env, steps = AleVectorEnv(env_config, 1, 1), []
    preprocessing = describe_preprocessing(env_config, env)
    first_observations = env.reset(np.array([3]))
    # The two draw the length of the start from different generators.
    preprocessing["reset_frames"] = [int(env._info["episode_frame_number"][0])] * 2

    def select_action(observation):
        (expected,) = steps[-1].observations if steps else first_observations
        np.testing.assert_array_equal(observation, expected[0], f"step {len(steps)}")
        action = rng.integers(len(preprocessing["action_meanings"]))
        env.step_async(np.array([action]))
        steps.append(env.step_wait())
        return action

    with contextlib.closing(env):
        episode_return = load_documented_function()(preprocessing, select_action)
    assert episode_return == steps[-1].episode_statistics[0].episode_return
    assert sum(step.terminated[0] for step in steps) >= 3


def test_reset_frames_is_the_range_that_ale_py_draws_from():
    env_config = resolve_env("Freeway")
    env = create_ale_env(env_config, 1, num_threads=1)
    env.reset(seed=0)
    frame_counts = [env.reset()[1]["episode_frame_number"][0] for _ in range(150)]
    preprocessing = describe_preprocessing(env_config, AleVectorEnv(env_config, 1, 1))
    assert preprocessing["reset_frames"] == [min(frame_counts), max(frame_counts)]


def test_sticky_actions_are_stated_also_for_a_run_that_did_not_store_them():
    env_config = resolve_env("ALE/Breakout-v5")
    env = AleVectorEnv(env_config, 1, 1)
    name = "repeat_action_probability"
    for entries, expected in [
        ({"sticky_actions": 0.5}, 0.5),
        ({}, 0.25),
        ({"env_kwargs": {name: 0.1}}, 0.1),
        ({"withheld_env_kwargs": [name]}, None),
    ]:
        preprocessing = describe_preprocessing(env_config, env, **entries)
        assert preprocessing[name] == expected
    assert preprocessing["action_meanings"] == ["NOOP", "FIRE", "RIGHT", "LEFT"]
    assert describe_preprocessing(env_config, env, env="absent:Game-v0")["game"] is None
