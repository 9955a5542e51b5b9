"""Processing that headsets and operating systems apply to (channels, samples) audio."""

import numpy as np
from scenes.signals import FRAME_LENGTH, SAMPLE_RATE, compute_frame_power, db_to_amplitude
from scipy.signal import butter, sosfilt

_FRAME_SECONDS = FRAME_LENGTH / SAMPLE_RATE


def limit_bandwidth(audio: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a band-pass filter whose cutoffs are near those of a telephone."""
    edges = rng.uniform(150, 400), rng.uniform(3200, 4000)
    return sosfilt(butter(rng.integers(4, 10), edges, "bandpass", fs=SAMPLE_RATE, output="sos"), audio)


def apply_gain_control(audio: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Limit the level to 10 to 25 dB below its peak, with an instant attack and a slow release."""
    levels = _compute_levels(audio)
    max_gains = np.minimum(levels.max() - rng.uniform(10, 25) - levels, 0)
    releases = rng.uniform(3, 25) * _FRAME_SECONDS * np.arange(len(levels))
    return _apply_frame_gains(audio, np.minimum.accumulate(max_gains - releases) + releases)


def apply_noise_gate(audio: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Attenuate by 25 to 80 dB the frames near the background level, after a hold time."""
    levels = _compute_levels(audio)
    threshold = min(np.quantile(levels, 0.25) + rng.uniform(4, 10), levels.max() - 12)
    is_open = np.convolve(levels > threshold, np.ones(rng.integers(3, 16)))[: len(levels)] > 0
    return _apply_frame_gains(audio, np.where(is_open, 0, -rng.uniform(25, 80)))


def _compute_levels(audio: np.ndarray) -> np.ndarray:
    """Return the (frames,) level of the loudest channel, in dB."""
    return 10 * np.log10(compute_frame_power(audio[audio.std(axis=1).argmax()]) + 1e-12)


def _apply_frame_gains(audio: np.ndarray, gains_db: np.ndarray) -> np.ndarray:
    """Apply (frames,) gains, interpolated between the frame centres, and restore the peak amplitude."""
    positions = np.arange(audio.shape[1]) / FRAME_LENGTH - 0.5
    result = audio * np.interp(positions, range(len(gains_db)), db_to_amplitude(gains_db))
    return result * np.abs(audio).max() / np.abs(result).max()
