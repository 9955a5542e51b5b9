"""Just-in-time compilation of inner loops."""

from collections.abc import Callable
from typing import Any, cast

import numba


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function on first use, without the GIL and with a disk cache if one is writable.

    Parameters
    ----------
    function : callable
        A numba-compatible function. Fast math is enabled, so it must represent infinity by a large
        finite number. It must not read a lazily imported name, which numba cannot type.

    Returns
    -------
    callable
    """
    # No kernel is passed as a function pointer, so compiling a C wrapper for it would be wasted.
    options = {"nogil": True, "fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # numba found no writable cache directory
        return cast(Function, numba.njit(**options)(function))
