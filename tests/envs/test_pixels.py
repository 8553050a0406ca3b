import itertools
import os
import pathlib
import subprocess
import sys

import gymnasium as gym
import hypothesis
import mujoco
import numpy as np
import pytest
from gl_fixture import needs_gl  # noqa: F401
from hypothesis import strategies as st

from acktr_tf.envs import camera, gl
from acktr_tf.envs.camera import Camera
from acktr_tf.envs.pixels import PixelObservation
from acktr_tf.errors import UsageError

requires_gl = pytest.mark.usefixtures("needs_gl")
seeded = hypothesis.settings(derandomize=True, deadline=None, max_examples=20)
pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")

TASKS = (
    *("Ant", "HalfCheetah", "Hopper", "Humanoid", "HumanoidStandup", "InvertedDoublePendulum"),
    *("InvertedPendulum", "Pusher", "Reacher", "Swimmer", "Walker2d"),
)


@pytest.fixture(autouse=True)
def keep_mujoco_log_out_of_the_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def render_pose():
    """Returns a function from a task and the start of its qpos to a frame."""
    cameras = {}

    def render_frame(env_id, *qpos):
        if env_id not in cameras:
            env = gym.make(env_id).unwrapped
            cameras[env_id] = env, Camera(env, 42)
        env, env_camera = cameras[env_id]
        env.data.qpos = env.init_qpos
        env.data.qpos[: len(qpos)] = qpos
        return env_camera.frame().astype(float)

    return render_frame


def compute_channel_excess(frame, channel):
    """Returns, from 0 to 1, how far `channel` exceeds the other channels of each pixel."""
    others = np.delete(frame, channel, axis=-1).max(axis=-1)
    return np.maximum(frame[..., channel] - others, 0) / 255


def compute_reacher_position(weights):
    rows, columns = np.indices(weights.shape) - 20.5
    return (
        np.array([(columns * weights).sum(), -(rows * weights).sum()]) / weights.sum() * 0.47 / 42
    )


def run_python(code):
    """Runs `code` in a process that has not selected an OpenGL backend."""
    gl_variables = ("MUJOCO_GL", "PYOPENGL_PLATFORM")
    environment = {k: v for k, v in os.environ.items() if k not in gl_variables}
    result = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=200
    )
    assert result.returncode == 0, result.stderr
    return result


@requires_gl
def test_observation_is_the_previous_then_the_current_frame():
    with PixelObservation(gym.make("Reacher-v5")) as env:
        observations = [env.reset(seed=0)[0]] + [env.step(np.ones(2))[0] for _ in range(3)]
        np.testing.assert_array_equal(observations[-1][..., 3:], Camera(env, 42).frame())
        after_reset, _ = env.reset()
    assert env.observation_space == gym.spaces.Box(0, 255, (42, 42, 6), np.uint8)
    assert all(observation in env.observation_space for observation in observations)
    for first in observations[0], after_reset:
        np.testing.assert_array_equal(first[..., :3], first[..., 3:])
    for before, after in itertools.pairwise(observations):
        np.testing.assert_array_equal(before[..., 3:], after[..., :3])
        assert (after[..., :3] != after[..., 3:]).any()


@requires_gl
@pytest.mark.parametrize(
    "env_id",
    [f"{name}-v5" for name in TASKS] + [f"{name}-v4" for name in TASKS if name != "Pusher"],
)
def test_every_task_renders_and_keeps_its_physics_and_rewards(env_id):
    with gym.make(env_id) as state_env, PixelObservation(gym.make(env_id)) as wrapped:
        state_env.action_space.seed(0)
        state_env.reset(seed=0)
        first, _ = wrapped.reset(seed=0)
        for _ in range(10):
            action = state_env.action_space.sample()
            last, *outcome, _ = wrapped.step(action)
            assert tuple(outcome) == state_env.step(action)[1:4]
        np.testing.assert_array_equal(state_env.unwrapped.data.qpos, wrapped.unwrapped.data.qpos)
    assert 40 < (first[..., 3:].max(axis=-1) > 150).sum() < 700
    assert (first != last).any()


