import numba
import numpy as np
import pytest

from array_asr.core import jit


def test_kernel_runs_without_writable_cache(monkeypatch):
    """With a read-only installation and home directory, kernels compile without a cache."""
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])

    @jit.jit_kernel
    def double_values(values):
        return 2 * values

    assert double_values(np.int64(4)) == 8
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(double_values.py_func)
