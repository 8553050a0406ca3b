"""The interface of job pools, and the pool that runs jobs on this machine."""

import collections
import time
from collections.abc import Iterator, Sequence
from typing import Protocol

from acktr_tf.config import POSITIVE, between, validate_value
from acktr_tf.envs.vector.sharding import count_available_cores
from acktr_tf.suites.plan import SuiteJob
from acktr_tf.suites.process import JobProcess

JobResults = dict[SuiteJob, str | None]
"""Jobs that have ended, each with the reason if it failed."""

_POLL_INTERVAL = 0.2


class Pool(Protocol):
    def run(self, jobs: Sequence[SuiteJob]) -> Iterator[JobResults]:
        """Runs `jobs`, and yields at short intervals those that have just ended."""

    def close(self) -> None:
        """Stops the jobs that still run."""


class LocalPool:
    """Runs jobs on `cores`. By default the free cores are divided equally, at least one a job."""

    def __init__(self, cores: int | None = None, cores_per_job: int | None = None) -> None:
        self._cores = count_available_cores() if cores is None else cores
        validate_value("cores", self._cores, int, POSITIVE)
        if cores_per_job is not None:
            validate_value("cores_per_job", cores_per_job, int, between(1, self._cores))
        self._cores_per_job = cores_per_job
        self._running: dict[SuiteJob, JobProcess] = {}

    def run(self, jobs: Sequence[SuiteJob]) -> Iterator[JobResults]:
        pending = collections.deque(jobs)
        while pending or self._running:
            results: JobResults = {}
            while pending and (cores := self._allocate_cores(len(pending))):
                job = pending.popleft()
                try:
                    self._running[job] = JobProcess(job.directory, job.arguments, cores)
                except OSError as error:
                    results[job] = str(error)
            time.sleep(_POLL_INTERVAL)
            for job in [job for job, process in self._running.items() if process.has_exited()]:
                failure = self._running.pop(job).close()
                results[job] = failure.reason if failure else None
            yield results

    def close(self) -> None:
        for process in self._running.values():
            process.request_stop()
        while self._running:
            self._running.popitem()[1].close()

    def _allocate_cores(self, pending_count: int) -> int:
        """Returns 0 if the next job has to wait."""
        free_cores = self._cores - sum(process.cores for process in self._running.values())
        job_cores = self._cores_per_job or max(1, free_cores // pending_count)
        return job_cores if job_cores <= free_cores else 0
