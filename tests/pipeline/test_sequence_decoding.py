"""Connected commands, on synthetic words whose times are known."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from array_asr import ArrayRecognizer, Recording
from array_asr.pipeline.sequence_decoding import recognize_sequence
from tests.factories import SAMPLE_RATE, simulate_recording, synthesize_word

MODELS = Path(__file__).parents[1] / "models"
LEAD_SECONDS = 0.6


def prepare_signals(estimator, signals, rng, *, gap=0.1, channels=1):
    """Return the utterance of signals that are `gap` seconds apart, and their (start, end) times."""
    padded = [np.pad(signal, (0, int(gap * SAMPLE_RATE))) for signal in signals]
    starts = LEAD_SECONDS + np.cumsum([0, *map(len, padded[:-1])]) / SAMPLE_RATE
    ends = starts + np.array([len(signal) for signal in signals]) / SAMPLE_RATE
    recording = simulate_recording(np.concatenate(padded), rng, channels=channels, lead=LEAD_SECONDS, tail=1)
    return estimator.prepare_utterance(recording), np.column_stack([starts, ends])


def prepare_words(estimator, words, rng, **params):
    return prepare_signals(estimator, [synthesize_word(word, rng) for word in words], rng, **params)


def decode_utterance(estimator, utterance):
    return recognize_sequence(utterance, estimator.model_, estimator.config)


def assert_is_unsegmented(estimator, utterance):
    """Assert that the only result is that of the whole utterance, and return it."""
    (result,) = decode_utterance(estimator, utterance)
    assert replace(result, warp_path=None) == replace(estimator.recognize_prepared(utterance), warp_path=None)
    return result


@pytest.mark.parametrize("gap", [0.0, 0.1, 0.3])
def test_each_command_has_its_word_and_times(trained, gap, rng):
    words = ["sou", "aia", "ies", "ies", "uae"]
    utterance, times = prepare_words(trained, words, rng, gap=gap, channels=7)
    results = decode_utterance(trained, utterance)
    assert [result.word for result in results] == words
    np.testing.assert_allclose([(result.start, result.end) for result in results], times, atol=0.06)
    for result in results:
        assert result.warp_path.times[0] < result.start < result.end < result.warp_path.times[-1]
        assert np.ptp(result.warp_path.times) < result.end - result.start + 0.3


def test_repeated_word_gives_two_results(trained, rng):
    utterance, _ = prepare_words(trained, ["sou", "sou"], rng)
    assert [result.word for result in decode_utterance(trained, utterance)] == ["sou", "sou"]


@pytest.mark.parametrize("disfluency", ["none", "slow", "pause", "stutter"])
def test_one_command_gives_the_result_of_the_whole_utterance(trained, disfluency, rng):
    word = synthesize_word("uae", rng, tempo=2 if disfluency == "slow" else 1)
    signals = {"pause": np.array_split(word, 2), "stutter": [word[:2800], word[:3600], word]}
    utterance, _ = prepare_signals(trained, signals.get(disfluency, [word]), rng, gap=0.25)
    assert assert_is_unsegmented(trained, utterance).best == "uae"


def test_false_starts_are_not_commands_for_a_plain_model(takes, rng):
    estimator, word = ArrayRecognizer("word-hmm", plain=True).fit(*takes), synthesize_word("uae", rng)
    utterance, _ = prepare_signals(estimator, [word[:3600], word[:3600], word], rng, gap=0.25, channels=7)
    assert_is_unsegmented(estimator, utterance)


@pytest.mark.parametrize("text", ["ese sou", "sas ese sas sou aia", "sou aia sas ese sas ese"])
def test_command_within_other_speech_is_not_accepted(trained, text, rng):
    utterance, _ = prepare_words(trained, text.split(), rng)
    assert assert_is_unsegmented(trained, utterance).status == "rejected"


def test_inactive_word_among_commands_is_rejected_alone(trained, rng):
    estimator = deepcopy(trained).set_params(words=["sou", "aia", "ies"])
    utterance, _ = prepare_words(estimator, ["sou", "uae", "aia", "ies"], rng)
    results = decode_utterance(estimator, utterance)
    assert [result.word for result in results] == ["sou", None, "aia", "ies"]
    assert [bool(result.reason) for result in results] == [False, True, False, False]


@pytest.mark.parametrize(("threshold", "status"), [(0.0, "accepted"), (1.0, "rejected")])
def test_threshold_changes_the_status_and_not_the_boundaries(trained, threshold, status, rng):
    utterance, _ = prepare_words(trained, ["aia", "sou"], rng)
    results = decode_utterance(deepcopy(trained).set_params(threshold=threshold), utterance)
    assert [(result.best, result.status) for result in results] == [("aia", status), ("sou", status)]


def test_several_streams_are_divided_alike_and_not_modified(trained, rng):
    estimator = deepcopy(trained).set_params(combiner="vote")
    utterance, _ = prepare_words(estimator, ["ies", "aia"], rng, channels=3)
    powers = [stream.power.copy() for stream in utterance.streams]
    results = decode_utterance(estimator, replace(utterance, notes=("repaired",)))
    assert [[channel.word for channel in result.channels] for result in results] == [["ies"] * 3, ["aia"] * 3]
    assert [result.notes for result in results] == [("repaired",), ()]
    np.testing.assert_array_equal([stream.power for stream in utterance.streams], powers)


@pytest.mark.parametrize(
    "path", sorted(MODELS.glob("*/*.zip")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_stored_model_decodes_a_sequence_if_it_has_an_hmm(path, rng):
    estimator, words = ArrayRecognizer.load(path), ["sou", "aia", "aia", "ies"]
    if path.stem == "imported-projection":
        del words[1]  # four imported states per word do not resolve a repetition
    utterance, _ = prepare_words(estimator, words, rng)
    if path.stem in {"encoder", "feature-svm", "word-svm"}:
        assert_is_unsegmented(estimator, utterance)
    else:
        assert [result.best for result in decode_utterance(estimator, utterance)] == words


def test_changed_vocabulary_is_used_for_the_boundaries(rng):
    estimator, words = ArrayRecognizer.load(MODELS / "format-2" / "plain.zip"), ["sou", "aia", "aia", "ies"]
    utterance, _ = prepare_words(estimator, words, rng)
    assert {result.best for result in decode_utterance(estimator.set_params(words=["sou"]), utterance)} == {
        "sou"
    }
    assert [result.best for result in decode_utterance(estimator.set_params(words=None), utterance)] == words


def test_silence_gives_one_result_without_speech(trained):
    utterance = trained.prepare_utterance(Recording(np.zeros((1, SAMPLE_RATE)), SAMPLE_RATE))
    assert assert_is_unsegmented(trained, utterance).status == "no-speech"
