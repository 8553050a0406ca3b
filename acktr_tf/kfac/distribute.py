"""K-FAC on several learners: replicas of a `tf.distribute` strategy, or separate processes."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import tensorflow as tf


class Reducer(Protocol):
    """Connects one of several learners that share a curvature.

    Attributes:
        index: this learner's, in [0, `count`).
        count: the number of learners.
    """

    index: Any
    count: int

    def all_reduce_sum(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        """Returns each tensor's sum over the learners."""


class ReplicaReducer:
    """The `Reducer` of the current replica of a `tf.distribute` strategy."""

    def __init__(self) -> None:
        self._context = tf.distribute.get_replica_context()
        self.index = self._context.replica_id_in_sync_group
        self.count = self._context.num_replicas_in_sync

    def all_reduce_sum(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        return self._context.all_reduce("sum", tensors)


def has_peer_replicas() -> bool:
    context = tf.distribute.get_replica_context()
    return context is not None and context.num_replicas_in_sync > 1


def run_once_for_all_replicas(function: Callable[..., None], *args: Any) -> None:
    """Calls `function` in cross-replica context, where `tf.cond` may update mirrored variables."""
    if has_peer_replicas():
        tf.distribute.get_replica_context().merge_call(lambda _, *args: function(*args), args)
    else:
        function(*args)


def reduce_over_replicas(operation: str, value: Any) -> tf.Tensor:
    """Returns the "sum" or "mean" of a per-replica `value`, inside `run_once_for_all_replicas`."""
    strategy = tf.distribute.get_strategy()
    return strategy.reduce(operation, value, None) if strategy.num_replicas_in_sync > 1 else value


def run_on_each_replica(function: Callable[[Any], Any], argument: Any) -> Any:
    """Maps `function` over a per-replica `argument`, inside `run_once_for_all_replicas`."""
    strategy = tf.distribute.get_strategy()
    if strategy.num_replicas_in_sync == 1:
        return function(argument)
    return strategy.extended.call_for_each_replica(function, (argument,))


def average_factors(
    factors: list[tf.Tensor], example_count: tf.Tensor, reducer: Reducer
) -> list[tf.Tensor]:
    """Returns the mean of the learners' `factors`, each weighted by its `example_count`."""
    count = tf.cast(example_count, tf.float32)
    # The factors of an empty batch are NaN.
    weighted = [tf.math.multiply_no_nan(x, tf.cast(count, x.dtype)) for x in factors]
    total_count, *sums = reducer.all_reduce_sum([count, *weighted])
    return [x / tf.cast(total_count, x.dtype) for x in sums]


def assign_to_learners(costs: Sequence[int], learner_count: int) -> dict[int, int]:
    """Maps each task's index, costliest first, to the index of the least loaded learner."""
    loads, assignment = [0] * learner_count, {}
    for task_index in sorted(range(len(costs)), key=lambda index: -costs[index]):
        assignment[task_index] = learner_index = loads.index(min(loads))
        loads[learner_index] += costs[task_index]
    return assignment
