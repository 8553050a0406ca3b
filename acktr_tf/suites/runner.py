"""Runs the unfinished jobs, and shows the suite's progress."""

import contextlib
import sys
from collections.abc import Mapping, Sequence

from acktr_tf.interrupts import Interrupts
from acktr_tf.progress_bar import ProgressBar
from acktr_tf.suites.plan import SuiteJob
from acktr_tf.suites.pool import JobResults, Pool
from acktr_tf.suites.status import Status, read_logged_steps, read_status


def run_jobs(jobs: Sequence[SuiteJob], pool: Pool) -> list[SuiteJob]:
    """Runs the unfinished jobs, closes `pool`, and returns the jobs that failed."""
    # In this order, a repeated SIGTERM cannot interrupt the pool's wait for its jobs to save.
    with Interrupts() as interrupts, contextlib.closing(pool), interrupts.allow_signals():
        progress = _SuiteProgress({job: read_status(job) for job in jobs})
        concurrent_jobs = [job for job in progress.remaining if not job.timed]
        exclusive_jobs = [[job] for job in progress.remaining if job.timed]
        with progress.bar:
            for job_batch in [concurrent_jobs, *exclusive_jobs]:
                for results in pool.run(job_batch):
                    progress.update(results)
    return progress.failed


class _SuiteProgress:
    """The progress bar, over the steps of all jobs, and a line for each job that ends."""

    def __init__(self, statuses: Mapping[SuiteJob, Status]) -> None:
        self._steps = {job: status.steps for job, status in statuses.items()}
        self.remaining = [job for job, steps in self._steps.items() if steps < job.config.run.steps]
        self.failed: list[SuiteJob] = []
        finished_count, resumable_count = (
            len(statuses) - len(self.remaining),
            sum(self._steps[j] > 0 for j in self.remaining),
        )
        print(
            f"{len(statuses)} jobs: {finished_count} finished, {resumable_count} to resume.",
            file=sys.stderr,
        )
        self.bar = ProgressBar(
            total=sum(job.config.run.steps for job in statuses),
            initial=sum(self._steps.values()),
            file_interval=60.0,
            miniters=0,
            smoothing=0,
        )
        self.update(
            {job: status.error_message for job, status in statuses.items() if status.error_message}
        )

    def update(self, results: JobResults) -> None:
        for job, reason in results.items():
            self.remaining.remove(job)
            if reason:
                self.failed.append(job)
                self.bar.total -= job.config.run.steps - self._steps[job]
            else:
                self._steps[job] = job.config.run.steps
            status_message = f"failed. {reason}" if reason else "finished."
            self.bar.write(f"{job.name} {status_message}", file=sys.stderr)
        for job in self.remaining:
            self._steps[job] = max(self._steps[job], read_logged_steps(job))
        summary = f"{len(self.remaining)} jobs left, {len(self.failed)} failed"
        self.bar.set_postfix_str(summary, refresh=False)
        self.bar.update(sum(self._steps.values()) - self.bar.n)
