import functools
import json
import random
import resource
import subprocess
from unittest import mock

import gymnasium as gym
import imageio_ffmpeg
import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import create_policy, read_files
from sample_envs import Bandit

import acktr_tf
from acktr_tf.envs.env_config import resolve_env
from acktr_tf.errors import UsageError
from acktr_tf.inference import video

TINY = dict(steps=16, num_envs=2, rollout_steps=8, cores=1, progress=False)


def read_frames(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    size = next(reader)["size"]
    return [np.frombuffer(frame, np.uint8).reshape(size[1], size[0], 3) for frame in reader]


def test_a_run_and_its_export_give_the_same_episodes(small_run, tmp_path):
    export = acktr_tf.export(small_run, tmp_path / "export")
    result = acktr_tf.evaluate(small_run, 17, seed=3, max_steps=20, video=tmp_path / "episode.gif")
    assert (len(set(result.returns)), result.lengths, result.truncated) == (17, [20] * 17, 17)
    assert result.mean == pytest.approx(np.mean(result.returns))
    exported = acktr_tf.evaluate(export, 17, seed=3, max_steps=20)
    np.testing.assert_allclose(exported.returns, result.returns, rtol=1e-4)
    assert len(read_frames(tmp_path / "episode.gif")) == 20


def test_an_export_samples_new_actions_and_loads_in_a_session(small_run, tmp_path):
    export = str(acktr_tf.export(small_run, tmp_path, checkpoint="best"))
    observation = np.zeros((1, 3), np.float32)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], export).signature_def

        def run_signature(signature):
            feed = {signature.inputs["observation"].name: observation}
            return session.run(signature.outputs["action"].name, feed)

        mode, samples = (
            run_signature(signatures["serving_default"]),
            [run_signature(signatures["sample"]) for _ in "ab"],
        )
    assert samples[0] != samples[1]
    np.testing.assert_allclose(mode, acktr_tf.load(small_run, "best").act(observation), atol=1e-5)


@pytest.mark.parametrize("env_name", ["Breakout", "Reacher"])
def test_frame_based_runs_train_export_and_record_video(env_name, tmp_path, request):
    pixels = env_name == "Reacher"
    if pixels:
        request.getfixturevalue("needs_gl")
    acktr_tf.train(env_name, pixels=pixels, out=tmp_path / "run", **TINY)
    export = acktr_tf.export(tmp_path / "run", tmp_path / "export")
    asset = json.loads((export / "assets" / "acktr.json").read_text())
    assert env_name in asset["env"]
    assert ("42×42" if pixels else "84×84") in asset["preprocessing"]["frames"]
    result = acktr_tf.evaluate(export, 1, max_steps=30, video=tmp_path / "episode.mp4")
    assert result.truncated == 1
    frames = read_frames(tmp_path / "episode.mp4")
    assert frames[0].shape == ((320, 320, 3) if pixels else (210, 160, 3))
    assert np.abs(frames[0].astype(int) - frames[-1]).max() > 50


