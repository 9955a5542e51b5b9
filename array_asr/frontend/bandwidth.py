"""Detection of the frequency range of a recording, which may be less than its sample rate allows."""

from math import inf

import numpy as np

from array_asr.core.types import Array, Decibels, Hertz
from array_asr.frontend.spectra import Framing, sum_bands

_BAND_WIDTH: Hertz = 250
_MIN_CUTOFF: Hertz = 2000
_PASSBAND_COUNT, _TRANSITION_BAND_COUNT = 3, 6
_BACKGROUND_QUANTILE = 0.3
# A vowel's spectrum can fall steeply by itself, so a smaller drop must also appear in the background.
_MIN_DROP: Decibels = 30
_MIN_DROP_WITH_BACKGROUND: Decibels = 15
_MAX_STOPBAND_LEVEL: Decibels = -50
_CUTOFF_DROP: Decibels = 8
_MIN_ABRUPT_STEP: Decibels = 12

_LOW_STOPBAND: tuple[Hertz, Hertz] = (90, 130)
_MAX_LOW_CUTOFF: Hertz = 600
_MAX_LOW_STOPBAND_LEVEL: Decibels = -42
_MAX_LOW_STOPBAND_LEVEL_WITH_LOW_PASS: Decibels = -22
_LOW_CUTOFF_DROP: Decibels = 15


def detect_frequency_range(power: Array, framing: Framing, rate: int) -> tuple[Hertz, Hertz]:
    """Find the cutoffs of a high-pass or low-pass filter, such as those of a telephone or headset.

    Parameters
    ----------
    power : ndarray of shape (frames, bins)
    framing : Framing
    rate : int
        Sample rate of the source audio, in Hz. Its anti-aliasing filter is not reported.

    Returns
    -------
    min_frequency, max_frequency : float
        In Hz; 0 and infinity where no cutoff is found.
    """
    frequencies = framing.frequencies
    power = power + np.float32(1e-14 * power.max() + 1e-30)
    spectrum = power.mean(axis=0)
    peak = spectrum.max()
    starts = np.searchsorted(frequencies, np.arange(0, min(frequencies[-1], 0.475 * rate), _BAND_WIDTH))
    bands = sum_bands(power, starts) / ((starts[1:] - starts[:-1]) * peak).astype(np.float32)
    max_frequency = _find_low_pass_cutoff(bands)
    max_level = _MAX_LOW_STOPBAND_LEVEL if max_frequency == inf else _MAX_LOW_STOPBAND_LEVEL_WITH_LOW_PASS
    low_levels = 10 * np.log10(spectrum[frequencies <= _MAX_LOW_CUTOFF] / peak)
    if np.interp(_LOW_STOPBAND, frequencies[: len(low_levels)], low_levels).max() > max_level:
        return 0.0, max_frequency
    return float(frequencies[np.argmax(low_levels > low_levels.max() - _LOW_CUTOFF_DROP)]), max_frequency


def _find_low_pass_cutoff(bands: Array) -> Hertz:
    """Return the frequency above which (frames, bands) powers fall steeply and stay low, or infinity."""
    background = np.sort(bands, axis=0)[int(_BACKGROUND_QUANTILE * len(bands))]
    levels = 10 * np.log10([bands.mean(axis=0), background])
    envelopes = np.maximum.accumulate(levels[:, ::-1], axis=1)[:, ::-1]  # the maximum at or above each band
    cutoffs = np.arange(round(_MIN_CUTOFF / _BAND_WIDTH), bands.shape[1] - _TRANSITION_BAND_COUNT)
    if not len(cutoffs):
        return inf
    passband = np.sort(levels[:, cutoffs[:, None] - np.arange(_PASSBAND_COUNT)])[..., _PASSBAND_COUNT // 2]
    stopband = envelopes[:, cutoffs + _TRANSITION_BAND_COUNT]
    drops = passband - stopband
    is_in_background = drops.min(axis=0) > _MIN_DROP_WITH_BACKGROUND
    is_cutoff = (is_in_background | (drops[0] > _MIN_DROP)) & (stopband[0] < _MAX_STOPBAND_LEVEL)
    if not is_cutoff.any():
        return inf
    row = int((is_cutoff & is_in_background).any())  # the background is smoother than speech
    # Without the limit, the largest drop can start inside the transition band.
    index = np.where(is_cutoff, np.minimum(drops[row], _MIN_DROP), -inf).argmax()
    transition = envelopes[row, cutoffs[index] :][: _TRANSITION_BAND_COUNT + 1]
    gradual_offset = np.argmax(transition < passband[row, index] - _CUTOFF_DROP)
    abrupt_offset = np.argmax(-np.diff(transition, prepend=transition[0]) > _MIN_ABRUPT_STEP)
    return float((cutoffs[index] + max(gradual_offset, abrupt_offset)) * _BAND_WIDTH)