@requires_gl
def test_interleaved_environments_do_not_affect_each_others_frames():
    def record_frames(cases):
        envs = [PixelObservation(gym.make(env_id)) for env_id, _ in cases]
        frames = [[env.reset(seed=seed)[0] for env, (_, seed) in zip(envs, cases, strict=True)]]
        frames += [[env.step(env.action_space.high)[0] for env in envs] for _ in range(3)]
        for env in envs:
            env.close()
        return np.array(frames)

    cases = [("Reacher-v5", 0), ("HalfCheetah-v5", 0), ("Reacher-v5", 1), ("HalfCheetah-v5", 1)]
    interleaved = record_frames(cases)
    np.testing.assert_array_equal(
        interleaved, np.concatenate([record_frames([case]) for case in cases], axis=1)
    )
    assert len({frame.tobytes() for frame in interleaved[-1]}) == len(cases)


@requires_gl
def test_cameras_share_opengl_until_the_last_one_closes():
    before = len(camera._renderers)
    first, second = (Camera(gym.make("Hopper-v5"), 30) for _ in range(2))
    assert len(camera._renderers) == before + 1
    frame = first.frame()
    first.close()
    first.close()
    np.testing.assert_array_equal(second.frame(), frame)
    with pytest.raises(UsageError, match="closed"):
        first.frame()
    second.close()
    assert len(camera._renderers) == before


@requires_gl
@seeded
@hypothesis.given(st.floats(-3, 3), st.floats(-2, 2), st.floats(0.1, 0.2), st.floats(2.2, 4))
def test_reacher_shows_fingertip_and_target_where_they_are(render_pose, shoulder, elbow, r, offset):
    heading = shoulder + elbow / 2 + offset  # Clear of the arm.
    target = r * np.array([np.cos(heading), np.sin(heading)])
    angles = np.array([shoulder, shoulder + elbow])
    fingertip = np.array([np.cos(angles), np.sin(angles)]) @ [0.1, 0.11]
    frame = render_pose("Reacher-v5", shoulder, elbow, *target)
    red, green = compute_channel_excess(frame, 0), compute_channel_excess(frame, 1)
    assert red.sum() > 20 and green.sum() > 7
    np.testing.assert_allclose(compute_reacher_position(red), target, atol=0.004)
    np.testing.assert_allclose(compute_reacher_position(green), fingertip, atol=0.008)


@requires_gl
def test_reacher_target_shows_under_the_fingertip(render_pose):
    frame = render_pose("Reacher-v5", 0, np.pi / 2, 0.1, 0.11)
    assert compute_channel_excess(frame, 0).sum() > 5 and compute_channel_excess(frame, 1).sum() > 5


@requires_gl
def test_walker_near_leg_never_hides_the_far_one(render_pose):
    thighs = render_pose("Walker2d-v5")[15:23]
    assert (
        compute_channel_excess(thighs, 0).sum() > 8 and compute_channel_excess(thighs, 1).sum() > 4
    )


@requires_gl
@pytest.mark.parametrize(
    ("env_id", "span", "period", "dt"),
    [("HalfCheetah-v5", 2, 1.5, 0.05), ("Walker2d-v5", 1.9, 0.5, 0.008)],
)
@seeded
@hypothesis.given(x=st.floats(-100, 1000), speed=st.floats(-14, 14))
def test_two_frames_give_the_forward_speed(render_pose, env_id, span, period, dt, x, speed):
    angles = 2 * np.pi * np.arange(42) * span / 42 / period
    waves = np.stack([np.cos(angles), -np.sin(angles), np.ones(42)], axis=1)
    frames = [render_pose(env_id, position) for position in (x, x + speed * dt)]
    before, after = (complex(*np.linalg.lstsq(waves, f[-1, :, 0])[0][:2]) for f in frames)
    assert np.angle(after / before) * period / (2 * np.pi) / dt == pytest.approx(speed, abs=0.15)
    assert np.abs(frames[0] - frames[1])[:35].mean() < 0.2  # The camera tracks the body.


