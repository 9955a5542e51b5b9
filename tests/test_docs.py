"""Execution of the code blocks in the documentation.

A page's `python` and `sh` blocks run in order, in a temporary directory with train.csv, test.csv,
mono/all.csv, take.wav, words.txt and ana.model. A `console` block is checked but not executed.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from array_asr import ArrayRecognizer, Corpus
from array_asr.cli.main import cli
from tests.factories import WORDS, write_corpus

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The other pages run without weights, so their default recognizer falls back to word-hmm.
PAGES_WITH_ENCODER = ("usage.md", "architecture.md")
CODE_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def extract_code_blocks(page, *languages):
    """Return the language, code and line offset of each block in one of `languages`."""
    text = page.read_text(encoding="utf-8")
    matches = (match for match in CODE_FENCE.finditer(text) if match[1] in languages)
    return [(match[1], match[2], text.count("\n", 0, match.start(2))) for match in matches]


def split_logical_lines(script):
    return [line for line in script.replace("\\\n", " ").splitlines() if line.strip()]


def run_shell(script):
    commands = [
        shlex.split(line, comments=True) for line in split_logical_lines(script) if not line.startswith("#")
    ]
    # Interpreter start-up is slower than most scripts, so a subprocess runs only those that need a shell.
    if re.search(r"[|<>$*;&]", script) or any(command[0] != "array-asr" for command in commands):
        shell_function = f'array-asr() {{ {shlex.quote(sys.executable)} -m array_asr "$@"; }}\n'
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", shell_function + script],
            env=os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)},
            stdin=subprocess.DEVNULL,
            timeout=300,
            check=True,
        )
        return
    for command in commands:
        result = CliRunner().invoke(cli, command[1:], catch_exceptions=False)
        assert result.exit_code == 0, f"{shlex.join(command)}\n{result.output}"


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    directory, speakers = tmp_path_factory.mktemp("docs"), ("ana", "ben")
    train = Corpus.load(write_corpus(directory, speakers=speakers, manifest_name="train.csv"))
    test = Corpus.load(
        write_corpus(directory, speakers=speakers, takes_per_word=1, seed=1, manifest_name="test.csv")
    )
    write_corpus(directory / "mono", speakers=speakers, takes_per_word=3, channels=1, seed=2)
    shutil.copy(test[0].path, directory / "take.wav")
    (directory / "words.txt").write_text("\n".join(WORDS) + "\n", encoding="utf-8")
    ArrayRecognizer("word-hmm").fit(train.of_speakers(["ana"])).save(directory / "ana.model")
    return directory


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@parametrize_pages([page for page in PAGES if extract_code_blocks(page, "python", "sh")])
def test_documentation_examples_run(page, example_directory, tmp_path, monkeypatch, request):
    if page.name in PAGES_WITH_ENCODER:
        request.getfixturevalue("cached_default_encoder")
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "page"))
    namespace = {"__name__": "__main__"}
    for language, code, line in extract_code_blocks(page, "python", "sh"):
        if language == "python":
            exec(compile("\n" * line + code, page, "exec"), namespace)  # aligns traceback line numbers
        else:
            run_shell(code)


@parametrize_pages(PAGES)
def test_console_blocks_use_existing_commands_and_options(page):
    lines = [
        line
        for _, code, _ in extract_code_blocks(page, "console")
        for line in split_logical_lines(code)
        if line.startswith("$ ")
    ]
    for name, arguments in re.findall(r"\barray-asr (\w+)([^|#\n]*)", "\n".join(lines)):
        context = click.Context(cli)
        command = cli.get_command(context, name)
        assert command, name
        commands = [command, *getattr(command, "commands", {}).values()]
        parameters = [parameter for subcommand in commands for parameter in subcommand.get_params(context)]
        known_flags = {flag for parameter in parameters for flag in parameter.opts}
        assert set(re.findall(r"(?<= )--?[a-z][\w-]*", arguments)) <= known_flags, name
    for tool in re.findall(r"\btools/\w+\.py", page.read_text(encoding="utf-8")):
        assert (ROOT / tool).is_file(), tool


@parametrize_pages(PAGES)
def test_relative_links_resolve(page):
    prose = CODE_FENCE.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
