"""Times acktr_tf through its public interface, with its logs and checkpoints on."""

import functools
import time
from collections.abc import Callable
from typing import Any

import acktr_tf
from experiments.benchmarks.workers.timer import UNREACHABLE_STEPS, UpdateTimer, run_worker


def instrument_phases(timer: UpdateTimer) -> None:
    """Adds the time spent in each phase's methods, on any thread, to `timer`."""
    from acktr_tf.agents import acktr, action_sampler, base, learner, trpo
    from acktr_tf.envs.vector import atari, subprocess, sync

    def wrap_with_timer(phase: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def wrapper(*arguments: Any) -> Any:
            start = time.perf_counter()
            try:
                return method(*arguments)
            finally:
                timer.add_phase_time(phase, time.perf_counter() - start)

        return wrapper

    groups = (atari.AleVectorEnv, sync.SyncVectorEnv, subprocess.SubprocessVectorEnv)
    phases: dict[str, list[tuple[type, str]]] = {
        "environment": [(group, name) for group in groups for name in ("step_async", "step_wait")],
        "acting": [(action_sampler.ActionSampler, "__call__")],
        "gradient": [
            (cls, "apply_gradients") for cls in (learner.GradientLearner, trpo.TrpoLearner)
        ],
        "statistics": [
            (acktr.KfacLearner, name) for name in ("update_factors", "update_inverses_if_due")
        ],
        "waiting": [(base.Agent, "wait_for_background_update")],
    }
    for phase, methods in phases.items():
        for owner, name in methods:
            setattr(owner, name, wrap_with_timer(phase, getattr(owner, name)))


def train(timer: UpdateTimer, env: str, **settings: Any) -> None:
    def record_update(row: dict[str, Any]) -> None:
        # Only now, since loading TensorFlow before `train` does would change its start-up.
        if row["nupdates"] == 1:
            instrument_phases(timer)
        timer.record_update(row["total_timesteps"])

    acktr_tf.train(
        env, steps=UNREACHABLE_STEPS, out="run", progress=False, callback=record_update, **settings
    )


if __name__ == "__main__":
    run_worker(train)
