"""Runs a worker process and monitors the memory of its process tree."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from acktr_tf.errors import AcktrError
from experiments.benchmarks.workers.timer import RESULT_FILE

ROOT = Path(__file__).resolve().parents[2]
# Reading a process's memory walks its page tables, on a core that the worker could be using.
MONITORING_CPU_FRACTION = 0.005


def build_worker_command(python: Path | str, worker: str, *arguments: str) -> list[str]:
    """Returns the command that runs the module `worker` with `arguments` in `python`."""
    return [str(python), "-m", f"experiments.benchmarks.workers.{worker}", *arguments]


def run_monitored(command: Sequence[str], directory: Path, result: Path, timeout: float) -> int:
    """Runs `command` in `directory`, where it must write `result` within `timeout` seconds.

    Returns the peak memory of its process tree in bytes.
    """
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "CUDA_VISIBLE_DEVICES": "",
        # PyTorch's idle threads would otherwise spin while its environments step.
        "OMP_WAIT_POLICY": "PASSIVE",
    }
    # Importing TensorFlow 2 sets this, and a peer's TensorFlow 1 would then run eagerly.
    environment.pop("TF2_BEHAVIOR", None)
    log, deadline = directory / "output.log", time.monotonic() + timeout
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=directory, env=environment, stdout=output, stderr=subprocess.STDOUT
        )
    root, peak = psutil.Process(process.pid), 0
    tree = {root}
    try:
        while process.poll() is None and time.monotonic() < deadline:
            started = time.process_time()
            tree.update(root.children(recursive=True))
            peak = max(peak, sum(map(_get_proportional_bytes, tree)))
            pause = max(0.2, (time.process_time() - started) / MONITORING_CPU_FRACTION)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(min(pause, deadline - time.monotonic()))
        status = process.poll()
    finally:
        # An orphaned child process would slow the next case.
        for member in tree:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()
    if not result.exists():
        cause = f"within {timeout:g} s" if status is None else f"and exited with status {status}"
        tail = log.read_text(errors="replace").splitlines()[-10:]
        raise AcktrError("\n".join([f"The worker gave no result {cause}. Its last lines:", *tail]))
    return peak


def run_worker_process(command: Sequence[str], timeout: float) -> tuple[dict[str, Any], int]:
    """Runs `command` for up to `timeout` seconds. Returns its JSON result and peak bytes."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, RESULT_FILE)
        peak = run_monitored(command, Path(directory), path, timeout)
        return json.loads(path.read_text()), peak


def _get_proportional_bytes(process: psutil.Process) -> int:
    """Splits shared pages among their users, so that forked workers do not count them again."""
    try:
        return process.memory_full_info().pss
    except psutil.NoSuchProcess:
        return 0
