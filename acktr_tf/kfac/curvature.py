"""A running, block-diagonal estimate of a model's Fisher, and its inverse."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from acktr_tf import compat
from acktr_tf.errors import UsageError
from acktr_tf.kfac import distribute
from acktr_tf.kfac.adapters import LayerAdapter, LayerCall
from acktr_tf.kfac.blocks import DiagonalBlock, KroneckerBlock, VariableFactory
from acktr_tf.kfac.config import KfacConfig
from acktr_tf.kfac.factors import update_debiased_average
from acktr_tf.kfac.guards import run_if_finite
from acktr_tf.kfac.registry import create_adapter

SampledLogLikelihood = Callable[[tf.Tensor], tf.Tensor]
"""Takes a stateless seed, runs the model, and returns log p(y | x) for a sampled y, [batch]."""

# The factors' rounding errors in float32 would exceed a smaller fraction of `damping`.
_MIN_DAMPING_FRACTION = 1e-6


class Curvature:
    """Gives each of `variables` a block: a Kronecker one if its layer is among `layers`.

    Args:
        reducer: connects the learners that share this curvature. Their factors are averaged.
    """

    def __init__(
        self,
        layers: Sequence[keras.layers.Layer],
        variables: Sequence[keras.Variable],
        config: KfacConfig,
        add_variable: VariableFactory,
        reducer: distribute.Reducer | None = None,
    ) -> None:
        self._config, self.reducer = config, reducer
        unassigned = {id(variable): variable for variable in variables}
        self._blocks_by_adapter: dict[LayerAdapter, list[KroneckerBlock]] = {}
        for layer in (inner for outer in layers for inner in compat.flatten_layers(outer)):
            adapter = create_adapter(layer, config)
            if adapter and all(id(variable) in unassigned for variable in adapter.variables):
                self._blocks_by_adapter[adapter] = [
                    KroneckerBlock(part, config, add_variable) for part in adapter.split_blocks()
                ]
                for variable in adapter.variables:
                    del unassigned[id(variable)]
        self.kronecker_blocks = [b for blocks in self._blocks_by_adapter.values() for b in blocks]
        self.diagonal_blocks = [DiagonalBlock(v, add_variable) for v in unassigned.values()]
        self.blocks: list[KroneckerBlock | DiagonalBlock] = [
            *self.kronecker_blocks,
            *self.diagonal_blocks,
        ]
        self.inverses = [inverse for block in self.kronecker_blocks for inverse in block.inverses]
        # `batch_count` counts the batches in the averages: those with finite statistics.
        (
            self._attempted_batch_count,
            self.batch_count,
            self._inverted_batch_count,
            self.damping_increase_count,
        ) = (
            add_variable((), dtype="int64", name=name)
            for name in ("draws", "batches", "inverted_batches", "damping_raises")
        )

    def update_factors(self, log_likelihood: SampledLogLikelihood) -> tf.Tensor:
        """Adds a batch's statistics to the moving averages if finite. Returns whether they are."""
        reducer = distribute.ReplicaReducer() if distribute.has_peer_replicas() else self.reducer
        seed = tf.stack(
            [tf.convert_to_tensor(self._config.seed, tf.int64), self._attempted_batch_count.value]
        )
        self._attempted_batch_count.assign_add(1)
        seed = tf.cast(seed, tf.int32)
        if reducer:
            # Outputs that were sampled with one seed would be correlated between the learners.
            seed = tf.random.fold_in(seed, reducer.index)
        estimates, example_count = self._compute_batch_factors(log_likelihood, seed)
        if reducer:
            estimates = distribute.average_factors(estimates, example_count, reducer)

        def update_averages() -> None:
            count, decay = self.batch_count.value + 1, self._config.factor_decay
            self.batch_count.assign(count)
            stored = [factor for block in self.blocks for factor in block.factors]
            for factor, estimate in zip(stored, estimates, strict=True):
                factor.assign(update_debiased_average(factor.value, estimate, decay, count))

        return run_if_finite(tf.add_n([tf.reduce_sum(e) for e in estimates]), update_averages)

    def count_skipped_batches(self) -> tf.Tensor:
        return self._attempted_batch_count.value - self.batch_count.value

    def get_inverse_age(self) -> tf.Tensor:
        """Returns the number of batches averaged since the snapshot of the current inverses."""
        return self.batch_count.value - self._inverted_batch_count.value

    def are_inverses_due(self) -> tf.Tensor:
        # Averages of few batches change fast, so the period grows gradually to `inverse_period`.
        period = tf.clip_by_value(self.batch_count.value // 2, 1, self._config.inverse_period)
        return self.get_inverse_age() >= period

    def compute_damping(self) -> tf.Tensor:
        """Returns λ, which `max_relative_damping` lowers for a model with little curvature.

        All blocks share it: damped by its own scale, a layer that barely affects the output would
        take steps large enough to saturate it.
        """
        damping = tf.convert_to_tensor(self._config.damping, tf.float64)
        if not self._config.max_relative_damping:
            return damping
        trace = tf.add_n([tf.cast(block.compute_trace(), tf.float64) for block in self.blocks])
        # With a constant input only the biases learn, and their curvature is not in the trace.
        cap = tf.where(trace > 0, self._config.max_relative_damping * trace, damping)
        return tf.clip_by_value(cap, _MIN_DAMPING_FRACTION * damping, damping)

    def take_snapshot(self) -> list[tf.Tensor]:
        """Returns λ, and a copy of `batch_count` and of each Kronecker block's A and G."""
        stored = [self.batch_count, *(f for block in self.kronecker_blocks for f in block.factors)]
        return [self.compute_damping(), *(tf.identity(variable.value) for variable in stored)]

    def invert_snapshot(
        self,
        damping: np.ndarray,
        batch_count: np.ndarray,
        *snapshot: np.ndarray,
        learner_index: int = 0,
        learner_count: int = 1,
        map_function: Callable = map,
    ) -> list[np.ndarray]:
        """Returns the argument of `install_inverses`. Reads no variable, so it is thread-safe.

        Args:
            learner_index: selects a share of the blocks, of about equal cost for each of
                `learner_count` learners. The rest is zero, so their results sum to the whole.
            map_function: such as a thread pool's `map`. It receives the costliest block first.
        """
        blocks = self.kronecker_blocks
        owners = distribute.assign_to_learners([b.inversion_cost for b in blocks], learner_count)

        def invert_block(index: int) -> tuple[list[np.ndarray], int]:
            if owners[index] != learner_index:
                return [np.zeros(x.shape, x.dtype) for x in blocks[index].inverses], 0
            return blocks[index].invert(
                snapshot[2 * index], snapshot[2 * index + 1], float(damping)
            )

        results = dict(zip(owners, map_function(invert_block, owners), strict=True))
        increase_count = sum(count for _, count in results.values())
        counts = 0 if learner_index else batch_count, increase_count
        inverses = [inverse for index in sorted(results) for inverse in results[index][0]]
        return [*(np.array(count, np.int64) for count in counts), *inverses]

    def compute_inversion(self) -> list[tf.Tensor]:
        """Returns the argument of `install_inverses` for the current factors, inside a graph."""
        if not compat.is_tracing_for_xla():
            snapshot = self.take_snapshot()
            return tf.numpy_function(self.invert_snapshot, snapshot, self.inversion_dtypes)
        damping = self.compute_damping()
        results = [block.invert_in_graph(damping) for block in self.kronecker_blocks]
        increase_count = sum((count for _, count in results), tf.constant(0, tf.int64))
        inverses = [inverse for block_inverses, _ in results for inverse in block_inverses]
        return [tf.identity(self.batch_count.value), increase_count, *inverses]

    @property
    def snapshot_dtypes(self) -> list[str]:
        return ["float64", "int64", *(f.dtype for b in self.kronecker_blocks for f in b.factors)]

    @property
    def inversion_dtypes(self) -> list[str]:
        return ["int64", "int64", *(inverse.dtype for inverse in self.inverses)]

    def install_inverses(self, inversion: Sequence[tf.Tensor]) -> None:
        batch_count, increase_count, *inverses = inversion
        self._inverted_batch_count.assign(tf.ensure_shape(batch_count, []))
        self.damping_increase_count.assign_add(tf.ensure_shape(increase_count, []))
        for variable, inverse in zip(self.inverses, inverses, strict=True):
            variable.assign(tf.ensure_shape(inverse, variable.shape))

    def precondition(
        self, gradients: Sequence[tf.Tensor], variables: Sequence[keras.Variable]
    ) -> list[tf.Tensor]:
        """Returns the natural gradient Δ = F⁻¹∇, in the order of `variables`."""
        by_variable = dict(zip(map(id, variables), gradients, strict=True))
        for adapter, blocks in self._blocks_by_adapter.items():
            keys = [id(variable) for variable in adapter.variables]
            parts = [block.precondition([by_variable[key] for key in keys]) for block in blocks]
            directions = parts[0] if len(parts) == 1 else map(tf.add_n, zip(*parts, strict=True))
            by_variable.update(zip(keys, directions, strict=True))
        damping = self.compute_damping()
        for diagonal in self.diagonal_blocks:
            key = id(diagonal.variables[0])
            by_variable[key] = diagonal.precondition(by_variable[key], damping)
        return [by_variable[id(variable)] for variable in variables]

    def _compute_batch_factors(
        self, log_likelihood: SampledLogLikelihood, seed: tf.Tensor
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Returns the factors of all blocks, and the number of examples."""
        adapters = self._blocks_by_adapter
        with contextlib.ExitStack() as stack, tf.GradientTape() as tape:
            records = [stack.enter_context(adapter.record_calls()) for adapter in adapters]
            log_likelihoods = log_likelihood(seed)
        calls: dict[Any, list[LayerCall]] = {}
        for (adapter, blocks), layer_calls in zip(adapters.items(), records, strict=True):
            if _are_calls_usable(adapter, layer_calls, log_likelihoods):
                calls |= dict.fromkeys(blocks, layer_calls)
        sources = [
            [call.preactivations for call in calls[block]]
            if block in calls
            else [variable.value for variable in block.variables]
            for block in self.blocks
        ]
        # Examples do not interact, so the gradient of the sum holds each example's own gradient.
        all_gradients = tape.gradient(log_likelihoods, sources, unconnected_gradients="zero")
        estimates, example_count = [], tf.shape(log_likelihoods)[0]
        for block, gradients in zip(self.blocks, all_gradients, strict=True):
            if isinstance(block, KroneckerBlock) and block in calls:
                inputs = [call.inputs for call in calls[block]]
                estimates += block.compute_batch_factors(inputs, gradients, example_count)
            else:
                estimates += block.estimate_batch_factors(gradients, example_count)
        return estimates, example_count


def _are_calls_usable(adapter: LayerAdapter, calls: list[LayerCall], output: tf.Tensor) -> bool:
    """Returns whether the tape reaches `calls`. Raises UsageError if `adapter` requires that."""

    def get_graph(tensor: tf.Tensor) -> tf.Graph | None:
        return tensor.graph if tf.is_symbolic_tensor(tensor) else None

    if calls and all(get_graph(call.preactivations) is get_graph(output) for call in calls):
        return True
    if adapter.requires_recorded_calls:
        raise UsageError(
            f"K-FAC cannot record layer {adapter.layer.name!r}: the model never calls it, or calls "
            "it inside a TensorFlow loop or function. Call it directly, or set `trainable = False`."
        )
    return False
