import numpy as np
import pytest

from array_asr.audio.resampling import resample_audio


def generate_sinusoids(frequencies, rate):
    """Return 1 s of a unit sinusoid for each frequency, of shape (channels, samples)."""
    return np.sin(2 * np.pi * np.outer(frequencies, np.arange(rate) / rate)).astype(np.float32)


@pytest.mark.parametrize("rate", [8000, 44_100, 48_000])
def test_resample_preserves_amplitude_and_phase_in_passband(rate):
    resampled = resample_audio(generate_sinusoids([300, 3500], rate), rate, 16_000)
    expected = generate_sinusoids([300, 3500], 16_000)
    assert (resampled.shape, resampled.dtype) == (expected.shape, np.float32)
    np.testing.assert_allclose(resampled[:, 800:-800], expected[:, 800:-800], atol=1e-3)


def test_resample_suppresses_aliasing():
    resampled = resample_audio(generate_sinusoids([8200], 48_000)[0], 48_000, 16_000)
    assert np.abs(resampled[800:-800]).max() < 1e-4
