"""The beam on which the voted endpoints are refined (maximum SNR; Warsitz and Haeb-Umbach, 2007)."""

import numpy as np

from array_asr.core.types import Array
from array_asr.frontend.covariance import (
    compute_beam_power,
    compute_trace,
    estimate_covariance,
    solve_hermitian_systems,
)

_DIAGONAL_LOADING = 0.01
_SQUARING_COUNT = 6


def compute_max_snr_power(split_spectra: Array, span: slice, noise_mask: Array) -> Array:
    """Project each bin on the principal generalised eigenvector of its speech and noise covariances.

    Parameters
    ----------
    split_spectra : ndarray of shape (frames, channels, 2, bins)
    span : slice
        Speech frames.
    noise_mask : ndarray of shape (frames,), bool
        Must select at least one frame.

    Returns
    -------
    ndarray of shape (frames, bins), float32
        The output power, scaled so that its mean over `span` equals that of the channels.
    """
    speech, noise = (estimate_covariance(split_spectra, frames) for frames in (span, noise_mask))
    channel_count = speech.shape[1]
    speech_power, noise_power = (compute_trace(matrices) / channel_count for matrices in (speech, noise))
    loading = _DIAGONAL_LOADING * noise_power + 1e-10 * speech_power + 1e-30
    ratio = solve_hermitian_systems(
        noise + loading[:, None, None] * np.eye(channel_count, dtype="f4"), speech
    )
    # Every column of a high power of the ratio is proportional to its principal eigenvector.
    for _ in range(_SQUARING_COUNT):
        ratio *= (1 / (compute_trace(ratio) + 1e-30))[:, None, None]
        ratio = ratio @ ratio
    columns = np.abs(ratio.diagonal(axis1=1, axis2=2)).argmax(axis=1)
    power = compute_beam_power(np.take_along_axis(ratio, columns[:, None, None], axis=2), split_spectra)
    return power * (speech_power / (power[span].mean(axis=0) + 1e-30))
