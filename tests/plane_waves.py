"""Intermittent noise sources, and their plane waves at an array."""

import numpy as np

from array_asr import Recording
from array_asr.audio.geometry import SPEED_OF_SOUND, MicrophoneArray


def generate_bursts(rng, sample_count, rate=16_000):
    """Return white noise whose level changes at random every 150 ms."""
    length = int(0.15 * rate)
    levels = np.repeat(rng.random(sample_count // length + 2) ** 3, length)[rng.integers(length) :]
    return 0.1 * levels[:sample_count] * rng.standard_normal(sample_count)


def render_plane_waves(array, directions, rng, *, duration=3, rate=16_000):
    """Return sensor noise plus one source for each (azimuth, elevation), in degrees."""
    positions, sample_count = MicrophoneArray.load(array).positions, duration * rate
    samples = 1e-3 * rng.standard_normal((len(positions), sample_count))
    for azimuth, elevation in np.radians(directions):
        vector = np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)
        cycles = np.outer(positions @ vector / SPEED_OF_SOUND, np.fft.rfftfreq(sample_count, 1 / rate))
        samples += np.fft.irfft(
            np.fft.rfft(generate_bursts(rng, sample_count, rate)) * np.exp(2j * np.pi * cycles)
        )
    return Recording(samples, rate)
