"""Estimation of the time-varying gain that an automatic gain control or a compressor applied.

Speech leaves some bands of each frame to the background, so the bands that exceed the background's spectrum
least follow the gain. Only a gain reduction makes them fall below the background during a loud sound.
"""

from functools import reduce

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array, Decibels, Hertz, Seconds
from array_asr.frontend.spectra import Framing, sum_bands

_BAND_EDGES: tuple[Hertz, ...] = (30, 125, *range(250, 7501, 250))
_FLOOR_BAND_COUNT, _PEAK_BAND_COUNT = 12, 3
_BACKGROUND_CONTRAST_RANGE: Decibels = 3
_MIN_BACKGROUND_SECONDS: Seconds = 0.3
_SMOOTHING_SECONDS: Seconds = 0.05
_MIN_GAIN_REDUCTION: Decibels = 5
_MIN_ATTACK_REDUCTION: Decibels = 3
_PRE_ATTACK_SECONDS: Seconds = 0.25
_MAX_GAIN_REDUCTION: Decibels = 40
_LOUD_RANGE: Decibels = 6
_HOLD_SECONDS: Seconds = 0.2
_ATTACK_RANGE: Decibels = 4
_MAX_RISE_PER_SECOND: Decibels = 100
_MAX_FALL_PER_SECOND: Decibels = 10  # outside the attacks
_LEAKAGE = 0.15  # speech raises the floor by this fraction of its contrast in dB


def estimate_gain_track(power: Array, framing: Framing) -> Array | None:
    """Estimate the gain of each frame from the level of the background.

    Parameters
    ----------
    power : ndarray of shape (frames, bins)
    framing : Framing

    Returns
    -------
    ndarray of shape (frames,), or None
        In dB relative to the highest gain. None unless loud sounds reduce the gain by at least 5 dB.
    """
    min_background_count = framing.count_frames(_MIN_BACKGROUND_SECONDS)
    if len(power) < min_background_count:
        return None
    bands = sum_bands(power, framing.frequencies.searchsorted(_BAND_EDGES))
    bands += np.float32(1e-12 * bands.max() + 1e-30)
    total = 10 * np.log10(bands.sum(axis=1))
    levels = _smooth_frames(10 * np.log10(bands), 3)
    floor, is_background = total, total <= _select_quantile(total, 0.25)
    for _ in range(2):
        background_shape = (is_background / np.float32(np.count_nonzero(is_background))) @ (
            levels - floor[:, None]
        )
        excess = np.sort(levels - background_shape, axis=1)
        floor = excess[:, :_FLOOR_BAND_COUNT] @ np.full(_FLOOR_BAND_COUNT, 1 / _FLOOR_BAND_COUNT, np.float32)
        contrast = (
            excess[:, -_PEAK_BAND_COUNT:] @ np.full(_PEAK_BAND_COUNT, 1 / _PEAK_BAND_COUNT, np.float32)
            - floor
        )
        contrast -= _select_quantile(contrast, 0.15) + _BACKGROUND_CONTRAST_RANGE
        is_background = contrast <= 0
    if np.count_nonzero(is_background) < min_background_count:
        return None
    smoothed = _smooth_frames(floor, framing.count_frames(_SMOOTHING_SECONDS))
    is_loud = (total > total.max() - _LOUD_RANGE) & ~is_background
    follows_loud = np.convolve(is_loud, np.ones(framing.count_frames(_HOLD_SECONDS)))[: len(floor)] > 0
    loud_floor = np.where(follows_loud, smoothed, np.inf)
    lowest_frame = loud_floor.argmin()
    if _select_quantile(floor[is_background], 0.7) - loud_floor[lowest_frame] < _MIN_GAIN_REDUCTION:
        return None
    # A noise source that starts or stops also changes the floor, but not at the onset of the loud sound.
    onset = np.flatnonzero(~follows_loud[:lowest_frame]).max(initial=-1) + 1
    preceding = floor[max(0, onset - framing.count_frames(_PRE_ATTACK_SECONDS)) : onset]
    if len(preceding) >= framing.count_frames(_SMOOTHING_SECONDS) and (
        _select_quantile(preceding, 0.5) - loud_floor[lowest_frame] < _MIN_ATTACK_REDUCTION
    ):
        return None
    gain = np.minimum(floor - _LEAKAGE * np.maximum(contrast, 0), smoothed[is_background].max())
    max_changes = _MAX_RISE_PER_SECOND * framing.shift, _MAX_FALL_PER_SECOND * framing.shift
    _limit_gain_changes(gain, total > total.max() - _ATTACK_RANGE, *max_changes)
    return np.maximum(gain - gain.max(), -_MAX_GAIN_REDUCTION)


def _select_quantile(values: Array, quantile: float) -> float:
    """Return a quantile without interpolation; much faster than `np.quantile` for short arrays."""
    return float(np.sort(values)[int(quantile * len(values))])


def _smooth_frames(values: Array, width: int) -> Array:
    """Return the moving average over `width` frames, repeating the edge frames."""
    padded = values.take(np.arange(len(values) + width - 1) - width // 2, axis=0, mode="clip")
    return reduce(np.add, (padded[offset : offset + len(values)] for offset in range(width))) / width


@jit_kernel
def _limit_gain_changes(gain: Array, is_attack: Array, max_rise: float, max_fall: float) -> None:
    """Lower `gain` in place until it changes within the limits per frame; speech biases it only upward."""
    for frame in range(len(gain) - 2, -1, -1):
        if not (is_attack[frame] or is_attack[frame + 1]):
            gain[frame] = min(gain[frame], gain[frame + 1] + max_fall)
    for frame in range(1, len(gain)):
        gain[frame] = min(gain[frame], gain[frame - 1] + max_rise)
