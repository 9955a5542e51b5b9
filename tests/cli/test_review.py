"""The `review` command, with its keys on standard input."""

from unittest.mock import Mock

import numpy as np
import pytest
from click.testing import CliRunner

from array_asr import Corpus, Recording, Result
from array_asr.audio import playback
from array_asr.cli.review import review_takes
from array_asr.core.errors import InputError
from array_asr.live.review import ReviewSession
from array_asr.live.utterance_log import UtteranceLog
from array_asr.pipeline.result import Candidate

TONE = np.sin(np.arange(1600) / 4)
AUDIO = Recording(np.outer([0, 0.01, 0.9], TONE), 16_000)
WORDS = ("stop", "start", "lights on", "lights off")


@pytest.fixture(autouse=True)
def sounddevice(monkeypatch):
    module = Mock(PortAudioError=RuntimeError, **{"query_devices.return_value": {"default_samplerate": 48e3}})
    monkeypatch.setitem(vars(playback), "sounddevice", module)
    return module


@pytest.fixture
def log(tmp_path):
    log, candidates = UtteranceLog(tmp_path), tuple(Candidate(word, 0.1) for word in WORDS)
    for confidence in (0.9, 0.2, 0.7, 0.4):
        status = "accepted" if confidence > 0.5 else "rejected"
        log.save(Result(status, "stop", confidence, candidates=candidates), AUDIO)
    return log


def run_review(directory, *keys):
    result = CliRunner().invoke(review_takes, [str(directory)], "".join(f"{key}\n" for key in keys))
    assert (result.exit_code, result.stdout) == (0, ""), result.output
    return result.stderr


def read_decisions(directory):
    takes = sorted(Corpus.load(directory), key=lambda take: take.extra["confidence"])
    return [take.word if take.extra["reviewed"] else None for take in takes]


def test_one_key_decides_each_take_from_the_lowest_confidence(log, tmp_path):
    assert "3 takes reviewed, 1 remaining" in run_review(tmp_path, "", "3", "d")
    assert read_decisions(tmp_path) == ["stop", "lights on", "", None]


def test_session_resumes_with_skipped_takes(log, tmp_path):
    run_review(tmp_path, "s", "y", "q", "y")
    assert "[1/3]" in run_review(tmp_path, "2")
    assert read_decisions(tmp_path) == ["start", "stop", None, None]


def test_back_replaces_a_decision_and_unknown_keys_decide_nothing(log, tmp_path):
    run_review(tmp_path, "d", "b", "x", "5", "4")
    assert read_decisions(tmp_path) == ["lights off", None, None, None]


def test_typed_word_is_completed_and_a_new_one_needs_confirmation(log, tmp_path):
    output = run_review(tmp_path, "c", "li", "Lights of", "c", "strat", "n", "", "c", "help", "y")
    assert "matches lights off, lights on" in output
    assert read_decisions(tmp_path) == ["lights off", "help", None, None]


def test_median_channel_is_played_at_the_device_rate(log, tmp_path, sounddevice):
    run_review(tmp_path, "r", "q")
    assert sounddevice.play.call_count == 2
    samples, rate = sounddevice.play.call_args.args
    assert (len(samples), rate) == (3 * len(TONE), 48_000)
    np.testing.assert_allclose(samples[300:-300:3], TONE[100:-100] / 2, atol=0.02)


def test_missing_output_device_is_reported_once(log, tmp_path, sounddevice):
    sounddevice.query_devices.side_effect = RuntimeError("Error querying device -1")
    assert run_review(tmp_path, *"yyyy").count("continuing without sound") == 1
    assert read_decisions(tmp_path) == ["stop"] * 4


def test_takes_that_are_saved_or_deleted_during_a_session(log, tmp_path):
    session = ReviewSession(tmp_path)
    first, second = session.pending_takes[:2]
    log.save(Result("accepted", "start", 0.99), AUDIO)
    first.path.unlink()
    assert (session.set_word(first, "stop"), session.set_word(second, "start")) == (False, True)
    assert read_decisions(tmp_path) == ["start", None, None, None]


def test_other_directory_is_refused_and_unchanged(tmp_path):
    (tmp_path / "manifest.csv").write_text("path,word\na.wav,a\n")
    with pytest.raises(InputError, match="listen --save"):
        ReviewSession(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["manifest.csv"]
