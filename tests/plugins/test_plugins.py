"""Plug-ins in compare, enhance and Python."""

import csv
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from array_asr import ArrayRecognizer, ChoiceError, Corpus, InputError, Recording
from array_asr.beamforming.enhance import enhance
from array_asr.cli.main import cli
from array_asr.combiners import COMBINERS
from array_asr.combiners.mvdr import Mvdr
from array_asr.corpus.splits import make_split
from array_asr.evaluation.conditions import make_conditions
from array_asr.evaluation.experiment import Experiment
from array_asr.evaluation.grid import make_grid
from array_asr.evaluation.journal import TrialJournal
from array_asr.evaluation.runner import run
from array_asr.evaluation.tables import summary
from array_asr.io import model_archive
from array_asr.plugins.discovery import find_plugin
from tests.factories import synthesize_word, write_corpus

ROOT = Path(__file__).parents[2]
WORDS = ("aia", "sou", "oi")
FUNCTION_HEADER = "import numpy as np\ndef process(samples, rate):\n    "
CLASS_HEADER = (
    "import numpy as np\nclass Model:\n    def fit(self, X, y): pass\n    def predict(self, X): pass\n    "
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "docs/examples", tmp_path / "work"))
    Path("mine.py").write_text(FUNCTION_HEADER + "return samples[0]")


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("array"), words=WORDS, channels=3)


@pytest.fixture(scope="module")
def corpus(manifest):
    return Corpus.load(manifest)


