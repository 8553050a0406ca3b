"""The timer that all speed workers share."""

import json
import resource
import sys
import time
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional, Tuple

# No case reaches this step count, so none decays its step size or ends while timed.
UNREACHABLE_STEPS = 10**9
RESULT_FILE = "result.json"
WARM_UP_UPDATES = 3
WARM_UP_SECONDS = 2.0


class UpdateTimer:
    """Times whole updates after a warm-up, writes the result and ends the program."""

    def __init__(self, seconds: float, clock: Callable[[], float] = time.perf_counter) -> None:
        self._seconds = seconds
        self._clock = clock
        self._updates = 0
        self._first_update_time = 0.0
        self._start: Optional[Tuple[int, float]] = None
        self._phase_times: List[Tuple[str, float]] = []

    def add_phase_time(self, phase: str, seconds: float) -> None:
        """Adds `seconds` to `phase` if the warm-up is over. Thread-safe."""
        if self._start is not None:
            self._phase_times.append((phase, seconds))

    def record_update(self, steps: int) -> None:
        """Call once per update, always at the same point, with the cumulative agent `steps`."""
        now = self._clock()
        self._updates += 1
        if self._updates == 1:
            self._first_update_time = now
        if self._start is None:
            if (
                self._updates >= WARM_UP_UPDATES
                and now - self._first_update_time >= WARM_UP_SECONDS
            ):
                self._start = (steps, now)
        elif now - self._start[1] >= self._seconds:
            _write_result_and_exit(steps - self._start[0], now - self._start[1], self._phase_times)


def _write_result_and_exit(
    steps: int, seconds: float, phase_times: List[Tuple[str, float]]
) -> None:
    phases = {
        phase: sum(s for name, s in phase_times if name == phase) for phase in dict(phase_times)
    }
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    result = {"steps": int(steps), "seconds": seconds, "peak_bytes": peak, "phases": phases}
    Path(RESULT_FILE).write_text(json.dumps(result))
    sys.exit(0)


def run_worker(train: Callable[..., None]) -> None:
    """Calls `train(timer, **options)` with the seconds and the JSON options in `sys.argv`."""
    options: Dict[str, Any] = json.loads(sys.argv[2])
    train(UpdateTimer(float(sys.argv[1])), **options)
