"""The `check`, `endpoints` and `enhance` commands."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

from array_asr import Corpus, Recording
from array_asr.cli.main import cli
from tests.factories import SAMPLE_RATE, simulate_recording, synthesize_word


def run_command(command):
    result = CliRunner().invoke(cli, [*command.split(), "--format", "json"], catch_exceptions=False)
    return result, [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture(autouse=True)
def word_end(tmp_path, monkeypatch):
    """The end time of a word that starts at 0.4 s. Writes the recordings to the working directory."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    word = synthesize_word("aia", rng)
    samples = simulate_recording(word, rng).samples
    soundfile.write("clean.wav", samples.T, SAMPLE_RATE)
    samples[1], samples[4] = 0, samples[3]
    soundfile.write("faulty.wav", samples.T, SAMPLE_RATE)
    soundfile.write("noise.wav", 0.01 * rng.standard_normal((SAMPLE_RATE, 7)), SAMPLE_RATE)
    return 0.4 + len(word) / SAMPLE_RATE


def test_check_reports_faults_in_input_order_and_continues_after_error():
    result, rows = run_command("check missing.wav faulty.wav clean.wav noise.wav")
    assert [row["status"] for row in rows] == ["error", "faulty", "ok", "no-speech"]
    assert (rows[1]["faults"], rows[1]["channels"], rows[1]["rate"]) == ("2:dead 5:duplicate", 7, SAMPLE_RATE)
    assert result.exit_code == 1 and "channel 2: dead in 1 of 3" in result.stderr


def test_check_reports_levels_by_original_channel_number():
    result, rows = run_command("check faulty.wav --per-channel --channels 2-3")
    peak = 20 * np.log10(abs(Recording.load("faulty.wav").samples[2]).max())
    assert [(row["channel"], row["status"], row["peak_db"]) for row in rows] == [
        (2, "dead", None), (3, "ok", pytest.approx(peak, abs=0.06)),
    ]  # fmt: skip
    assert result.exit_code == 0 and rows[1]["snr_db"] > 10


def test_endpoints_are_detected_and_empty_without_speech(word_end):
    result, (speech_row, noise_row) = run_command("endpoints faulty.wav noise.wav")
    assert speech_row == pytest.approx({"path": "faulty.wav", "start": 0.4, "end": word_end}, abs=0.03)
    assert noise_row == {"path": "noise.wav", "start": None, "end": None} and result.exit_code == 0


def test_endpoints_are_scored_against_reference(word_end):
    Path("reference.csv").write_text(
        f"path,start,end\nfaulty.wav,0.4,{word_end}\nclean.wav,0.2,{word_end}\nmissing.wav,1,2\n"
    )
    result, rows = run_command("endpoints reference.csv --reference reference.csv")
    assert [row["start_error_ms"] for row in rows[:2]] == pytest.approx([0, 200], abs=20)
    assert result.exit_code == 1 and "vote: 2 words, 0 missed" in result.stderr
    _, totals = run_command(
        "endpoints faulty.wav clean.wav --reference reference.csv --per-channel --summary"
    )
    assert [(row["channel"], row["missed"], row["start_30ms"]) for row in totals[:3]] == [
        ("vote", 0, 50), ("1", 0, 50), ("2", 1, 0),
    ]  # fmt: skip


def test_enhance_writes_mono_file_and_prints_delays():
    result, rows = run_command("enhance faulty.wav -o beam.flac")
    beam, source = soundfile.info("beam.flac"), soundfile.info("faulty.wav")
    assert result.exit_code == 0
    assert (beam.channels, beam.frames, beam.samplerate) == (1, source.frames, SAMPLE_RATE)
    assert (rows[1]["fault"], rows[1]["delay_ms"]) == ("dead", None)
    assert rows[6]["delay_ms"] - rows[0]["delay_ms"] == pytest.approx(6000 / SAMPLE_RATE, abs=0.03)


@pytest.mark.parametrize("output", ["clean.wav", "faulty.wav", ".", "notes.wav"])
def test_enhance_does_not_overwrite_files(output):
    Path("notes.wav").write_text("not audio")
    original_contents = {path: path.read_bytes() for path in Path().iterdir()}
    result, _ = run_command(f"enhance clean.wav -o {output}")
    assert result.exit_code == 1 and "will not be overwritten" in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == original_contents


def test_enhance_writes_manifest_for_corpus():
    Path("in.csv").write_text(
        "path,word,start,vowel_end\nclean.wav,a,,1\nmissing.wav,b,,\nclean.wav,c,0.2,1\n"
    )
    assert run_command("enhance in.csv -o out --array monitor-line --direction 90")[0].exit_code == 1
    whole_file, segment = Corpus.load("out")
    assert [(take.word, take.extra["vowel_end"]) for take in (whole_file, segment)] == [("a", "1"), ("c", "")]
    assert whole_file.load().duration - segment.load().duration == pytest.approx(0.2)


@pytest.mark.parametrize(
    "command",
    [
        "check clean.wav --array unknown",
        "endpoints clean.wav --summary",
        "enhance clean.wav -o beam.wav --direction 30",
        "enhance clean.wav -o beam.mp3",
        "enhance clean.wav noise.wav -o beam.wav",
    ],
)
def test_usage_error_exits_with_2_without_output(command):
    result, rows = run_command(command)
    assert (result.exit_code, rows, len(list(Path().iterdir()))) == (2, [], 3)
