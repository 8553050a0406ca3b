"""Reads a job's progress from its directory."""

import os
from typing import NamedTuple

from acktr_tf.errors import UsageError
from acktr_tf.runs import checkpoints, run_directory
from acktr_tf.suites.plan import SuiteJob

_TAIL_BYTES = 4096


class Status(NamedTuple):
    """A job's saved steps, or all if it has finished, and the reason if it cannot be resumed."""

    steps: int
    error_message: str | None = None


def read_status(job: SuiteJob) -> Status:
    try:
        run_directory.check_resumable(job.directory, job.metadata)
        checkpoint = checkpoints.load_latest_checkpoint(job.directory, skip_corrupt=True)
    except (UsageError, OSError) as error:
        return Status(0, str(error))
    if checkpoint and checkpoint.state.is_finished(job.config.settings):
        return Status(job.config.run.steps)
    return Status(checkpoint.state.steps if checkpoint else 0)


def read_logged_steps(job: SuiteJob) -> int:
    """Returns the steps in the last complete row of progress.csv, ahead of the checkpoint."""
    try:
        with (job.directory / run_directory.PROGRESS).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            last_row = file.read().split(b"\n")[-2]
        return min(int(last_row.partition(b",")[0]), job.config.run.steps)
    except OSError, IndexError, ValueError:
        return 0