@seeded
@hypothesis.given(st.integers(1, 20), st.integers(0, 1000))
def test_downsampling_averages_blocks_and_puts_the_top_row_first(size, seed):
    pixels = np.random.default_rng(seed).integers(256, size=(2 * size, 2 * size, 3), dtype=np.uint8)
    expected = np.floor(pixels.reshape(size, 2, size, 2, 3).mean(axis=(1, 3)))[::-1]
    np.testing.assert_array_equal(camera._downsample_and_flip(pixels), expected)


@requires_gl
def test_a_custom_model_fits_the_frame_and_keeps_its_colours(tmp_path):
    spec = mujoco.MjSpec.from_file(gym.make("Hopper-v5").unwrapped.fullpath)
    spec.body("torso").add_geom(size=[0.3, 0, 0], pos=[0, 0, 3], rgba=[1, 0, 0, 1])
    path = pathlib.Path(tmp_path, "hopper.xml")
    path.write_text(spec.to_xml())
    frame = Camera(gym.make("Hopper-v5", xml_file=str(path)), 320).frame()
    assert frame.shape == (320, 320, 3)
    red = compute_channel_excess(frame.astype(float), 0) > 0.5
    assert red.sum() > 100 and not red[0].any()


def test_other_environments_are_rejected():
    with pytest.raises(UsageError, match="CartPole-v1 is not a MuJoCo task"):
        PixelObservation(gym.make("CartPole-v1"))


def test_the_users_backend_is_kept(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "glfw")
    gl.choose_backend()
    assert os.environ["MUJOCO_GL"] == "glfw"


SELECT_BACKEND = "from acktr_tf.envs import gl; gl.choose_backend()\n"
RENDER = """
import gymnasium
from acktr_tf.envs.pixels import PixelObservation
env = PixelObservation(gymnasium.make("Reacher-v5"))
assert env.reset(seed=0)[0].max() > 200
"""
TENSORFLOW = """
import tensorflow as tf
assert tf.function(tf.square, jit_compile=True)(3.0) == 9
"""
HIDE_LIBRARIES = """
import ctypes, re
load = ctypes.CDLL.__init__
def load_unless_hidden(self, name, *args, **kwargs):
    if re.search("{pattern}", str(name)):
        raise OSError(name)
    load(self, name, *args, **kwargs)
ctypes.CDLL.__init__ = load_unless_hidden
"""


@requires_gl
def test_renders_when_mujoco_was_imported_first_and_exits_quietly_unclosed():
    assert run_python("import mujoco" + RENDER).stderr == ""


@requires_gl
@pytest.mark.parametrize(
    "code", [TENSORFLOW + RENDER, RENDER + TENSORFLOW], ids=["before", "after"]
)
def test_renders_beside_tensorflows_own_llvm(code):
    assert (
        run_python(SELECT_BACKEND + code + "print(env.reset()[0].max() > 200)").stdout == "True\n"
    )


@requires_gl
def test_gymnasiums_own_rendering_is_left_working():
    code = """
other = gymnasium.make("Reacher-v5", render_mode="rgb_array", width=42, height=42)
other.reset(seed=0)
own, ours = other.render(), env.reset(seed=0)[0]
print(own.any(), (other.render() == own).all(), (env.reset(seed=0)[0] == ours).all())
other.close()
"""
    assert run_python(SELECT_BACKEND + RENDER + code).stdout == "True True True\n"


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems come with OpenGL.")
def test_without_opengl_state_tasks_run_and_pixels_give_the_install_command():
    code = """
import gymnasium
from acktr_tf.envs.camera import Camera
from acktr_tf.errors import UsageError
env = gymnasium.make("Reacher-v5")
env.reset()
try:
    Camera(env, 42)
except UsageError as error:
    print(error)
"""
    without_gl = HIDE_LIBRARIES.format(pattern="lib(E?GL|OpenGL|OSMesa)")
    assert "apt-get install libegl1" in run_python(without_gl + SELECT_BACKEND + code).stdout
