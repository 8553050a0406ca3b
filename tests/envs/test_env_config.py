import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from acktr_tf.envs.env_config import resolve_env
from acktr_tf.envs.spaces import Spaces
from acktr_tf.errors import UsageError


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("Hopper", "Hopper-v5"),
        (" halfcheetah-V4 ", "HalfCheetah-v4"),
        ("Breakout", "BreakoutNoFrameskip-v4"),
        ("space_invaders", "SpaceInvadersNoFrameskip-v4"),
        ("Surround", "SurroundNoFrameskip-v4"),
        ("ALE/Pong-v5", "ALE/Pong-v5"),
        ("sample_envs:Counter", "sample_envs:Counter-v0"),
    ],
)
def test_names_resolve(argument, expected):
    assert resolve_env(argument).name == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Hoper"], "Did you mean Hopper-v5"),
        (["Brekout"], "Did you mean BreakoutNoFrameskip-v4"),
        (["no_such_module:Thing-v0"], "Cannot import 'no_such_module'"),
        (["CartPole", {"colour": 1}], "colour.*env_kwargs"),
        (["Pong", {}, True], "pixels is for MuJoCo"),
        ([lambda: 3], "not a gymnasium.Env"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        resolve_env(*arguments).create_env()


def test_mujoco_leaves_no_log_in_the_working_directory(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    resolve_env("HalfCheetah").create_env().close()
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("shape", "dtype", "axis"),
    [
        ((84, 84, 4), np.uint8, 0),
        ((4, 84, 84), np.uint8, 1),
        ((3, 20, 50), np.float32, 1),
        ((16, 10, 10), np.uint8, 1),
        ((4, 42, 42, 3), np.uint8, 1),
        ((12, 9), np.uint8, 0),
        ((12, 9), np.float32, None),
        ((4, 4, 3), np.uint8, None),
        ((128,), np.uint8, None),
    ],
)
def test_images_are_recognised(shape, dtype, axis):
    (spec,) = Spaces.describe(spaces.Box(0, 1, shape, dtype), spaces.Discrete(2)).observations
    assert (spec.image_axis if spec.kind == "image" else None) == axis


def test_spaces_survive_strict_json():
    nested = spaces.Dict({"arm/joints": spaces.Tuple([spaces.Discrete(3), spaces.Box(0, np.inf)])})
    described = Spaces.describe(nested, spaces.Box(-np.inf, 0.1, (2,), np.float64))
    assert [spec.name for spec in described.observations] == ["arm_joints_0", "arm_joints_1"]
    assert (
        Spaces.from_json(json.loads(json.dumps(described.to_json(), allow_nan=False))) == described
    )


def test_mujoco_runs_without_its_profiler_and_with_the_same_results_and_callbacks():
    def run_steps(env):
        env.reset(seed=0)
        return [env.step(np.full(3, 0.1))[:2] for _ in range(5)], env.unwrapped.data.timer[0]

    env_config, calls = resolve_env("Hopper"), []
    env_config.create_env()
    import mujoco

    from acktr_tf.envs import physics

    mujoco.set_mjcb_time(None)
    expected, timer = run_steps(gym.make(env_config.name))
    assert timer.duration > 0
    env = env_config.create_env()
    mujoco.set_mjcb_control(lambda model, data: calls.append(data.time))
    try:
        physics.stop_profiling()
        actual, timer = run_steps(env)
    finally:
        mujoco.set_mjcb_control(None)
    np.testing.assert_equal(actual, expected)
    assert calls and timer.duration == 0


def test_an_unsupported_space_is_named():
    with pytest.raises(UsageError, match="Text"):
        Spaces.describe(spaces.Text(5), spaces.Discrete(2))


def test_importing_a_policy_does_not_import_the_emulator():
    code = "import sys, acktr_tf.policies.policy; assert 'ale_py' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
