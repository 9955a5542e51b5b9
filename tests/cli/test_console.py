"""Control characters, resource errors and Windows arguments at the command line."""

import csv
import io
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from array_asr import ArrayRecognizer, Corpus
from array_asr.analysis.durations import analyze_durations
from array_asr.cli import path_expansion
from array_asr.cli.main import cli
from array_asr.cli.output import print_diagnostics, print_rows
from array_asr.corpus.splits import make_split
from array_asr.corpus.take import Take
from array_asr.evaluation.experiment import Experiment
from array_asr.evaluation.grid import make_grid
from array_asr.evaluation.runner import run
from array_asr.frontend.inspection import inspect_takes
from tests.factories import write_corpus

CONTROL_TEXT = "a\x1b]0;b\x07\x7f\x9b\r\u202e\u2066" + os.fsdecode(b"\xe9")


def capture_stdout(monkeypatch, output_format, *, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stdout", stream)
    print_rows([{"word": CONTROL_TEXT}], ["word"], output_format)
    return stream.getvalue()


def is_printable(text):
    return text.replace("\n", "").isprintable()


@pytest.mark.parametrize("output_format", ["table", "csv", "json"])
def test_rows_on_a_terminal_have_no_control_characters(monkeypatch, output_format):
    assert is_printable(capture_stdout(monkeypatch, output_format, is_terminal=True))


def test_piped_rows_keep_the_exact_data(monkeypatch):
    assert json.loads(capture_stdout(monkeypatch, "json", is_terminal=False)) == {"word": CONTROL_TEXT}
    text = capture_stdout(monkeypatch, "csv", is_terminal=False)
    assert list(csv.reader(io.StringIO(text, newline=""))) == [["word"], [CONTROL_TEXT]]


def test_diagnostics_have_no_control_characters(capsys):
    print_diagnostics(CONTROL_TEXT)
    assert capsys.readouterr().err == "a\\u001b]0;b\\u0007\\u007f\\u009b\\u000d\\u202e\\u2066\\udce9\n"


@pytest.mark.parametrize("arguments", ["{}", "--{}", "check {}", "demo {}", "demo --{}", "demo --format {}"])
def test_errors_have_no_control_characters(arguments):
    result = CliRunner().invoke(cli, [argument.format(CONTROL_TEXT) for argument in arguments.split()])
    assert "Error" in result.stderr and is_printable(result.stderr)


@pytest.mark.parametrize(("error", "expected"), [(MemoryError, "memory"), (KeyboardInterrupt, "Aborted")])
def test_memory_error_and_interrupt_give_a_message(monkeypatch, error, expected):
    def raise_error(*paths):
        raise error

    monkeypatch.setattr(Corpus, "load", raise_error)
    result = CliRunner().invoke(cli, ["check", "words"], catch_exceptions=False)
    assert result.exit_code == 1 and expected in result.stderr


def test_memory_error_fails_only_its_recording(monkeypatch, tmp_path):
    corpus = Corpus.load(write_corpus(tmp_path, words=("aia", "sou"), takes_per_word=3, channels=1))
    load_take, expected = Take.load, f"{corpus[0].path.name}: cannot be processed in the available memory"

    def load_or_raise(take):
        if take == corpus[0]:
            raise MemoryError
        return load_take(take)

    monkeypatch.setattr(Take, "load", load_or_raise)
    with pytest.warns(UserWarning, match=expected):
        estimator = ArrayRecognizer("word-hmm").fit(corpus)
    failed, *others = estimator.recognize_all(corpus)
    assert (
        failed.notes[0].endswith(expected)
        and [result.best for result in others] == [t.word for t in corpus][1:]
    )
    assert [inspection.status == "error" for inspection in inspect_takes(corpus.takes[:2])] == [True, False]
    assert analyze_durations(corpus).failures == [expected]
    assert run(Experiment(make_split(corpus), make_grid(combiner="single"))).failures == [expected]


def test_windows_expands_only_path_arguments(monkeypatch, tmp_path):
    def parse_arguments(name, *arguments):
        return cli.commands[name].make_context(name, list(arguments)).params

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home")
    for name in ("a.wav", "b.wav", "[a].wav"):
        Path(name).touch()
    assert parse_arguments("check", "?.wav")["inputs"] == (Path("?.wav"),)
    monkeypatch.setattr(path_expansion, "sys", SimpleNamespace(platform="win32"))
    inputs = parse_arguments("check", "?.wav", "[a].wav", "*.flac")["inputs"]
    assert list(map(str, inputs)) == ["a.wav", "b.wav", "[a].wav", "*.flac"]
    params = parse_arguments("listen", "~/model", "a.*", "--wake", "*", "--device", "~", "--words", "~/list")
    expected = {
        "model": Path("/home/model"),
        "source": "a.wav",
        "wake": "*",
        "device": "~",
        "words": "/home/list",
    }
    assert expected.items() <= params.items()
    assert "matches 2" in CliRunner().invoke(cli, ["listen", "?.wav"]).stderr


def test_line_feed_in_a_file_name_cannot_add_a_message(tmp_path):
    path = str(tmp_path / "a\nWrote.wav")
    (line,) = CliRunner().invoke(cli, ["check", path]).stderr.splitlines()
    assert "a\\u000aWrote.wav" in line
    first_line, second_line = CliRunner().invoke(cli, ["recognize", path, path]).stderr.splitlines()
    assert first_line.startswith("Error") and second_line.startswith("  Wrote.wav")
