"""Messages between a run's learner processes, all built on one all-reduce. No pickle."""

import abc
import json
from typing import TYPE_CHECKING, Any

import numpy as np

from acktr_tf.errors import TrainingError

if TYPE_CHECKING:
    from acktr_tf.backend import tf


class PeerError(TrainingError):
    """Another learner has failed, or cannot be reached."""


class Communicator(abc.ABC):
    """Connects learner `index` to the others of `count`. Learner 0 is the chief.

    Each method is a collective: all learners call it in the same order, from one thread at a time.

    Attributes:
        is_stop_agreed: whether all learners know that the run ends, and why.
    """

    def __init__(self, index: int, count: int) -> None:
        self.index, self.count, self.is_stop_agreed = index, count, False

    @abc.abstractmethod
    def sum_array(self, vector: np.ndarray) -> np.ndarray:
        """Returns the sum of the learners' vectors, with the same bits on each learner."""

    @abc.abstractmethod
    def sum_tensor(self, vector: tf.Tensor) -> tf.Tensor:
        """As `sum_array`, inside a graph that XLA does not compile."""

    def all_gather(self, array: np.ndarray) -> list[np.ndarray]:
        """Returns each learner's `array`. They may differ in the length of the first axis."""
        sizes = self.sum_array(np.eye(self.count, dtype=np.int64)[self.index] * array.nbytes)
        ends, total = np.cumsum(sizes), int(sizes.sum())
        # TensorFlow keeps state for each size of a collective, so sizes are powers of two.
        words = np.zeros(1 << (total // 8).bit_length(), np.int64)
        end = ends[self.index]
        words.view(np.uint8)[end - array.nbytes : end] = np.frombuffer(array.tobytes(), np.uint8)
        parts = np.split(self.sum_array(words).view(np.uint8)[:total], ends[:-1])
        return [part.view(array.dtype).reshape(-1, *array.shape[1:]) for part in parts]

    def all_gather_json(self, value: Any) -> list[Any]:
        text = json.dumps(value, default=np.generic.item)
        parts = self.all_gather(np.frombuffer(text.encode(), np.uint8))
        return [json.loads(part.tobytes()) for part in parts]

    def broadcast_array(self, array: np.ndarray) -> np.ndarray:
        """Returns the chief's `array`, which has the same shape and dtype."""
        return self.all_gather(array.ravel()[: 0 if self.index else None])[0].reshape(array.shape)


def describe_error(error: BaseException) -> str:
    """Returns the text that tells the other learners the cause."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")
