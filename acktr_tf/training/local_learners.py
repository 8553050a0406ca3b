"""Learner processes on this machine, and their entry point.

TensorFlow's server always listens on every interface, and runs any graph that it is sent. So these
learners use socket pairs, which have no address, and the calling process is their chief.
"""

import contextlib
import dataclasses
import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import TYPE_CHECKING

import cloudpickle
import numpy as np

from acktr_tf.envs import registry
from acktr_tf.errors import AcktrError, UsageError
from acktr_tf.training.communicator import Communicator, PeerError, describe_error
from acktr_tf.training.request import TrainingRequest
from acktr_tf.watchdog import start_watchdog

if TYPE_CHECKING:
    from acktr_tf.backend import tf

_CLOSE_TIMEOUT = 20.0
# As for an environment's worker: a fresh interpreter, with the parent's path.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[3:]; import {__name__} as m; m.run_worker()"
# In place of a vector, which is never empty. The cause follows.
_FAILURE = b""


class PipeCommunicator(Communicator):
    """The chief has a connection to each of its `processes`, and they have one to the chief."""

    def __init__(
        self,
        index: int,
        count: int,
        connections: Sequence[Connection],
        processes: Sequence[subprocess.Popen] = (),
    ) -> None:
        super().__init__(index, count)
        self._connections, self._processes = connections, processes
        self.peer_error: PeerError | None = None

    def sum_array(self, vector: np.ndarray) -> np.ndarray:
        if self.peer_error:
            raise self.peer_error
        if self.index:
            self._send_vector(0, vector)
            return self._receive_vector(0, vector.dtype)
        for position in range(len(self._connections)):
            vector = vector + self._receive_vector(position, vector.dtype)
        for position in range(len(self._connections)):
            self._send_vector(position, vector)
        return vector

    def sum_tensor(self, vector: tf.Tensor) -> tf.Tensor:
        from acktr_tf.backend import tf

        return tf.ensure_shape(tf.numpy_function(self.sum_array, [vector], vector.dtype), [None])

    def _send_vector(self, position: int, vector: np.ndarray) -> None:
        # The peer has exited, which the next `_receive_vector` reports.
        with contextlib.suppress(ConnectionError):
            self._connections[position].send_bytes(vector.tobytes())

    def _receive_vector(self, position: int, dtype: np.dtype) -> np.ndarray:
        connection = self._connections[position]
        try:
            if (data := connection.recv_bytes()) != _FAILURE:
                return np.frombuffer(data, dtype)
            cause = f"failed with {connection.recv_bytes().decode()}"
        except EOFError, OSError:
            code = self._processes[position].wait() if self._processes else 1
            cause = f"was killed by signal {-code}." if code < 0 else f"exited with code {code}."
        self.peer_error = PeerError(f"Learner {0 if self.index else position + 1} {cause}")
        raise self.peer_error

    @contextlib.contextmanager
    def unwrap_errors(self) -> Iterator[None]:
        """A graph reports the `PeerError` of `sum_tensor` as an error of TensorFlow's."""
        try:
            yield
        except Exception:
            if self.peer_error:
                raise self.peer_error from None
            raise


@contextlib.contextmanager
def start_local_learners(request: TrainingRequest) -> Iterator[Communicator]:
    """Starts all learners but the chief, and yields the chief's communicator."""
    setup, connections, processes = _serialize_request(request), [], []
    try:
        for index in range(1, request.num_learners):
            connection, child_end = Pipe()
            connections.append(connection)
            with child_end:
                arguments = map(str, [index, child_end.fileno(), *sys.path])
                process = subprocess.Popen(
                    [sys.executable, "-c", _PROGRAM, *arguments],
                    stdin=subprocess.PIPE,
                    stdout=2,
                    pass_fds=[child_end.fileno()],
                    # Ctrl-C is for the chief, which then stops the others.
                    start_new_session=True,
                )
            processes.append(process)
        for connection in connections:
            connection.send_bytes(setup)
        communicator = PipeCommunicator(0, request.num_learners, connections, processes)
        with communicator.unwrap_errors():
            yield communicator
    finally:
        for pipe in (*connections, *(process.stdin for process in processes)):
            pipe.close()  # type: ignore[union-attr]
        for process in processes:
            process.wait()


def run_worker() -> None:
    """Runs one learner, given its index and its connection's descriptor in `sys.argv`."""
    from acktr_tf.training.api import run_learner

    # Standard input closes however the chief ends, so this also ends a step that hangs.
    start_watchdog(_CLOSE_TIMEOUT, on_stdin_close=0)
    index, descriptor = map(int, sys.argv[1:3])
    # A simulator that inherited the socket would hide this process's exit from the chief.
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    try:
        registry_state, request = pickle.loads(connection.recv_bytes())
        registry.restore_registry(*registry_state)
        communicator = PipeCommunicator(index, request.num_learners, [connection])
        with communicator.unwrap_errors():
            run_learner(dataclasses.replace(request, learner_index=index), communicator)
    except BaseException as error:
        if isinstance(error, Exception) and not isinstance(error, AcktrError):
            traceback.print_exc()
        with contextlib.suppress(ConnectionError):
            connection.send_bytes(_FAILURE)
            connection.send_bytes(describe_error(error).encode())
        sys.exit(1)


def _serialize_request(request: TrainingRequest) -> bytes:
    env_config = request.env_config
    request = dataclasses.replace(
        request,
        metadata=request.metadata | {"init_from": None},
        directory=None,
        eval_env_config=env_config,
        env_arguments={},
    )
    try:
        main_objects = registry.collect_main_objects(env_config.source)
        return cloudpickle.dumps(((registry.serialize_registry(), main_objects), request))
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(
            f"env, wrappers or network cannot be sent to another learner ({error}). Create such "
            "objects inside the function, or omit num_learners."
        ) from None
