"""End-to-end handling of audio formats, corrupt files and interruption."""

import json

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner
from scipy.signal import resample_poly

from array_asr.cli.main import cli
from tests.factories import SAMPLE_RATE, simulate_recording, synthesize_word


def run_command(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def run_recognize(model, *paths):
    result = run_command("recognize", model, *paths, "--format", "json")
    return result, [json.loads(line) for line in result.stdout.splitlines()]


def make_samples(word, seed):
    rng = np.random.default_rng(seed)
    return simulate_recording(synthesize_word(word, rng), rng, channels=3).samples.T


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    root = tmp_path_factory.mktemp("words")
    for label, word in {"sí": "ies", "zoom in": "sou", "no": "aia"}.items():
        (root / label).mkdir()
        for filename in (".DS_Store", "notes.txt"):
            (root / label / filename).write_text("not audio")
        for take in range(3):
            soundfile.write(root / label / f"{take}.wav", make_samples(word, take), SAMPLE_RATE)
    assert run_command("train", root, "-o", root / "ana.model").exit_code == 0
    return root / "ana.model"


def test_recognize_is_invariant_to_sample_rate_format_and_level(model, tmp_path):
    take = make_samples("ies", 9)
    soundfile.write(tmp_path / "plain.wav", take, SAMPLE_RATE)
    soundfile.write(tmp_path / "cd.wav", resample_poly(take, 441, 160), 44_100, "PCM_24", format="WAVEX")
    soundfile.write(tmp_path / "float.wav", resample_poly(take, 3, 1), 48_000, "FLOAT")
    soundfile.write(tmp_path / "compressed.flac", take, SAMPLE_RATE)
    soundfile.write(tmp_path / "quiet.wav", take * 10 ** (-30 / 20), SAMPLE_RATE)
    _, rows = run_recognize(model, tmp_path)
    assert [row["best"] for row in rows] == ["sí"] * 5
    assert np.ptp([(row["start"], row["end"]) for row in rows], axis=0).max() < 0.011


def test_recognize_reports_unreadable_files_and_continues(model, tmp_path):
    take = make_samples("sou", 9)
    soundfile.write(tmp_path / "valid.wav", take, SAMPLE_RATE)
    data = (tmp_path / "valid.wav").read_bytes()
    take[100, 1] = np.nan
    soundfile.write(tmp_path / "nan.wav", take, SAMPLE_RATE, "FLOAT")
    contents = {
        "truncated": data[:20_000],
        "empty": b"",
        "m4a": b"\0\0\0\x20ftypM4A " + bytes(99),
        "zero_data_size": data[:40] + bytes(4) + data[44:],
    }
    for name, content in contents.items():
        (tmp_path / f"{name}.wav").write_bytes(content)
    result, rows = run_recognize(
        model, *(tmp_path / f"{name}.wav" for name in ("missing", "nan", *contents, "valid"))
    )
    assert result.exit_code == 1
    assert [row["best"] or row["status"] for row in rows] == ["error"] * 5 + ["zoom in"] * 2
    for cause in ("no such file", "NaN", "cut short", "is empty", "ffmpeg -i", "recovered"):
        assert cause in result.stderr


def test_interrupted_split_leaves_no_partial_file(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "session.wav", make_samples("sou", 0), SAMPLE_RATE)

    def interrupt_write(file, frames, write=soundfile.SoundFile.write):
        write(file, frames[:10])
        raise KeyboardInterrupt

    monkeypatch.setattr(soundfile.SoundFile, "write", interrupt_write)
    assert run_command("split", tmp_path / "session.wav", "-o", tmp_path / "out").exit_code != 0
    assert not (tmp_path / "out").exists()
