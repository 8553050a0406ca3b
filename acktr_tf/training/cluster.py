"""Learners on several hosts: the cluster that the environment variable TF_CONFIG describes."""

import contextlib
import functools
import re
import signal
import sys
import threading
from collections.abc import Iterator

import numpy as np

from acktr_tf import compat
from acktr_tf.backend import limit_threads, tf
from acktr_tf.envs.vector.planning import plan_atari_shards
from acktr_tf.errors import UsageError
from acktr_tf.training.communicator import Communicator, PeerError, describe_error
from acktr_tf.training.request import TrainingRequest

# The strategy numbers its own groups from 1.
_GROUP_KEY = 2**30
_DTYPES = [tf.float32, tf.float64, tf.int64]


class ClusterCommunicator(Communicator):
    """Calls the strategy's ring all-reduce, with keys of its own."""

    def sum_array(self, vector: np.ndarray) -> np.ndarray:
        return self.sum_tensor(tf.constant(vector)).numpy()

    def sum_tensor(self, vector: tf.Tensor) -> tf.Tensor:
        # `strategy.reduce` takes a new key at each eager call, and never frees its state.
        # Collectives run one at a time, so those of one size and dtype can share a key.
        with tf.device("/CPU:0"):
            return tf.raw_ops.CollectiveReduceV2(
                input=vector,
                group_size=self.count,
                group_key=_GROUP_KEY,
                instance_key=tf.size(vector) * len(_DTYPES) + _DTYPES.index(vector.dtype),
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
                communication_hint="ring",
            )


@contextlib.contextmanager
def join_cluster(request: TrainingRequest) -> Iterator[Communicator]:
    """Waits for the other learners. An error that leaves this context ends them too."""
    index, count = request.learner_index, request.num_learners
    # The strategy starts TensorFlow's thread pools, whose sizes are then fixed.
    shard_sizes, _ = plan_atari_shards(request.learner_config.batch.num_envs, request.cores)
    limit_threads(request.cores, len(shard_sizes) if request.env_config.is_atari else 1)
    if request.progress:
        print(f"Learner {index} of {count} is joining the cluster in TF_CONFIG.", file=sys.stderr)
    _create_strategy()
    communicator = ClusterCommunicator(index, count)
    try:
        yield communicator
    except BaseException as error:
        if isinstance(error, tf.errors.OpError) and "Collective" in error.message:
            raise PeerError(
                f"Learner {index} lost a peer: {_extract_cause(error.message)}. Restart all "
                "learners to resume from the last checkpoint."
            ) from None
        if not communicator.is_stop_agreed:
            with contextlib.suppress(tf.errors.OpError):
                compat.abort_cluster(f"learner {index} failed with {describe_error(error)}")
        raise


@functools.cache
def _create_strategy() -> tf.distribute.Strategy:
    """Starts the server, and the heartbeats that abort collectives if a learner is lost."""
    try:
        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                # Python's handlers cannot run during the wait, and TensorFlow replaces SIGTERM's.
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(signal.signal, number, signal.signal(number, signal.SIG_DFL))
            return tf.distribute.MultiWorkerMirroredStrategy()
    except RuntimeError as error:
        cause = f"{error}. Call train before any other use of TensorFlow"
    except tf.errors.OpError as error:
        cause = f"{error.message.splitlines()[0]}. Check its addresses, and that the port is free"
    raise UsageError(f"Cannot join the cluster in TF_CONFIG: {cause}.")


def _extract_cause(message: str) -> str:
    """Returns the cause and any peer's name, from the `message` of a failed collective."""
    cause = message.rpartition("Collective ops is aborted by: ")[2]
    cause = re.split("The error could be|Additional GRPC", cause)[0]
    peers = re.findall(r"remote target (\S+)", message)
    return " ".join(cause.split()).rstrip(".") + "".join(f" ({peer})" for peer in peers[:1])
