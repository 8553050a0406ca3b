"""A job in a process of its own, and that process's entry point.

A crash then ends one job only, and its memory is freed. The process stops when its standard input
closes, which happens however its parent ends.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock

import acktr_tf
from acktr_tf.errors import AcktrError, needs_traceback
from acktr_tf.watchdog import start_watchdog

COMMAND = [sys.executable, "-m", __name__]
SAVE_TIMEOUT = 30.0
# Any user can read a command line, and env_kwargs from a settings file may be credentials.
_ARGUMENTS_VARIABLE = "ACKTR_JOB_ARGUMENTS"
# NFS keeps a lost machine's locks for the length of its lease, 90 s by default.
_LOCK_TIMEOUT = 120.0
_KILLED_EXIT_CODES = (-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGTERM)


class Failure(NamedTuple):
    """Why a job ended early. It was `killed` if the cause came from outside."""

    reason: str
    killed: bool = False


class JobProcess:
    """Calls `acktr_tf.train` with `arguments`. Logs its output beside the run directory."""

    def __init__(
        self, directory: Path, arguments: dict[str, Any], cores: int, env: Mapping[str, str] = {}
    ) -> None:
        self.cores = cores
        # Not inside: a run starts only in an empty directory.
        self._log = directory.with_suffix(".log")
        directory.parent.mkdir(parents=True, exist_ok=True)
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [*COMMAND, json.dumps({"out": str(directory), "cores": cores})],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={**os.environ, **env, _ARGUMENTS_VARIABLE: json.dumps(arguments)},
                # Ctrl-C is for the suite, which then asks each job once to stop.
                start_new_session=True,
            )

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def request_stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def close(self) -> Failure | None:
        """Stops the job if it still runs, and returns its failure, if any."""
        self.request_stop()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(SAVE_TIMEOUT)
        self._process.kill()
        exit_code, lines = self._process.wait(), []
        with contextlib.suppress(FileNotFoundError):
            lines = self._log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
            if not lines:
                self._log.unlink()
        if exit_code == 0:
            return None
        cause = (
            f"Killed by signal {-exit_code}." if exit_code < 0 else f"Exited with code {exit_code}."
        )
        reason = f"{cause} {lines[-1]} (see {self._log})" if lines else cause
        return Failure(reason, killed=exit_code in _KILLED_EXIT_CODES)


def main() -> None:
    # On SIGTERM a run saves a checkpoint before it ends.
    start_watchdog(SAVE_TIMEOUT, on_stdin_close=signal.SIGTERM)
    arguments = json.loads(os.environ.pop(_ARGUMENTS_VARIABLE)) | json.loads(sys.argv[1])
    directory = Path(arguments["out"])
    # An earlier attempt may still be saving, and `train` rejects a locked directory at once.
    lock = filelock.FileLock(directory.with_name(f".{directory.name}.lock"), timeout=_LOCK_TIMEOUT)
    try:
        with lock:
            acktr_tf.train(**arguments, progress=False)
    except filelock.Timeout:
        sys.exit(f"Another suite is using {directory}. Stop it, or use another directory.")
    except (AcktrError, OSError) as error:
        if needs_traceback(error):
            raise
        sys.exit(str(error))


if __name__ == "__main__":
    main()
