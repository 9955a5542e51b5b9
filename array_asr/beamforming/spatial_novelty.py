"""Speech localization in time from spatial cues, for noise levels at which energy is unreliable."""

import numpy as np

from array_asr.beamforming.mvdr import apply_diagonal_loading
from array_asr.core.types import Array, Hertz, Seconds
from array_asr.frontend.covariance import compute_beam_power, compute_trace, estimate_covariance
from array_asr.frontend.spectra import Framing

_MIN_FREQUENCY: Hertz = 125
_MAX_FREQUENCY: Hertz = 4100
_CORNER_FREQUENCY: Hertz = 625
_SMOOTHING_SECONDS: Seconds = 0.1
_MARGIN_SECONDS: Seconds = 0.04
_WORD_NOVELTY = 0.5
_SECONDARY_NOVELTY = 0.25


def find_novel_spans(even_bins: Array, framing: Framing) -> tuple[slice, list[slice]]:
    """Find the frames whose spatial signature differs from the rest of the recording.

    Whitening by the covariance of the whole recording attenuates the continuously active sources.

    Parameters
    ----------
    even_bins : ndarray of shape (frames, channels, 2, bins)
        The result of `select_even_bins`.
    framing : Framing

    Returns
    -------
    span : slice
        From the first to the last frame with at least half of the peak novelty.
    runs : list of slice
        Each run of frames with at least a quarter of it, in descending order of novelty.
    """
    frequencies = framing.frequencies[::2]
    bins = slice(*frequencies.searchsorted((_MIN_FREQUENCY, _MAX_FREQUENCY)))
    band = np.ascontiguousarray(even_bins[..., bins])
    covariance = estimate_covariance(band)
    cholesky_factor = np.linalg.cholesky(apply_diagonal_loading(covariance, compute_trace(covariance)))
    whitening = np.linalg.inv(cholesky_factor).conj().mT
    novelty = compute_beam_power(whitening, band) @ (1 / (1 + frequencies[bins] / _CORNER_FREQUENCY))
    novelty = novelty[framing.get_interior_frames(len(novelty))]
    width = framing.count_frames(_SMOOTHING_SECONDS)
    padded = np.pad(novelty, (width // 2, (width - 1) // 2), mode="symmetric")
    smoothed = np.convolve(padded, np.ones(width), "valid")
    smoothed -= np.sort(smoothed)[len(smoothed) // 4]
    novel_frames = np.flatnonzero(smoothed >= _WORD_NOVELTY * smoothed.max())
    margin = framing.count_frames(_MARGIN_SECONDS)
    span = slice(
        max(0, int(novel_frames[0]) + 1 - margin), min(len(smoothed), int(novel_frames[-1]) + 1 + margin)
    )
    edges = np.flatnonzero(np.diff(smoothed > _SECONDARY_NOVELTY * smoothed.max(), prepend=0, append=0))
    runs = [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]
    return span, sorted(runs, key=lambda run: -smoothed[run].max())
