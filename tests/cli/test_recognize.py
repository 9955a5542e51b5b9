import csv
import io
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from array_asr.cli.main import cli
from tests.factories import WORDS, write_corpus


def run_command(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recognize")
    write_corpus(directory, takes_per_word=1, seed=1, manifest_name="test.csv")
    result = run_command("train", write_corpus(directory, speakers=("ana", "ben")), "-o", directory / "model")
    assert (result.exit_code, result.stdout) == (0, "")
    assert "pooling 2 speakers" in result.stderr and "5 words from 20 takes" in result.stderr
    return directory


def test_rows_are_in_input_order_in_every_format(directory):
    command = ["recognize", directory / "model", directory / "test.csv"]
    rows = list(csv.DictReader(io.StringIO(run_command(*command, "--format", "csv").stdout)))
    assert list(rows[0]) == ["path", "status", "word", "best", "confidence", "start", "end", "reason"]
    assert [(row["status"], row["word"]) for row in rows] == [("accepted", word) for word in WORDS]
    lines = run_command(*command, "--format", "json", "--candidates", 2).stdout.splitlines()
    assert [json.loads(line)["candidates"].split()[0] for line in lines] == list(WORDS)
    assert list(json.loads(lines[0]))[-2:] == ["candidates", "reason"]
    assert [row["reason"] for row in rows] == [""] * len(WORDS)
    assert [line.split()[2] for line in run_command(*command).stdout.splitlines()[1:]] == list(WORDS)


def test_rejection_exits_with_0_and_unreadable_file_with_1(directory):
    take = directory / "test_ana_oi_1.wav"
    result = run_command("recognize", directory / "model", take, "--threshold", 1, "--format", "json")
    row = json.loads(result.stdout)
    assert (result.exit_code, row["status"], row["word"], row["best"]) == (0, "rejected", "", "oi")
    assert row["reason"] == "low-confidence"
    (directory / "corrupt.wav").write_bytes(b"RIFF")
    result = run_command(
        "recognize", directory / "model", directory / "corrupt.wav", take, "--format", "json"
    )
    assert result.exit_code == 1 and "corrupt.wav" in result.stderr
    assert [json.loads(line)["status"] for line in result.stdout.splitlines()] == ["error", "accepted"]


@pytest.mark.parametrize("option", [("--decoder", "fast"), ("--channels", "0-3"), ("--jobs", "0")])
def test_invalid_option_exits_with_2(directory, option):
    assert run_command("recognize", directory / "model", directory / "test.csv", *option).exit_code == 2


@pytest.mark.parametrize("name", ["test_ana_oi_1.wav", "test.csv"])
def test_train_does_not_overwrite_non_model_file(directory, name):
    original_content = (directory / name).read_bytes()
    assert run_command("train", directory / "all.csv", "-o", directory / name).exit_code != 0
    assert (directory / name).read_bytes() == original_content


@pytest.mark.parametrize("command", ["train", "compare"])
@pytest.mark.parametrize("option", ["--recognizer", "--decoder", "--combiner", "--features", "--array"])
def test_invalid_model_option_is_reported_before_data_is_read(tmp_path, command, option):
    """The manifest does not exist, so reading it first would exit with status 1."""
    result = run_command(command, tmp_path / "missing.csv", "-o", tmp_path / "output", option, "unknown")
    assert result.exit_code == 2 and "unknown" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_help_lists_every_command_with_untruncated_summary():
    lines = run_command("--help").stdout.partition("Commands:\n")[2].splitlines()
    assert [line.split()[0] for line in lines] == list(cli.commands)
    assert [line for line in lines if line.endswith("...")] == []


def list_imported_modules(*commands):
    """Run each argument list through `main` in one new interpreter, and return the keys of `sys.modules`."""
    code = """
import json, sys
from array_asr.cli.main import main
for sys.argv[1:] in json.loads(sys.argv[1]):
    try:
        main()
    except SystemExit as error:
        assert not error.code, sys.argv
print(*sys.modules)
"""
    arguments = [sys.executable, "-c", code, json.dumps(commands, default=str)]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    return set(process.stdout.splitlines()[-1].split())


def test_help_does_not_import_numpy():
    commands = ["", *cli.commands, *(f"analyze {name}" for name in cli.commands["analyze"].commands)]
    modules = list_imported_modules(*([*command.split(), "--help"] for command in commands))
    assert "click" in modules and "numpy" not in modules


def test_recognize_does_not_import_unused_libraries(directory):
    modules = list_imported_modules(["recognize", directory / "model", directory / "test_ana_oi_1.wav"])
    assert "numba" in modules
    assert not modules & {"scipy.signal", "sklearn", "pyroomacoustics", "matplotlib", "PIL", "rich"}
