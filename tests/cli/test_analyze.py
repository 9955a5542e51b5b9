import json

import pytest
from click.testing import CliRunner

from array_asr import ArrayRecognizer, Corpus
from array_asr.cli.main import cli
from array_asr.corpus.tables import read_table
from tests.factories import VOWEL_FORMANTS, write_corpus


def run_analyze(*arguments):
    return CliRunner().invoke(cli, ["analyze", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    directory = tmp_path_factory.mktemp("vowels")
    return write_corpus(directory, words=("aa", "ee"), takes_per_word=3, speakers=("ana", "ben"), channels=1)


def test_corrected_token_file_is_read_and_not_overwritten(manifest, tmp_path):
    tokens = tmp_path / "tokens.csv"
    assert run_analyze("vowels", manifest, "-o", tmp_path).exit_code == 0
    assert run_analyze("vowels", manifest, "-o", tmp_path, "--order", 12).exit_code == 0
    assert len(read_table(tokens, required_columns=("path", "f1", "f2"))) == 12
    corrected_text = tokens.read_text().replace(",ee,ee,", ",ee,e,")
    tokens.write_text(corrected_text)

    result = run_analyze("vowels", tokens, "-o", tmp_path, "--table", "distances", "--format", "json")
    assert json.loads(result.stdout)["second"] == "e"
    assert "“aa” and “e”." in (tmp_path / "vowels.html").read_text("utf-8")
    result = run_analyze("vowels", manifest, "-o", tmp_path)
    assert result.exit_code == 1
    assert "will not be overwritten" in result.stderr
    assert tokens.read_text() == corrected_text
    assert run_analyze("vowels", tokens, "--order", 12).exit_code == 2


def test_missing_file_is_reported_and_other_takes_measured(manifest, tmp_path):
    (manifest.parent / "extended.csv").write_text(manifest.read_text() + "missing.wav,aa,ana,4\n")
    result = run_analyze(
        "durations", manifest.parent / "extended.csv", "-o", tmp_path, "--lexicon", "spanish"
    )
    assert result.exit_code == 1
    assert "missing.wav" in result.stderr
    assert result.stdout.splitlines()[1].split()[:4] == ["all", "2", "2", "12"]
    assert "missing.wav" in (tmp_path / "durations.html").read_text()


def test_markup_and_formulas_are_escaped(tmp_path):
    (tmp_path / "answers.csv").write_text("speaker,listener,word,heard\n$\\x$,<b>,=1+1,<i>\n_b,L2,go,no\n")
    assert run_analyze("listeners", tmp_path / "answers.csv", "-o", tmp_path).exit_code == 0
    page = (tmp_path / "listeners.html").read_text()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert ",'=1+1," in (tmp_path / "listeners-answers.csv").read_text()
    assert "$\\x$" in (tmp_path / "listeners-speakers.svg").read_text()


def test_alignment_and_its_textgrids_locate_same_vowels(tmp_path):
    manifest = write_corpus(tmp_path / "data", words=("asi", "isa", "sas"), channels=2)
    for name, params in {"phone": {"recognizer": "phone-hmm", "lexicon": "spanish"}, "word": {}}.items():
        ArrayRecognizer(**params).fit(Corpus.load(manifest)).save(tmp_path / name)
    options = ("--table", "tokens", "--format", "json")
    alignment_result = run_analyze(
        "vowels", manifest, "--model", tmp_path / "phone", "-o", tmp_path / "out", *options
    )
    textgrid_result = run_analyze("vowels", manifest, "--textgrids", tmp_path / "out" / "textgrids", *options)
    for result in (alignment_result, textgrid_result):
        tokens = [json.loads(line) for line in result.stdout.splitlines()]
        assert "".join(token["vowel"] for token in tokens) == "aiaiiaiaaa"
        for token in tokens:
            assert (token["f1"], token["f2"]) == pytest.approx(VOWEL_FORMANTS[token["vowel"]][:2], abs=100)
    word_model_result = run_analyze("vowels", manifest, "--model", tmp_path / "word")
    assert word_model_result.exit_code == 2
    assert "phone-hmm" in word_model_result.stderr
