"""A trajectory flattened for gradient steps, and its division into minibatches and shards."""

import itertools
import math
import operator
from typing import NamedTuple

import numpy as np

from acktr_tf.backend import tf
from acktr_tf.data.trajectory import Trajectory, flatten_time
from acktr_tf.policies.encoders import get_input_specs
from acktr_tf.policies.policy import Policy
from acktr_tf.policies.recurrence import RecurrentInput

# `tf.gather` has no GPU kernel for these. Each maps to a lossless type that has one.
_GATHER_DTYPES = {
    **dict.fromkeys([tf.uint8, tf.int8], tf.float16),
    **dict.fromkeys([tf.uint16, tf.int16, tf.uint32, tf.uint64], tf.int64),
}


class Batch(NamedTuple):
    """Tensors are [steps, ...]. The policy with `distribution_parameters` drew `raw_actions`.

    Attributes:
        recurrent_inputs: those of the `actor` and the `critic`, if the steps form sequences.
    """

    observations: list[tf.Tensor]
    distribution_parameters: tf.Tensor
    raw_actions: tf.Tensor
    advantages: tf.Tensor
    value_targets: tf.Tensor
    cached_preactivations: tuple[tuple[tf.Tensor, ...], ...] = ()
    recurrent_inputs: dict[str, RecurrentInput] = {}  # noqa: RUF012

    @property
    def size(self) -> int:
        return self.advantages.shape[0]

    @property
    def sequence_count(self) -> int:
        """A feed-forward policy's sequences are single steps."""
        return self.recurrent_inputs["actor"].state.shape[0] if self.recurrent_inputs else self.size

    def drop_cache(self) -> Batch:
        return self._replace(cached_preactivations=())

    def gather_sequences(self, indices: tf.Tensor) -> Batch:
        recurrent_inputs = {
            name: RecurrentInput(tf.gather(state, indices), tf.gather(starts, indices, axis=1))
            for name, (state, starts) in self.recurrent_inputs.items()
        }
        if recurrent_inputs:
            offsets = np.arange(0, self.size, self.sequence_count)[:, None]
            indices = tf.reshape(offsets + indices, [-1])
        steps = self._replace(cached_preactivations=(), recurrent_inputs={})
        steps = tf.nest.map_structure(lambda x: gather_rows(x, indices), steps)
        return steps._replace(recurrent_inputs=recurrent_inputs)

    def split_into_shards(self, count: int) -> list[Batch]:
        """Returns up to `count` nearly equal parts, divided only between cached tensors."""
        if self.recurrent_inputs:
            return [self]
        cache = self.cached_preactivations
        edges = np.cumsum([0, *([x.shape[0] for x in cache[0]] if cache else [1] * self.size)])
        boundaries = np.unique(np.linspace(0, len(edges) - 1, count + 1).astype(int))
        return [
            tf.nest.map_structure(
                operator.itemgetter(slice(int(edges[first]), int(edges[last]))), self.drop_cache()
            )._replace(cached_preactivations=tuple(layer[first:last] for layer in cache))
            for first, last in itertools.pairwise(boundaries)
        ]


def gather_rows(x: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Returns x[indices], without a transfer to the host if `x` is on a GPU."""
    if x.dtype not in _GATHER_DTYPES or not tf.config.get_visible_devices("GPU"):
        return tf.gather(x, indices)
    word_count, remainder = divmod(math.prod(x.shape[1:]) * x.dtype.size, 4)
    if remainder or x.dtype.size > 2:
        return tf.cast(tf.gather(tf.cast(x, _GATHER_DTYPES[x.dtype]), indices), x.dtype)
    # Unlike a cast, a bitcast does not copy the batch.
    words = tf.bitcast(tf.reshape(x, [-1, word_count, 4 // x.dtype.size]), tf.float32)
    return tf.reshape(tf.bitcast(tf.gather(words, indices), x.dtype), [-1, *x.shape[1:]])


def create_batch(
    trajectory: Trajectory,
    advantages: np.ndarray,
    targets: np.ndarray,
    critic_states: np.ndarray | None = None,
    length: int = 1,
) -> Batch:
    """Flattens `trajectory`, with its `advantages` and value `targets` [time, envs].

    Args:
        critic_states: as `trajectory.states`, if the steps form sequences of `length` steps.
    """

    def flatten(x: np.ndarray) -> tf.Tensor:
        # [sequence of an environment, time in the sequence, environment] → time first.
        sequences = x.reshape(-1, length, *x.shape[1:]).swapaxes(0, 1)
        return tf.constant(sequences.reshape(-1, *x.shape[2:]))

    recurrent_inputs = {}
    if trajectory.states is not None and critic_states is not None:
        starts = tf.reshape(flatten(trajectory.episode_starts[:-1]), [length, -1])
        recurrent_inputs = {
            name: RecurrentInput(tf.constant(flatten_time(states[:-1:length])), starts)
            for name, states in (("actor", trajectory.states), ("critic", critic_states))
        }
    return Batch(
        observations=[flatten(x[:-1]) for x in trajectory.observations],
        distribution_parameters=flatten(trajectory.distribution_parameters),
        raw_actions=flatten(trajectory.raw_actions),
        advantages=flatten(advantages.astype(np.float32)),
        value_targets=flatten(targets.astype(np.float32)),
        cached_preactivations=trajectory.cached_preactivations,
        recurrent_inputs=recurrent_inputs,
    )


def create_batch_spec(policy: Policy, size: int = 4) -> Batch:
    """Returns the signature of a batch that has only the inputs of `policy` and its critic."""
    steps = tf.TensorSpec([size])
    inputs = RecurrentInput(
        tf.TensorSpec([size, policy.state_size]), tf.TensorSpec([1, size], tf.bool)
    )
    recurrent_inputs = {"actor": inputs, "critic": inputs} if policy.core else {}
    observations = get_input_specs(policy.spaces.observations)
    return Batch(observations, steps, steps, steps, steps, recurrent_inputs=recurrent_inputs)


def draw_minibatch_indices(
    rng: np.random.Generator, batch_size: int, epochs: int, minibatches: int
) -> np.ndarray:
    """Returns [epochs · minibatches, size]. An epoch omits the remainder, so sizes are equal."""
    size = batch_size // minibatches
    permutations = np.stack([rng.permutation(batch_size) for _ in range(epochs)])
    return permutations[:, : size * minibatches].reshape(-1, size)
