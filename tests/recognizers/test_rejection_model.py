from copy import deepcopy

import numpy as np
import pytest
from scipy.special import expit, softmax

from array_asr import ArrayRecognizer, Recording
from array_asr.recognizers.rejection_model import RejectionModel
from tests.factories import SAMPLE_RATE, make_training_set, simulate_recording, synthesize_word

COMMANDS = ("aiseu", "ouesa", "iesoa", "sauie", "euaso")


@pytest.fixture(scope="module", params=["word-hmm", "hybrid"])
def estimator(request):
    return ArrayRecognizer(request.param).fit(
        *make_training_set(np.random.default_rng(1), COMMANDS, channels=1)
    )


def recognize_parts(estimator, rng, *parts, gap=0.0):
    """Recognise signals that are separated by `gap` seconds."""
    padded = [np.pad(part, (round(gap * SAMPLE_RATE), 0)) for part in parts[1:]]
    return estimator.recognize(simulate_recording(np.concatenate([parts[0], *padded]), rng, channels=1))


@pytest.mark.parametrize(
    ("value", "expected_reason"), [(3, "incomplete"), (-3, "multiple-words"), (0.6, "low-confidence")]
)
def test_verdict_is_a_softmax_with_a_command_as_reference(value, expected_reason):
    weights = {"incomplete": {"bias": -1.0, "x": 1.5}, "multiple_words": {"bias": -1.0, "x": -1.0}}
    log_odds, reason = RejectionModel(weights).classify_features({"x": value, "unused": 9.0})
    assert expit(log_odds) == pytest.approx(softmax([0, 1.5 * value - 1, -value - 1])[0])
    assert reason == expected_reason


@pytest.mark.parametrize("gap", [0.1, 0.6, 1.5])
def test_two_words_are_rejected_as_multiple(estimator, rng, gap):
    for pair in zip(COMMANDS, np.roll(COMMANDS, 1), strict=True):
        result = recognize_parts(estimator, rng, *(synthesize_word(word, rng) for word in pair), gap=gap)
        assert (result.status, result.reason) == ("rejected", "multiple-words")
        assert result.best and result.confidence < estimator.config.threshold


@pytest.mark.parametrize("half_index", [0, 1])
def test_half_of_a_word_is_rejected_and_usually_as_incomplete(estimator, rng, half_index):
    halves = [np.array_split(synthesize_word(word, rng), 2)[half_index] for word in COMMANDS]
    reasons = [recognize_parts(estimator, rng, half).reason for half in halves]
    assert set(reasons) <= {"incomplete", "low-confidence"}  # a half may resemble an unknown short word
    assert reasons.count("incomplete") > len(reasons) / 2


def test_stuttered_and_paused_words_are_one_command(estimator, rng):
    for word in COMMANDS:
        signal = synthesize_word(word, rng)
        for parts in ([signal[: len(signal) // 3], signal], np.array_split(signal, 2)):
            result = recognize_parts(estimator, rng, *parts, gap=0.3)
            assert (result.word, result.reason) == (word, "")


def test_shared_beginning_is_not_a_match(estimator, rng):
    for word in ("aisoa", "oueiu", "sauoa"):
        assert recognize_parts(estimator, rng, synthesize_word(word, rng)).status == "rejected"


@pytest.mark.parametrize("frequencies", [[440], [2000], 50 * np.arange(1, 13)])
def test_tone_and_burst_of_hum_give_no_word(estimator, rng, frequencies):
    tone = np.sin(2 * np.pi * np.outer(frequencies, np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE)).mean(axis=0)
    result = estimator.recognize(Recording(0.2 * rng.normal(np.pad(tone, 8000), 0.002), SAMPLE_RATE))
    assert result.word is None and result.reason


def test_threshold_0_accepts_two_words_without_a_reason(estimator, rng):
    parts = [synthesize_word(word, rng) for word in COMMANDS[:2]]
    result = recognize_parts(deepcopy(estimator).set_params(threshold=0), rng, *parts, gap=0.3)
    assert (result.status, result.reason) == ("accepted", "")