def invoke_cli(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def test_first_channel_plugin_equals_single_with_reference_endpoints(tmp_path):
    mono = Corpus.load(write_corpus(tmp_path, words=WORDS, channels=1))
    grid = make_grid(
        recognizer=["word-hmm", "spectrogram:Classifier"], combiner=["single", "mine:process"], plain=True
    )
    comparison = run(Experiment(make_split(mono), grid, make_conditions(["desk"]), endpoints="reference"))
    confidences = np.array([[p.confidence for p in row] for row in comparison.predictions[0]])
    np.testing.assert_allclose(confidences[0::2], confidences[1::2], atol=1e-4)
    assert len({row["si_sdr"] for row in summary(comparison)} - {None, ""}) == 1
    assert len(comparison.signal_qualities) == 4


@pytest.mark.parametrize("combiner", [*COMBINERS, "dereverberation:apply_wpe"])
def test_example_classifier_works_with_every_combiner(corpus, combiner):
    estimator = ArrayRecognizer("spectrogram:Classifier", combiner=combiner).fit(corpus[0::2])
    assert estimator.score(corpus[1::2]) == 1


def test_wpe_example_removes_an_echo(rng):
    source = np.concatenate([synthesize_word(word, rng) for word in WORDS * 3])
    source = np.abs(source) * rng.standard_normal(len(source))
    echoes = np.array([0.7 * np.roll(source, delay) for delay in (512, 540)])
    samples = source + echoes * [[1], [-1]] + 1e-4 * rng.standard_normal(echoes.shape)
    output = enhance(Recording(samples, 16_000), "dereverberation:apply_wpe").recording.samples[0]
    assert np.std(output - source) < 0.5 * np.std(echoes[0])


def test_classifier_receives_the_word_at_16_khz_and_needs_no_probabilities(rng):
    Path("lengths.py").write_text(
        CLASS_HEADER + "def predict(self, X): return ['long' if len(X[0]) > 9000 else 'short']\n"
        "    def fit(self, X, y): assert [(x.ndim, round(len(x) / 1600)) for x in X] == [(1, 4), (1, 9)]"
    )
    bursts = [np.pad(rng.normal(0, 0.1, length), 24_000) for length in (14_400, 38_400)]
    recordings = [Recording(burst + rng.normal(0, 1e-3, len(burst)), 48_000) for burst in bursts]
    estimator = ArrayRecognizer("lengths:Model", combiner="vote").fit(recordings, ["short", "long"])
    assert estimator.predict(recordings).tolist() == ["short", "long"]
    assert estimator.set_params(words=["long"]).recognize(recordings[0]).status == "rejected"
    with pytest.raises(ChoiceError, match=r"fusion.*lengths:Model has no predict_proba"):
        estimator.set_params(combiner="fusion")


def test_beam_without_waveform_is_refused(corpus):
    with pytest.raises(ChoiceError, match="compute_output_signal"):
        ArrayRecognizer("spectrogram:Classifier", combiner=Mvdr()).fit(corpus)


def test_edit_invalidates_only_the_trials_of_that_plugin(corpus):
    Path("helper.py").write_text("GAIN = 1")
    Path("scaled.py").write_text(FUNCTION_HEADER + "from helper import GAIN; return GAIN * samples[0]")

    def count_resumed_trials():
        journal, grid = (
            TrialJournal("trials"),
            make_grid(combiner=["single", "mine:process", "scaled:process"]),
        )
        run(Experiment(make_split(corpus), grid), journal=journal)
        return journal.resumed_trial_count

    assert [count_resumed_trials(), count_resumed_trials()] == [0, 6]
    Path("helper.py").write_text("GAIN = 2")
    assert count_resumed_trials() == 4
    output = enhance(Recording(np.full((2, 800), 0.25), 16_000), "scaled:process").recording
    assert set(output.samples[0]) == {0.5}


def test_pickled_plugin_runs_without_its_package(corpus):
    Path("lab/models").mkdir(parents=True)
    Path("spectrogram.py").rename("lab/models/base.py")
    Path("lab/models/__init__.py").write_text("from .base import Classifier")
    estimator = ArrayRecognizer("lab.models:Classifier", combiner="single").fit(corpus)
    content = pickle.dumps((estimator, corpus[0]))
    shutil.rmtree("lab")
    script = "import pickle, sys; e, take = pickle.load(sys.stdin.buffer); print(e.recognize(take).best)"
    output = subprocess.check_output([sys.executable, "-c", script], input=content, cwd=ROOT)
    assert output.split() == [b"aia"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return None", "a numpy array, got NoneType"),
        ("return samples", r"shape \(800,\), got \(2, 800\)"),
        ("return samples[0, 1:]", r"got \(799,\)"),
        ("return samples[0] * 1j", "dtype complex"),
        ("return samples[0] * np.nan", "800 that are NaN"),
        ("return 1 / 0", r"ZeroDivisionError: division by zero \(mine.py, line 3\)"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
def test_invalid_function_result_names_the_plugin(body, message):
    Path("mine.py").write_text(FUNCTION_HEADER + body)
    with pytest.raises(InputError, match=f"plug-in mine:process .*{message}"):
        enhance(Recording(np.ones((2, 800)), 16_000), "mine:process")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def fit(self, X, y): raise KeyError(1)", "failed in fit with KeyError"),
        ("def predict(self, X): return 'aia'", r"shape \(1,\)"),
        ("def predict(self, X): return [0]", "a label of y, got '0'"),
        ("def predict_proba(self, X): return [[1.0]]", r"shape \(1, 3\)"),
        ("def predict_proba(self, X): return [[np.nan] * 3]", "from 0 to 1"),
        ("predict_proba, classes_ = None, [0, 1, 2]", "classes_"),
    ],
)
def test_invalid_classifier_result_names_the_plugin(corpus, body, message):
    Path("mine.py").write_text(CLASS_HEADER + body)
    with pytest.raises(InputError, match=f"plug-in mine:Model.*{message}"):
        ArrayRecognizer("mine:Model", combiner="single").fit(corpus).predict(corpus[:1])


@pytest.mark.parametrize(
    ("option", "name", "source", "message"),
    [
        ("--combiner", "absent:process", "", "No module named 'absent'"),
        ("--combiner", "mine:process", "", "has no attribute 'process'"),
        ("--combiner", "mine.py:process", "", "MODULE:NAME"),
        ("--combiner", "mine:process", "def process(:", "SyntaxError"),
        ("--combiner", "mine:process", "import absent", "(mine.py, line 1)"),
        ("--combiner", "mine:process", "process = 3", "got int"),
        ("--combiner", "mine:process", "def process(samples): pass", "two arguments"),
        ("--recognizer", "mine:process", "def process(): pass", "classifier class, got function"),
        ("--recognizer", "mine:Model", "class Model: pass", "no method fit or predict"),
        ("--recognizer", "mine:Model", CLASS_HEADER + "def __init__(self, k): pass", "without arguments"),
    ],
)
def test_unusable_plugin_is_a_usage_error(manifest, option, name, source, message):
    Path("mine.py").write_text(source)
    result = invoke_cli("compare", manifest, "-o", "report", option, name)
    assert result.exit_code == 2
    assert name in result.stderr and message in result.stderr
    assert not Path("report").exists()


def test_local_file_cannot_replace_a_library_module():
    Path("signal.py").write_text("raise AssertionError")
    with pytest.raises(ChoiceError, match="rename"):
        find_plugin("signal:process")


def test_failing_plugin_excludes_only_its_system(manifest):
    Path("mine.py").write_text(FUNCTION_HEADER + "return samples")
    arguments = ("compare", manifest, "-o", "report", "--combiner", "mvdr,mine:process", "--format", "csv")
    result = invoke_cli(*arguments, "--jobs", "1")
    assert result.exit_code == 1
    assert "plug-in mine:process must return mono samples" in result.stderr
    assert [(row["combiner"], row["tested"]) for row in csv.DictReader(result.stdout.splitlines())] == [
        ("mvdr", "6")
    ]
    assert str(manifest.parent) not in Path("report/run.json").read_text()


def test_enhance_writes_the_plugin_output(corpus):
    result = invoke_cli(
        "enhance", corpus[0].path, "-o", "out.wav", "--method", "mine:process", "--channels", "2-3"
    )
    assert result.exit_code == 0 and "out.wav" in result.stdout
    np.testing.assert_array_equal(Recording.load("out.wav").samples[0], corpus[0].load().samples[1])


@pytest.mark.parametrize("key", ["recognizer", "combiner"])
def test_model_that_names_a_plugin_is_refused_without_importing(trained, corpus, key):
    Path("marker.py").write_text("open('imported', 'w').close()")
    trained.save("ana.model")
    content = model_archive.read_model_archive("ana.model")
    content["params"][key] = "marker:process"
    model_archive.write_model_archive("crafted.model", content)
    for command in ("recognize", "listen"):
        result = invoke_cli(command, "crafted.model", corpus[0].path)
        assert result.exit_code == 1 and f"params.{key}: must not name a plug-in" in result.stderr
    assert not Path("imported").exists()


def test_estimator_with_plugin_cannot_be_saved(corpus):
    with pytest.raises(ChoiceError, match="contains no code"):
        ArrayRecognizer("word-hmm", combiner="mine:process").fit(corpus).save("ana.model")
    assert not Path("ana.model").exists()


@pytest.mark.parametrize(
    ("command", "option"), [("train", "--recognizer"), ("train", "--combiner"), ("recognize", "--combiner")]
)
def test_commands_with_model_files_refuse_plugins_without_importing(manifest, command, option):
    Path("marker.py").write_text("open('imported', 'w').close()")
    arguments = (manifest, "-o", "ana.model") if command == "train" else ("ana.model", manifest)
    result = invoke_cli(command, *arguments, option, "marker:process")
    assert result.exit_code == 2 and "a model file never names one" in result.stderr
    assert not Path("imported").exists()
