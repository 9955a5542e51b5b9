"""Pitch-preserving time stretching by waveform-similarity overlap-add (WSOLA)."""

import numpy as np

from array_asr.core.types import Array
from array_asr.simulation.diffuse import SAMPLE_RATE

_FRAME_SHIFT = SAMPLE_RATE // 80
_SEARCH_RADIUS = SAMPLE_RATE // 160


def apply_time_stretch(word: Array, stretch_factors: Array) -> Array:
    """Divide a word into equal segments, and scale the duration of each.

    Parameters
    ----------
    word : ndarray of shape (samples,)
        At `SAMPLE_RATE`.
    stretch_factors : ndarray of shape (segments,)
        Output duration divided by input duration.

    Returns
    -------
    ndarray of shape (output samples,), float32
    """
    input_edges = np.linspace(0, len(word), len(stretch_factors) + 1)
    output_edges = np.concatenate([[0], np.cumsum(np.diff(input_edges) * stretch_factors)])
    length, margin = max(1, round(output_edges[-1])), 2 * _FRAME_SHIFT + _SEARCH_RADIUS
    padded = np.pad(word, (margin, margin + _FRAME_SHIFT))
    window = np.hanning(2 * _FRAME_SHIFT + 1)[:-1]
    centres = np.arange(0, length + _FRAME_SHIFT, _FRAME_SHIFT)
    output = np.zeros(centres[-1] + 2 * _FRAME_SHIFT)
    start = margin - _FRAME_SHIFT
    nominal_positions = np.interp(centres, output_edges, input_edges).round().astype(int)
    for centre, nominal_position in zip(centres, nominal_positions, strict=True):
        if centre:
            # Near the nominal position, select the frame most similar to the previous one's continuation.
            continuation = padded[start + _FRAME_SHIFT : start + 3 * _FRAME_SHIFT]
            start = nominal_position + margin - _FRAME_SHIFT - _SEARCH_RADIUS
            search_region = padded[start : start + 2 * _FRAME_SHIFT + 2 * _SEARCH_RADIUS]
            energy = np.concatenate([[0], np.cumsum(search_region.astype(float) ** 2)])
            norms = np.sqrt(energy[2 * _FRAME_SHIFT :] - energy[: -2 * _FRAME_SHIFT] + 1e-12)
            start += int((np.correlate(search_region, continuation) / norms).argmax())
        output[centre : centre + 2 * _FRAME_SHIFT] += window * padded[start : start + 2 * _FRAME_SHIFT]
    return output[_FRAME_SHIFT : _FRAME_SHIFT + length].astype(np.float32)
