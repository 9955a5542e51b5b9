import os
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile
from threadpoolctl import threadpool_info, threadpool_limits

from array_asr import Take
from array_asr.core.blas import limit_blas_threads
from array_asr.parallel import count_workers, map_in_order


def compute_square_with_worker_ids(number):
    return number**2, os.getpid(), threading.get_ident()


@pytest.mark.parametrize("threads", [False, True])
def test_workers_return_values_in_order(threads):
    outputs = map_in_order(
        compute_square_with_worker_ids, range(150), n_jobs=2, threads=threads, seconds_per_item=1
    )
    values, process_ids, thread_ids = zip(*outputs, strict=True)
    assert values == tuple(number**2 for number in range(150))
    assert (os.getpid(), threading.get_ident()) not in zip(process_ids, thread_ids, strict=True)


def test_small_workload_runs_serially():
    outputs = map_in_order(compute_square_with_worker_ids, range(50), n_jobs=2)
    assert {process_id for _, process_id, _ in outputs} == {os.getpid()}
    assert (count_workers(2, 0.1), count_workers(2, 100)) == (1, 2)


@pytest.mark.parametrize(("item_count", "is_serial"), [(399, True), (400, False)])
def test_default_estimate_starts_processes_at_400_items(item_count, is_serial):
    process_ids = set(map_in_order(lambda _: os.getpid(), range(item_count), n_jobs=2))
    assert (os.getpid() in process_ids) == is_serial


def test_worker_exception_propagates():
    with pytest.raises(ZeroDivisionError):
        list(map_in_order(lambda number: 1 / number, range(2), n_jobs=2, seconds_per_item=9))


def test_pending_tasks_are_bounded():
    started = []
    outputs = map_in_order(started.append, range(5000), n_jobs=2, threads=True, seconds_per_item=1)
    for _ in range(64):
        next(outputs)
    time.sleep(0.1)
    assert len(started) == 64
    assert len(list(outputs)) == 5000 - 64


def test_reused_workers_load_takes_from_caller_directory(tmp_path, monkeypatch):
    for sample_count in (100, 200):
        (tmp_path / str(sample_count)).mkdir()
        monkeypatch.chdir(tmp_path / str(sample_count))
        soundfile.write("a.wav", np.zeros(sample_count), 16_000)
        recordings = map_in_order(Take.load, [Take(Path("a.wav"))] * 2, n_jobs=2, seconds_per_item=9)
        actual = [(recording.name, recording.samples.size) for recording in recordings]
        assert actual == [("a.wav", sample_count)] * 2


def test_workers_have_one_blas_thread_and_writable_arrays(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")

    def get_worker_state(array):
        return array.flags.writeable, max(pool["num_threads"] for pool in threadpool_info())

    outputs = map_in_order(get_worker_state, [np.zeros(500_000)] * 2, n_jobs=2, seconds_per_item=9)
    assert set(outputs) == {(True, 1)}


def test_blas_limit_restores_thread_count():
    def get_thread_counts():
        return {library["num_threads"] for library in threadpool_info() if "numpy" in library["filepath"]}

    with threadpool_limits(2):
        before = get_thread_counts()
        with limit_blas_threads():
            with limit_blas_threads():
                pass
            assert get_thread_counts() <= {1}
        assert get_thread_counts() == before


def test_each_worker_loads_a_large_function_once():
    calls, weights = [], np.arange(300_000.0)

    def count_calls(index):
        calls.append(index)
        return os.getpid(), len(calls), weights[index]

    process_ids, counts, values = zip(
        *map_in_order(count_calls, range(80), n_jobs=2, seconds_per_item=9), strict=True
    )
    assert values == tuple(range(80))
    assert counts.count(1) == len(set(process_ids))
