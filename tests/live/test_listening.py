import csv
import io
import json
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

from array_asr import ArrayRecognizer, ChoiceError, Corpus, Recording
from array_asr.audio.resampling import resample_audio
from array_asr.cli.main import cli
from array_asr.live.listening import listen
from tests.factories import SAMPLE_RATE, WORDS, make_training_set, synthesize_word, write_corpus
from tests.rooms import create_stream, render_room, synthesize_television
from tests.timelines import interleave_pauses, synthesize_timeline


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    corpus = Corpus.load(write_corpus(directory, channels=3, takes_per_word=3))
    ArrayRecognizer("word-hmm").fit(corpus).save(directory / "ana.model")
    return directory / "ana.model"


@pytest.fixture
def estimator(model_path):
    return ArrayRecognizer.load(model_path).set_params(threshold=0.0)


def test_listen_returns_words_with_stream_times(estimator):
    recording, times, _ = synthesize_timeline(interleave_pauses(WORDS))
    results = list(listen(estimator, recording))
    assert tuple(result.word for result in results) == WORDS
    np.testing.assert_allclose([(result.start, result.end) for result in results], times, atol=0.1)


def test_listen_accepts_no_word_in_noise_hum_or_zeros(estimator):
    noise = synthesize_timeline([10.0], noise=0.05)[0].samples
    hum = noise / 50 + 0.2 * np.sin(2 * np.pi * 50 * np.arange(noise.shape[1]) / SAMPLE_RATE)
    recording = Recording(np.hstack([noise, 0 * noise, hum]), SAMPLE_RATE)
    assert not any(result.word for result in listen(estimator.set_params(threshold=None), recording))


def test_listen_rejects_continuous_speech_at_any_confidence(estimator):
    (result,) = listen(estimator, synthesize_timeline([4.0, synthesize_television(3.5), 1.0])[0])
    assert result.status == "rejected"


@pytest.mark.parametrize("channels", [1, 3])
def test_listen_returns_each_connected_command(estimator, channels):
    words = WORDS * 2
    recording, times, _ = synthesize_timeline([3.0, *interleave_pauses(words, 0.1), 1.0], channels=channels)
    results = list(listen(estimator, recording))
    assert tuple(result.word for result in results) == words
    np.testing.assert_allclose([(result.start, result.end) for result in results], times, atol=0.1)


def test_wake_word_and_command_may_be_connected(estimator):
    source = synthesize_timeline([1.0, "oi", 0.05, "sou", 1.2, "aia", 1.0])[0]
    assert [result.word for result in listen(estimator, source, wake="oi")] == ["sou"]


@pytest.fixture(scope="module")
def television_scene():
    commands = [(7.0 + 2 * index, word) for index, word in enumerate(WORDS)]
    return render_room(commands, 17.0, channel_count=6, television=(0, 17))


def test_listen_recognises_commands_at_the_level_of_a_television(estimator, television_scene):
    recording, times = television_scene
    results = [result for result in listen(estimator, recording) if result.start > 6]
    assert tuple(result.best for result in results) == WORDS
    np.testing.assert_allclose([(result.start, result.end) for result in results], times, atol=0.1)


def test_listen_tolerates_broken_microphones(estimator, television_scene):
    samples = television_scene[0].samples.copy()
    samples[0], samples[1] = 0, samples[2]
    samples[3] += 0.4 * np.random.default_rng(0).standard_normal(samples.shape[1])
    results = listen(estimator, Recording(samples, SAMPLE_RATE))
    assert tuple(result.best for result in results if result.start > 6) == WORDS


@pytest.mark.parametrize("channels", [1, 3])
def test_results_do_not_depend_on_the_block_size(estimator, channels):
    recording = synthesize_timeline(interleave_pauses(WORDS), channels=channels)[0]
    expected, actual = (
        [(result.word, result.start, result.end, result.confidence) for result in listen(estimator, stream)]
        for stream in (recording, create_stream(recording, 257))
    )
    assert tuple(row[0] for row in expected) == WORDS
    assert [row[:3] for row in actual] == [row[:3] for row in expected]
    assert [row[3] for row in actual] == pytest.approx([row[3] for row in expected], abs=1e-5)


@pytest.mark.parametrize("params", [{"plain": True}, {"combiner": "vote"}, {"combiner": "delay-and-sum"}])
def test_other_systems_score_the_unprocessed_audio_as_recognize_does(params):
    estimator = ArrayRecognizer("word-hmm", threshold=0.0, **params)
    estimator.fit(*make_training_set(np.random.default_rng(0), WORDS[:3], channels=3))
    source, pairs = synthesize_timeline([3.0, *interleave_pauses(WORDS[:3])])[0], []
    results = list(listen(estimator, source, audio_callback=lambda *pair: pairs.append(pair)))
    assert tuple(result.word for result in results) == WORDS[:3]
    for result, (callback_result, recording) in zip(results, pairs, strict=True):
        assert callback_result is result
        assert result.word_scores == estimator.recognize(recording).word_scores


