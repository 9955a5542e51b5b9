from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import butter, sosfilt

from array_asr import ArrayRecognizer, Recording
from array_asr.audio.resampling import resample_audio
from tests.factories import SAMPLE_RATE, WORDS, make_training_set, simulate_recording, synthesize_word

parametrize_plain = pytest.mark.parametrize("plain", [False, True])


def make_silence(seconds):
    return np.zeros(int(seconds * SAMPLE_RATE))


def synthesize_stutter(word, rng, repetition_count=2):
    attempts = [synthesize_word(word, rng)[: rng.integers(1800, 3200)] for _ in range(repetition_count)]
    return np.concatenate(
        [*(np.append(attempt, make_silence(0.3)) for attempt in attempts), synthesize_word(word, rng)]
    )


@parametrize_plain
@pytest.mark.parametrize("take_count", [1, 2])
def test_short_takes_reduce_state_and_mixture_counts(plain, take_count, rng, tmp_path):
    labels = list("aiu") * take_count
    recordings = [
        simulate_recording(synthesize_word(word, rng, tempo=0.5), rng, channels=1) for word in labels
    ]
    estimator = ArrayRecognizer(plain=plain, states=24, mixtures=8).fit(recordings, labels)
    estimator.save(tmp_path / "model")  # raises if a parameter is not finite
    assert "fewer states" in str(estimator.notes_) and "fewer mixtures" in str(estimator.notes_)
    assert estimator.predict(
        [simulate_recording(synthesize_word(word, rng, tempo=0.5), rng, channels=1) for word in "aiu"]
    ).tolist() == list("aiu")


@parametrize_plain
def test_digital_silence_in_training_does_not_bias_recognition(plain, rng):
    """One word has exact zeros in its takes; test words padded with zeros must not be assigned to it."""
    recordings, labels = make_training_set(rng, channels=1)
    for _ in range(2):
        parts = [
            make_silence(0.5),
            synthesize_word("e", rng),
            make_silence(0.5),
            synthesize_word("u", rng),
            make_silence(0.5),
        ]
        recordings.append(Recording(np.concatenate(parts), SAMPLE_RATE))
    estimator = ArrayRecognizer(plain=plain).fit(recordings, [*labels, "e-u", "e-u"])
    assert estimator.model_.recognizer.gaussians.variances.min() >= 1e-4
    padded = [Recording(np.pad(synthesize_word(word, rng), SAMPLE_RATE), SAMPLE_RATE) for word in WORDS]
    assert estimator.predict([*padded, Recording(make_silence(2), SAMPLE_RATE)]).tolist() == [*WORDS, ""]


@parametrize_plain
def test_recognize_distinguishes_word_from_prefix(plain, rng):
    """With "sis" and "sisei" in the vocabulary, a path must end in the word's final state."""
    words = ["sis", "sisei", "ei"]
    estimator = ArrayRecognizer(plain=plain).fit(*make_training_set(rng, words, channels=1))
    assert estimator.score(*make_training_set(rng, words, takes_per_word=3, channels=1)) == 1


def test_recognition_tolerates_pauses_tempo_changes_and_stutter(trained, rng):
    for word in WORDS:
        first, second = np.array_split(synthesize_word(word, rng), 2)
        paused = np.concatenate([first, make_silence(0.7), second])
        for signal in (
            paused,
            synthesize_word(word, rng, tempo=3),
            synthesize_word(word, rng, tempo=0.5),
            synthesize_stutter(word, rng),
        ):
            assert trained.recognize(simulate_recording(signal, rng)).best == word


@pytest.mark.parametrize("take_count", [1, 2])
def test_fit_trims_false_starts_and_keeps_syllables(take_count, rng):
    signals = {
        word: [synthesize_stutter(word, rng, repetition_count) for repetition_count in (2, 0)[:take_count]]
        for word in ("aie", "uos")
    }
    signals["oe-si"] = [
        np.concatenate([synthesize_word("oe", rng), make_silence(0.25), synthesize_word("si", rng)])
        for _ in range(take_count)
    ]
    labels = [word for word in signals for _ in range(take_count)]
    estimator = ArrayRecognizer("word-hmm").fit(
        [simulate_recording(signal, rng, channels=1) for part in signals.values() for signal in part], labels
    )
    seconds = [0.02 * len(estimator.model_.recognizer.state_indices[word]) for word in signals]
    assert seconds == pytest.approx([0.45, 0.45, 0.85], abs=0.12)
    trimmed = [word for word in signals if f"removed from the only take of {word!r}" in str(estimator.notes_)]
    assert trimmed == (["aie", "uos"] if take_count == 1 else [])


def test_noise_compensation_improves_recognition_in_band_limited_noise(rng):
    """Training is at 50 dB SNR, and noise masks 1.2 to 4 kHz. The baseline has a zero noise estimate."""
    estimator = ArrayRecognizer("word-hmm").fit(*make_training_set(rng, channels=1, snr=50))
    recordings, labels = make_training_set(rng, takes_per_word=4, channels=1, snr=50)
    bandpass = butter(6, (1200, 4000), "bandpass", fs=SAMPLE_RATE, output="sos")
    compensated, baseline = [], []
    for recording in recordings:
        noise = 0.3 * sosfilt(bandpass, rng.standard_normal(recording.samples.shape))
        utterance = estimator.prepare_utterance(Recording(recording.samples + noise, SAMPLE_RATE))
        streams = [replace(stream, noise=0 * stream.noise) for stream in utterance.streams]
        compensated.append(estimator.recognize_prepared(utterance))
        baseline.append(estimator.recognize_prepared(replace(utterance, streams=streams)))
    assert [result.word for result in compensated] == labels
    assert np.mean(np.array([result.best for result in baseline]) == labels) <= 0.9
    assert np.mean([result.status == "accepted" for result in baseline]) <= 0.25


def test_wideband_model_recognises_8_khz_audio(trained, rng):
    narrowband = [
        Recording(
            resample_audio(simulate_recording(synthesize_word(word, rng), rng).samples, SAMPLE_RATE, 8000),
            8000,
        )
        for word in WORDS
    ]
    assert trained.predict(narrowband).tolist() == list(WORDS)


@parametrize_plain
@pytest.mark.parametrize("params", [{"features": "plp"}, {"mixtures": 2, "states": 4}, {"decoder": "mate"}])
def test_non_default_settings_recognise_all_words(plain, params, rng):
    estimator = ArrayRecognizer(plain=plain, **params).fit(
        *make_training_set(rng, takes_per_word=3, channels=1)
    )
    assert estimator.score(*make_training_set(rng, channels=1)) == 1


@pytest.mark.parametrize("combiner", ["vote", "fusion"])
def test_channel_result_is_independent_of_other_channels(combiner, takes, rng):
    estimator = ArrayRecognizer("word-hmm", combiner=combiner).fit(*takes)
    prepared = estimator.prepare_utterance(simulate_recording(synthesize_word("sou", rng), rng, snr=10))
    alone = [
        estimator.recognize_prepared(replace(prepared, streams=[stream])).channels[0]
        for stream in prepared.streams
    ]
    assert len(alone) == 7 and list(estimator.recognize_prepared(prepared).channels) == alone
