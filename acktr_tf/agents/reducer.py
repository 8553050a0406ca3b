"""Combines the results of a run's learner processes, so that all of them take the same step.

Each method but `select_own_envs` is a collective: all learners call it, in the same order.
"""

import dataclasses
from typing import Protocol

import numpy as np

from acktr_tf.backend import tf


class Transport(Protocol):
    """The part of `training.communicator.Communicator` that a `Reducer` needs."""

    def sum_array(self, vector: np.ndarray) -> np.ndarray: ...

    def sum_tensor(self, vector: tf.Tensor) -> tf.Tensor: ...

    def all_gather(self, array: np.ndarray) -> list[np.ndarray]: ...


class Reducer:
    """The reducer of a single learner, which returns its arguments."""

    index, count = 0, 1

    def average_gradients(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        """Returns the means over the learners, each weighted by its number of environments."""
        return gradients

    def average_metrics(self, metrics: np.ndarray) -> np.ndarray:
        """As `average_gradients`, for a vector outside a graph."""
        return metrics

    def gather_envs(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """Extends the last axis of each of `arrays` from this learner's environments to all."""
        return list(arrays)

    def gather_samples(self, samples: np.ndarray) -> np.ndarray:
        """Interleaves the learners' `samples` [samples, features], as their environments are."""
        return samples

    def select_own_envs(self, array: np.ndarray) -> np.ndarray:
        """The inverse of `gather_envs`. Environment i belongs to learner i mod `count`."""
        return array[..., self.index :: self.count]


SINGLE_LEARNER = Reducer()


@dataclasses.dataclass(eq=False)
class CollectiveReducer(Reducer):
    """The reducer of one of `count` learners, which have `num_envs` environments in all."""

    transport: Transport
    num_envs: int
    index: int = 0
    count: int = 1

    @property
    def _weight(self) -> float:
        return len(range(self.index, self.num_envs, self.count)) / self.num_envs

    def all_reduce_sum(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        """Returns each tensor's sum over the learners. It needs one collective for each dtype."""
        sums, previous = list(tensors), list[tf.Tensor]()
        for dtype in dict.fromkeys(x.dtype for x in tensors):
            group = {index: x for index, x in enumerate(tensors) if x.dtype == dtype}
            vector = tf.concat([tf.reshape(x, [-1]) for x in group.values()], axis=0)
            with tf.control_dependencies(previous):
                previous = [total := self.transport.sum_tensor(vector)]
            parts = tf.split(total, tf.stack([tf.size(x) for x in group.values()]))
            for (index, x), part in zip(group.items(), parts, strict=True):
                sums[index] = tf.ensure_shape(tf.reshape(part, tf.shape(x)), x.shape)
        return sums

    def average_gradients(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        return self.all_reduce_sum([self._weight * x for x in gradients])

    def average_metrics(self, metrics: np.ndarray) -> np.ndarray:
        return self.transport.sum_array(self._weight * metrics)

    def gather_envs(self, *arrays: np.ndarray) -> list[np.ndarray]:
        blocks = [x.reshape(-1, x.shape[-1]) for x in arrays]
        offsets = np.cumsum([len(block) for block in blocks])
        table = np.zeros((offsets[-1], self.num_envs))
        self.select_own_envs(table)[:] = np.concatenate(blocks)
        table = self.transport.sum_array(table.ravel()).reshape(table.shape)
        pairs = zip(arrays, np.split(table, offsets[:-1]), strict=True)
        return [block.reshape(*x.shape[:-1], -1).astype(x.dtype) for x, block in pairs]

    def gather_samples(self, samples: np.ndarray) -> np.ndarray:
        parts = self.transport.all_gather(samples)
        positions = np.concatenate([np.arange(len(part)) / len(part) for part in parts])
        return np.concatenate(parts)[np.argsort(positions, stable=True)]
