"""Two ways to invert A⊗G + λI, which is not itself a Kronecker product.

Each form has a slow part in NumPy, `invert`, which the background thread runs periodically, and a
fast part in TensorFlow, `precondition`, which every step runs. XLA cannot call NumPy, and compiles
`invert_in_graph` instead, which returns NaN where `invert` raises.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from acktr_tf.errors import TrainingError
from acktr_tf.kfac.factors import FactorPartition, multiply_left, multiply_right
from acktr_tf.kfac.lapack import invert_damped_matrix

_MIN_MEAN_EIGENVALUE = 1e-30


class InversionError(TrainingError):
    """A layer's factors could not be inverted, even with much more damping."""


def compute_damping_ratio(a_mean_eigenvalue: float, g_mean_eigenvalue: float) -> float:
    """Returns π = √((tr A / dim A) / (tr G / dim G)), or 1 if a factor is zero."""
    if min(a_mean_eigenvalue, g_mean_eigenvalue) < _MIN_MEAN_EIGENVALUE:
        return 1.0
    return float(np.sqrt(a_mean_eigenvalue / g_mean_eigenvalue))


def _invert_subblocks(subblocks: np.ndarray, damping: float) -> np.ndarray:
    if len(subblocks) > 1 and subblocks.shape[1] == 1:
        return 1 / (subblocks + subblocks.dtype.type(damping))
    return np.stack([invert_damped_matrix(subblock, damping) for subblock in subblocks])


class FactoredDamping:
    """The paper's form: Δ = (A + π√λ I)⁻¹ ∇W (G + √λ/π I)⁻¹."""

    def __init__(self, a: FactorPartition, g: FactorPartition) -> None:
        self._a, self._g = a, g
        self.shapes: list[tuple[int, ...]] = [a.shape, g.shape]

    def invert(self, a: np.ndarray, g: np.ndarray, damping: float) -> list[np.ndarray]:
        pi = compute_damping_ratio(
            float(np.einsum("tii", a).sum()) / self._a.feature_count,
            float(np.einsum("tii", g).sum()) / self._g.feature_count,
        )
        root = np.sqrt(damping)
        return [_invert_subblocks(a, root * pi), _invert_subblocks(g, root / pi)]

    def invert_in_graph(self, a: tf.Tensor, g: tf.Tensor, damping: tf.Tensor) -> list[tf.Tensor]:
        a_mean = tf.reduce_sum(tf.linalg.trace(a)) / self._a.feature_count
        g_mean = tf.reduce_sum(tf.linalg.trace(g)) / self._g.feature_count
        is_zero = tf.minimum(a_mean, g_mean) < _MIN_MEAN_EIGENVALUE
        pi = tf.where(is_zero, tf.ones_like(a_mean), tf.sqrt(a_mean / g_mean))
        inverses = []
        for factor, shift in ((a, tf.sqrt(damping) * pi), (g, tf.sqrt(damping) / pi)):
            identity = tf.eye(factor.shape[1], batch_shape=factor.shape[:1], dtype=factor.dtype)
            cholesky_factor = tf.linalg.cholesky(factor + shift * identity)
            inverse_root = tf.linalg.triangular_solve(cholesky_factor, identity)
            inverses.append(tf.matmul(inverse_root, inverse_root, transpose_a=True))
        return inverses

    def precondition(self, gradient: tf.Tensor, inverses: Sequence[tf.Tensor]) -> tf.Tensor:
        a_inverse, g_inverse = inverses
        return multiply_right(multiply_left(a_inverse, gradient), g_inverse)


class EigenDamping:
    """The form in the authors' code: divide by aᵢgⱼ + λ in the factors' eigenbasis."""

    def __init__(self, a: FactorPartition, g: FactorPartition) -> None:
        self.shapes: list[tuple[int, ...]] = [a.shape, g.shape, (a.padded_size, g.padded_size)]

    def invert(self, a: np.ndarray, g: np.ndarray, damping: float) -> list[np.ndarray]:
        (a_values, a_basis), (g_values, g_basis) = np.linalg.eigh(a), np.linalg.eigh(g)
        # Rounding leaves the zero eigenvalues of a singular factor slightly negative.
        products = np.outer(a_values.clip(min=0), g_values.clip(min=0))
        return [a_basis, g_basis, 1 / (products + a.dtype.type(damping))]

    def invert_in_graph(self, a: tf.Tensor, g: tf.Tensor, damping: tf.Tensor) -> list[tf.Tensor]:
        (a_values, a_basis), (g_values, g_basis) = tf.linalg.eigh(a), tf.linalg.eigh(g)
        a_values, g_values = (tf.nn.relu(tf.reshape(x, [-1])) for x in (a_values, g_values))
        return [a_basis, g_basis, 1 / (a_values[:, None] * g_values + damping)]

    def precondition(self, gradient: tf.Tensor, inverses: Sequence[tf.Tensor]) -> tf.Tensor:
        a_basis, g_basis, scales = inverses
        rotated = multiply_right(multiply_left(a_basis, gradient, transpose=True), g_basis)
        return multiply_right(multiply_left(a_basis, rotated * scales), g_basis, transpose=True)


DAMPING_FORMS: dict[str, type[FactoredDamping | EigenDamping]] = {
    "factored": FactoredDamping,
    "eigen": EigenDamping,
}
