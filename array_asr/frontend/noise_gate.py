"""Restoration of the background that a noise gate removed from the pauses.

A gate leaves the noise under the word, but hides it from every stage that measures noise in the pauses.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from array_asr.core.types import Array, Decibels, Hertz, Seconds
from array_asr.frontend.extraneous_sounds import measure_periodicity
from array_asr.frontend.spectra import Framing, sum_bands

_BAND_EDGES: tuple[Hertz, ...] = (0, 250, 500, 750, 1000, 1500, 2000, 2500, 3000, 4000, 5000, 6000, 7000)
_DYNAMIC_RANGE: Decibels = 100
_CLOSING_SECONDS: Seconds = 0.04
_TRANSITION_SECONDS: Seconds = 0.02
_MIN_OPEN_SECONDS: Seconds = 0.15
_MIN_ATTENUATION: Decibels = 15
_CLOSED_DROP: Decibels = 8
_MIN_PEAK_SNR: Decibels = 6
_MAX_PLATEAU_RANGE: Decibels = 3
_MAX_HOLD_EXCESS: Decibels = 8
_MAX_BACKGROUND_PERIODICITY = 0.3
_BACKGROUND_QUANTILE = 0.05
_BACKGROUND_RANGE: Decibels = 3


def restore_gated_background(
    targets: Sequence[Array], mean_power: Array, signal: Array, framing: Framing
) -> bool:
    """Fill the frames in which a gate was closed with each band's quietest frames in which it was open.

    Parameters
    ----------
    targets : sequence of ndarray of shape (any, frames, bins)
        Spectra or powers, modified in place. All are copied together, so the noise keeps its direction.
    mean_power : ndarray of shape (frames, bins)
        The mean power of the usable channels.
    signal : ndarray of shape (samples,)
        One usable channel at `WORKING_SAMPLE_RATE`.
    framing : Framing

    Returns
    -------
    bool
        Whether a gate was detected.
    """
    starts = np.searchsorted(framing.frequencies, _BAND_EDGES)
    bands = sum_bands(mean_power, np.append(starts, mean_power.shape[1]))
    bands += np.float32(10 ** (-_DYNAMIC_RANGE / 10) * bands.max() + 1e-30)
    if (states := _detect_gate_states(bands, framing)) is None:
        return False
    is_closed, is_open = states
    open_frames, closed_frames = np.flatnonzero(is_open), np.flatnonzero(is_closed)
    # A sustained vowel that ends abruptly has the levels of a gate, but its quietest frame is voiced.
    quietest = int(open_frames[bands[open_frames].sum(axis=1).argmin()])
    if measure_periodicity(signal, quietest, quietest + 1, framing)[0] > _MAX_BACKGROUND_PERIODICITY:
        return False
    # Selection by a frame's own level alone would underestimate the noise.
    levels = 10 * np.log10(sum(bands.take(open_frames + step, axis=0, mode="clip") for step in (-1, 0, 1)))
    is_background = levels <= np.quantile(levels, _BACKGROUND_QUANTILE, axis=0) + _BACKGROUND_RANGE
    rng = np.random.default_rng(0)
    for band, (start, stop) in enumerate(pairwise([*starts, None])):
        sources = rng.choice(open_frames[is_background[:, band]], len(closed_frames))
        for values in targets:
            values[:, closed_frames, start:stop] = values[:, sources, start:stop]
    return True


def _detect_gate_states(bands: Array, framing: Framing) -> tuple[Array, Array] | None:
    """Return the closed and the fully open frames of (frames, bands) powers, or None if there is no gate."""
    levels, lag = 10 * np.log10(bands), framing.count_frames(_CLOSING_SECONDS)
    # A gate attenuates nearly all bands at once, and only after the word has decayed.
    is_closing = (levels[:-lag] - levels[lag:] > _MIN_ATTENUATION).sum(axis=1) > 0.75 * bands.shape[1]
    if not is_closing.any():
        return None
    closings = np.flatnonzero(np.diff(is_closing, prepend=False) & is_closing)
    total, mean_level = 10 * np.log10(bands.sum(axis=1)), levels.mean(axis=1)
    if total.max() - total[closings].min() < _MIN_PEAK_SNR:
        return None
    plateau = np.sort(mean_level[closings])[(len(closings) - 1) // 2]
    is_attenuated = mean_level < plateau - _CLOSED_DROP
    width = framing.count_frames(_TRANSITION_SECONDS)
    is_open = np.convolve(is_attenuated, np.ones(2 * width + 1))[width:-width] == 0
    if np.count_nonzero(is_open) < framing.count_frames(_MIN_OPEN_SECONDS) or not is_attenuated.any():
        return None
    # Speech fluctuates in every band, whereas noise keeps some band constant while the gate is open.
    low, high = np.quantile(levels[is_open], (_BACKGROUND_QUANTILE, 0.5), axis=0)
    is_gated = low - np.quantile(levels[is_attenuated], 0.75, axis=0) > _MIN_ATTENUATION
    if not (is_gated & (high - low < _MAX_PLATEAU_RANGE)).any():
        return None
    # The hold time leaves a frame of noise alone, whereas a final fricative is loud in some band.
    if (levels[is_open] - low).max(axis=1).min() > _MAX_HOLD_EXCESS:
        return None
    return mean_level < low.mean() - _BACKGROUND_RANGE, is_open
