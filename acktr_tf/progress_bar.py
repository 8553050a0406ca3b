"""The progress bar of a run or a suite."""

import sys
import threading
from typing import Any

from tqdm.auto import tqdm


class ProgressBar(tqdm):
    """Counts steps. Refreshes every 0.2 s on a terminal, and `file_interval` s in a file."""

    def __init__(self, *, file_interval: float, **options: Any) -> None:
        interval = 0.2 if sys.stderr.isatty() else file_interval
        super().__init__(unit=" steps", unit_scale=True, mininterval=interval, **options)


# tqdm's own lock spans processes, and starts one more process to clean up after it.
ProgressBar.set_lock(threading.RLock())
