from math import inf

import numpy as np
import pytest
from scipy.signal import butter, sosfilt

from array_asr import ArrayRecognizer, Recording
from array_asr.frontend.gain_control import estimate_gain_track
from array_asr.frontend.overload import repair_clipping, repair_overflow
from array_asr.frontend.scan import check_channel_health, scan
from tests.factories import SAMPLE_RATE, WORDS, simulate_recording, synthesize_word


def simulate_samples(word, rng, **conditions):
    return simulate_recording(synthesize_word(word, rng), rng, **conditions).samples.copy()


def scan_samples(samples, **options):
    return scan(Recording(samples, SAMPLE_RATE), **options)


def scale_to_peak(samples, peak):
    return samples * (peak / np.abs(samples).max(axis=1, keepdims=True))


def wrap_samples(samples):
    return (samples + 1) % 2 - 1


def apply_band_pass(samples, cutoffs):
    return sosfilt(butter(8, cutoffs, "bandpass", fs=SAMPLE_RATE, output="sos"), samples)


def apply_compressor(samples, release_per_second):
    """Return the samples limited to 20 dB below their peak level, and the gain in dB of each 10 ms."""
    levels = 10 * np.log10(
        [np.square(samples[:, n : n + 160]).mean() for n in range(0, samples.shape[1], 160)]
    )
    gains = [0.0]
    for level in levels:
        gains.append(min(0, gains[-1] + release_per_second / 100, levels.max() - 20 - level))
    per_sample = np.interp(np.arange(samples.shape[1]), 160 * np.arange(len(levels)) + 80, gains[1:])
    return samples * 10 ** (per_sample / 20), np.array(gains[1:])


def add_burst(samples, rng, start, duration, gain):
    """Add white noise whose RMS is `gain` times the peak of `samples`."""
    burst = gain * np.abs(samples).max() * rng.standard_normal(int(duration * SAMPLE_RATE))
    result = samples.copy()
    result[:, int(start * SAMPLE_RATE) :][:, : len(burst)] += burst
    return result


@pytest.mark.parametrize("peak", [1.2, 1.6, 2.0])
def test_repair_overflow_recovers_samples(peak, rng):
    expected = scale_to_peak(simulate_samples("uae", rng, channels=2), np.array([[0.9], [peak]]))
    repaired, channels = repair_overflow(wrap_samples(expected), SAMPLE_RATE)
    assert channels == [1]
    np.testing.assert_allclose(repaired, expected, atol=1e-6)


def test_repair_overflow_ignores_full_scale_noise_and_tones(rng):
    time = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    fricative = scale_to_peak(apply_band_pass(rng.standard_normal((1, SAMPLE_RATE)), (4000, 7500)), 1)[0]
    samples = np.array([rng.uniform(-1, 1, SAMPLE_RATE), np.sin(2 * np.pi * 7000 * time), fricative])
    assert repair_overflow(samples, SAMPLE_RATE)[1] == []


def test_overflow_is_reported_and_recognized(trained, rng):
    samples = wrap_samples(scale_to_peak(simulate_samples("aia", rng), 1.6))
    assert scan_samples(samples).health.faults == ("overflowing",) * 7
    assert trained.recognize(Recording(samples, SAMPLE_RATE)).word == "aia"


def test_repair_clipping_reduces_error_by_6_db(rng):
    expected = scale_to_peak(simulate_samples("oi", rng, channels=1, snr=40), 2)
    clipped = np.clip(expected, -1, 1)
    assert (repair_clipping(clipped, SAMPLE_RATE) - expected).std() < (clipped - expected).std() / 2


@pytest.mark.parametrize("cutoffs", [(300, 3400), (400, 5000)])
def test_scan_detects_band_limits(cutoffs, rng):
    for word in ("sou", "aia"):
        samples = simulate_samples(word, rng, channels=1)
        assert scan_samples(samples).frequency_range == (0, inf)
        min_frequency, max_frequency = scan_samples(apply_band_pass(samples, cutoffs)).frequency_range
        assert min_frequency == pytest.approx(cutoffs[0], rel=0.35)
        assert max_frequency == pytest.approx(cutoffs[1], rel=0.15)


def test_full_band_model_accepts_telephone_band(trained, rng):
    for word in WORDS:
        samples = apply_band_pass(simulate_samples(word, rng, channels=1), (300, 3400))
        assert trained.recognize(Recording(samples, SAMPLE_RATE)).word == word


@pytest.mark.parametrize("release_per_second", [6, 60])
def test_compressor_is_inverted(release_per_second, rng):
    samples = simulate_samples("uae", rng, channels=1, snr=20, lead=1, tail=0.8)
    original = scan_samples(samples)
    assert estimate_gain_track(original.power[0], original.framing) is None
    compressed, expected = apply_compressor(samples, release_per_second)
    gains = estimate_gain_track(scan_samples(compressed, plain=True).power[0], original.framing)
    assert (gains - expected).std() < expected.std() / 3
    span = scan_samples(compressed).span
    assert (span.start, span.stop) == pytest.approx((original.span.start, original.span.stop), abs=3)


