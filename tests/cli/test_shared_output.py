"""Output that users share contains no directory above the data's root."""

import csv
import shutil
import zipfile
from pathlib import Path

import pytest
import soundfile
from click.testing import CliRunner

from array_asr import ArrayRecognizer, Corpus, Recording
from array_asr.analysis.vowels import analyze_vowels
from array_asr.cli.main import cli
from array_asr.corpus.textgrids import Interval
from array_asr.evaluation.conditions import describe_scene, make_conditions
from array_asr.evaluation.grid import make_grid
from array_asr.report.analysis_files import write_analysis
from tests.factories import simulate_recording, synthesize_word

PATIENT = "Doe, Jane"
WORDS = ("aia", "sou", "oi")


def invoke_cli(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def read_paths(path):
    return {row["path"] for row in csv.DictReader(path.read_text().splitlines())}


def find_leaks(directory):
    return [path.name for path in directory.rglob("*") if path.is_file() and b"Jane" in path.read_bytes()]


@pytest.fixture(params=["absolute", "relative"])
def root(request, tmp_path, monkeypatch, rng):
    """A corpus with a corrupt file, a silent file and a skipped file."""
    root = tmp_path / PATIENT / "words"
    for word in WORDS:
        (root / word).mkdir(parents=True)
        for index in range(3):
            recording = simulate_recording(synthesize_word(word, rng), rng, channels=1)
            soundfile.write(root / word / f"{index}.wav", recording.samples.T, recording.rate)
    (root / "aia/corrupt.wav").write_bytes(b"RIFF")
    (root / "aia/notes.txt").write_text("text")
    soundfile.write(root / "oi/silent.wav", 1e-4 * rng.standard_normal(16_000), 16_000)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return root if request.param == "absolute" else Path("..", PATIENT, "words")


@pytest.mark.parametrize(("analysis", "table"), [("durations", "durations-takes"), ("vowels", "tokens")])
def test_analysis_paths_resolve_from_the_root(root, analysis, table):
    invoke_cli("analyze", analysis, root, "-o", "output", "--jobs", 1)
    assert find_leaks(Path("output")) == []
    paths = read_paths(Path(f"output/{table}.csv"))
    assert len(paths) == 9 and all((root / path).is_file() for path in paths)
    assert "aia/corrupt.wav" in Path(f"output/{analysis}.html").read_text()


def test_listener_and_token_files_leak_no_directory(root):
    (root / "heard.csv").write_text("word,heard\nup,up\n,down\n")
    (root / "tokens.csv").write_text(f'path,vowel,f1,f2,flag\n"{root}/aia/0.wav",a,700,1200,\n')
    invoke_cli("analyze", "listeners", root / "heard.csv", "-o", "output")
    invoke_cli("analyze", "vowels", root / "tokens.csv", "-o", "output")
    assert find_leaks(Path("output")) == []
    assert "heard.csv" in Path("output/listeners.html").read_text()


def test_textgrids_of_several_roots_omit_the_roots_and_are_found_again(root):
    other_root = shutil.copytree(root, root.parents[1] / "Roe, Jane")
    corpus = Corpus.load(root, other_root)
    aligned = analyze_vowels(corpus, aligner=lambda recording, word: {"phones": [Interval(0.45, 0.55, "AA")]})
    write_analysis(aligned, "output")
    assert {path.parts[0] for path in aligned.alignments} == {"root1", "root2"}
    tokens = analyze_vowels(corpus, textgrids="output/textgrids").tables["tokens"]
    assert [token["path"] for token in tokens] == [token["path"] for token in aligned.tables["tokens"]]


def test_comparison_paths_resolve_from_the_root(root):
    invoke_cli("compare", root, "--combiner", "single", "-o", "output", "--jobs", 1)
    assert find_leaks(Path("output")) == []
    assert all((root / path).is_file() for path in read_paths(Path("output/predictions.csv")))
    assert "aia/corrupt.wav" in Path("output/.trials").read_text()


def test_comparison_with_duplicate_files_resumes(root):
    shutil.copyfile(root / "sou/0.wav", root / "sou/3.wav")
    arguments = "compare", root, "--combiner", "single", "-o", "output", "--jobs", 1
    assert "byte-identical" in invoke_cli(*arguments).stderr
    assert "Resumed" in invoke_cli(*arguments).stderr
    assert not {"sou/0.wav", "sou/3.wav"} & read_paths(Path("output/predictions.csv"))


def test_settings_contain_only_file_names(root):
    (root / "words.dict").write_text("AIA AA IY AA\n")
    (root / "scene.toml").write_text(
        'responses = ["aia/0.wav"]\nsnr = 9\nnoises = [{file = "oi/1.wav", response = "aia/2.wav"}]'
    )
    (system,) = make_grid(recognizer="phone-hmm", lexicon=str(root / "words.dict")).systems
    assert system.report_params["lexicon"] == "words.dict"
    assert "Jane" not in str(
        [system.report_params, describe_scene(make_conditions([root / "scene.toml"])[0].scene)]
    )


def test_model_notes_leak_no_directory(root):
    paths = sorted(root.glob("*/[012].wav"))
    recordings = [Recording.load(path, end=9) for path in paths]
    estimator = ArrayRecognizer("word-hmm").fit(recordings, [path.parent.name for path in paths])
    assert estimator.notes_[0].startswith("aia/0.wav: ends at")
    estimator.notes_.append(f"{root}/oi/1.wav: looks mislabelled")
    estimator.save("words.model")
    assert b"Jane" not in zipfile.ZipFile("words.model").read("model.json")
    assert ArrayRecognizer.load("words.model").notes_[-1] == "oi/1.wav: looks mislabelled"
