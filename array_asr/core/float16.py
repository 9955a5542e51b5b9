"""Conversion from half precision, which NumPy performs in software at about a tenth of this speed."""

from functools import cache

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array


def widen_float16(values: Array) -> Array:
    """Convert a float16 array to float32. Other arrays are returned unchanged.

    Parameters
    ----------
    values : ndarray

    Returns
    -------
    ndarray
        With the memory order of `values`.
    """
    if values.dtype != np.float16:
        return values
    result = np.empty_like(values, np.float32)
    _look_up_values(values.ravel("K").view(np.uint16), _build_table(), result.ravel("K"))
    return result


@cache
def _build_table() -> Array:
    """Return the value of each bit pattern."""
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


@jit_kernel
def _look_up_values(indices: Array, table: Array, result: Array) -> None:
    """Fill `result` with `table[indices]`, without first widening the indices."""
    for n in range(len(indices)):
        result[n] = table[indices[n]]
