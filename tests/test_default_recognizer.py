"""The selection of the default recognizer, and the encoder's weights in training and comparisons."""

import json
import os
import pickle
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner
from sklearn.base import clone

from array_asr import ArrayRecognizer, ChoiceError, Corpus, Take, parallel
from array_asr.cli.main import cli
from array_asr.combiners import COMBINERS
from array_asr.corpus.splits import make_split
from array_asr.encoders.checkpoint import DEFAULT_ENCODER, EncoderUnavailableError
from array_asr.evaluation.experiment import Experiment
from array_asr.evaluation.grid import Grid, make_grid
from array_asr.evaluation.journal import TrialJournal
from array_asr.evaluation.runner import run
from array_asr.recognizers import RECOGNIZERS
from array_asr.recognizers.ensemble import Ensemble
from tests.checkpoints import write_random_checkpoint
from tests.factories import SAMPLE_RATE, write_corpus

WORDS = ("aia", "oi", "sou")
ENCODER_RECOGNIZERS = ("encoder", "ensemble")


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"), words=WORDS, channels=3)


@pytest.fixture(scope="module")
def corpus(manifest):
    return Corpus.load(manifest)


def invoke_cli(*arguments, exit_code=0):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.stderr
    return result


def parse_json_rows(result):
    return list(map(json.loads, result.stdout.splitlines()))


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, "ensemble"),
        ({"combiner": "vote", "threshold": 0.5, "seed": 1}, "ensemble"),
        ({"encoder": "owner/model"}, "ensemble"),
        ({"recognizer": "ensemble", "decoder": "mate"}, "ensemble"),
        ({"decoder": "mate"}, "word-hmm"),
        ({"plain": True}, "word-hmm"),
        ({"features": "plp"}, "word-hmm"),
        ({"states": 8}, "word-hmm"),
        ({"mixtures": 2}, "word-hmm"),
    ],
)
def test_hmm_params_select_word_hmm(params, expected):
    estimator = ArrayRecognizer(**params)
    assert estimator.recognizer_name == expected
    assert (estimator.config.recognizer_class is Ensemble) == (expected == "ensemble")


def test_encoder_does_not_apply_to_word_hmm():
    with pytest.raises(ChoiceError, match="encoder does not apply to word-hmm"):
        ArrayRecognizer(decoder="mate", encoder="owner/model").fit([])


def test_fitted_default_remains_ensemble_with_another_decoder(corpus, cached_default_encoder, tmp_path):
    estimator = ArrayRecognizer().fit(corpus)
    assert clone(estimator).get_params() == ArrayRecognizer().get_params()
    estimator.set_params(decoder="viterbi").save(tmp_path / "model")
    for fitted in (
        estimator,
        pickle.loads(pickle.dumps(estimator)),
        ArrayRecognizer.load(tmp_path / "model"),
    ):
        assert (fitted.recognizer_name, fitted.decoder_name) == ("ensemble", "viterbi")
        assert fitted.config.recognizer_class is type(fitted.model_.recognizer) is Ensemble
        np.testing.assert_array_equal(fitted.recognize(corpus[0]).warp_path.frequency, 1)
    assert clone(estimator).recognizer_name == estimator.fit(corpus).recognizer_name == "word-hmm"
    assert estimator.set_params(decoder=None).recognizer_name == "word-hmm"


def test_default_falls_back_until_the_weights_are_available(corpus, tmp_path, request):
    with pytest.warns(UserWarning, match="using word-hmm instead of ensemble"):
        estimator = ArrayRecognizer().fit(corpus)
    estimator.save(tmp_path / "model")
    assert estimator.recognizer_name == ArrayRecognizer.load(tmp_path / "model").recognizer == "word-hmm"
    expected = ArrayRecognizer("word-hmm").fit(corpus).recognize(corpus[0])
    assert estimator.recognize(corpus[0]).candidates == expected.candidates
    request.getfixturevalue("cached_default_encoder")
    assert estimator.fit(corpus).config.recognizer_class is Ensemble


@pytest.mark.parametrize(
    "params", [{"recognizer": "ensemble"}, {"recognizer": "encoder"}, {"encoder": DEFAULT_ENCODER}]
)
def test_named_recognizer_or_encoder_fails_before_preprocessing(params):
    with pytest.raises(EncoderUnavailableError, match=DEFAULT_ENCODER):
        ArrayRecognizer(**params).fit([Take("missing.wav", "up")])


def test_train_sends_one_request_to_a_failing_hub_and_prints_one_note(manifest, tmp_path):
    requests = []

    class UnavailableHub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.command, self.path))
            self.send_error(503)

        do_GET = do_POST = do_HEAD

    with HTTPServer(("127.0.0.1", 0), UnavailableHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "127.0.0.1",
        }
        command = [sys.executable, "-m", "array_asr", "train", manifest, "-o", tmp_path / "model"]
        try:
            process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        finally:
            server.shutdown()
    assert requests == [("HEAD", f"/{DEFAULT_ENCODER}/resolve/main/config.json")]
    note, summary = process.stderr.splitlines()
    assert note.startswith("using word-hmm instead of ensemble")
    assert "(word-hmm, " in summary


