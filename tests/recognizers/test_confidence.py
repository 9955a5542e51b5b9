from copy import deepcopy
from itertools import permutations

import numpy as np
import pytest

from array_asr import ArrayRecognizer, ChoiceError, Recording
from array_asr.recognizers.confidence import MatchStatistics
from tests.factories import SAMPLE_RATE, WORDS, make_training_set, simulate_recording, synthesize_word

UNKNOWN_WORDS = ("eso", "iu", "sas", "oeu")


def record_word(word, rng, **options):
    return simulate_recording(synthesize_word(word, rng), rng, **options)


def test_known_words_are_accepted_with_ranked_candidates(trained, rng):
    for word in WORDS:
        result = trained.recognize(record_word(word, rng))
        probabilities = [probability for _, probability in result.candidates]
        assert (result.status, result.word, result.candidates[0].word) == ("accepted", word, word)
        assert probabilities == sorted(probabilities, reverse=True) and result.confidence == probabilities[0]
        assert sum(probabilities) <= 1 + 1e-9


@pytest.mark.parametrize("combiner", ["auto", "vote"])
def test_unknown_words_are_rejected_with_any_channel_agreement(combiner, takes, rng):
    estimator = ArrayRecognizer("word-hmm", combiner=combiner).fit(*takes)
    recordings = [record_word(word, rng) for word in UNKNOWN_WORDS]
    assert [(result.status, result.word) for result in estimator.recognize_all(recordings)] == [
        ("rejected", None)
    ] * 4
    assert {result.status for result in estimator.set_params(threshold=0).recognize_all(recordings)} == {
        "accepted"
    }


@pytest.mark.parametrize("take_count", [1, 2])
def test_single_word_vocabulary_rejects_other_words(take_count, rng):
    estimator = ArrayRecognizer("word-hmm").fit(*make_training_set(rng, ["sou"], takes_per_word=take_count))
    recordings = [record_word(word, rng) for word in ("sou", "aia", "ies")]
    assert [estimator.recognize(recording).word for recording in recordings] == ["sou", None, None]


@pytest.mark.parametrize("channels", [1, 7])
def test_silence_noise_and_hum_give_no_speech(channels, trained, rng):
    time = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
    noise = 0.1 * rng.standard_normal((channels, 2 * SAMPLE_RATE))
    hum = sum(0.2 / n * np.sin(2 * np.pi * 50 * n * time) for n in (1, 2, 3, 5))
    for samples in (0 * noise, noise, hum + 0 * noise, hum + 0.01 * noise):
        result = trained.recognize(Recording(samples, SAMPLE_RATE))
        assert (result.status, result.best, result.word) == ("no-speech", None, None)


def test_inactive_trained_word_is_rejected(trained, rng):
    estimator = deepcopy(trained).set_params(words=["aia", "oi"])
    results = [estimator.recognize(record_word(word, rng)) for word in ("oi", "sou")]
    assert [result.word for result in results] == ["oi", None]
    assert results[1].best in ("aia", "oi")


def test_background_training_lowers_confidence_of_similar_sound(takes, trained, rng, tmp_path):
    def record_background():
        return record_word("uaee", rng, lead=0.6, tail=0.6)

    ArrayRecognizer("word-hmm").fit(*takes, background=[record_background(), record_background()]).save(
        tmp_path / "model"
    )
    with_background, sound = ArrayRecognizer.load(tmp_path / "model"), record_word("uaee", rng)
    assert with_background.words_ == trained.words_
    assert with_background.recognize(sound).confidence < min(0.5, trained.recognize(sound).confidence / 2)
    assert with_background.recognize(record_word("sou", rng)).word == "sou"
    with pytest.raises(ChoiceError, match="background"):
        ArrayRecognizer(plain=True).fit(*takes, background=[record_background()])


def test_fit_reports_mislabelled_empty_and_confusable_takes(trained, rng):
    spoken_words = [*WORDS, *WORDS, "eso", "eso", "eso", "eso", "ies", "iu"]
    labels = [*WORDS, *WORDS, "there", "there", "their", "their", "iu", "iu"]
    recordings = [
        Recording(record_word(word, rng).samples, SAMPLE_RATE, f"take{n}")
        for n, word in enumerate(spoken_words)
    ]
    empty = Recording(0.01 * rng.standard_normal((7, SAMPLE_RATE)), SAMPLE_RATE, "empty_take")
    with pytest.warns(UserWarning, match="empty_take: looks empty"):
        notes = ArrayRecognizer("word-hmm").fit([*recordings, empty], [*labels, "oi"]).notes_
    assert notes == [
        "take14: looks mislabelled; it is recognised as 'ies', not 'iu'",
        "easily confused, so record them again or replace one word: 'their' and 'there'",
    ]
    assert trained.notes_ == []


def test_match_statistics_equal_their_definitions(rng):
    frames, means = rng.standard_normal((2, 1, 9, 4)).astype("f4")
    rows = np.array([[0, 3, 3, 3, 4, 0, 5, 5, 0]], np.uint32)
    match, is_speech = MatchStatistics.from_alignments(frames, means, rows, np.ones(1)), rows[0] > 0
    distances = np.square(frames - means).sum(axis=2)
    centred_frames, centred_means = (
        part[0, is_speech] - part[0, is_speech].mean(axis=0) for part in (frames, means)
    )
    assert match.state_averaged_distance == pytest.approx(
        1 + np.mean([distances[rows == row].mean() for row in (3, 4, 5)])
    )
    assert match.correlation_distance == pytest.approx(
        1.01 - np.corrcoef(centred_frames.ravel(), centred_means.ravel())[0, 1]
    )


def test_fit_reports_mislabelled_take_in_large_vocabulary(rng):
    words = ["".join(letters) for letters in permutations("aeius", 3)]
    recordings, labels = make_training_set(rng, words, channels=1)
    recordings[-1] = Recording(record_word("eas", rng, channels=1).samples, SAMPLE_RATE, "outlier")
    notes = ArrayRecognizer("word-hmm").fit(recordings, labels).notes_
    assert [note for note in notes if "mislabelled" in note] == [
        f"outlier: looks mislabelled; it is recognised as 'eas', not {labels[-1]!r}"
    ]
