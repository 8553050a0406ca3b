"""Vector environments whose instances are in worker processes. worker.py has the protocol."""

import collections
import contextlib
import itertools
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Pipe
from typing import Any

import cloudpickle
import numpy as np

from acktr_tf.envs import registry
from acktr_tf.envs.env_config import EnvConfig
from acktr_tf.envs.spaces import Spaces
from acktr_tf.envs.vector import worker as protocol
from acktr_tf.envs.vector.base import EnvError, EnvStep, Observations
from acktr_tf.envs.vector.shared_memory import StepBuffers, create_anonymous_file, map_buffers
from acktr_tf.errors import UsageError

# A fresh interpreter: forking would copy TensorFlow's threads, and multiprocessing's spawn would
# run the user's script again. It starts from the parent's path, so it finds the same modules.
_PROGRAM = (
    f"import sys; sys.path[:] = sys.argv[2:]; import {protocol.__name__} as m; m.run_worker()"
)


@contextlib.contextmanager
def open_workers(
    env_config: EnvConfig,
    spaces: Spaces,
    sizes: Sequence[Sequence[int]],
    step_limit: int | None = None,
) -> Iterator[list[SubprocessVectorEnv]]:
    """Yields shards that share worker processes. Use them from one thread at a time.

    Args:
        spaces: those of the shards, with their action mask.
        sizes: the number of instances, [shards][workers].
    """
    offsets = itertools.accumulate(itertools.chain(*sizes), initial=0)
    all_slices = itertools.starmap(slice, itertools.pairwise(offsets))
    slices = list(itertools.batched(all_slices, len(sizes[0]), strict=True))
    workers: list[_Worker] = []
    try:
        with create_anonymous_file() as setup_file, create_anonymous_file() as buffer_file:
            setup_file.write(_serialize_setup(env_config, spaces, slices, step_limit))
            setup_file.flush()
            buffers = map_buffers(buffer_file.fileno(), spaces, slices[-1][-1].stop)
            for index in range(len(sizes[0])):
                files = [setup_file.fileno(), buffer_file.fileno()]
                workers.append(_Worker(env_config.name, index, files))
        yield [
            SubprocessVectorEnv(index, workers, shard_slices, spaces, buffers)
            for index, shard_slices in enumerate(slices)
        ]
    finally:
        for worker in workers:
            worker.close_pipes()
        deadline = time.monotonic() + protocol.CLOSE_TIMEOUT + 1
        for worker in workers:
            worker.wait_for_exit(deadline)


class SubprocessVectorEnv:
    """Each of `workers` steps the instances in its entry of `slices`, which index `buffers`."""

    def __init__(
        self,
        index: int,
        workers: Sequence[_Worker],
        slices: Sequence[slice],
        spaces: Spaces,
        buffers: StepBuffers,
    ) -> None:
        self.num_envs, self.spaces = slices[-1].stop - slices[0].start, spaces
        self._index, self._workers = index, workers
        self._offsets = [indices.start - slices[0].start for indices in slices]
        self._buffers = buffers.select_rows(slice(slices[0].start, slices[-1].stop))
        self._is_pending = False

    def reset(self, seeds: np.ndarray) -> Observations:
        self._send_requests(self._buffers.seeds, seeds, protocol.RESET)
        return self.step_wait().observations

    def step_async(self, actions: np.ndarray) -> None:
        self._send_requests(self._buffers.actions, actions)

    def step_wait(self) -> EnvStep:
        # The last to start usually finishes last, so in this order the parent sleeps about once.
        messages = [worker.receive_reply(self._index) for worker in reversed(self._workers)]
        self._is_pending, buffers = False, self._buffers.step
        step = EnvStep(
            [values.copy() for values in buffers.observations],
            buffers.rewards.copy(),
            buffers.terminated.copy(),
            buffers.truncated.copy(),
            {},
            [],
        )
        buffers.terminated[:] = buffers.truncated[:] = False
        for message, offset in zip(reversed(messages), self._offsets, strict=True):
            if message:
                step.extend_episodes(offset, *message)
        return step

    def close(self) -> None:
        """`open_workers` closes the workers, which other shards share."""

    def _send_requests(self, buffer: np.ndarray, values: np.ndarray, flag: int = 0) -> None:
        if self._is_pending:  # An interrupt abandoned the last request.
            self.step_wait()
        buffer[:], self._is_pending = values, True
        request = bytes([2 * self._index + flag])
        for worker in self._workers:
            worker.send_request(request)


class _Worker:
    """One process. `files` are the descriptors of its setup and of the shared buffers."""

    def __init__(self, name: str, index: int, files: list[int]) -> None:
        self._name = name
        # Not a socket pair: reading from one end would wake a process that waits at the other.
        (request_reader, self._requests), (self._replies, reply_writer) = Pipe(False), Pipe(False)
        with request_reader, reply_writer:
            descriptors = [request_reader.fileno(), reply_writer.fileno(), *files]
            arguments = [" ".join(map(str, [index, *descriptors])), *map(str, sys.path)]
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *arguments],
                stdin=subprocess.PIPE,
                stdout=2,
                pass_fds=descriptors,
                env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ},
                # Ctrl-C is for the parent, which saves and then closes its workers.
                start_new_session=True,
            )
        self._pending_shard_indices: collections.deque[int] = collections.deque()
        self._messages: dict[int, Any] = {}

    def send_request(self, request: bytes) -> None:
        try:  # noqa: SIM105
            os.write(self._requests.fileno(), request)
        except BrokenPipeError:
            pass  # The worker has exited, which `receive_reply` reports.
        self._pending_shard_indices.append(request[0] >> 1)

    def receive_reply(self, shard_index: int) -> Any:
        """Waits for that shard's reply, and returns its message, or raises the worker's error."""
        while shard_index in self._pending_shard_indices:
            message = None
            if (reply := os.read(self._replies.fileno(), 1)) != protocol.DONE:
                message = self._read_message() if reply else self._describe_exit()
            self._messages[self._pending_shard_indices.popleft()] = message
            if isinstance(message, Exception):
                raise message
        return self._messages.pop(shard_index, None)

    def close_pipes(self) -> None:
        for pipe in (self._requests, self._replies, self._process.stdin):
            pipe.close()  # type: ignore[union-attr]

    def wait_for_exit(self, deadline: float) -> None:
        try:
            self._process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _read_message(self) -> Any:
        try:
            return pickle.loads(self._replies.recv_bytes())
        except EOFError, OSError:
            return self._describe_exit()

    def _describe_exit(self) -> EnvError:
        code = self._process.wait()
        cause = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        return EnvError(f"The worker process of {self._name} {cause}")


def _serialize_setup(env_config: EnvConfig, *arguments: Any) -> bytes:
    try:
        entries = registry.serialize_registry()
        main_objects = registry.collect_main_objects(env_config.source)
        return cloudpickle.dumps(((entries, main_objects), env_config, *arguments))
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(
            f"{env_config.name} cannot be sent to a worker process ({error}). Create such "
            "objects inside the function, or set cores to 1."
        ) from None
