import numpy as np
import pytest

from array_asr.frontend.tones import find_spectral_peaks, find_tones
from array_asr.streaming.level_meter import LevelMeter
from tests.factories import SAMPLE_RATE, WORDS
from tests.timelines import interleave_pauses, synthesize_timeline, synthesize_tone


def compute_peaks(signal):
    """Return the spectral peaks of a mono signal, and the frame shift in seconds."""
    meter = LevelMeter(SAMPLE_RATE)
    power = meter.compute_power_spectra(np.atleast_2d(signal).astype("f4"))[0]
    return find_spectral_peaks(power, meter.frequencies[1]), meter.frame_shift


def test_spectral_peaks_interpolate_between_bins():
    peaks, _ = compute_peaks(synthesize_tone(1336.0) + 0.5 * synthesize_tone(770.0))
    np.testing.assert_allclose(peaks[:, :2], [[1336, 770]] * len(peaks), atol=0.1)
    np.testing.assert_allclose(peaks[:, 2:4] / peaks[:, 4:5], [[0.8, 0.2]] * len(peaks), atol=0.002)


@pytest.mark.parametrize("frequencies", [(440,), (2500,), (852, 1477), (523, 659)])
def test_find_tones_covers_recurring_tones_in_noise(frequencies):
    recording, _, times = synthesize_timeline(interleave_pauses([frequencies, "aia"] * 4, 0.4), noise=0.02)
    peaks, shift = compute_peaks(recording.samples[0])
    tones = find_tones(peaks, shift, 8)
    detected = shift * np.array([(tone.start_frame + 0.5, tone.stop_frame + 0.5) for tone in tones])
    assert (detected[:, 0] <= times[:, 0]).all() and (detected[:, 1] >= times[:, 1]).all()
    np.testing.assert_allclose(detected, times, atol=0.08)


def test_find_tones_detects_dtmf_overlapped_by_speech():
    speech = 0.3 * synthesize_tone(210, 420, 630)
    recording, _, _ = synthesize_timeline(
        interleave_pauses([synthesize_tone(852, 1477)] * 3 + [synthesize_tone(852, 1477) + speech], 0.4)
    )
    assert len(find_tones(*compute_peaks(recording.samples[0]), 4)) == 4


def test_find_tones_ignores_speech_and_continuous_sinusoid():
    harmonics = synthesize_tone(120, 240, 360, 480, 600, 840, duration=0.4)
    vowel = synthesize_tone(720, duration=0.4) + 0.3 * harmonics
    recording, _, _ = synthesize_timeline(interleave_pauses([*WORDS, *[vowel] * 5], 0.5))
    signal = recording.samples[0] + 0.1 * synthesize_tone(1500, duration=recording.duration)
    assert find_tones(*compute_peaks(signal), 10) == []
