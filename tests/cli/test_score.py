import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

from array_asr.cli.main import cli


@pytest.fixture(autouse=True)
def write_signals(tmp_path, monkeypatch, rng):
    """Write out/a.wav and out/b.wav, with SNRs of 20 and 0 dB against their files in clean/."""
    monkeypatch.chdir(tmp_path)
    Path("clean").mkdir()
    Path("out").mkdir()
    for name, noise_gain in (("a", 0.1), ("b", 1)):
        signal, noise = 0.1 * rng.standard_normal((2, 12_000))
        soundfile.write(f"clean/{name}.wav", signal, 16_000)
        soundfile.write(f"out/{name}.wav", signal + noise_gain * noise, 16_000)


def run_score(*arguments):
    result = CliRunner().invoke(cli, ["score", *arguments, "--format", "json"], catch_exceptions=False)
    ratios = [json.loads(line)["si_sdr"] for line in result.stdout.splitlines()]
    return result, [ratio if ratio is None else round(ratio) for ratio in ratios]


def score_manifests(estimates, references):
    Path("out/manifest.csv").write_text(estimates.replace(" ", "\n"))
    Path("clean/manifest.csv").write_text(references.replace(" ", "\n"))
    return run_score("out/manifest.csv", "--reference", "clean")


def test_score_prints_one_row_for_two_files():
    result, ratios = run_score("out/a.wav", "--reference", "clean/a.wav")
    assert list(json.loads(result.stdout)) == ["path", "si_sdr", "sdr", "stoi", "estoi"]
    assert (result.exit_code, ratios, result.stderr) == (0, [20], "")


@pytest.mark.parametrize(
    ("estimates", "references"),
    [
        ("path a.wav b.wav", "path b.wav a.wav"),
        ("path a.wav b.wav", "path,reference noisy/b.flac,b.wav noisy/a.flac,a.wav"),
        ("path,reference a.wav,x/a.wav b.wav,x/b.wav", "path,reference a.flac,b.wav b.flac,a.wav"),
        ("path a.wav b.wav", "path,reference 1.wav,a.wav 2.wav,b.wav"),
    ],
    ids=["stem", "stem-with-column", "reference-name", "order"],
)
def test_manifest_rows_are_matched(estimates, references):
    result, ratios = score_manifests(estimates, references)
    assert (result.exit_code, ratios) == (0, [20, 0])


def test_unmatched_row_fails_alone():
    result, ratios = score_manifests("path a.wav b.wav", "path b.wav")
    assert (result.exit_code, ratios) == (1, [None, 0]) and "a.wav: has no clean signal" in result.stderr


def test_order_is_not_used_if_the_words_differ():
    result, ratios = score_manifests("path,word a.wav,on b.wav,off", "path,word 1.wav,off 2.wav,on")
    assert (result.exit_code, ratios) == (1, []) and "neither by file name" in result.stderr


def test_file_and_manifest_are_a_usage_error():
    Path("clean/manifest.csv").write_text("path\na.wav\n")
    assert run_score("out/a.wav", "--reference", "clean/manifest.csv")[0].exit_code == 2


def test_recording_longer_than_a_take_is_scored(rng):
    soundfile.write("long.wav", np.pad(0.1 * rng.standard_normal(8000), (61 * 8000, 0)), 8000)
    assert run_score("long.wav", "--reference", "long.wav")[1] == [100]