def test_noise_source_that_stops_before_the_word_is_not_a_gain_change(rng):
    samples = simulate_samples("uae", rng, channels=1, lead=2.0, tail=0.3, snr=35)
    background_rms = samples[:, :SAMPLE_RATE].std()
    samples[:, : int(1.4 * SAMPLE_RATE)] += 4 * background_rms * rng.standard_normal(int(1.4 * SAMPLE_RATE))
    scanned = scan_samples(samples, plain=True)
    assert estimate_gain_track(scanned.power[0], scanned.framing) is None


@pytest.mark.parametrize(
    ("start", "duration", "gain"),
    [(0, 0.002, 5), (1.37, 0.01, 3), (1.7, 0.01, 3), (0.2, 0.25, 0.2)],
    ids=["click-at-file-start", "click-near-word", "knock-after-word", "breath-before-word"],
)
def test_extraneous_sound_changes_neither_endpoints_nor_noise(start, duration, gain, rng):
    samples = simulate_samples("uae", rng, channels=1, lead=0.8, tail=0.8)
    expected, actual = map(scan_samples, (samples, add_burst(samples, rng, start, duration, gain)))
    assert (actual.span.start, actual.span.stop) == pytest.approx(
        (expected.span.start, expected.span.stop), abs=2
    )
    noise_powers = [
        each.extract_channel_streams([0], each.span)[0].noise.sum() for each in (actual, expected)
    ]
    assert noise_powers[0] == pytest.approx(noise_powers[1], rel=0.1)


def apply_gate(samples, word_range, attenuation_db):
    """Attenuate the samples outside `word_range` and a hold time of 0.1 s after it."""
    gains = np.full(samples.shape[1], 10 ** (-attenuation_db / 20))
    gains[word_range.start : word_range.stop + SAMPLE_RATE // 10] = 1
    return samples * gains


@pytest.mark.parametrize("channel_count", [1, 4])
@pytest.mark.parametrize("attenuation_db", [30, inf])
def test_noise_under_gated_word_is_estimated(attenuation_db, channel_count, rng):
    word = synthesize_word("uae", rng)
    samples = simulate_recording(word, rng, channels=channel_count, snr=12, lead=0.5, tail=0.6).samples
    gated = apply_gate(samples, range(8000, 8000 + len(word)), attenuation_db)
    expected, actual = (
        each.extract_channel_streams([0], each.span)[0] for each in map(scan_samples, (samples, gated))
    )
    assert actual.noise.sum() == pytest.approx(expected.noise.sum(), rel=0.3)
    assert not np.array_equal(scan_samples(gated).power, scan_samples(gated, plain=True).power)


@pytest.mark.parametrize("snr", [25, 60])
def test_abrupt_end_of_word_is_not_a_gate(snr, rng):
    for word in WORDS:
        samples = simulate_samples(word, rng, channels=1, snr=snr)
        np.testing.assert_array_equal(scan_samples(samples).power, scan_samples(samples, plain=True).power)


def test_whispered_syllables_are_kept(rng):
    samples = 0.001 * rng.standard_normal((1, 2 * SAMPLE_RATE))
    samples[:, 8000:11200] *= 30
    samples[:, 19200:22400] *= 30
    endpoints = scan_samples(samples).endpoints
    assert (endpoints.start, endpoints.end) == pytest.approx((0.5, 1.4), abs=0.03)


def test_plain_omits_repairs(rng):
    recording = Recording(apply_band_pass(simulate_samples("sou", rng, channels=1), (300, 3400)), SAMPLE_RATE)
    plain, default = (ArrayRecognizer("word-hmm", plain=plain) for plain in (True, False))
    assert plain.config.preprocessing.cache_key != default.config.preprocessing.cache_key
    assert default.prepare_utterance(recording).streams[0].max_frequency < 4000
    for source in (recording, scan(recording)):
        assert plain.prepare_utterance(source).streams[0].max_frequency == inf


def test_short_vowel_before_long_closure_is_kept(rng):
    vowel = synthesize_word("a", rng)[800:1440] * np.hanning(640)
    word = np.concatenate([vowel, np.zeros(int(0.35 * SAMPLE_RATE)), synthesize_word("ie", rng)])
    recording = simulate_recording(word, rng, channels=1)
    frames = slice(40, 44)
    np.testing.assert_array_equal(
        scan(recording).power[:, frames], scan(recording, plain=True).power[:, frames]
    )


def test_scan_without_spectra_recomputes_the_repaired_ones(rng):
    samples = simulate_samples("aia", rng, channels=3)
    samples[:, 400:440] += 3 * rng.normal(size=40) * np.abs(samples).max()
    kept, dropped = scan_samples(samples), scan_samples(samples, keep_spectra=False)
    assert dropped.kept_spectra is None
    assert kept.power[:, 2].sum() < 0.01 * scan_samples(samples, plain=True).power[:, 2].sum()
    np.testing.assert_array_equal(dropped.power, kept.power)
    np.testing.assert_allclose(np.abs(dropped.spectra) ** 2, kept.power, rtol=1e-4)
    assert check_channel_health(kept.recording) == kept.health
