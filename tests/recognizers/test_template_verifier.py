"""Rejection by the recognizers that use `TemplateVerifier`."""

from functools import cache

import numpy as np
import pytest

from array_asr import ArrayRecognizer
from array_asr.corpus.lexicon import Lexicon
from array_asr.recognizers import template_verifier
from array_asr.recognizers.schema import SchemaError, validate_value
from tests.factories import SAMPLE_RATE, make_training_set, simulate_recording, synthesize_word

RECOGNIZER_NAMES = ("phone-hmm", "triphone-hmm", "hmmlearn", "word-svm", "feature-svm")
TRAINED_WORDS, UNKNOWN_WORDS, UNTRAINED_WORD = ("sai", "sou"), ("uie", "ios", "eas"), "sua"
LEXICON = Lexicon({word: [tuple(word)] for word in (*TRAINED_WORDS, UNTRAINED_WORD)})


def make_takes(words, seed, takes_per_word=2, **params):
    rng = np.random.default_rng(seed)
    return make_training_set(rng, words, takes_per_word=takes_per_word, channels=1, **params)


def make_sounds():
    """Return two tones, a hum and a decaying noise burst."""
    rng, times = np.random.default_rng(0), np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE
    signals = [np.sin(2 * np.pi * frequency * times) for frequency in (500, 2000)]
    signals.append(sum(np.sin(2 * np.pi * 100 * n * times) / n**2 for n in range(1, 9)))
    signals.append(np.convolve(rng.standard_normal(len(times)), np.ones(4) / 4, "same") * np.exp(-8 * times))
    return [simulate_recording(0.2 * signal, rng, channels=1) for signal in signals]


def fit_estimator(name, takes_per_word=2, **params):
    lexicon = LEXICON if "phone" in name else None
    estimator = ArrayRecognizer(name, lexicon=lexicon, **params)
    return estimator.fit(*make_takes(TRAINED_WORDS, 0, takes_per_word))


@pytest.mark.parametrize("takes_per_word", [1, 3])
@pytest.mark.parametrize("name", RECOGNIZER_NAMES)
def test_two_word_model_accepts_only_its_words(name, takes_per_word, tmp_path):
    fit_estimator(name, takes_per_word).save(tmp_path / "a.model")
    estimator = ArrayRecognizer.load(tmp_path / "a.model")
    recordings, labels = make_takes(TRAINED_WORDS, 1, snr=15.0)
    assert [result.word for result in estimator.recognize_all(recordings)] == labels
    negatives = [*make_takes(UNKNOWN_WORDS, 2, 1)[0], *make_sounds()]
    assert [result.status for result in estimator.recognize_all(negatives)] == ["rejected"] * len(negatives)


def test_word_after_false_starts_is_accepted(rng):
    false_start = np.concatenate([synthesize_word("s", rng), np.zeros(2400)])
    signal = np.concatenate([false_start, false_start, synthesize_word("sou", rng)])
    assert fit_estimator("phone-hmm").recognize(simulate_recording(signal, rng, channels=1)).word == "sou"


def test_word_without_takes_is_accepted_and_tones_are_rejected():
    estimator = fit_estimator("phone-hmm", words=[UNTRAINED_WORD])
    recordings, labels = make_takes([UNTRAINED_WORD], 1)
    assert [result.word for result in estimator.recognize_all(recordings)] == labels
    # The noise burst is omitted, because the filler model contains similar frames of the phone s.
    assert {result.status for result in estimator.recognize_all(make_sounds()[:3])} == {"rejected"}


@pytest.mark.parametrize("name", RECOGNIZER_NAMES)
def test_plain_model_accepts_every_sound(name):
    estimator = fit_estimator(name, plain=True)
    assert estimator.model_.recognizer.state()["verifier"] is None
    assert {result.status for result in estimator.recognize_all(make_sounds())} == {"accepted"}


def test_duplicate_takes_give_log_odds_of_single_take():
    recordings, labels = make_takes(TRAINED_WORDS, 0, 1)
    stream = ArrayRecognizer().prepare_utterance(make_takes(TRAINED_WORDS, 1)[0][0]).streams[0]
    single, duplicated = (
        ArrayRecognizer("word-svm").fit(recordings * count, labels * count).model_.recognizer.score(stream)
        for count in (1, 2)
    )
    assert duplicated.known == pytest.approx(single.known, abs=1e-3)


def test_dtw_distances_equal_recursive_definition(rng):
    frame_distances, offsets = rng.random((10, 5)), np.array([0, 1, 4, 10])

    @cache
    def compute_cost(first_row, row, column):
        if row < first_row or column < 0:
            return template_verifier._SKIP_COST * (row - first_row + column + 2)
        distance, penalty = frame_distances[row, column], template_verifier._WARP_PENALTY
        return min(
            compute_cost(first_row, row - 1, column - 1) + 2 * distance,
            compute_cost(first_row, row - 1, column) + distance + penalty,
            compute_cost(first_row, row, column - 1) + distance + penalty,
        )

    expected = [compute_cost(0, 0, 4) / 6, compute_cost(1, 3, 4) / 8, compute_cost(4, 9, 4) / 11]
    np.testing.assert_allclose(template_verifier._compute_dtw_distances(frame_distances, offsets), expected)


@pytest.mark.parametrize("key", ["frames", "frame_counts", "words"])
def test_inconsistent_state_is_refused(key):
    recognizer = fit_estimator("word-svm").model_.recognizer
    state = recognizer.state()
    state["verifier"][key] = state["verifier"][key][:-1]
    with pytest.raises(SchemaError, match=f"verifier.*{key}"):
        validate_value(state, recognizer.build_state_schema(), "state", {})
