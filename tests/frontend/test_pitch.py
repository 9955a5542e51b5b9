import numpy as np
import pytest

from array_asr.frontend.pitch import track_pitch
from array_asr.frontend.spectra import WORKING_SAMPLE_RATE, Framing, compute_power, compute_stft

FRAMING = Framing()


def track_signal(signal):
    spectra = compute_stft(signal[None], FRAMING.window_length, FRAMING.hop_length, FRAMING.fft_size)
    power = compute_power(spectra)[0, 2:-2]
    return track_pitch(power, np.zeros(power.shape[1], np.float32), FRAMING)


@pytest.mark.parametrize("first_harmonic", [1, 3])
@pytest.mark.parametrize("start_frequency", [100, 150, 220, 330])
def test_contour_follows_a_harmonic_glide(start_frequency, first_harmonic, rng):
    frequency = start_frequency * np.linspace(1, 1.2, WORKING_SAMPLE_RATE // 2)
    phase = 2 * np.pi * frequency.cumsum() / WORKING_SAMPLE_RATE
    signal = sum(np.sin(order * phase + rng.uniform(0, 6)) / order for order in range(first_harmonic, 20))
    pitch, _ = track_signal(signal)
    expected = frequency[FRAMING.hop_length // 2 :: FRAMING.hop_length][2:-2]
    assert pitch == pytest.approx(expected, rel=0.04)


def test_salience_is_higher_for_harmonics_than_for_noise(rng):
    sawtooth = np.arange(8000) % 80 / 80 - 0.5
    assert track_signal(sawtooth)[1].min() > 2 * track_signal(rng.standard_normal(8000))[1].mean()
