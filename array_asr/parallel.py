"""An ordered parallel map: local on joblib, or on a Dask cluster."""

import pickle
import sys
import traceback
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import batched, islice
from math import ceil, inf
from typing import Any, ClassVar

lazy import cloudpickle
lazy import dask
lazy import distributed
lazy import joblib
lazy import numpy as np

from array_asr.core.blas import limit_blas_threads
from array_asr.core.errors import ChoiceError, InputError
from array_asr.core.garbage_collection import relax_garbage_collection
from array_asr.core.types import Seconds

# The minimum estimated serial time for which workers start. Processes take about 1.5 s to start,
# so two of them break even at 3 s.
_MIN_PROCESS_SECONDS: Seconds = 4.0
_MIN_THREAD_SECONDS: Seconds = 0.1
_DEFAULT_SECONDS_PER_ITEM: Seconds = 0.01
_SECONDS_PER_TASK: Seconds = 0.3
# A cluster receives the function with each task, so a large one makes the tasks longer.
_CLUSTER_SECONDS_PER_BYTE = 2e-7
_MIN_MAPPED_BYTES = 1 << 20
# Bounds the memory that results occupy when the consumer is slower than the workers.
_MAX_PENDING_TASKS_PER_WORKER = 32
_CONNECT_TIMEOUT_SECONDS: Seconds = 10

_active_client: ContextVar[Any] = ContextVar("active_client", default=None)

type _Task[Output] = Callable[[], list[Output]]


class _PickledFunction:
    """A function that each worker unpickles once, so that a model keeps its caches between tasks."""

    _loaded: ClassVar[dict[uuid.UUID, Callable[[Any], Any]]] = {}

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.key = uuid.uuid4()
        self.data = np.frombuffer(cloudpickle.dumps(function), np.uint8)
        """An array, which joblib shares through a memory-mapped file."""

    def __call__(self, item: Any) -> Any:
        if (function := self._loaded.get(self.key)) is None:
            self._loaded.clear()
            function = self._loaded[self.key] = pickle.loads(self.data.data)
        return function(item)


def map_in_order[Item, Output](
    function: Callable[[Item], Output],
    items: Sequence[Item],
    *,
    n_jobs: int | None = 1,
    threads: bool = False,
    seconds_per_item: Seconds | None = None,
) -> Iterator[Output]:
    """Apply a function to each item, in parallel if the estimated work exceeds the cost of starting workers.

    Parameters
    ----------
    function : callable
        Must not depend on the working directory, which can differ in a worker.
    items : sequence
    n_jobs : int or None
        Maximum number of local workers; -1 uses all cores. Inside `cluster`, it applies only to threads.
    threads : bool
        Use local threads instead of processes or the cluster.
    seconds_per_item : float or None
        Estimated duration of one call. The default is 0.01.

    Yields
    ------
    object
        `function(item)`, in the order of `items`, with the same values for any `n_jobs`.
    """
    seconds_per_item = seconds_per_item or _DEFAULT_SECONDS_PER_ITEM
    client = None if threads else _active_client.get()
    min_seconds = _MIN_THREAD_SECONDS if threads else _MIN_PROCESS_SECONDS
    is_serial = n_jobs in (None, 1) or len(items) < 2 or seconds_per_item * len(items) < min_seconds
    if not items or (is_serial and client is None):
        yield from map(function, items)
        return
    worker_count, task_seconds = count_workers(n_jobs), _SECONDS_PER_TASK
    options: dict[str, Any] = {"require": "sharedmem"}
    if client is not None:
        task_seconds += _CLUSTER_SECONDS_PER_BYTE * len(cloudpickle.dumps(function))
    elif not threads:
        function = pickled = _PickledFunction(function)
        # A read-only argument would make numba recompile every kernel, so the mapping is copy-on-write.
        max_bytes = max(_MIN_MAPPED_BYTES, len(pickled.data) - 1)
        options = {"max_nbytes": max_bytes, "mmap_mode": "c", "initializer": relax_garbage_collection}
    # At least four tasks per worker, where possible, to balance the load.
    batch_size = ceil(min(task_seconds / seconds_per_item, len(items) / (4 * worker_count)))
    tasks = (partial(_map_batch, function, batch) for batch in batched(items, batch_size, strict=False))
    max_pending_tasks = _MAX_PENDING_TASKS_PER_WORKER * worker_count
    if client is None:
        yield from _run_locally(tasks, max_pending_tasks, n_jobs, options)
    else:
        yield from _run_on_cluster(tasks, max_pending_tasks, client)


