"""Detection of the loud sounds outside a word's span, such as a second word or a cough."""

from collections.abc import Sequence

import numpy as np

from array_asr.core.types import Array, Decibels, Hertz, Seconds
from array_asr.frontend.spectra import Framing

_BAND: tuple[Hertz, Hertz] = (125, 4000)
_SMOOTHING_SECONDS: Seconds = 0.05
_ONSET_GUARD_SECONDS: Seconds = 0.05
_OFFSET_GUARD_SECONDS: Seconds = 0.12
_BACKGROUND_QUANTILE = 0.3
_MIN_PEAK_SNR: Decibels = 10
_MAX_PEAK_DROP: Decibels = 20  # below the peak of the word
_EDGE_SNR: Decibels = 8
_EDGE_DROP: Decibels = 25  # below the peak of the sound
_MAX_GAP: Seconds = 0.25
_MAX_SOUND_COUNT = 3
_MAX_CLOSURE_SECONDS: Seconds = 0.4
_MAX_EXTENSION_SECONDS: Seconds = 0.6


def find_secondary_spans(power: Array, span: slice, framing: Framing) -> tuple[slice, ...]:
    """Find up to three sounds outside a word that are well above the background, and near the word's level.

    Parameters
    ----------
    power : ndarray of shape (frames, bins)
    span : slice
        The frames of the word.
    framing : Framing

    Returns
    -------
    tuple of slice
        Frame ranges that overlap neither `span` nor each other, in descending order of energy.
    """
    low, high = framing.frequencies.searchsorted(_BAND)
    frame_power = power[:, low:high].sum(axis=1, dtype=float)[framing.get_interior_frames(len(power))]
    width = min(framing.count_frames(_SMOOTHING_SECONDS), len(power))
    level = 10 * np.log10(np.convolve(frame_power, np.ones(width), "same") + 1e-30)
    background = np.sort(level)[int(_BACKGROUND_QUANTILE * len(level))]
    min_peak = max(background + _MIN_PEAK_SNR, level[span].max() - _MAX_PEAK_DROP)
    start = max(0, span.start - framing.count_frames(_ONSET_GUARD_SECONDS))
    level[start : span.stop + framing.count_frames(_OFFSET_GUARD_SECONDS)] = -np.inf
    spans: list[slice] = []
    while len(spans) < _MAX_SOUND_COUNT and level[peak := level.argmax()] > min_peak:
        frames = np.flatnonzero(level > max(background + _EDGE_SNR, level[peak] - _EDGE_DROP))
        # A run ends at a long gap, and at the frames of the word or of an earlier sound.
        is_boundary = np.diff(frames) > framing.count_frames(_MAX_GAP)
        is_boundary |= np.diff(np.isinf(level).cumsum()[frames]) > 0
        run = next(run for run in np.split(frames, np.flatnonzero(is_boundary) + 1) if run[-1] >= peak)
        spans.append(slice(int(run[0]), int(run[-1]) + 1))
        level[spans[-1]] = -np.inf
    return tuple(sorted(spans, key=lambda sound: -frame_power[sound].sum()))


def merge_adjacent_spans(
    span: slice, secondary_spans: Sequence[slice], framing: Framing
) -> tuple[slice, tuple[slice, ...]]:
    """Extend a word over the short sounds within 0.4 s, which are usually syllables beyond a closure.

    Parameters
    ----------
    span : slice
    secondary_spans : sequence of slice
        The result of `find_secondary_spans`.
    framing : Framing

    Returns
    -------
    span : slice
    secondary_spans : tuple of slice
        Those that were not merged, in their original order.
    """
    max_gap, max_extension = map(framing.count_frames, (_MAX_CLOSURE_SECONDS, _MAX_EXTENSION_SECONDS))
    merged, remaining = span, []
    for sound in secondary_spans:
        gap = max(sound.start - span.stop, span.start - sound.stop)
        if gap <= max_gap and gap + sound.stop - sound.start <= max_extension:
            merged = slice(min(merged.start, sound.start), max(merged.stop, sound.stop))
        else:
            remaining.append(sound)
    return merged, tuple(remaining)