def test_wake_word_admits_one_word_until_timeout(estimator):
    items = [
        *interleave_pauses(["aia", "oi", "sou", "ies", "oi"]),
        11.0,
        *interleave_pauses(["uae", "oi", "oi", "aia"]),
    ]
    results = listen(estimator, synthesize_timeline(items)[0], wake="oi")
    assert [result.word for result in results] == ["sou", "aia"]


def test_wake_word_need_not_be_active(estimator):
    estimator.set_params(words=["sou", "aia"])
    source = synthesize_timeline(interleave_pauses(["aia", "oi", "sou", "aia"]))[0]
    assert [result.word for result in listen(estimator, source, wake="oi")] == ["sou"]
    assert estimator.words_ == ["sou", "aia"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"wake": "hello"}, "wake must be one of"), ({"pause": 500}, "seconds"), ({"device": 0}, "not both")],
)
def test_listen_validates_arguments_before_iteration(estimator, arguments, message):
    with pytest.raises(ChoiceError, match=message):
        listen(estimator, "long.wav", **arguments)


def test_listen_command_selects_channels_of_file(model_path, tmp_path):
    recording = synthesize_timeline(interleave_pauses(WORDS[:2]))[0]
    soundfile.write(tmp_path / "long.wav", np.pad(recording.samples, ((4, 0), (0, 0))).T, SAMPLE_RATE)
    arguments = [
        "listen",
        str(model_path),
        str(tmp_path / "long.wav"),
        "--channels",
        "5-7",
        "--format",
        "csv",
    ]
    rows = list(csv.DictReader(io.StringIO(CliRunner().invoke(cli, arguments).stdout)))
    assert tuple(row["best"] for row in rows) == WORDS[:2]
    assert list(rows[0]) == ["path", "status", "word", "best", "confidence", "start", "end", "reason"]


def test_listen_command_scores_rows_against_reference(model_path, tmp_path):
    recording, times, _ = synthesize_timeline(interleave_pauses(WORDS[:2]))
    soundfile.write(tmp_path / "long.wav", recording.samples.T, SAMPLE_RATE)
    rows = [f"{start},{end},{WORDS[0]}" for start, end in times]
    (tmp_path / "events.csv").write_text("\n".join(["start,end,word", *rows]))
    arguments = [model_path, tmp_path / "long.wav", "--threshold", 0, "--reference", tmp_path / "events.csv"]
    result = CliRunner().invoke(cli, ["listen", *map(str, arguments), "--format", "json"])
    assert len(result.stdout.splitlines()) == 2
    assert "commands 2, success 1 (50.0%), wrong words 1," in result.stderr


def test_listen_command_rejects_another_voice_unless_any_speaker(model_path, tmp_path):
    # Resampling doubles the pitch; `tempo` restores the duration, and the formants rise by 15%.
    word = resample_audio(synthesize_word("aia", np.random.default_rng(0), tempo=2, warp=0.575), 2, 1)
    soundfile.write(tmp_path / "long.wav", synthesize_timeline([1.0, word, 1.0])[0].samples.T, SAMPLE_RATE)
    arguments = ["listen", str(model_path), str(tmp_path / "long.wav"), "--format", "json"]
    default, any_speaker = (
        json.loads(CliRunner().invoke(cli, arguments + option).stdout) for option in ([], ["--any-speaker"])
    )
    assert (default["best"], default["reason"]) == ("aia", "other-speaker")
    assert any_speaker["reason"] != "other-speaker"
    assert any_speaker["confidence"] > default["confidence"]


def test_listen_command_prints_word_before_stdin_closes(model_path):
    file = io.BytesIO()
    recording = synthesize_timeline(interleave_pauses(["sou"]))[0]
    soundfile.write(file, recording.samples.T, SAMPLE_RATE, format="WAV")
    # A data size of 2 GiB is the placeholder that arecord writes to a pipe.
    unbounded_wav = file.getvalue()[:40] + b"\0\0\0\x80" + file.getvalue()[44:]
    command = [sys.executable, "-m", "array_asr", "listen", model_path, "-", "--format", "json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        # The timeout only ends a deadlock; it allows for compiling the kernels on a loaded machine.
        watchdog = threading.Timer(900, process.kill)
        watchdog.start()
        try:
            process.stdin.write(unbounded_wav)
            process.stdin.flush()
            first_line = process.stdout.readline()
            process.communicate()
        finally:
            watchdog.cancel()
    assert b'"best": "sou"' in first_line
    assert process.returncode == 0


def test_actions_example_maps_words_to_actions(tmp_path, monkeypatch, capsys):
    takes = Corpus.load(write_corpus(tmp_path, channels=3, takes_per_word=3))
    commands = dict(zip(WORDS, ("up", "down", "left", "right", "stop"), strict=True))
    ArrayRecognizer("word-hmm", threshold=0.0).fit(takes, [commands[take.word] for take in takes]).save(
        tmp_path / "m"
    )
    recording = synthesize_timeline(interleave_pauses(["aia", "uae", "oi", "aia"]))[0]
    soundfile.write(tmp_path / "long.wav", recording.samples.T, SAMPLE_RATE)
    monkeypatch.setattr(sys, "argv", ["actions.py", str(tmp_path / "m"), str(tmp_path / "long.wav")])
    runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/actions.py"))
    assert capsys.readouterr().out == "up: now at 0, 1\nright: now at 1, 1\n"
