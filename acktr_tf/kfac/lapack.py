"""LAPACK's Cholesky inverse, called without the GIL.

SciPy's own wrappers hold the GIL, which would stop training while the background thread inverts.
NumPy and TensorFlow release it, but take several times as long.
"""

import ctypes
import functools
from collections.abc import Callable

import numpy as np

from acktr_tf import compat


@functools.cache
def _load_routine(name: str) -> Callable[..., None]:
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(compat.get_lapack_address(name))


def invert_damped_matrix(matrix: np.ndarray, damping: float) -> np.ndarray:
    """Returns (matrix + damping·I)⁻¹. Raises LinAlgError unless that is positive definite."""
    result = np.array(matrix, order="C")
    result[np.diag_indices_from(result)] += damping
    prefix = {"float32": "s", "float64": "d"}[result.dtype.name]
    size, info = ctypes.byref(ctypes.c_int(len(result))), ctypes.c_int()
    for name in ("potrf", "potri"):
        _load_routine(prefix + name)(b"U", size, result.ctypes.data, size, ctypes.byref(info))
        if info.value:
            raise np.linalg.LinAlgError("the damped factor is not positive definite")
    # Fortran's upper triangle is C's lower one.
    return np.where(np.tri(len(result), dtype=bool), result, result.T)
