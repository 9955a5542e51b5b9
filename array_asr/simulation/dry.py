"""Analysis of a clean take: the endpoints of its word, and its vowel frames."""

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from array_asr.core.types import Array
from array_asr.simulation.diffuse import SAMPLE_RATE

HOP_LENGTH = SAMPLE_RATE // 200


def find_true_runs(mask: Array) -> list[tuple[int, int]]:
    """Find the runs of True in a mask.

    Parameters
    ----------
    mask : ndarray of shape (n,), bool

    Returns
    -------
    list of (int, int)
        The start and exclusive end index of each run.
    """
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def find_word_span(samples: Array, rate: int) -> tuple[int, int]:
    """Find the endpoints of the word by an energy threshold.

    The threshold is 12 dB above the minimum power over 30 ms, clipped to between 45 and 30 dB below the peak,
    and at least 6 dB above a stationary background of 200 ms. Low-level runs shorter than 40 ms are ignored.

    Parameters
    ----------
    samples : ndarray of shape (samples,)
    rate : int
        Sample rate in Hz.

    Returns
    -------
    start, end : int
        Sample indices; `end` is exclusive.
    """
    boundaries: list[int] = []
    hop_length, has_background = rate // 200, None
    # The first difference emphasizes weak fricatives.
    for signal in (samples, np.diff(samples, prepend=0)):
        energy = np.pad(signal.astype(float) ** 2, (0, -len(samples) % hop_length))
        power = energy.reshape(-1, hop_length).mean(axis=1)
        peak_power = power.max()
        min_power, background_power = (
            np.convolve(power, np.ones(n), "valid").min() / min(n, len(power)) for n in (6, 40)
        )
        if has_background is None:
            has_background = background_power < min(4 * min_power, peak_power / 20)
        threshold = max(
            np.clip(16 * min_power, peak_power * 10**-4.5, peak_power * 1e-3),
            4 * background_power * has_background,
        )
        for start, end in find_true_runs(power > threshold):
            is_strong = power[start:end].max() > max(0.01 * peak_power, 2 * threshold)
            if is_strong or (end - start) * hop_length >= 0.04 * rate:
                offsets = np.flatnonzero(energy[start * hop_length : end * hop_length] > threshold)
                boundaries += (start * hop_length + offsets[[0, -1]]).tolist()
    return min(boundaries), max(boundaries) + 1


def compute_vowel_mask(word: Array) -> Array:
    """Classify frames as vowels by their power in the band of F1 and F2.

    Parameters
    ----------
    word : ndarray of shape (samples,)
        At `SAMPLE_RATE`.

    Returns
    -------
    ndarray of shape (frames,), bool
        One value per `HOP_LENGTH` samples.
    """
    frame_length = 4 * HOP_LENGTH
    padded = np.pad(word, (3 * HOP_LENGTH // 2, frame_length))
    frame_count = -(-len(word) // HOP_LENGTH)
    frames = sliding_window_view(padded, frame_length)[::HOP_LENGTH][:frame_count]
    power = np.abs(scipy.fft.rfft(frames * np.hanning(frame_length))) ** 2
    frequencies = np.fft.rfftfreq(frame_length, 1 / SAMPLE_RATE)
    formant_power = power[:, (frequencies >= 350) & (frequencies < 2800)].sum(axis=1)
    frication_power = power[:, frequencies >= 2800].sum(axis=1)
    # An unstressed vowel can be 20 dB below the stressed one, so the reference is the maximum within 80 ms.
    local_maximum = sliding_window_view(np.pad(formant_power, 16), 33).max(axis=1)
    threshold = np.maximum(0.1 * local_maximum, 0.005 * formant_power.max())
    is_vowel = (formant_power >= threshold) & (formant_power > frication_power)
    # No phone is shorter than 20 ms, so a 7-frame majority filter removes spurious transitions.
    return np.convolve(is_vowel, np.ones(7))[3:-3] > 3
