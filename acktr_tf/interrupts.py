"""Ctrl-C and SIGTERM stop a run only where its state is consistent."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from acktr_tf import watchdog

SIGTERM_TIMEOUT = 10.0


class TerminationRequest(SystemExit):
    """SIGTERM, as distinct from a call of `sys.exit`."""


class Interrupts:
    """Defers a signal until the next `allow_signals` block. A second one is not deferred.

    Ctrl-C is raised as KeyboardInterrupt, and SIGTERM as SystemExit. If such a block still
    runs `SIGTERM_TIMEOUT` seconds after SIGTERM, as in a native deadlock, the process is killed.
    """

    def __init__(self) -> None:
        self._is_allowed = False
        self._pending_exception: BaseException | None = None

    def __enter__(self) -> Interrupts:
        on_main_thread = threading.current_thread() is threading.main_thread()
        signal_numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
        self._watchdog_fd = None
        if on_main_thread and os.name == "posix":
            self._watchdog_fd = watchdog.start_watchdog(SIGTERM_TIMEOUT)
        self._previous_handlers = {
            signal_number: signal.signal(signal_number, self._handle_signal)
            for signal_number in signal_numbers
        }
        return self

    def __exit__(self, exception_type: type | None, *details: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)
        if self._watchdog_fd is not None:
            os.close(self._watchdog_fd)
        if self._pending_exception and exception_type is None:
            raise self._pending_exception

    @contextlib.contextmanager
    def allow_signals(self) -> Iterator[None]:
        previous_fd = None if self._watchdog_fd is None else signal.set_wakeup_fd(self._watchdog_fd)
        try:
            self._is_allowed = True
            if self._pending_exception:
                raise self._pending_exception
            yield
        finally:
            self._is_allowed = False
            if self._watchdog_fd is not None and previous_fd is not None:
                signal.set_wakeup_fd(previous_fd)
                with contextlib.suppress(OSError):
                    os.write(self._watchdog_fd, watchdog.CANCEL)

    def _handle_signal(self, signal_number: int, frame: FrameType | None) -> None:
        exception = (
            KeyboardInterrupt()
            if signal_number == signal.SIGINT
            else TerminationRequest(128 + signal_number)
        )
        # Schedulers often send SIGTERM more than once, so only a second Ctrl-C is not deferred.
        if self._is_allowed or (self._pending_exception and signal_number == signal.SIGINT):
            raise exception
        self._pending_exception = exception
