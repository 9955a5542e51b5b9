"""Short-time objective intelligibility (Taal et al., 2011) and its extension (Jensen and Taal, 2016)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
lazy from pystoi import stoi

from array_asr.audio.resampling import resample_audio
from array_asr.core.types import Array, Seconds

MIN_SPEECH_SECONDS: Seconds = 0.41
"""The duration of the non-silent frames that one STOI segment requires."""

# The constants of the measure, as in pystoi.
_SAMPLE_RATE, _FRAME_LENGTH, _SEGMENT_FRAME_COUNT, _DYNAMIC_RANGE = 10_000, 256, 30, 1e4
# pystoi allocates about 2 MB for each second.
_BLOCK_LENGTH = 90 * _SAMPLE_RATE


def compute_stoi(estimate: Array, reference: Array, rate: int) -> tuple[float, float] | None:
    """Compute STOI and ESTOI. Signals over 90 s are scored in blocks, weighted by their speech frames.

    Parameters
    ----------
    estimate, reference : ndarray of shape (samples,)
    rate : int
        Sample rate in Hz.

    Returns
    -------
    tuple of float, or None
        STOI and ESTOI. None if `reference` has less speech than `MIN_SPEECH_SECONDS`.
    """
    signals = [resample_audio(signal, rate, _SAMPLE_RATE) for signal in (reference, estimate)]
    if len(signals[0]) <= _FRAME_LENGTH:
        return None
    references, estimates = (np.array_split(signal, len(signal) // _BLOCK_LENGTH + 1) for signal in signals)
    energies = [_compute_frame_energies(block) for block in references]
    threshold = max(map(np.max, energies)) / _DYNAMIC_RANGE
    scores, weights = [], []
    for reference_block, estimate_block, block_energies in zip(references, estimates, energies, strict=True):
        # Without a complete segment, pystoi returns a placeholder.
        if (segment_count := int((block_energies > threshold).sum()) - _SEGMENT_FRAME_COUNT) > 0:
            arguments = reference_block.astype(float), estimate_block.astype(float), _SAMPLE_RATE
            scores.append((stoi(*arguments), stoi(*arguments, extended=True)))
            weights.append(segment_count)
    if not scores:
        return None
    standard, extended = np.average(scores, axis=0, weights=weights).tolist()
    return standard, extended


def _compute_frame_energies(signal: Array) -> Array:
    """Return the energy of each frame that pystoi tests for silence."""
    frames = sliding_window_view(signal[:-1], _FRAME_LENGTH)[:: _FRAME_LENGTH // 2]
    return np.square(frames * np.hanning(_FRAME_LENGTH + 2)[1:-1]).sum(axis=1)
