"""Records a video of one episode."""

import contextlib
import dataclasses
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np

from acktr_tf.envs.env_config import EnvConfig, is_vector_env
from acktr_tf.envs.fingerprint import ignore_mutations
from acktr_tf.envs.vector import atari
from acktr_tf.envs.vector.base import EpisodeStatistics, Observations, attribute_errors
from acktr_tf.envs.vector.frame_stack import stack_frames
from acktr_tf.envs.vector.sync import SyncVectorEnv
from acktr_tf.errors import UsageError

ActionFunction = Callable[[Observations], np.ndarray]
WriteFrame = Callable[[np.ndarray], None]

_ENCODINGS = {
    # H.264 needs an even width and height.
    ".mp4": "-vcodec libx264 -pix_fmt yuv420p -crf 25 -vf pad=ceil(iw/2)*2:ceil(ih/2)*2",
    ".gif": "-vcodec gif -pix_fmt rgb8",
}
_MUJOCO_SIZE = 320


@contextlib.contextmanager
def reserve_file(path: Path) -> Iterator[Path]:
    """Checks that `path` is writable, and yields a temporary path that replaces it on success."""
    if path.suffix.lower() not in _ENCODINGS:
        raise UsageError(f"video must end in {' or '.join(_ENCODINGS)}, not {path.name!r}.")
    target = path.expanduser().resolve()
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise UsageError(f"Cannot write the video {path}: it is not a writable file.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        directory = tempfile.TemporaryDirectory(".partial", ".video.", target.parent)
    except OSError as error:
        raise UsageError(f"Cannot write the video {path}: {error.strerror}.") from None
    with directory:
        yield (temporary_path := Path(directory.name, path.name))
        temporary_path.replace(target)


def record_video(
    path: Path,
    env_config: EnvConfig,
    select_actions: ActionFunction,
    seeds: np.ndarray,
    step_limit: int | None,
) -> EpisodeStatistics:
    record_episode = _record_atari if env_config.is_atari else _record_gymnasium
    with ignore_mutations(*env_config.functions):
        return record_episode(path, env_config, select_actions, seeds, step_limit)


def _record_atari(
    path: Path,
    env_config: EnvConfig,
    select_actions: ActionFunction,
    seeds: np.ndarray,
    step_limit: int | None,
) -> EpisodeStatistics:
    actions, episodes = [], list[EpisodeStatistics]()
    with contextlib.closing(atari.AleVectorEnv(env_config, 1, 1, step_limit)) as vector_env:
        observations = vector_env.reset(seeds)
        while not episodes:
            vector_env.step_async(select_actions(observations))
            actions.append(vector_env.last_actions)
            step = vector_env.step_wait()
            observations, episodes = step.observations, step.episode_statistics
    # The agent's emulator returns small greyscale frames. A second one repeats the game in RGB.
    rgb_options = dict(grayscale=False, img_height=210, img_width=160, stack_num=1)
    with contextlib.closing(
        atari.create_ale_env(env_config, 1, **rgb_options, **vector_env.options)
    ) as render_env:
        frames = render_env.reset(seed=seeds)[0]
        with _open_encoder(path, frames[0, 0], fps=15) as write_frame:
            for action in actions[:-1]:
                write_frame(render_env.step(action)[0][0, 0])
    return episodes[0]


def _record_gymnasium(
    path: Path,
    env_config: EnvConfig,
    select_actions: ActionFunction,
    seeds: np.ndarray,
    step_limit: int | None,
) -> EpisodeStatistics:
    if isinstance(env_config.source, gym.envs.registration.EnvSpec) and not env_config.is_mujoco:
        env_config = dataclasses.replace(
            env_config, kwargs=env_config.kwargs | {"render_mode": "rgb_array"}
        )
    with attribute_errors(env_config.name):
        env = env_config.create_env()
    if is_vector_env(env):
        if not env_config.is_instance:
            env.close()
        raise UsageError(
            f"{env_config.name} is a VectorEnv. For a video, pass a single one as env."
        )
    frames = SyncVectorEnv(env_config, 1, step_limit, env)
    with contextlib.closing(stack_frames(frames, env_config.frame_stack)) as vector_env:
        observations = vector_env.reset(seeds)
        fps = env.metadata.get("render_fps") or 30
        with _open_renderer(env) as renderer:
            render_frame = attribute_errors(env_config.name)(renderer)
            with _open_encoder(path, render_frame(), fps) as write_frame:
                while True:
                    vector_env.step_async(select_actions(observations))
                    step = vector_env.step_wait()
                    if step.episode_statistics:
                        return step.episode_statistics[0]
                    observations = step.observations
                    write_frame(render_frame())


@contextlib.contextmanager
def _open_encoder(path: Path, first_frame: np.ndarray, fps: float) -> Iterator[WriteFrame]:
    """Runs ffmpeg directly, since `imageio_ffmpeg.write_frames` ignores its exit status."""
    shape = (*np.shape(first_frame), 0, 0)[:2]
    options = f"-loglevel error -xerror -f rawvideo -pix_fmt rgb24 -s {shape[1]}x{shape[0]} "
    options += f"-r {fps} -i - {_ENCODINGS[path.suffix.lower()]}"
    command = [imageio_ffmpeg.get_ffmpeg_exe(), *options.split(), str(path)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE)

    def write_frame(frame: np.ndarray) -> None:
        frame = np.asarray(frame)
        if (frame.shape, frame.dtype) != ((*shape, 3), np.uint8):
            raise UsageError(
                f"render returned {frame.dtype} of shape {frame.shape}: expected uint8 of shape "
                "(height, width, 3), the same at every step."
            )
        assert process.stdin
        # If ffmpeg has failed, its exit status is reported below.
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(frame.tobytes())

    try:
        write_frame(first_frame)
        yield write_frame
    finally:
        message = process.communicate()[1].decode(errors="replace").strip()
    # At this log level every message is an error, also one that leaves the exit status 0.
    if process.returncode or message:
        cause = message.splitlines()[-1] if message else f"exit status {process.returncode}"
        raise OSError(f"ffmpeg could not write the video {path.name}: {cause}")


@contextlib.contextmanager
def _open_renderer(env: gym.Env) -> Iterator[Callable[[], np.ndarray]]:
    from gymnasium.envs.mujoco import MujocoEnv

    from acktr_tf.envs.camera import Camera

    if isinstance(env.unwrapped, MujocoEnv):
        with contextlib.closing(Camera(env, _MUJOCO_SIZE)) as camera:
            yield camera.frame
    elif env.render_mode == "rgb_array":
        yield env.render  # type: ignore[misc]
    else:
        raise UsageError('For a video, the environment needs render_mode="rgb_array".')
