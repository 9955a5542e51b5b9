"""Small Hermitian systems, vectorized across bins: much faster than one LAPACK call per bin."""

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array


@jit_kernel
def solve_systems_in_place(system: Array, loading: float, min_loading: float) -> None:
    """Solve one Hermitian system per bin by Gaussian elimination.

    Parameters
    ----------
    system : ndarray of shape (unknowns, columns, 2, bins), float32
        Split-complex augmented matrices. Only the upper triangle of the square part is read. The remaining
        columns are overwritten with the solution.
    loading, min_loading : float
        Each diagonal element d is first increased by `loading * d + min_loading`.
    """
    unknown_count, column_count, _, bin_count = system.shape
    pivot_floor = np.empty((unknown_count, bin_count), np.float32)
    factor, pivots = np.empty((2, bin_count), np.float32), np.empty((unknown_count, bin_count), np.float32)
    for i in range(unknown_count):
        for f in range(bin_count):
            pivot_floor[i, f] = np.float32(loading) * system[i, i, 0, f] + np.float32(min_loading)
            system[i, i, 0, f] += pivot_floor[i, f]
    for i in range(unknown_count):
        for f in range(bin_count):
            pivots[i, f] = np.float32(1) / max(system[i, i, 0, f], pivot_floor[i, f])
        for j in range(i + 1, unknown_count):
            for f in range(bin_count):  # the matrix is Hermitian, so row i also holds column i
                factor[0, f] = system[i, j, 0, f] * pivots[i, f]
                factor[1, f] = -system[i, j, 1, f] * pivots[i, f]
            _subtract_row(system[j], factor, system[i], j)
    for i in range(unknown_count - 1, -1, -1):
        for j in range(i + 1, unknown_count):
            _subtract_row(system[i], system[i, j], system[j], unknown_count)
        for j in range(unknown_count, column_count):
            for f in range(bin_count):
                system[i, j, 0, f] *= pivots[i, f]
                system[i, j, 1, f] *= pivots[i, f]


@jit_kernel
def _subtract_row(target: Array, factor: Array, source: Array, start_column: int) -> None:
    """Subtract the complex product `factor * source` from `target`, from `start_column` on."""
    for column in range(np.uint64(start_column), np.uint64(len(target))):
        for f in range(target.shape[2]):
            real, imag = source[column, 0, f], source[column, 1, f]
            target[column, 0, f] -= factor[0, f] * real - factor[1, f] * imag
            target[column, 1, f] -= factor[0, f] * imag + factor[1, f] * real
