"""Pitch-preserving formant shifting: each frame is filtered to replace its LPC poles with shifted ones."""

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from array_asr.core.types import Array
from array_asr.simulation.diffuse import SAMPLE_RATE
from array_asr.simulation.dry import HOP_LENGTH, compute_vowel_mask

_FRAME_SHIFT = 128
_FRAME_LENGTH = 4 * _FRAME_SHIFT
# Four resonances and one extra pole pair below 4 kHz, a band that telephone speech also covers.
_LPC_BAND_HZ = 4000
_LPC_ORDER = 10
_MAX_BANDWIDTH_HZ = 500
_NEUTRAL_HZ = (500.0, 1500.0)


def shift_formants(word: Array, centralisation: float, scale_tracks: Array) -> Array:
    """Shift F1 and F2 of the vowels towards a neutral vowel, then scale them.

    Parameters
    ----------
    word : ndarray of shape (samples,)
        At `SAMPLE_RATE`.
    centralisation : float
        Fraction of the distance to the neutral vowel, from 0 to 1.
    scale_tracks : ndarray of shape (2, times)
        Factors for F1 and F2, at evenly spaced times.

    Returns
    -------
    ndarray of shape (samples,), float32
    """
    window = np.hanning(_FRAME_LENGTH + 1)[:-1]
    padded = np.pad(word, (_FRAME_LENGTH, _FRAME_LENGTH + -len(word) % _FRAME_SHIFT))
    spectra = scipy.fft.rfft(sliding_window_view(padded, _FRAME_LENGTH)[::_FRAME_SHIFT] * window)
    power = np.abs(spectra) ** 2 + 1e-20
    centres = np.arange(len(spectra)) * _FRAME_SHIFT - _FRAME_LENGTH // 2
    is_vowel = compute_vowel_mask(word)
    vowel_weight = np.interp(centres, (np.arange(len(is_vowel)) + 0.5) * HOP_LENGTH, is_vowel)

    bin_count = _LPC_BAND_HZ * _FRAME_LENGTH // SAMPLE_RATE + 1
    poles = _compute_lpc_poles(power[:, :bin_count])
    frequencies = np.angle(poles) * _LPC_BAND_HZ / np.pi
    bandwidths = -2 * np.log(np.abs(poles) + 1e-9) * _LPC_BAND_HZ / np.pi
    is_formant = (frequencies > 200) & (frequencies < 3200) & (bandwidths < _MAX_BANDWIDTH_HZ)
    candidates = np.where(is_formant, frequencies, np.inf)
    frames, log_gain = np.arange(len(spectra)), np.zeros(power.shape)
    unit_circle = np.exp(1j * np.pi * np.minimum(np.arange(power.shape[1]) / (bin_count - 1), 1))
    for index, neutral, track in zip(candidates.argsort(axis=1).T, _NEUTRAL_HZ, scale_tracks, strict=False):
        frequency, pole = frequencies[frames, index], poles[frames, index]
        scale = np.interp(centres, np.linspace(0, len(word), len(track)), track)
        shift = ((frequency + centralisation * (neutral - frequency)) * scale - frequency) * vowel_weight
        shifted_pole = pole * np.exp(1j * np.pi / _LPC_BAND_HZ * shift * is_formant[frames, index])
        log_gain += _compute_zero_gain(pole, unit_circle) - _compute_zero_gain(shifted_pole, unit_circle)
    log_gain[1:-1] = (log_gain[:-2] + 2 * log_gain[1:-1] + log_gain[2:]) / 4
    gain = np.exp(log_gain)
    gain *= np.sqrt(power.sum(axis=1) / (power * gain**2).sum(axis=1))[:, None]

    blocks = (scipy.fft.irfft(spectra * gain) * window).reshape(len(spectra), 4, _FRAME_SHIFT)
    output = np.zeros((len(spectra) + 3, _FRAME_SHIFT))
    for quarter in range(4):
        output[quarter : quarter + len(spectra)] += blocks[:, quarter]
    return (output.ravel()[_FRAME_LENGTH : _FRAME_LENGTH + len(word)] / 1.5).astype(np.float32)


def _compute_lpc_poles(power: Array) -> Array:
    """Return the LPC poles of each row of `power`, after pre-emphasis."""
    emphasis = np.abs(1 - 0.9 * np.exp(1j * np.linspace(0, np.pi, power.shape[1]))) ** 2
    lags = np.arange(_LPC_ORDER + 1)
    # The lag window prevents poles from fitting individual harmonics at a high F0.
    lag_window = np.exp(-0.5 * (np.pi * 50 / _LPC_BAND_HZ * lags) ** 2) + 1e-6 * (lags == 0)
    correlation = scipy.fft.irfft(power * emphasis)[:, : _LPC_ORDER + 1] * lag_window
    toeplitz = correlation[:, np.abs(lags[1:, None] - lags[1:])]
    companion = np.tile(np.eye(_LPC_ORDER, k=-1), (len(power), 1, 1))
    companion[:, 0] = np.linalg.solve(toeplitz, correlation[:, 1:, None])[..., 0]
    return np.linalg.eigvals(companion).astype(complex)


def _compute_zero_gain(pole: Array, unit_circle: Array) -> Array:
    """Return the log magnitude of the inverse filter of each conjugate pole pair, shaped (frames, bins)."""
    return np.log(np.abs((unit_circle - pole[:, None]) * (unit_circle - pole[:, None].conj())))
