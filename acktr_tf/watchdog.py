"""A process that kills this one if it does not stop on request, and that process's entry point.

Neither a Python signal handler nor a thread runs while native code holds the GIL.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time

CANCEL = b"\0"


def start_watchdog(timeout: float, on_stdin_close: int | None = None) -> int:
    """Returns the control pipe. Closing it, as this process's exit does, ends the watchdog.

    The byte SIGTERM, which `signal.set_wakeup_fd` writes, starts the countdown. `CANCEL` stops it.

    Args:
        timeout: seconds from the start of the countdown to SIGKILL.
        on_stdin_close: if given, the end of standard input also starts the countdown, and this
            process is then sent that signal (0: none).
    """
    reader, writer = os.pipe()
    arguments = [timeout, os.getpid(), reader, -1 if on_stdin_close is None else on_stdin_close]
    subprocess.run(
        [sys.executable, "-I", "-S", __file__, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        pass_fds=[reader],
        start_new_session=True,
        check=True,
    )
    os.close(reader)
    os.set_blocking(writer, False)
    return writer


def _watch_process(timeout: float, pid: int, control: int, on_stdin_close: int) -> None:
    pipes = select.poll()
    for pipe in [control] if on_stdin_close < 0 else [control, 0]:
        pipes.register(pipe, select.POLLIN)
    deadline = None
    while ready := pipes.poll(deadline and 1000 * max(deadline - time.monotonic(), 0)):
        if control in dict(ready):
            message = os.read(control, 1)
            if not message:
                return
            if message == CANCEL:
                deadline = None
            elif message[0] == signal.SIGTERM:
                deadline = deadline or time.monotonic() + timeout
        else:
            pipes.unregister(0)
            os.kill(pid, on_stdin_close)
            deadline = time.monotonic() + timeout
    os.kill(pid, signal.SIGKILL)
    print(f"Process {pid} did not stop within {timeout:g} s, and was killed.", file=sys.stderr)


if __name__ == "__main__":
    # Schedulers send SIGTERM to every process of a job.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # The fork detaches the watchdog, so the watched process has no child to reap.
    if not os.fork():
        with contextlib.suppress(ProcessLookupError, BrokenPipeError):
            _watch_process(float(sys.argv[1]), *map(int, sys.argv[2:]))
