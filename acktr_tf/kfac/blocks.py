"""The diagonal blocks of the Fisher: one Kronecker block a layer, or a diagonal one a variable."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from acktr_tf.kfac import factors
from acktr_tf.kfac.adapters import LayerAdapter
from acktr_tf.kfac.config import KfacConfig
from acktr_tf.kfac.damping import DAMPING_FORMS, InversionError

VariableFactory = Callable[..., keras.Variable]
MAX_DAMPING_INCREASES = 8


class KroneckerBlock:
    """F ≈ A⊗G for one layer, whose kernel and bias count as one [inputs, outputs] matrix."""

    def __init__(
        self, adapter: LayerAdapter, config: KfacConfig, add_variable: VariableFactory
    ) -> None:
        self.adapter = adapter
        self.variables = adapter.variables
        max_a_size = 1 if adapter.has_one_hot_inputs else config.max_factor_size
        self._a_partition = factors.FactorPartition.from_max_size(adapter.input_size, max_a_size)
        self._g_partition = factors.FactorPartition.from_max_size(
            adapter.output_size, config.max_factor_size
        )
        self._form = DAMPING_FORMS[config.damping_form](self._a_partition, self._g_partition)
        dtype = self.variables[0].dtype
        self.factors = [
            add_variable(p.shape, dtype=dtype, name="factor")
            for p in (self._a_partition, self._g_partition)
        ]
        self.inverses = [
            add_variable(shape, dtype=dtype, name="inverse") for shape in self._form.shapes
        ]
        names = "factor_a", "factor_g", "inverse_a", "inverse_g", "inverse_eigenvalues"
        prefix = adapter.name and f"{adapter.name}_"
        state = zip(names, self.factors + self.inverses, strict=False)
        self.state = {prefix + name: variable for name, variable in state}
        self.inversion_cost = self._a_partition.inversion_cost + self._g_partition.inversion_cost

    def describe_structure(self) -> str:
        a, g = self._a_partition.describe_shape(), self._g_partition.describe_shape()
        return f"Kronecker{self.adapter.name and f' ({self.adapter.name})'}: A {a}, G {g}"

    def compute_batch_factors(
        self, inputs: Sequence[tf.Tensor], gradients: Sequence[tf.Tensor], example_count: tf.Tensor
    ) -> list[tf.Tensor]:
        """Returns A and G from the inputs and pre-activation gradients of the layer's calls."""
        activations = [self.adapter.compute_activations(x) for x in inputs]
        gradients = [self.adapter.compute_gradients(g) for g in gradients]
        if self.adapter.omits_positions_without_gradient:
            a = factors.compute_masked_input_factor(activations, gradients, self._a_partition)
        else:
            a = factors.compute_input_factor(activations, self._a_partition)
        return [a, factors.compute_output_factor(gradients, example_count, self._g_partition)]

    def estimate_batch_factors(
        self, summed_gradients: Sequence[tf.Tensor], example_count: tf.Tensor
    ) -> list[tf.Tensor]:
        """Returns A = SSᵀ / ‖S‖² and G = SᵀS / N, for the weights' gradient S over N examples.

        As in `DiagonalBlock`, the terms between examples have mean zero. So SSᵀ and SᵀS estimate
        the block's two partial traces, which determine it if it is a Kronecker product.
        """
        if self.adapter.has_one_hot_inputs:
            # A sparse gradient has a row for each position, which gives a less noisy estimate.
            (rows,), row_count = summed_gradients, self.adapter.input_size
            indices = tf.range(row_count)
            if isinstance(rows, tf.IndexedSlices):
                rows, indices = rows.values, rows.indices
            squared_norms = tf.reduce_sum(tf.square(rows), axis=1)
            a = tf.math.unsorted_segment_sum(squared_norms, indices, row_count)[:, None, None]
        else:
            rows = self.adapter.join_weights(summed_gradients)
            a = factors.sum_outer_products(tf.transpose(rows), self._a_partition)
        return [
            tf.math.divide_no_nan(a, tf.reduce_sum(tf.square(rows))),
            factors.compute_output_factor([rows], example_count, self._g_partition),
        ]

    def compute_trace(self) -> tf.Tensor:
        """Returns tr(Cov(a)⊗G): the curvature without the part that the bias alone explains."""
        a, g = (factor.value for factor in self.factors)
        variance = second_moment = tf.reduce_sum(tf.linalg.trace(a))
        if self.adapter.has_bias:
            # The bias's row of A holds E[a].
            bias_row = a[divmod(self._a_partition.feature_count - 1, self._a_partition.size)]
            variance -= tf.reduce_sum(tf.square(bias_row))
        # A smaller difference is a rounding error.
        variance *= tf.cast(variance > 1e-5 * second_moment, variance.dtype)
        return variance * tf.reduce_sum(tf.linalg.trace(g))

    def invert(self, a: np.ndarray, g: np.ndarray, damping: float) -> tuple[list[np.ndarray], int]:
        """Returns the inverses, and the number of tenfold increases of `damping` they needed."""
        for increase_count in range(MAX_DAMPING_INCREASES + 1):
            try:
                inverses = self._form.invert(a, g, damping * 10**increase_count)
            except np.linalg.LinAlgError as error:
                cause = str(error)
                continue
            if all(np.isfinite(inverse).all() for inverse in inverses):
                return inverses, increase_count
            cause = "the inverse is not finite"
        raise InversionError(
            f"K-FAC cannot invert the factors of layer {self.adapter.layer.name!r}, even with "
            f"damping {damping * 10**MAX_DAMPING_INCREASES:g}: {cause}. "
            "Check that layer's inputs for very large values."
        )

    def invert_in_graph(self, damping: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
        """As `invert`, for XLA. If it fails, the inverses are NaN, and steps are skipped."""
        a, g = (tf.identity(factor.value) for factor in self.factors)

        def needs_attempt(count: tf.Tensor, inverses: list[tf.Tensor]) -> tf.Tensor:
            is_finite = tf.math.is_finite(tf.add_n([tf.reduce_sum(x) for x in inverses]))
            return ~is_finite & (count < MAX_DAMPING_INCREASES)

        def attempt_inversion(count: tf.Tensor, _: object) -> tuple[tf.Tensor, list[tf.Tensor]]:
            increased = tf.cast(damping, a.dtype) * 10 ** tf.cast(count + 1, a.dtype)
            return count + 1, self._form.invert_in_graph(a, g, increased)

        invalid = [tf.fill(x.shape, tf.constant(np.nan, a.dtype)) for x in self.inverses]
        initial = tf.constant(-1, tf.int64), invalid
        increase_count, inverses = tf.while_loop(needs_attempt, attempt_inversion, initial)
        return inverses, increase_count

    def precondition(self, gradients: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Returns (A⊗G + λI)⁻¹∇, shaped like the variables."""
        a, g = self._a_partition, self._g_partition
        matrix = self.adapter.join_weights(gradients)
        matrix = tf.pad(
            matrix, [[0, a.padded_size - a.feature_count], [0, g.padded_size - g.feature_count]]
        )
        matrix = self._form.precondition(matrix, [inverse.value for inverse in self.inverses])
        return self.adapter.split_weights(matrix[: a.feature_count, : g.feature_count])


class DiagonalBlock:
    """F ≈ diag(E[∇²]) for a variable of a layer without an adapter, such as a normalisation."""

    def __init__(self, variable: keras.Variable, add_variable: VariableFactory) -> None:
        self.variables = [variable]
        self.factors = [add_variable(variable.shape, dtype=variable.dtype, name="diagonal")]
        self.state = {"diagonal": self.factors[0]}

    def describe_structure(self) -> str:
        return "diagonal"

    def estimate_batch_factors(
        self, summed_gradients: Sequence[tf.Tensor], example_count: tf.Tensor
    ) -> list[tf.Tensor]:
        """Returns an unbiased estimate of the diagonal.

        With sampled outputs, the examples' gradients are independent and have mean zero, so the
        square of their sum has the same expectation as the sum of their squares.
        """
        gradient = tf.convert_to_tensor(summed_gradients[0])
        return [tf.square(gradient) / tf.cast(example_count, gradient.dtype)]

    def compute_trace(self) -> tf.Tensor:
        return tf.reduce_sum(self.factors[0].value)

    def precondition(self, gradient: tf.Tensor, damping: tf.Tensor) -> tf.Tensor:
        return gradient / (self.factors[0].value + tf.cast(damping, gradient.dtype))
