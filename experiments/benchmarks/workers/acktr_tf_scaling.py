"""Times acktr_tf on a number of cores, and the parts of its main thread that run serially."""

import json
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

import acktr_tf
from experiments.benchmarks.workers.timer import (
    RESULT_FILE,
    UNREACHABLE_STEPS,
    UpdateTimer,
    run_worker,
)


def instrument_serial_phases(timer: UpdateTimer) -> None:
    """`exchange` is a rollout's processor time, apart from acting and from stepping instances."""
    from acktr_tf.agents.acktr import ACKTR
    from acktr_tf.agents.action_sampler import ActionSampler
    from acktr_tf.data.collector import Collector
    from acktr_tf.envs.vector.sync import SyncVectorEnv

    def add_timer(
        owner: type, name: str, phase: str, clock: Callable[[], float], sign: int = 1
    ) -> None:
        method = getattr(owner, name)

        def call_with_timer(*arguments: Any) -> Any:
            start = clock()
            result = method(*arguments)
            if threading.current_thread() is threading.main_thread():
                timer.add_phase_time(phase, sign * (clock() - start))
            return result

        setattr(owner, name, call_with_timer)

    add_timer(ACKTR, "update", "update", time.perf_counter)
    add_timer(ActionSampler, "__call__", "acting", time.perf_counter)
    add_timer(Collector, "collect_trajectory", "exchange", time.thread_time)
    add_timer(ActionSampler, "__call__", "exchange", time.thread_time, -1)
    add_timer(SyncVectorEnv, "step_wait", "exchange", time.thread_time, -1)


def train(timer: UpdateTimer, env: str, cores: int, **settings: Any) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    details = {}

    def record_update(row: dict[str, Any]) -> None:
        if row["nupdates"] == 1:
            instrument_serial_phases(timer)
            details["workers"] = len(psutil.Process().children())
            details["num_envs"] = json.loads(Path("run/config.json").read_text())["num_envs"]
        timer.record_update(row["total_timesteps"])

    settings |= {"cores": cores, "progress": False, "callback": record_update}
    try:
        acktr_tf.train(env, steps=UNREACHABLE_STEPS, out="run", **settings)
    except SystemExit:  # The timer has written its result.
        result = Path(RESULT_FILE)
        result.write_text(json.dumps(json.loads(result.read_text()) | details))


if __name__ == "__main__":
    run_worker(train)
