"""Limiting BLAS to one thread.

The matrices are small, so BLAS threads only contend with joblib's. They also change the order of summation,
which would make results depend on the number of jobs.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from typing import Any

lazy from threadpoolctl import ThreadpoolController

_lock, _active_limit, _reference_count = threading.Lock(), ExitStack(), 0


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run a block or a decorated function with one BLAS thread.

    The limit is process-wide, so the last thread to exit restores the previous value.
    """
    global _reference_count
    with _lock:
        if not _reference_count:
            # `ThreadpoolController.limit` does the same, but takes 3% of the time of a recognition.
            for library in _get_controller().lib_controllers:
                if (thread_count := library.num_threads) != 1:
                    _active_limit.callback(library.set_num_threads, thread_count)
                    library.set_num_threads(1)
        _reference_count += 1
    try:
        yield
    finally:
        with _lock:
            _reference_count -= 1
            if not _reference_count:
                _active_limit.close()


@cache
def _get_controller() -> Any:
    """Return the thread pool controller for numpy's and scipy's BLAS."""
    import_module("scipy.linalg")  # the controller detects only libraries that are already loaded
    return ThreadpoolController()
