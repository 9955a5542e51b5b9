"""The commands on a Dask cluster of two processes on loopback."""

import os
import shutil
import socket
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner

from array_asr import ArrayRecognizer, Corpus, InputError, parallel
from array_asr.cli.main import cli
from array_asr.combiners.vote import Vote
from array_asr.corpus.splits import make_split
from array_asr.evaluation.experiment import Experiment
from array_asr.evaluation.grid import make_grid
from array_asr.evaluation.runner import run
from array_asr.evaluation.tables import iter_prediction_rows
from array_asr.parallel import cluster, map_in_order
from tests.factories import write_corpus

distributed = pytest.importorskip("distributed")
CLIENT_PROCESS_ID = os.getpid()


@pytest.fixture(scope="module")
def address():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 100}
    scheduler = {"dashboard": False, "allowed_failures": 1}
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **options
    ) as local:
        yield local.scheduler_address


@pytest.fixture
def takes(tmp_path, monkeypatch):
    """Relative paths, in a directory that is not the workers' working directory."""
    monkeypatch.chdir(tmp_path)
    write_corpus("array", words=("aia", "sou", "oi"), channels=3)
    write_corpus("mono", words=("aia", "sou", "oi"), channels=1)
    return Corpus.load("array/all.csv")


def invoke_cli(*arguments):
    result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_tasks_run_on_cluster_workers(address):
    with cluster(address):
        assert CLIENT_PROCESS_ID not in set(map_in_order(lambda _: os.getpid(), range(40)))


def test_task_exception_keeps_its_type(address):
    with pytest.raises(ZeroDivisionError), cluster(address):
        list(map_in_order(lambda number: 1 / number, range(3)))


def test_cluster_bounds_pending_tasks_and_preserves_order(address, monkeypatch):
    monkeypatch.setattr(parallel, "_MAX_PENDING_TASKS_PER_WORKER", 2)
    with cluster(address):
        outputs = map_in_order(abs, range(20), seconds_per_item=1)
        assert next(outputs) == 0
        assert len(distributed.get_client().futures) <= 4
        assert list(outputs) == list(range(1, 20))


def test_cluster_results_equal_local_results(address, takes):
    ArrayRecognizer("word-hmm").fit(takes).save("ana.model")

    def run_commands(directory, *options):
        invoke_cli("simulate", "mono/all.csv", "-o", f"{directory}/room", *options)
        invoke_cli(
            "compare", "array/all.csv", "-o", f"{directory}/report", "--combiner", "vote,mvdr", *options
        )
        files = [*sorted(Path(directory, "room").rglob("*.*")), Path(directory, "report", "predictions.csv")]
        assert len(files) > len(takes)
        contents = [file.read_bytes() for file in files]
        return invoke_cli("recognize", "ana.model", "array/all.csv", *options), contents

    assert run_commands("cluster", "--scheduler", address) == run_commands("local", "--jobs", "1")


@pytest.mark.parametrize("name", ["encoder", "ensemble"])
def test_workers_receive_the_encoder_from_the_client(address, takes, cached_default_encoder, name):
    """The workers started with an empty hub cache, in offline mode."""
    invoke_cli("train", "array/all.csv", "-o", "ana.model", "--recognizer", name)

    def run_commands(directory, *options):
        invoke_cli("compare", "array/all.csv", "-o", directory, "--recognizer", name, *options)
        predictions = Path(directory, "predictions.csv").read_bytes()
        return invoke_cli("recognize", "ana.model", "array/all.csv", *options), predictions

    assert run_commands("cluster", "--scheduler", address) == run_commands("local", "--jobs", "1")


def test_workers_receive_each_version_of_a_plugin(address, takes):
    shutil.copy(Path(__file__).parents[1] / "docs/examples/spectrogram.py", ".")

    def compare_systems():
        grid = make_grid(recognizer="spectrogram:Classifier", combiner=["vote", "mine:select"])
        comparison = run(Experiment(make_split(takes), grid))
        assert not comparison.failures
        return list(iter_prediction_rows(comparison))

    results = []
    for expression in ("samples[0]", "samples[0, ::-1]"):
        Path("mine.py").write_text(f"def select(samples, rate): return {expression}")
        with cluster(address):
            results.append(compare_systems())
        assert results[-1] == compare_systems()
    assert results[0] != results[1]


def test_tasks_of_lost_worker_are_rescheduled(address, takes):
    marker = Path("crashed").absolute()

    class CrashOnceVote(Vote):
        def prepare(self, scan):
            try:
                marker.touch(exist_ok=False)
            except FileExistsError:
                return super().prepare(scan)
            os._exit(1)

    experiment = Experiment(make_split(takes), make_grid(combiner=CrashOnceVote()))
    with cluster(address):
        comparison = run(experiment)
    assert marker.exists()
    assert list(iter_prediction_rows(comparison)) == list(iter_prediction_rows(run(experiment)))


def test_task_that_kills_workers_raises_input_error(address):
    def exit_worker(client_process_id, _):
        assert os.getpid() != client_process_id
        os._exit(1)

    with pytest.raises(InputError, match="memory"), cluster(address):
        list(map_in_order(partial(exit_worker, CLIENT_PROCESS_ID), [0]))


def test_connection_error_names_address(monkeypatch):
    monkeypatch.setattr(parallel, "_CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as unconnected_socket:
        unconnected_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unconnected_socket.getsockname()[1]}"
        with pytest.raises(InputError, match=address), cluster(address):
            pass