def test_invalid_arguments_are_named_and_change_nothing(small_run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    before = read_files(tmp_path) | read_files(small_run)
    for call, message in [
        (lambda: acktr_tf.export(small_run, tmp_path), "something other than an export"),
        (lambda: acktr_tf.export(small_run, small_run), "something other than an export"),
        (lambda: acktr_tf.evaluate(tmp_path), "not a run"),
        (lambda: acktr_tf.evaluate(small_run, 0), "episodes must be"),
        (lambda: acktr_tf.evaluate(small_run, video=tmp_path / "notes.txt"), ".mp4 or .gif"),
        (lambda: acktr_tf.evaluate(small_run, 1, env="CartPole"), "spaces"),
        (lambda: acktr_tf.load(small_run).act([1.0, 2.0]), r"shape \(3,\)"),
        (lambda: acktr_tf.load(small_run).act([1.0, 2.0, np.nan]), "NaN"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()
    assert read_files(tmp_path) | read_files(small_run) == before


def test_the_time_limit_comes_from_env_kwargs_or_max_steps(small_run):
    for max_steps, expected in ((None, 230), (260, 260)):
        arguments = dict(env_kwargs={"max_episode_steps": 230}, max_steps=max_steps)
        result = acktr_tf.evaluate(small_run, 1, **arguments)
        assert (result.lengths, result.max_steps) == ([expected], expected)


def test_evaluation_repeats_bounds_its_instances_and_reports_its_videos_return(small_run, tmp_path):
    open_counts = [0]

    class GlobalNoiseEnv(gym.Wrapper):
        def __init__(self):
            super().__init__(gym.make("Pendulum-v1", max_episode_steps=3, render_mode="rgb_array"))
            self.unwrapped.g = 10 * random.random() + np.random.random()  # noqa: NPY002
            open_counts.append(open_counts[-1] + 1)

        def render(self):
            return np.zeros((5, 7, 3), np.uint8)

        def close(self):
            open_counts.append(open_counts[-1] - 1)

    arguments = dict(env=GlobalNoiseEnv, greedy=True, video=tmp_path / "episode.mp4")
    first, second = (acktr_tf.evaluate(small_run, 9, **arguments) for _ in range(2))
    assert first == second
    assert (max(open_counts), open_counts[-1]) == (4, 0)
    assert (first.video_return, first.video_length) == (pytest.approx(first.returns[0]), 3)
    assert [path.name for path in tmp_path.iterdir()] == ["episode.mp4"]


@pytest.mark.parametrize("name", ["episode.mp4", "episode.gif"])
def test_a_video_that_cannot_be_written_is_an_error_and_keeps_the_earlier_file(name, tmp_path):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(UsageError, match="Cannot write"):
        acktr_tf.evaluate("no run", video=tmp_path / name / name)
    env_config, limits = resolve_env("Pong"), resource.getrlimit(resource.RLIMIT_FSIZE)
    popen = functools.partial(
        subprocess.Popen,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1])),
        restore_signals=False,
    )
    with (
        mock.patch.object(subprocess, "Popen", popen),
        pytest.raises(OSError, match="File too large"),
        video.reserve_file(tmp_path / name) as path,
    ):
        video.record_video(path, env_config, lambda _: np.zeros(1, int), np.zeros(1, int), 20)
    assert read_files(tmp_path) == {tmp_path / name: b"earlier"}


def test_any_dict_key_trains_resumes_and_exports(tmp_path):
    keys = ["class", "θ", "ω", "_goal", "V", "v", "self", "0a", np.int64(3), (1, 2)]
    space = gym.spaces.Dict([(key, gym.spaces.Discrete(2)) for key in keys])
    observations = [dict.fromkeys(keys, value) for value in (0, 1)]
    create_env = functools.partial(Bandit, space, observations, gym.spaces.Discrete(2), [0, 1])
    for steps in (16, 32):
        acktr_tf.train(create_env, out=tmp_path / "run", algo="a2c", **TINY | {"steps": steps})
    export = acktr_tf.export(tmp_path / "run", tmp_path / "export")
    inputs = tf.saved_model.load(export).signatures["serving_default"].structured_input_signature[1]
    expected = "arg_class arg__ arg___1 arg__goal V v_1 arg_self arg_0a observation_3"
    assert set(inputs) == {*expected.split(), "observation__1__2_"}
    assert acktr_tf.evaluate(export, 2, env=create_env).lengths == [1, 1]


def test_a_dict_key_may_be_the_name_of_a_layer(monkeypatch):
    concatenate = functools.partial(keras.layers.Concatenate, name="joined")
    monkeypatch.setattr(keras.layers, "Concatenate", concatenate)
    space = gym.spaces.Dict(joined=gym.spaces.Discrete(2), other=gym.spaces.Discrete(3))
    assert create_policy(space, gym.spaces.Discrete(2)).trunk.output_shape == (None, 64)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("keys", [["hidden"], ["hidden", "other"]])
def test_a_dict_key_may_be_the_name_of_a_custom_networks_layer(keys):
    def build_network(inputs):
        x = inputs["hidden"] + inputs["other"] if len(keys) > 1 else inputs
        return keras.Model(inputs, keras.layers.Dense(5, name="hidden")(x))

    space = gym.spaces.Dict({key: gym.spaces.Box(0, 1, (2,)) for key in keys})
    assert create_policy(space, gym.spaces.Discrete(2), build_network).trunk.output_shape[1] == 5
