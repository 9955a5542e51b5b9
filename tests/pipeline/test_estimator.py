import copy
import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score

from array_asr import ArrayRecognizer, ChoiceError, Corpus, InputError, Recording, parallel
from array_asr.recognizers import RECOGNIZERS
from tests.factories import (
    SAMPLE_RATE,
    WORDS,
    make_training_set,
    simulate_recording,
    synthesize_word,
    write_corpus,
)


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"recognizer": "word-svm", "decoder": "mate"}, "decoders search HMMs"),
        ({"recognizer": "whisper"}, "choose from " + next(iter(RECOGNIZERS))),
        ({"decoder": "beam"}, "choose from viterbi"),
        ({"combiner": "sum"}, "choose from single"),
        ({"states": 0}, "an integer from 1"),
        ({"recognizer": 3}, "recognizer must be"),
        ({"recognizer": dict}, "recognizer must be"),
        ({"combiner": 3}, "combiner must be"),
        ({"words": "up"}, "words must be a list"),
        ({"channels": ["1"]}, "channels must be a list"),
        ({"threshold": "0.5"}, "threshold must be a number"),
        ({"threshold": 50}, "from 0 to 1"),
        ({"direction": 30}, "geometry"),
        ({"decoder": "mate-time", "features": "mfcc:delta_orders=0"}, "dynamic features"),
    ],
)
def test_fit_rejects_invalid_params_with_reason(params, reason):
    estimator = ArrayRecognizer(**params)
    assert vars(estimator) == ArrayRecognizer().get_params() | params
    with pytest.raises(ChoiceError, match=reason):
        estimator.fit([])


def test_estimator_supports_clone_cross_validation_and_pickle(takes, rng):
    estimator = ArrayRecognizer(decoder="viterbi")
    assert clone(estimator).get_params() == estimator.get_params()
    assert cross_val_score(estimator, *takes, cv=2).tolist() == [1, 1]
    recording = simulate_recording(synthesize_word("oi", rng), rng)
    assert estimator.fit(*takes).set_params(decoder="mate").predict([recording]).tolist() == ["oi"]
    assert pickle.loads(pickle.dumps(estimator)).predict([recording]).tolist() == ["oi"]
    with pytest.raises(ChoiceError, match="not trained"):
        estimator.set_params(states=5).predict([recording])


def test_results_are_independent_of_job_count(tmp_path, monkeypatch):
    """The corpus is small, so the minimum work for starting workers is set to zero."""
    monkeypatch.setattr(parallel, "_MIN_PROCESS_SECONDS", 0.0)
    monkeypatch.setattr(parallel, "_MIN_THREAD_SECONDS", 0.0)
    corpus, outcomes = Corpus.load(write_corpus(tmp_path)), []
    for jobs in (1, 2):
        estimator = ArrayRecognizer("word-hmm", combiner="vote", n_jobs=jobs).fit(corpus)
        results = [*estimator.recognize_all(corpus), estimator.recognize(corpus[0])]
        outcomes.append([(r.candidates, r.channels, r.start, r.end) for r in results])
    assert outcomes[0] == outcomes[1]


def test_result_is_independent_of_gain(trained, rng):
    samples = simulate_recording(synthesize_word("ies", rng), rng).samples
    results = [trained.recognize(Recording(samples * gain, SAMPLE_RATE)) for gain in (1, 1e-4, 3e4)]
    assert {(result.word, result.start, result.end) for result in results} == {
        ("ies", results[0].start, results[0].end)
    }
    assert [result.confidence for result in results] == pytest.approx([results[0].confidence] * 3, abs=0.01)


@pytest.mark.parametrize("plain", [False, True])
def test_random_excerpts_give_valid_confidence(plain, takes, rng):
    estimator = ArrayRecognizer(plain=plain).fit(*takes)
    for _ in range(60):
        samples = simulate_recording(
            synthesize_word(rng.choice(WORDS), rng), rng, channels=rng.integers(1, 4), snr=rng.uniform(0, 90)
        ).samples
        first = rng.integers(samples.shape[1] - 400)
        result = estimator.recognize(
            Recording(samples[:, first : first + int(400 * 40 ** rng.random())], SAMPLE_RATE)
        )
        assert 0 <= result.confidence <= 1


def test_plain_model_rejects_insufficient_sample_rate(rng):
    estimator = ArrayRecognizer(plain=True).fit(*make_training_set(rng, channels=1))
    with pytest.raises(InputError, match=r"phone.*8000 Hz.*high=3800"):
        estimator.recognize(
            Recording(
                simulate_recording(synthesize_word("oi", rng), rng, channels=1).samples[:, ::2], 8000, "phone"
            )
        )


def test_integer_labels_keep_their_type_and_order(rng, tmp_path):
    """Labels 10, 2 and 3 sort differently as strings, also after a round trip through a file."""
    recordings, _ = make_training_set(rng, WORDS[:3], channels=1)
    labels = np.repeat([10, 2, 3], 2)
    estimator = ArrayRecognizer("word-hmm")
    assert not hasattr(estimator, "classes_")
    estimator.fit(recordings, labels).save(tmp_path / "model")
    silence = Recording(np.zeros(SAMPLE_RATE), SAMPLE_RATE)
    for fitted in (estimator, ArrayRecognizer.load(tmp_path / "model")):
        assert fitted.classes_.tolist() == [2, 3, 10]
        assert fitted.predict([*recordings, silence]).tolist() == [*labels, -1]
        probabilities = fitted.predict_proba([*recordings, silence])
        assert fitted.classes_[probabilities[:-1].argmax(axis=1)].tolist() == labels.tolist()
        np.testing.assert_allclose(probabilities.sum(axis=1), 1)
        np.testing.assert_allclose(probabilities[-1], 1 / 3)


def test_grid_search_accepts_numpy_params_and_probability_scorer(rng):
    recordings, _ = make_training_set(rng, WORDS[:3], channels=1)
    estimator = ArrayRecognizer(channels=np.array([1]), seed=np.int64(1), threshold=np.float32(0.5))
    search = GridSearchCV(
        estimator, {"states": np.array([6, 12])}, cv=2, scoring="neg_log_loss", error_score="raise"
    )
    assert search.fit(recordings, np.repeat([10, 2, 3], 2)).best_score_ > np.log(0.9)


def test_assigned_params_take_effect_and_are_saved(trained, rng, tmp_path):
    estimator = copy.deepcopy(trained)
    recording = simulate_recording(synthesize_word("oi", rng), rng)
    assert (estimator.recognize(recording).status, len(estimator.recognize(recording).channels)) == (
        "accepted",
        1,
    )
    estimator.combiner, estimator.threshold, estimator.words = "vote", 0.9, np.array(["aia", "sou"])
    with pytest.raises(ChoiceError, match="threshold"):
        estimator.threshold = 2
    estimator.save(tmp_path / "model")
    for fitted in (estimator, ArrayRecognizer.load(tmp_path / "model")):
        result = fitted.recognize(recording)
        assert (result.status, len(result.channels), fitted.threshold) == ("rejected", 7, 0.9)
        assert fitted.words_ == ["aia", "sou"]
    estimator.states = 5
    assert not hasattr(estimator, "classes_")
