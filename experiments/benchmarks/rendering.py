"""Prints our rendering speed beside Gymnasium's default, both at 42×42, on one core's time."""

import time
from collections.abc import Callable

import gymnasium as gym
from absl import app, flags

from acktr_tf.envs import gl
from acktr_tf.envs.camera import Camera
from acktr_tf.envs.pixels import FRAME_SIZE
from acktr_tf.results.reports.table import format_rows

_TASKS = flags.DEFINE_list(
    "tasks", ["HalfCheetah-v5", "Walker2d-v5", "Reacher-v5"], "Gymnasium MuJoCo ids."
)
_SECONDS = flags.DEFINE_float("seconds", 1.0, "Processor time for each measurement.", 0.001)


def measure_frame_rate(env: gym.Env, render: Callable[[], object], seconds: float) -> float:
    """Renders after each random step, and counts only the rendering's processor time."""
    env.reset(seed=0)
    env.action_space.seed(0)
    render()  # The first frame compiles shaders.
    elapsed, frames = 0.0, 0
    while elapsed < seconds:
        _, _, terminated, truncated, _ = env.step(env.action_space.sample())
        if terminated or truncated:
            env.reset()
        start = time.process_time()
        render()
        elapsed += time.process_time() - start
        frames += 1
    return frames / elapsed


def main(_: list[str]) -> None:
    gl.choose_backend()
    rows = []
    for task in _TASKS.value:
        with gym.make(task, render_mode="rgb_array", width=FRAME_SIZE, height=FRAME_SIZE) as env:
            camera_rate = measure_frame_rate(env, Camera(env, FRAME_SIZE).frame, _SECONDS.value)
            gymnasium_rate = measure_frame_rate(env, env.render, _SECONDS.value)
        rows.append(
            {
                "Task": task,
                "Frames/s": f"{camera_rate:.0f}",
                "ms/frame": f"{1000 / camera_rate:.2f}",
                "Gymnasium frames/s": f"{gymnasium_rate:.1f}",
                "Speed-up": f"{camera_rate / gymnasium_rate:.0f}x",
            }
        )
    print(format_rows(rows))


if __name__ == "__main__":
    app.run(main)
