"""Times environments or their renderer without an agent, in one process per core."""

import itertools
import multiprocessing
import time
from typing import Any

from acktr_tf.envs.env_config import resolve_env
from acktr_tf.envs.vector.sharding import count_available_cores
from experiments.benchmarks.workers.timer import UpdateTimer, run_worker


def run_step_loop(env_id: str, count: Any) -> None:
    env = resolve_env(env_id).create_env()
    env.reset(seed=0)
    for action in itertools.cycle([env.action_space.sample() for _ in range(1000)]):
        if any(env.step(action)[2:4]):
            env.reset()
        count.value += 1


def run_render_loop(env_id: str, count: Any) -> None:
    env = resolve_env(env_id).create_env()
    from acktr_tf.envs.camera import Camera
    from acktr_tf.envs.pixels import FRAME_SIZE

    camera = Camera(env, FRAME_SIZE)
    env.reset(seed=0)
    while True:
        camera.frame()
        count.value += 1


def train(timer: UpdateTimer, env: str, pixels: bool = False, processes: int | None = None) -> None:
    work = run_render_loop if pixels else run_step_loop
    counts = [multiprocessing.RawValue("q") for _ in range(processes or count_available_cores())]
    children = [multiprocessing.Process(target=work, args=(env, c), daemon=True) for c in counts]
    for child in children:
        child.start()
    while all(child.is_alive() for child in children):
        time.sleep(0.2)
        if all(count.value for count in counts):
            timer.record_update(sum(count.value for count in counts))


if __name__ == "__main__":
    run_worker(train)