def test_model_stores_a_hub_name_but_no_directory(corpus, cached_default_encoder, tmp_path):
    directory = tmp_path / "private-checkpoint"
    directory.mkdir()
    write_random_checkpoint(directory)
    estimator = ArrayRecognizer(encoder=str(directory)).fit(corpus)
    directory.rename(tmp_path / "moved")
    estimator.save(tmp_path / "model")
    assert b"private-checkpoint" not in (tmp_path / "model").read_bytes()
    ArrayRecognizer(encoder=DEFAULT_ENCODER).fit(corpus).save(tmp_path / "model")
    loaded = ArrayRecognizer.load(tmp_path / "model")
    assert clone(loaded).encoder == DEFAULT_ENCODER
    loaded.save(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == (tmp_path / "model").read_bytes()


def test_progress_increases_through_the_recognizers_fit(corpus, checkpoint_directory):
    calls = []
    ArrayRecognizer(encoder=checkpoint_directory).fit(corpus, progress=lambda *counts: calls.append(counts))
    fractions = [completed_count / total_count for completed_count, total_count in calls]
    assert fractions == sorted(fractions)
    assert fractions[len(corpus) - 1] < 0.5
    assert np.diff(fractions).max() < 0.2
    assert fractions[-1] == 1


def test_results_are_independent_of_job_count(corpus, checkpoint_directory, monkeypatch):
    monkeypatch.setattr(parallel, "_MIN_PROCESS_SECONDS", 0.0)
    estimator = ArrayRecognizer("encoder", encoder=checkpoint_directory).fit(corpus)
    serial, distributed = (
        [result.candidates for result in estimator.set_params(n_jobs=n_jobs).recognize_all(corpus.takes[:5])]
        for n_jobs in (1, 2)
    )
    assert serial == distributed


@pytest.mark.parametrize("name", ENCODER_RECOGNIZERS)
def test_recognize_and_listen_apply_the_word_list(manifest, corpus, checkpoint_directory, tmp_path, name):
    model, words, session = tmp_path / "model", tmp_path / "words.txt", tmp_path / "session.wav"
    invoke_cli("train", manifest, "-o", model, "--recognizer", name, "--encoder", checkpoint_directory)
    words.write_text("aia\nsou\n", encoding="utf-8")
    takes = corpus.takes[::2]
    soundfile.write(session, np.hstack([take.load().samples for take in takes]).T, SAMPLE_RATE)
    for command, *inputs in (("recognize", *(take.path for take in takes)), ("listen", session)):
        rows = parse_json_rows(invoke_cli(command, model, *inputs, "--words", words, "--format", "json"))
        assert [row["word"] for row in rows] == ["aia", "", "sou"]


def test_compare_runs_every_combiner_and_names_no_directory(manifest, checkpoint_directory, tmp_path):
    options = ["--recognizer", "encoder,ensemble", "--combiner", "all", "--format", "json", "--jobs", "1"]
    result = invoke_cli("compare", manifest, "-o", tmp_path, "--encoder", checkpoint_directory, *options)
    assert {(row["recognizer"], row["combiner"], row["errors"]) for row in parse_json_rows(result)} == {
        (name, combiner, 0) for name in ENCODER_RECOGNIZERS for combiner in COMBINERS
    }
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        assert os.fsencode(checkpoint_directory.parent) not in path.read_bytes(), path


def test_journal_is_reused_only_for_equal_weights(corpus, tmp_path):
    resumed_counts = []
    for seed in (0, 0, 1):
        write_random_checkpoint(tmp_path, seed)
        journal = TrialJournal(tmp_path / "journal")
        run(
            Experiment(make_split(corpus), make_grid(recognizer="encoder", encoder=tmp_path)), journal=journal
        )
        resumed_counts.append(journal.resumed_trial_count)
    assert resumed_counts == [0, 2, 0]


def test_grids_default_to_word_hmm(cached_default_encoder, corpus):
    systems = [*make_grid().systems, *Grid.of({"default": ArrayRecognizer()}).systems]
    assert {(s.params["recognizer"], s.column_values["recognizer"]) for s in systems} == {("word-hmm",) * 2}
    grid = Grid.of(
        {"fitted": ArrayRecognizer().fit(corpus), "named": ArrayRecognizer(encoder=DEFAULT_ENCODER)}
    )
    assert [system.params["recognizer"] for system in grid.systems] == ["ensemble"] * 2


def test_all_excludes_recognizers_without_weights_unless_named():
    grid = make_grid(recognizer="all")
    names = {system.params["recognizer"] for system in grid.systems}
    assert names - {"hmmlearn"} == RECOGNIZERS.keys() - {"hmmlearn", *ENCODER_RECOGNIZERS}
    assert any("encoder and ensemble" in note for note in grid.notes)
    for params in ({"recognizer": ["word-hmm", "ensemble"]}, {"recognizer": "all", "encoder": "owner/model"}):
        with pytest.raises(EncoderUnavailableError):
            make_grid(**params)


@pytest.mark.pretrained
def test_train_defaults_to_the_pretrained_ensemble(manifest, corpus, tmp_path):
    assert "(ensemble, " in invoke_cli("train", manifest, "-o", tmp_path / "model").stderr
    result = invoke_cli("recognize", tmp_path / "model", manifest, "--decoder", "mate", "--format", "json")
    assert [row["word"] for row in parse_json_rows(result)] == [take.word for take in corpus]
