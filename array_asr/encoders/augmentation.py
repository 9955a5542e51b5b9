"""Random perturbations that imitate another microphone, room, tempo and day, in the mel domain."""

import numpy as np
lazy from scipy.signal import lfilter

from array_asr.core.types import Array, Decibels
from array_asr.encoders.log_mel import FRAME_SHIFT, MelSpectrogram

_MAX_LOG_FREQUENCY_WARP = 0.08
_MAX_LOG_TEMPO = 0.3
_MAX_CLIPPED_ONSET_FRAMES = 8
_EQUALIZER_DEVIATION: Decibels = 4.0
_EQUALIZER_KNOT_COUNT = 7
_REVERBERATION_PROBABILITY = 0.5
_T60_RANGE = (0.2, 0.8)
_REVERBERATION_GAIN_RANGE = (-12.0, 0.0)
_NOISE_PROBABILITY = 0.7
_SNR_RANGE = (8.0, 25.0)
_NOISE_SHAPE_EXPONENT_RANGE = (0.3, 1.0)


def sample_frequency_warp(rng: np.random.Generator) -> float:
    """Draw a factor for the frequencies of a filter bank's bins.

    Parameters
    ----------
    rng : numpy.random.Generator

    Returns
    -------
    float
    """
    return float(np.exp(rng.uniform(-_MAX_LOG_FREQUENCY_WARP, _MAX_LOG_FREQUENCY_WARP)))


def sample_frame_indices(spectrogram: MelSpectrogram, rng: np.random.Generator) -> Array:
    """Draw a tempo, and margins that may clip the word's onset.

    Parameters
    ----------
    spectrogram : MelSpectrogram
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of int
        The non-decreasing indices of the frames that form the perturbed copy; at least one.
    """
    span = spectrogram.span
    first = rng.uniform(0, min(span.start + _MAX_CLIPPED_ONSET_FRAMES, (span.start + span.stop - 1) / 2))
    last = rng.uniform(span.stop - 1, len(spectrogram.power) - 1)
    step = np.exp(rng.uniform(-_MAX_LOG_TEMPO, _MAX_LOG_TEMPO))
    return np.arange(first, last + 0.01, step).round().astype(int)


def perturb_channel(
    spectrogram: MelSpectrogram, filter_bank: Array, rng: np.random.Generator
) -> MelSpectrogram:
    """Apply random equalisation, reverberation and stationary noise.

    Parameters
    ----------
    spectrogram : MelSpectrogram
    filter_bank : ndarray, (bins, bands)
        Determines how much the power of noise fluctuates in each band.
    rng : numpy.random.Generator

    Returns
    -------
    MelSpectrogram
        With the same frames.
    """
    gains = _sample_equalizer(len(spectrogram.noise), rng)
    power, noise, span = spectrogram.power * gains, spectrogram.noise * gains, spectrogram.span
    if rng.random() < _REVERBERATION_PROBABILITY:
        decay = 10 ** (-6 * FRAME_SHIFT / rng.uniform(*_T60_RANGE))
        tail = lfilter([0, 0, 1 - decay], [1, -decay], (power - noise).clip(0), axis=0)
        tail *= 10 ** (rng.uniform(*_REVERBERATION_GAIN_RANGE) / 10)
        power += tail * _sample_fluctuation(len(power), filter_bank, rng)
    if rng.random() < _NOISE_PROBABILITY:
        shape = power[span].mean(axis=0) ** rng.uniform(*_NOISE_SHAPE_EXPONENT_RANGE)
        shape *= _sample_equalizer(len(noise), rng)
        speech_level = MelSpectrogram(power, noise, span).compute_speech_level()
        added = shape / (shape.mean() + 1e-30) * speech_level * 10 ** (-rng.uniform(*_SNR_RANGE) / 10)
        power += added * _sample_fluctuation(len(power), filter_bank, rng)
        noise += added
    return MelSpectrogram(power, noise, span)


def _sample_equalizer(band_count: int, rng: np.random.Generator) -> Array:
    """Draw (bands,) power gains that are piecewise linear in decibels."""
    knots = rng.normal(0, _EQUALIZER_DEVIATION, _EQUALIZER_KNOT_COUNT)
    return 10 ** (np.interp(np.linspace(0, len(knots) - 1, band_count), range(len(knots)), knots) / 10)


def _sample_fluctuation(frame_count: int, filter_bank: Array, rng: np.random.Generator) -> Array:
    """Draw the (frames, bands) power of Gaussian noise, with mean 1."""
    bin_power = rng.standard_exponential((frame_count, len(filter_bank)), np.float32)
    return bin_power @ filter_bank / (filter_bank.sum(axis=0) + 1e-30)
