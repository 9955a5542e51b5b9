import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import reduce
from operator import getitem

import numpy as np
import pytest
from scipy.signal import resample_poly

from array_asr import ArrayRecognizer, Recording
from array_asr.core.errors import ChoiceError, InputError
from array_asr.encoders import checkpoint
from array_asr.io.model_archive import read_model_archive, write_model_archive
from array_asr.recognizers import robust_word_hmm, template_dtw
from array_asr.recognizers.ensemble import DECISIVE_MARGIN
from array_asr.recognizers.rejection_model import RejectionModel
from tests.factories import WORDS, make_training_set, simulate_recording, synthesize_word

NAMES = ("encoder", "ensemble")


@pytest.fixture(scope="module")
def fit_estimator(checkpoint_directory):
    """A function that trains an estimator with a random-weight encoder."""

    def fit_estimator(name, takes, background=(), **params):
        return ArrayRecognizer(name, encoder=checkpoint_directory, **params).fit(
            *takes, background=background
        )

    return fit_estimator


@pytest.fixture(scope="module")
def estimators(fit_estimator, takes):
    return {name: fit_estimator(name, takes) for name in NAMES}


@pytest.fixture(scope="module")
def recordings():
    """One new take of each of `WORDS`."""
    return make_training_set(np.random.default_rng(7), takes_per_word=1)[0]


@pytest.fixture(scope="module")
def streams(estimators, recordings):
    return [estimators["ensemble"].prepare_utterance(recording).streams[0] for recording in recordings]


def downsample_to_8_khz(recording):
    return Recording(resample_poly(recording.samples, 1, 2, axis=1), 8000)


def recognize_words(estimator, recordings):
    return tuple(estimator.recognize(recording).best for recording in recordings)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("combiner", ["auto", "vote"])
@pytest.mark.parametrize("take_count", [1, 3])
def test_new_takes_are_recognized(fit_estimator, recordings, rng, name, combiner, take_count):
    estimator = fit_estimator(name, make_training_set(rng, takes_per_word=take_count), combiner=combiner)
    assert recognize_words(estimator, recordings) == WORDS


@pytest.mark.parametrize("name", NAMES)
def test_vocabulary_of_one_word(fit_estimator, recordings, rng, name):
    estimator = fit_estimator(name, make_training_set(rng, WORDS[:1], takes_per_word=1))
    assert estimator.recognize(recordings[0]).confidence > estimator.recognize(recordings[1]).confidence


@pytest.mark.parametrize("name", NAMES)
def test_saved_and_pickled_models_need_no_checkpoint(estimators, streams, tmp_path, monkeypatch, name):
    monkeypatch.delattr(checkpoint, "load_encoder")
    estimators[name].save(tmp_path / "model")

    def compute_scores(estimator):
        recognizer = estimator.model_.recognizer
        if name == "ensemble":
            return recognizer.fuse_evidence(recognizer.collect_evidence(streams[0], np.inf))
        return recognizer.score(streams[0]).values

    for copy in (ArrayRecognizer.load(tmp_path / "model"), pickle.loads(pickle.dumps(estimators[name]))):
        np.testing.assert_array_equal(compute_scores(copy), compute_scores(estimators[name]))


@pytest.mark.parametrize(
    "keys", [("cohort_means",), ("templates", 0, "weights"), ("encoder", "weights", "layers.1.fc1.weight")]
)
def test_load_rejects_a_truncated_array(estimators, tmp_path, keys):
    estimators["ensemble"].save(tmp_path / "model")
    content = read_model_archive(tmp_path / "model")
    parent = reduce(getitem, keys[:-1], content["state"]["templates"])
    parent[keys[-1]] = parent[keys[-1]][:-1]
    write_model_archive(tmp_path / "model", content)
    with pytest.raises(InputError, match="state"):
        ArrayRecognizer.load(tmp_path / "model")


def test_scores_are_independent_of_threads(estimators, streams):
    recognizer = estimators["encoder"].model_.recognizer
    expected = [recognizer.score(stream).values for stream in streams]
    with ThreadPoolExecutor(3) as executor:
        actual = [scores.values for scores in executor.map(recognizer.score, streams)]
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", NAMES)
def test_inactive_word_is_rejected(estimators, recordings, name):
    estimator = pickle.loads(pickle.dumps(estimators[name])).set_params(words=[WORDS[2], WORDS[0]])
    assert estimator.recognize(recordings[0]).word == WORDS[0]
    assert estimator.recognize(recordings[1]).status == "rejected"
    with pytest.raises(ChoiceError, match="not trained on absent"):
        estimator.set_params(words=["absent"])


