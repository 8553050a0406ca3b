"""Trains acktr_tf with its defaults until a return threshold."""

from typing import Any

import acktr_tf
from experiments.benchmarks.workers.stop_condition import (
    TOTAL_STEPS,
    StopCondition,
    run_threshold_worker,
)


class StopConditionCallback(acktr_tf.Callback):
    """Scores a run by its evaluations if it has any, and otherwise by its training episodes."""

    def __init__(self, condition: StopCondition) -> None:
        self._condition = condition

    def on_update_end(self, trainer: acktr_tf.Trainer, row: dict[str, Any]) -> None:
        if trainer.evaluation:
            self._condition.check_score(row["total_timesteps"], trainer.evaluation.mean)
        elif not trainer.request.config.evaluation:
            self._condition.check_progress(
                row["total_timesteps"], row["episodes"], row["eprewmean"]
            )


def train(condition: StopCondition, steps: int = TOTAL_STEPS, **settings: Any) -> None:
    callbacks = [StopConditionCallback(condition)]
    acktr_tf.train(steps=steps, out="run", progress=False, callbacks=callbacks, **settings)
    condition.record_failure()


if __name__ == "__main__":
    run_threshold_worker(train)
