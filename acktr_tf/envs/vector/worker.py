"""The entry point of a worker process, and the protocol that it speaks.

A worker holds some instances of each shard. A request is one byte: twice the shard's index, plus
`RESET` for a reset. A reply is one byte too, and arrays pass through shared memory. Only after
`HAS_MESSAGE` does a pickle follow: the episodes that ended, or an exception.
"""

import contextlib
import mmap
import os
import pickle
import random
import sys
import traceback
from multiprocessing.connection import Connection

import cloudpickle
import numpy as np

from acktr_tf.envs import registry
from acktr_tf.envs.vector.base import attribute_errors
from acktr_tf.envs.vector.shared_memory import StepBuffers, map_buffers
from acktr_tf.envs.vector.sync import SyncVectorEnv
from acktr_tf.watchdog import start_watchdog

RESET = 1
DONE, HAS_MESSAGE = b"\0", b"\1"
CLOSE_TIMEOUT = 2.0


def run_worker() -> None:
    """Answers the parent's requests until it closes their pipe."""
    # Standard input closes however the parent ends, so this also ends a step that hangs.
    start_watchdog(CLOSE_TIMEOUT, on_stdin_close=0)
    worker_index, *descriptors = map(int, sys.argv[1].split())
    for descriptor in descriptors:
        # A simulator that inherited the pipe would hide this process's exit from the parent.
        os.set_inheritable(descriptor, False)
    requests, replies, setup_file, buffer_file = descriptors
    connection = Connection(replies)
    try:
        setup = pickle.loads(mmap.mmap(setup_file, 0))
        registry_state, env_config, spaces, slices, step_limit = setup
        registry.restore_registry(*registry_state)
        buffers = map_buffers(buffer_file, spaces, slices[-1][-1].stop)
        with contextlib.ExitStack() as stack:
            shards = []
            for indices in (shard_slices[worker_index] for shard_slices in slices):
                shard = SyncVectorEnv(env_config, indices.stop - indices.start, step_limit)
                stack.callback(shard.close)
                shards.append((shard, buffers.select_rows(indices)))
            with attribute_errors(env_config.name):
                while request := os.read(requests, 1):
                    answer = _reset_shard if request[0] & RESET else _step_shard
                    if not _send_reply(connection, answer(*shards[request[0] >> 1])):
                        break
    except Exception as error:
        _send_reply(connection, _serialize_error(error))


def _reset_shard(shard: SyncVectorEnv, buffers: StepBuffers) -> None:
    # For a draw that `GlobalGenerators` no longer isolates.
    random.seed(int(buffers.seeds[0]))
    np.random.seed(buffers.seeds[0])  # noqa: NPY002
    for buffer, values in zip(buffers.step.observations, shard.reset(buffers.seeds), strict=True):
        buffer[:] = values


def _step_shard(shard: SyncVectorEnv, buffers: StepBuffers) -> bytes | None:
    step = buffers.step
    shard.step_into(buffers.actions.copy(), step)
    if not (step.final_observations or step.episode_statistics):
        return None
    message = pickle.dumps((step.final_observations, step.episode_statistics))
    step.final_observations.clear()
    step.episode_statistics.clear()
    return message


def _send_reply(connection: Connection, message: bytes | None) -> bool:
    """Returns whether the parent still reads."""
    try:
        os.write(connection.fileno(), DONE if message is None else HAS_MESSAGE)
        if message is not None:
            connection.send_bytes(message)
    except BrokenPipeError:
        return False
    return True


def _serialize_error(error: Exception) -> bytes:
    trace = "".join(traceback.format_exception(error))
    error.add_note(f"In the environment's worker process:\n{trace}")
    try:
        data = cloudpickle.dumps(error)
        pickle.loads(data)
    except Exception:
        return pickle.dumps(RuntimeError(trace))
    return data