def test_shortlist_keeps_the_spoken_word_and_the_required_ones(estimators, streams, monkeypatch):
    recognizer = estimators["encoder"].model_.recognizer
    full = recognizer.match_templates(streams[0])
    monkeypatch.setattr(template_dtw, "_SHORTLIST_SIZE", 1)
    match = recognizer.match_templates(streams[0], [4])
    assert np.flatnonzero(match.is_shortlisted).tolist() == [recognizer.trained_words.index(WORDS[0]), 4]
    expected = np.where(match.is_shortlisted, full.distances, full.cohort_means)
    np.testing.assert_array_equal(match.distances, expected)


def test_encoder_runs_only_below_the_decisive_margin(estimators, streams):
    ensemble = estimators["ensemble"].model_.recognizer
    hmm_values = ensemble.hmm.score(streams[0]).values
    margin = np.diff(np.sort(hmm_values))[-1]
    assert margin > DECISIVE_MARGIN
    np.testing.assert_allclose(ensemble.score(streams[0]).values, hmm_values - hmm_values.max())
    assert ensemble.collect_evidence(streams[0], margin - 0.01).template_match is None
    assert ensemble.collect_evidence(streams[0], margin + 0.01).template_match is not None


@pytest.mark.parametrize(("log_odds", "runs_encoder"), [(-9.0, False), (0.0, True), (9.0, False)])
def test_encoder_runs_when_acceptance_is_uncertain(estimators, streams, monkeypatch, log_odds, runs_encoder):
    model = RejectionModel({"other_word": {"bias": -log_odds}})
    monkeypatch.setattr(robust_word_hmm, "load_rejection_model", lambda name: model)
    evidence = estimators["ensemble"].model_.recognizer.collect_evidence(streams[0], decisive_margin=0)
    assert (evidence.template_match is not None) == runs_encoder


def test_templates_break_a_tie_of_the_hmm(estimators, streams):
    ensemble = estimators["ensemble"].model_.recognizer
    for word, stream in zip(WORDS, streams, strict=True):
        evidence = ensemble.collect_evidence(stream, np.inf)
        evidence.hmm_scores.values[:] = 0
        assert ensemble.words[ensemble.fuse_evidence(evidence).argmax()] == word


def test_ensemble_reports_the_warp_path_of_its_decoder(estimators, rng):
    recording = simulate_recording(synthesize_word(WORDS[0], rng, warp=1.1), rng)
    estimator = pickle.loads(pickle.dumps(estimators["ensemble"]))
    assert np.median(estimator.recognize(recording).warp_path.frequency) > 1.03
    np.testing.assert_array_equal(
        estimator.set_params(decoder="viterbi").recognize(recording).warp_path.frequency, 1
    )


@pytest.mark.parametrize("name", NAMES)
def test_background_sounds_are_rejected(fit_estimator, estimators, takes, recordings, rng, tmp_path, name):
    sounds = [simulate_recording(synthesize_word("aie", rng), rng) for _ in range(3)]
    fit_estimator(name, takes, background=sounds[:2]).save(tmp_path / "model")
    estimator = ArrayRecognizer.load(tmp_path / "model")
    result = estimator.recognize(sounds[2])
    assert result.status == "rejected"
    assert result.confidence < estimators[name].recognize(sounds[2]).confidence
    assert estimator.words_ == sorted(WORDS)
    assert tuple(estimator.recognize(recording).word for recording in recordings) == WORDS


def test_ensemble_recognizes_narrowband_input(estimators, recordings):
    assert recognize_words(estimators["ensemble"], map(downsample_to_8_khz, recordings)) == WORDS


def test_templates_ignore_frequencies_that_were_not_recorded(estimators, streams):
    recognizer, stream = estimators["encoder"].model_.recognizer, replace(streams[0], max_frequency=4000)
    corrupted = replace(stream, power=stream.power + np.float32(100) * (stream.framing.frequencies > 4000))
    np.testing.assert_array_equal(recognizer.score(corrupted).values, recognizer.score(stream).values)


@pytest.mark.pretrained
def test_pretrained_encoder_recognizes_slow_noisy_and_narrowband_takes(takes, recordings, rng):
    estimator = ArrayRecognizer("encoder").fit(*takes)
    slow = [simulate_recording(synthesize_word(word, rng, tempo=1.6), rng, snr=10) for word in WORDS]
    assert recognize_words(estimator, slow) == WORDS
    assert recognize_words(estimator, map(downsample_to_8_khz, recordings)) == WORDS
