"""Detection of clicks, knocks and breaths beside a word."""

from functools import cache

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array, Decibels, Hertz, Seconds
from array_asr.frontend.spectra import WORKING_SAMPLE_RATE, Framing, compute_stft

_MIN_FREQUENCY: Hertz = 125
_DYNAMIC_RANGE: Decibels = 80
_MIN_PROMINENCE: Decibels = 10
_MIN_EVENT_SNR: Decibels = 12
_BACKGROUND_RANGE: Decibels = 3
_CORE_RANGE: Decibels = 12  # below the peak of an event; durations and gaps are measured on these frames
_MIN_PERIODICITY = 0.24
_MIN_VOICED_SECONDS: Seconds = 0.05
_MAX_SHORT_EVENT_SECONDS: Seconds = 0.085
_MIN_CLICK_EXCESS: Decibels = 5  # over the loudest voiced event
_MAX_FRICATIVE_GAP: Seconds = 0.25
_MAX_CLOSURE_SECONDS: Seconds = 0.38

_PITCH_WINDOW_LENGTH = 768
_PITCH_FFT_SIZE = 1024
_PITCH_BAND: tuple[Hertz, Hertz] = (80, 1600)
_PITCH_RANGE: tuple[Hertz, Hertz] = (65, 450)
_ENVELOPE_WIDTH: Hertz = 200


