"""Inverts snapshots of the factors on a background thread (Ba, Grosse and Martens 2017)."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf

from acktr_tf.errors import UsageError
from acktr_tf.graphs import GraphFunction, register_resource
from acktr_tf.kfac.curvature import Curvature


class Inverter:
    """Reads snapshots from one `tf.queue` and returns their inverses through another.

    Inverses change only inside `collect_inverses`, which waits for them. So the caller fixes the
    lag, and results do not depend on the thread's speed. With `background=False` there is no
    thread, and `submit_snapshot` inverts synchronously.

    If `curvature` has a reducer, each learner inverts its share of the blocks, and
    `collect_inverses` all-reduces them. All learners must then make the same sequence of calls.

    Args:
        thread_count: the number of blocks that are inverted at a time. It changes no result.
    """

    def __init__(
        self, curvature: Curvature, background: bool = True, thread_count: int = 1
    ) -> None:
        if thread_count < 1:
            raise UsageError(f"thread_count must be 1 or more, not {thread_count}.")
        self._pool = ThreadPoolExecutor(thread_count, "kfac-inverter") if thread_count > 1 else None
        self._curvature = curvature
        self._is_pending = False
        self._error: Exception | None = None
        with tf.device("/CPU:0"):
            self._snapshots = tf.queue.FIFOQueue(1, curvature.snapshot_dtypes)
            self._inversions = tf.queue.FIFOQueue(1, curvature.inversion_dtypes)
        snapshots, inversions = self._snapshots, self._inversions
        register_resource(snapshots.queue_ref)
        register_resource(inversions.queue_ref)

        def enqueue_snapshot() -> None:
            snapshots.enqueue(curvature.take_snapshot())

        def dequeue_inverses() -> None:
            inversion, reducer = inversions.dequeue(), curvature.reducer
            if reducer:
                shapes = [(), (), *(inverse.shape for inverse in curvature.inverses)]
                shaped = list(map(tf.ensure_shape, inversion, shapes, strict=True))
                inversion = reducer.all_reduce_sum(shaped)
            curvature.install_inverses(inversion)

        self._enqueue_snapshot = GraphFunction(enqueue_snapshot)
        self._dequeue_inverses = GraphFunction(dequeue_inverses)
        self._thread = threading.Thread(
            target=self._run_inversion_loop, name="kfac-inverter", daemon=True
        )
        self._has_thread = background
        if background:
            self._thread.start()

    def submit_snapshot(self) -> None:
        """Starts inverting the factors as they are now."""
        self.collect_inverses()
        self._enqueue_snapshot()
        if not self._has_thread:
            self._invert_next_snapshot()
        self._is_pending = True

    def collect_inverses(self) -> None:
        """Waits for the submitted snapshot, if there is one, and installs its inverses."""
        if self._is_pending:
            try:
                self._dequeue_inverses()
            except tf.errors.OutOfRangeError as closed_error:
                raise self._error or closed_error from None
            self._is_pending = False

    def close(self) -> None:
        """Joins the thread. An inversion in progress is completed and discarded."""
        self._snapshots.close(cancel_pending_enqueues=True)
        self._inversions.close(cancel_pending_enqueues=True)
        if self._has_thread:
            self._thread.join()
        if self._pool:
            self._pool.shutdown()

    def _invert_next_snapshot(self) -> None:
        with tf.device("/CPU:0"):
            snapshot = [tensor.numpy() for tensor in tf.nest.flatten(self._snapshots.dequeue())]
            reducer = self._curvature.reducer
            inversion = self._curvature.invert_snapshot(
                *snapshot,
                learner_index=reducer.index if reducer else 0,
                learner_count=reducer.count if reducer else 1,
                map_function=self._pool.map if self._pool else map,
            )
            self._inversions.enqueue(inversion)

    def _run_inversion_loop(self) -> None:
        try:
            with contextlib.suppress(tf.errors.OutOfRangeError, tf.errors.CancelledError):
                while True:
                    self._invert_next_snapshot()
        except Exception as error:
            # Closing the queue unblocks `collect_inverses`, which raises the error in its thread.
            self._error = error
            self._inversions.close()
