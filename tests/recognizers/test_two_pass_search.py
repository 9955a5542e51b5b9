from dataclasses import replace
from itertools import islice, permutations

import numpy as np
import pytest

from array_asr import ArrayRecognizer
from array_asr.hmm.decoders import DECODERS
from array_asr.recognizers import two_pass_search
from tests.factories import WORDS, make_training_set, simulate_recording, synthesize_word


def record_words(words, rng, **conditions):
    return [simulate_recording(synthesize_word(word, rng), rng, **conditions) for word in words]


@pytest.fixture(scope="module")
def large_vocabulary():
    rng, words = np.random.default_rng(0), list(islice(map("".join, permutations("aeious", 3)), 0, None, 2))
    assert len(words) > two_pass_search.MAX_COHORT_SIZE
    estimator = ArrayRecognizer("word-hmm", any_speaker=True)
    estimator.fit(record_words(2 * words, rng, channels=1), 2 * words)
    return estimator, words[::5], record_words(words[::5], rng, channels=1)


def test_pruned_search_finds_the_words_of_the_exhaustive_one(large_vocabulary):
    estimator, words, recordings = large_vocabulary
    exhaustive = estimator.set_params(decoder=replace(DECODERS["mate"], shortlist=None)).predict(recordings)
    assert estimator.set_params(decoder="mate").predict(recordings).tolist() == exhaustive.tolist() == words


def test_sampled_cohort_gives_nearly_the_confidence_of_all_words(large_vocabulary, monkeypatch):
    estimator, _, recordings = large_vocabulary
    sampled = [estimator.recognize(recording).confidence for recording in recordings]
    monkeypatch.setattr(two_pass_search, "MAX_COHORT_SIZE", 1000)
    complete = [estimator.recognize(recording).confidence for recording in recordings]
    assert sampled != complete and sampled == pytest.approx(complete, abs=0.05)


def test_vote_takes_its_verdict_from_the_cleanest_channel_that_supports_the_winner(rng):
    estimator = ArrayRecognizer("word-hmm", combiner="vote", any_speaker=True).fit(*make_training_set(rng))
    winner, loser = map(estimator.prepare_utterance, record_words(WORDS[:2], rng))
    streams = [replace(stream, quality=index % 3) for index, stream in enumerate(winner.streams[:4])]
    result = estimator.recognize_prepared(
        replace(winner, streams=[*streams, replace(loser.streams[0], quality=9)])
    )
    log_odds = estimator.model_.recognizer.score(streams[2]).known
    assert (result.best, result.channels[-1].word) == tuple(WORDS[:2])
    assert sum(share for _, share in result.candidates) == pytest.approx(
        1 / (1 + np.exp(-log_odds)), abs=1e-9
    )
