"""Mel-frequency cepstra."""

from functools import cache

import numpy as np

from array_asr.core.types import Array, Hertz


def _convert_hz_to_mel(frequencies: Array | Hertz) -> Array:
    """Convert frequencies to the HTK mel scale."""
    return 1127 * np.log1p(np.asarray(frequencies) / 700)


def build_mel_filter_bank(
    frequencies: Array, band_count: int, low: Hertz, high: Hertz
) -> tuple[Array, Array]:
    """Build triangular filters that are evenly spaced in mel.

    Parameters
    ----------
    frequencies : ndarray of shape (bins,)
        Bin frequencies in Hz.
    band_count : int
    low, high : float
        Outer band edges in Hz.

    Returns
    -------
    weights : ndarray of shape (band_count, bins)
    centres : ndarray of shape (band_count,)
        In Hz.
    """
    edges = np.linspace(_convert_hz_to_mel(low), _convert_hz_to_mel(high), band_count + 2)
    centres = edges[1:-1]
    weights = 1 - np.abs(_convert_hz_to_mel(frequencies) - centres[:, None]) / (edges[1] - edges[0])
    return np.maximum(weights, 0), 700 * np.expm1(centres / 1127)


@cache
def _build_dct_basis(band_count: int, cepstrum_count: int) -> Array:
    """Return the first `cepstrum_count` columns of the orthonormal DCT-II."""
    basis = np.cos(np.pi / band_count * np.outer(np.arange(band_count) + 0.5, np.arange(cepstrum_count)))
    return (basis / np.linalg.norm(basis, axis=0)).astype(np.float32)


def compute_mel_cepstra(band_powers: Array, cepstrum_count: int) -> Array:
    """Compute MFCCs from mel band powers.

    Parameters
    ----------
    band_powers : ndarray of shape (..., bands)
    cepstrum_count : int

    Returns
    -------
    ndarray of shape (..., cepstrum_count)
        The first coefficient, c0, measures the log energy.
    """
    return apply_dct(np.log(band_powers), cepstrum_count)


def apply_dct(log_powers: Array, cepstrum_count: int) -> Array:
    """Apply the truncated orthonormal DCT-II along the last axis.

    Parameters
    ----------
    log_powers : ndarray of shape (..., bands)
    cepstrum_count : int

    Returns
    -------
    ndarray of shape (..., cepstrum_count)
    """
    band_count = log_powers.shape[-1]
    cepstra = log_powers.reshape(-1, band_count) @ _build_dct_basis(band_count, cepstrum_count)
    return cepstra.reshape(*log_powers.shape[:-1], cepstrum_count)
