"""A job's real entry point with a stub for `train`, which would take seconds to start.

Each call adds a line to `seed<N>.calls` as it starts and as it ends. The file `seed<N>.mode` holds
its failure mode: raise, sigkill or hang.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

import acktr_tf
from acktr_tf.errors import TrainingError
from acktr_tf.suites import process

COMMAND = [sys.executable, __file__]


def read_calls(directory):
    path = directory.with_suffix(".calls")
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def set_failure_mode(directory, failure_mode):
    directory.parent.mkdir(parents=True, exist_ok=True)
    directory.with_suffix(".mode").write_text(failure_mode)


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition is false after {timeout} s."
        time.sleep(0.05)
    return result


def _train_stub(out, cores, **arguments):
    def log_event(event):
        with Path(out).with_suffix(".calls").open("a") as file:
            call = dict(event=event, pid=os.getpid(), cores=cores, time=time.time(), **arguments)
            print(json.dumps(call), file=file)

    def save_and_stop(*_):
        time.sleep(0.3)
        log_event("saved")
        sys.exit(128 + signal.SIGTERM)

    signal.signal(signal.SIGTERM, save_and_stop)
    path = Path(out).with_suffix(".mode")
    failure_mode = path.read_text() if path.exists() else ""
    log_event("start")
    if failure_mode == "raise":
        raise TrainingError("Training diverged.")
    if failure_mode == "sigkill":
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(600 if failure_mode == "hang" else 0.3)
    log_event("end")


if __name__ == "__main__":
    acktr_tf.train = _train_stub
    process.main()
