import numpy as np
import pytest

from array_asr import Recording
from array_asr.frontend.scan import scan
from array_asr.frontend.vad import compute_majority_vote, find_speech_span, measure_longest_pause
from tests.factories import SAMPLE_RATE, simulate_recording, synthesize_word


def detect_endpoints(recording):
    detected = scan(recording).endpoints
    return detected and (detected.start, detected.end)


def test_vote_requires_strict_majority():
    speech = np.arange(5) >= np.arange(1, 5)[:, None]
    assert compute_majority_vote(speech).tolist() == [False, False, False, True, True]
    assert find_speech_span(compute_majority_vote(speech)) == slice(3, 5)
    assert find_speech_span(np.zeros(4, bool)) is None
    assert measure_longest_pause(np.array([0, 1, 0, 0, 1, 0, 1, 0, 0, 0], bool)) == 2


def test_beam_recovers_onset_that_directional_noise_masks(rng):
    word = synthesize_word("aia", rng)
    fricative = 0.1 * word.std() * rng.standard_normal(int(0.15 * SAMPLE_RATE))
    samples = simulate_recording(np.append(fricative, word), rng, snr=45, lead=0.6, tail=0.6).samples
    noise = 0.3 * word.std() * rng.standard_normal(samples.shape[1])
    recording = Recording(samples + [np.roll(noise, -delay) for delay in range(len(samples))], SAMPLE_RATE)
    assert scan(recording).endpoints.start == pytest.approx(0.6, abs=0.02)
    assert scan(recording, plain=True).endpoints.start == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize("snr", [10, 25, 50])
def test_endpoints_match_word_boundaries(snr, rng):
    for lead in rng.uniform(0.15, 0.8, 5):
        word = synthesize_word("aia", rng)
        detected = detect_endpoints(simulate_recording(word, rng, snr=snr, lead=lead))
        assert detected == pytest.approx((lead, lead + len(word) / SAMPLE_RATE), abs=0.035)


def test_endpoints_ignore_transient_on_minority_of_channels(rng):
    samples = simulate_recording(synthesize_word("oi", rng), rng, lead=0.8).samples.copy()
    expected = detect_endpoints(Recording(samples, SAMPLE_RATE))
    samples[:3, 3000:6000] += 0.1 * np.sin(np.arange(3000) * 0.3)
    assert detect_endpoints(Recording(samples, SAMPLE_RATE)) == pytest.approx(expected, abs=0.011)


def test_endpoints_include_weak_fricatives(rng):
    """Fricatives 20 dB below the vowel, on both sides of it, lie within the endpoints."""
    vowel, fricative = synthesize_word("i", rng), synthesize_word("s", rng, tempo=1.4)[:3200]
    fricative *= 0.1 * vowel.std() / fricative.std()
    word = np.concatenate([fricative, vowel, fricative])
    assert detect_endpoints(simulate_recording(word, rng, snr=25)) == pytest.approx(
        (0.4, 0.4 + len(word) / SAMPLE_RATE), abs=0.03
    )


def test_endpoints_include_internal_pause(rng):
    """Both parts of a word with a 0.7 s pause lie within the endpoints."""
    word = np.concatenate(
        [synthesize_word("ae", rng), np.zeros(int(0.7 * SAMPLE_RATE)), synthesize_word("sei", rng)]
    )
    assert detect_endpoints(simulate_recording(word, rng)) == pytest.approx(
        (0.4, 0.4 + len(word) / SAMPLE_RATE), abs=0.03
    )


def test_endpoints_are_invariant_to_zero_padding(rng):
    recording = simulate_recording(synthesize_word("uae", rng), rng, snr=15)
    padded = Recording(np.pad(recording.samples, ((0, 0), (SAMPLE_RATE, SAMPLE_RATE))), SAMPLE_RATE)
    assert detect_endpoints(padded) == pytest.approx(np.add(detect_endpoints(recording), 1), abs=0.03)


def test_endpoints_locate_word_in_digital_silence(rng):
    word = synthesize_word("a", rng, tempo=2)
    detected = detect_endpoints(Recording(np.pad(word, SAMPLE_RATE // 2), SAMPLE_RATE))
    assert detected == pytest.approx((0.5, 0.5 + len(word) / SAMPLE_RATE), abs=0.04)


def test_short_clip_detection_distinguishes_speech_from_noise(rng):
    fading = synthesize_word("u", rng)
    fading *= np.geomspace(1, 0.3, len(fading))
    assert detect_endpoints(Recording(fading, SAMPLE_RATE)) == pytest.approx(
        (0, len(fading) / SAMPLE_RATE), abs=0.06
    )
    assert all(
        detect_endpoints(Recording(0.1 * rng.standard_normal(3200), SAMPLE_RATE)) is None for _ in range(20)
    )


def test_short_low_pass_word_is_detected_in_near_silence(rng):
    """Only a few bands lie within the detector's dynamic range of the peak, although all exceed the noise."""
    time = np.arange(int(0.12 * SAMPLE_RATE)) / SAMPLE_RATE
    word = 0.3 * np.sin(2 * np.pi * 300 * time) + 1.5e-3 * rng.standard_normal(len(time))
    samples = np.pad(word * np.hanning(len(time)), SAMPLE_RATE // 2)
    samples += 1e-5 * rng.standard_normal(len(samples))
    assert detect_endpoints(Recording(samples, SAMPLE_RATE)) == pytest.approx((0.5, 0.62), abs=0.04)


@pytest.mark.parametrize("mains", [50, 60, 49.9])
@pytest.mark.parametrize("noise_level", [0, 1e-4])
def test_mains_hum_is_not_speech(mains, noise_level, rng):
    for harmonic_count in range(1, 13):
        time = np.arange(rng.integers(SAMPLE_RATE, 2 * SAMPLE_RATE)) / SAMPLE_RATE + rng.random()
        hum = sum(0.1 / k * np.sin(2 * np.pi * mains * k * time) for k in range(1, harmonic_count + 1))
        samples = hum + noise_level * rng.standard_normal(len(time))
        assert not scan(Recording(samples, SAMPLE_RATE)).speech_mask.any(), harmonic_count