def count_workers(n_jobs: int | None, work: Seconds = inf) -> int:
    """Return the number of processes that `map_in_order` would use.

    Parameters
    ----------
    n_jobs : int or None
        As for `map_in_order`.
    work : float
        Estimated serial time of all items, in seconds.

    Returns
    -------
    int
        1 only if the work would run in the calling process.
    """
    if (client := _active_client.get()) is not None:
        return max(2, sum(client.nthreads().values()))
    return 1 if n_jobs in (None, 1) or work < _MIN_PROCESS_SECONDS else joblib.effective_n_jobs(n_jobs)


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Run `map_in_order` on a Dask cluster inside the `with` block.

    Parameters
    ----------
    address : str or None
        The scheduler's address, such as "tcp://head:8786". None keeps the work local.
    """
    with ExitStack() as stack:
        if address is not None:
            try:
                client = stack.enter_context(distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS))
                client.wait_for_workers(1, timeout=_CONNECT_TIMEOUT_SECONDS)
            except ImportError as error:
                command = f'{sys.executable} -m pip install "dask[distributed]"'
                raise ChoiceError(f"a scheduler requires Dask: {command}") from error
            except (OSError, ValueError) as error:
                raise InputError(f"{address}: no Dask scheduler with a worker responds ({error})") from error
            # Each task carries the model, whose encoder weights exceed Dask's default of 10 MB.
            stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}))
            stack.enter_context(_active_client.set(client))
        yield


def _map_batch[Item, Output](function: Callable[[Item], Output], batch: Iterable[Item]) -> list[Output]:
    """Apply `function` to each item of `batch`, with one BLAS thread."""
    with limit_blas_threads():
        return [function(item) for item in batch]


def _run_locally[Output](
    tasks: Iterable[_Task[Output]], max_pending_tasks: int, n_jobs: int | None, options: dict[str, Any]
) -> Iterator[Output]:
    """Yield the outputs of `tasks` in order, from joblib's threads or processes."""
    # joblib has no backpressure, so each call receives a limited number of tasks.
    for chunk in batched(tasks, max_pending_tasks, strict=False):
        parallel = joblib.Parallel(n_jobs, return_as="generator", batch_size=1, **options)
        results = parallel(joblib.delayed(task)() for task in chunk)
        try:
            for outputs in results:
                yield from outputs
        finally:
            # If the consumer stops early, as `head` does, joblib would warn about the cancelled tasks.
            with warnings.catch_warnings(action="ignore"):
                results.close()


def _run_on_cluster[Output](
    tasks: Iterable[_Task[Output]], max_pending_tasks: int, client: Any
) -> Iterator[Output]:
    """Yield the outputs of `tasks` in order, from the workers of the Dask `client`."""
    # The inputs are bound to the task, not scattered, so the scheduler can resend them if a worker is lost.
    futures = (client.submit(partial(_capture_exception, task), pure=False) for task in tasks)
    pending = deque(islice(futures, max_pending_tasks))
    while pending:
        try:
            outputs = pending.popleft().result()
        except Exception as error:
            raise InputError(
                f"{client.scheduler.address}: a task failed; check the workers' memory and versions ({error})"
            ) from error
        if isinstance(outputs, Exception):
            raise outputs
        yield from outputs
        pending.extend(islice(futures, 1))


def _capture_exception[Output](task: _Task[Output]) -> list[Output] | Exception:
    """Return the outputs of `task`, or its exception, so that a failed future means a cluster failure."""
    try:
        return task()
    except Exception as error:
        error.add_note(traceback.format_exc())
        return error
