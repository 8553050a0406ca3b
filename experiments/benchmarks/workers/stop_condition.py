"""The stop condition that all time-to-threshold workers share."""

import json
import sys
import time
from pathlib import Path
from typing import Callable, Optional

from experiments.benchmarks.workers.timer import RESULT_FILE

TOTAL_STEPS = 10**6


class StopCondition:
    """Exits at the return `threshold`, `timeout` seconds after `start_time`, or at TOTAL_STEPS."""

    def __init__(self, start_time: float, timeout: float, threshold: float) -> None:
        self._start_time, self._timeout, self._threshold = start_time, timeout, threshold
        self._steps = 0
        self._score: Optional[float] = None

    def check_progress(self, steps: int, episodes: int, score: Optional[float]) -> None:
        """Checks the `score` of the last 100 training episodes, once there are that many."""
        self.check_score(steps, score, episodes >= 100)

    def check_score(self, steps: int, score: Optional[float], is_valid: bool = True) -> None:
        """Writes the result and exits if `steps` and `score` meet the condition."""
        self._steps, self._score = steps, score
        if is_valid and score is not None and score >= self._threshold:
            self._write_result_and_exit(reached=True)
        if time.time() - self._start_time >= self._timeout or steps >= TOTAL_STEPS:
            self.record_failure()

    def record_failure(self) -> None:
        self._write_result_and_exit(reached=False)

    def _write_result_and_exit(self, reached: bool) -> None:
        seconds = time.time() - self._start_time
        result = {
            "reached": reached,
            "seconds": seconds,
            "steps": self._steps,
            "score": self._score,
        }
        Path(RESULT_FILE).write_text(json.dumps(result))
        sys.exit(0)


def run_threshold_worker(train: Callable[..., None]) -> None:
    """Calls `train(condition, **options)` with the two JSON objects in `sys.argv`."""
    train(StopCondition(**json.loads(sys.argv[1])), **json.loads(sys.argv[2]))