def find_extraneous_frames(signal: Array, power: Array, framing: Framing) -> tuple[Array, Array]:
    """Find the unvoiced sounds that are too far from the voiced ones, or too loud, to be consonants.

    Parameters
    ----------
    signal : ndarray of shape (samples,)
        One channel at `WORKING_SAMPLE_RATE`.
    power : ndarray of shape (frames, bins)
    framing : Framing

    Returns
    -------
    is_extraneous : ndarray of shape (frames,), bool
        All false if no sound is voiced, as in a whispered word.
    is_background : ndarray of shape (frames,), bool
        The frames near the background level; at least one.
    """
    min_bin = np.searchsorted(framing.frequencies, _MIN_FREQUENCY)
    level = 10 * np.log10(power[:, min_bin:].sum(axis=1) + 1e-30)
    level = np.maximum(level, level.max() - _DYNAMIC_RANGE)
    background = float(np.sort(level)[len(level) // 5])
    is_extraneous, is_background = np.zeros(len(level), bool), level <= background + _BACKGROUND_RANGE
    events = np.empty((5, len(level)), np.int64)
    starts, core_starts, peaks, core_stops, stops = events[:, : _find_events(level, background, events)]
    gaps = (core_starts[1:] - core_stops[:-1]) * framing.shift
    is_short = (core_stops - core_starts) * framing.shift <= _MAX_SHORT_EVENT_SECONDS
    if len(peaks) < 2 or not (is_short.any() or gaps.max() >= _MAX_FRICATIVE_GAP):
        return is_extraneous, is_background

    is_kept = np.zeros(len(peaks), bool)
    for index, (start, stop, peak) in enumerate(zip(core_starts, core_stops, peaks, strict=True)):
        is_core = level[start:stop] > level[peak] - _CORE_RANGE
        is_voiced = is_core & (measure_periodicity(signal, start, stop, framing) > _MIN_PERIODICITY)
        # The vowel before a long closure can last only 40 ms, so a short event needs fewer voiced frames.
        min_count = min(framing.count_frames(_MIN_VOICED_SECONDS), max(2, int(is_core.sum()) // 3))
        is_kept[index] = np.count_nonzero(is_voiced) >= min_count
    if not is_kept.any():
        return is_extraneous, is_background
    is_click = is_short & (level[peaks] > level[peaks[is_kept]].max() + _MIN_CLICK_EXCESS)
    # A short event may be a creaky vowel or a burst, which a long closure separates from the rest.
    max_gaps = np.select([is_click, is_short], [-1, _MAX_CLOSURE_SECONDS], _MAX_FRICATIVE_GAP)
    for index in range(1, len(peaks)):
        is_kept[index] |= is_kept[index - 1] and gaps[index - 1] < max_gaps[index]
    for index in reversed(range(len(peaks) - 1)):
        is_kept[index] |= is_kept[index + 1] and gaps[index] < max_gaps[index]
    for start, stop in zip(starts[~is_kept], stops[~is_kept], strict=True):
        is_extraneous[start:stop] = True
    return is_extraneous, is_background


def measure_periodicity(signal: Array, start: int, stop: int, framing: Framing) -> Array:
    """Measure the harmonic ripple of each frame's spectrum.

    Parameters
    ----------
    signal : ndarray of shape (samples,)
        At `WORKING_SAMPLE_RATE`.
    start, stop : int
        Frame range.
    framing : Framing

    Returns
    -------
    ndarray of shape (stop - start,)
        About 0.15 for noise, and 0.6 for a vowel.
    """
    bins, smoothing, cosines = _build_pitch_matrices()
    hop_length = framing.hop_length
    margin = -(-_PITCH_WINDOW_LENGTH // (2 * hop_length))
    excerpt = signal[None, max(0, start - margin) * hop_length : (stop + margin) * hop_length]
    spectra = compute_stft(excerpt, _PITCH_WINDOW_LENGTH, hop_length, _PITCH_FFT_SIZE)
    magnitudes = np.abs(spectra[0, min(start, margin) :, bins][: stop - start])
    # Without the envelope, a single resonance does not count as a series of harmonics.
    envelope = magnitudes @ smoothing + np.float32(1e-20)
    weights = np.sqrt(envelope)
    return ((magnitudes / envelope - 1) * weights @ cosines).max(axis=1) / weights.sum(axis=1)


@cache
def _build_pitch_matrices() -> tuple[slice, Array, Array]:
    """Return the bins of the pitch band, their smoothing matrix, and (bins, periods) harmonic templates."""
    frequencies = np.fft.rfftfreq(_PITCH_FFT_SIZE, 1 / WORKING_SAMPLE_RATE)
    bins = slice(*np.searchsorted(frequencies, _PITCH_BAND))
    frequencies = frequencies[bins]
    smoothing = np.maximum(0, 1 - abs(frequencies[:, None] - frequencies) / _ENVELOPE_WIDTH)
    periods = np.arange(1 / _PITCH_RANGE[1], 1 / _PITCH_RANGE[0], 1 / (5 * _PITCH_BAND[1]))
    cosines = np.cos(2 * np.pi * np.outer(frequencies, periods))
    return bins, (smoothing / smoothing.sum(axis=0)).astype(np.float32), cosines.astype(np.float32)


@jit_kernel
def _find_events(level: Array, background: float, events: Array) -> int:
    """Store the start, core start, peak, core stop and stop of each prominent peak. Return their count."""
    frame_count = len(level)
    peak_count, extreme, is_rising = 0, 0, True
    for frame in range(frame_count + 1):
        value = level[frame] if frame < frame_count else -1e30
        if is_rising and value < level[extreme] - _MIN_PROMINENCE:
            if level[extreme] > background + _MIN_EVENT_SNR:
                events[2, peak_count], peak_count = extreme, peak_count + 1
            extreme, is_rising = frame, False
        elif not is_rising and value > level[extreme] + _MIN_PROMINENCE:
            extreme, is_rising = frame, True
        elif (value > level[extreme]) == is_rising:
            extreme = frame
    lower = 0
    for index in range(peak_count):
        peak = start = stop = events[2, index]
        upper = frame_count
        if index + 1 < peak_count:  # the event ends at the latest at the minimum before the next peak
            upper = peak
            for frame in range(peak, events[2, index + 1]):
                upper = frame if level[frame] < level[upper] else upper
        while start > lower and level[start - 1] > background + _BACKGROUND_RANGE:
            start -= 1
        while stop < upper and level[stop] > background + _BACKGROUND_RANGE:
            stop += 1
        core_start, core_stop = start, stop
        while level[core_start] <= level[peak] - _CORE_RANGE:
            core_start += 1
        while level[core_stop - 1] <= level[peak] - _CORE_RANGE:
            core_stop -= 1
        events[0, index], events[1, index] = start, core_start
        events[3, index], events[4, index], lower = core_stop, stop, upper
    return peak_count
