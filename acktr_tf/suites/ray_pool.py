"""Runs jobs on a Ray cluster that is already running."""

import contextlib
import logging
import os
import shutil
import socket
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from acktr_tf.config import POSITIVE, Constraint, validate_value
from acktr_tf.errors import TrainingError, UsageError
from acktr_tf.suites.plan import SuiteJob
from acktr_tf.suites.pool import JobResults
from acktr_tf.suites.process import SAVE_TIMEOUT, JobProcess

MAX_RETRIES = 20
_POLL_INTERVAL = 1.0
_CONNECT_TIMEOUT = 10.0
_STORAGE_CHECK_TIMEOUT = 120.0
_GPUS = Constraint(
    "from 0 to 1, or a whole number", lambda gpus: gpus >= 0 and (gpus < 1 or gpus % 1 == 0)
)


class RayPool:
    """A job reserves one CPU by default, and a timed job those of the largest node."""

    def __init__(
        self, address: str, out: Path, cores_per_job: int | None = None, gpus_per_job: float = 0
    ) -> None:
        self._cores_per_job = cores_per_job
        self._gpus = validate_value("gpus_per_job", gpus_per_job, float, _GPUS)
        if cores_per_job is not None:
            validate_value("cores_per_job", cores_per_job, int, POSITIVE)
        self._running: dict[Any, SuiteJob] = {}
        # It stays for the whole suite, so that a node which joins later is checked too.
        self._marker_directory = out / f".storage-check-{uuid.uuid4().hex}"
        with contextlib.ExitStack() as stack:
            _connect_to_cluster(address)
            stack.callback(ray.shutdown)
            self._nodes = self._find_eligible_nodes()
            self._marker_directory.mkdir(parents=True)
            stack.callback(shutil.rmtree, self._marker_directory, ignore_errors=True)
            self._check_storage()
            self._connection = stack.pop_all()

    def run(self, jobs: Sequence[SuiteJob]) -> Iterator[JobResults]:
        run_job = ray.remote(max_retries=MAX_RETRIES, retry_exceptions=True)(_run_job)
        max_node_cores = max(int(node["Resources"]["CPU"]) for node in self._nodes)
        for job in jobs:
            cores = self._cores_per_job or (max_node_cores if job.timed else 1)
            task = run_job.options(name=job.name, num_cpus=cores, num_gpus=self._gpus)
            self._running[
                task.remote(self._marker_directory, job.directory, job.arguments, cores)
            ] = job
        while self._running:
            # Waiting inside Ray would turn the exit code of SIGTERM into 1.
            time.sleep(_POLL_INTERVAL)
            ready, _ = ray.wait(list(self._running), num_returns=len(self._running), timeout=0)
            yield {self._running.pop(result): _get_failure_reason(result) for result in ready}

    def close(self) -> None:
        with self._connection:
            results, self._running = list(self._running), {}
            # Pending jobs first, or they would start on the resources that running jobs release.
            for result in reversed(results):
                ray.cancel(result)
            if results:
                ray.wait(results, num_returns=len(results), timeout=SAVE_TIMEOUT)

    def _find_eligible_nodes(self) -> list[dict[str, Any]]:
        required = {"CPU": self._cores_per_job or 1, "GPU": self._gpus}
        nodes = [
            node
            for node in ray.nodes()
            if node["Alive"] and all(node["Resources"].get(k, 0) >= required[k] for k in required)
        ]
        if not nodes:
            raise UsageError(
                f"No node of the cluster has {required['CPU']} CPUs and {self._gpus:g} GPUs, so no "
                "job would start. Lower cores_per_job or gpus_per_job, or add such a node."
            )
        return nodes

    def _check_storage(self) -> None:
        """Has each node that may get a job write a file, which must be visible on this node."""
        write_marker = ray.remote(num_cpus=0)(_write_marker_file)
        results = [
            write_marker.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            ).remote(self._marker_directory)
            for node in self._nodes
        ]
        ready, _ = ray.wait(results, num_returns=len(results), timeout=_STORAGE_CHECK_TIMEOUT)
        for node, result in zip(self._nodes, results, strict=True):
            reason = _get_failure_reason(result) if result in ready else "It does not respond."
            if reason or not (self._marker_directory / node["NodeID"]).exists():
                raise UsageError(
                    f"The node {node['NodeManagerHostname']} ({node['NodeManagerAddress']}) cannot "
                    f"run jobs. {reason or 'Its files are not visible on this node.'}\nEach node "
                    f"needs acktr_tf installed, and {self._marker_directory.parent} on shared "
                    "storage."
                )


def _connect_to_cluster(address: str) -> None:
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    try:
        if address != "auto":
            host, _, port = address.rpartition(":")
            # Ray would take "local" as a request for a new cluster, with its dashboard on.
            if not port.isdigit():
                raise ValueError("it has no port.")
            # Ray would retry for minutes.
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, OverflowError) as error:
        raise UsageError(
            f"Cannot join a Ray cluster at {address}: {error}\nGive its head's HOST:PORT, or auto, "
            "and run this on one of its nodes."
        ) from None


def _get_failure_reason(result: Any) -> str | None:
    try:
        return ray.get(result)
    except RayError as error:
        return str(error).strip().splitlines()[-1]


def _write_marker_file(marker_directory: Path) -> str | None:
    try:
        (marker_directory / ray.get_runtime_context().get_node_id()).touch()
    except OSError as error:
        return f"It cannot write to the suite's own {marker_directory.parent}: {error.strerror}."
    return None


def _run_job(
    marker_directory: Path, directory: Path, arguments: dict[str, Any], cores: int
) -> str | None:
    """Runs on a node. Returns the reason if the job fails, and raises to have it retried."""
    if reason := _write_marker_file(marker_directory):
        return f"The node {ray.util.get_node_ip_address()} cannot run jobs. {reason}"
    # A job that reserves no GPU must not use those of the others.
    env = {} if ray.get_gpu_ids() else {"CUDA_VISIBLE_DEVICES": ""}
    with contextlib.closing(JobProcess(directory, arguments, cores, env)) as process:
        while not process.has_exited():
            time.sleep(_POLL_INTERVAL)
        failure = process.close()
    # A node that shuts down may lose its job before it loses Ray's worker.
    if failure and failure.killed:
        raise TrainingError(failure.reason)
    return failure.reason if failure else None
