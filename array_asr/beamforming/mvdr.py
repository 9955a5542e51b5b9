"""The minimum-variance distortionless response (MVDR) beamformer, without array geometry."""

import numpy as np

from array_asr.core.types import Array
from array_asr.frontend.covariance import compute_trace, solve_hermitian_systems

_RELATIVE_LOADING = 1e-3
_NOISE_SUBTRACTION_FACTOR = 0.7
_WHITENING_LOADING_FACTOR = 0.03


def apply_diagonal_loading(matrices: Array, level: Array) -> Array:
    """Regularize covariances, so that they are invertible with dead or identical channels.

    Parameters
    ----------
    matrices : ndarray of shape (bins, channels, channels)
    level : ndarray of shape (bins,)
        Total power, to which the loading is proportional.

    Returns
    -------
    ndarray of shape (bins, channels, channels)
    """
    channel_count = matrices.shape[-1]
    loading = _RELATIVE_LOADING * level / channel_count + 1e-12 * level.max() + 1e-30
    return matrices + loading[:, None, None] * np.eye(channel_count, dtype=np.float32)


def compute_whitening_matrices(noise: Array) -> tuple[Array, Array]:
    """Factorize noise covariances, after diagonal loading.

    Parameters
    ----------
    noise : complex ndarray of shape (bins, channels, channels)

    Returns
    -------
    whitening, colouring : ndarray of shape (bins, channels, channels), complex64
        The inverse of the Cholesky factor, which makes the noise spatially white, and the factor.
    """
    loaded = apply_diagonal_loading(noise.astype(complex), _WHITENING_LOADING_FACTOR * compute_trace(noise))
    colouring = np.linalg.cholesky(loaded)
    return np.linalg.inv(colouring).astype(np.complex64), colouring.astype(np.complex64)


def compute_mvdr_weights(speech: Array, noise: Array, *, is_low_rank: bool = False) -> Array:
    """Compute MVDR weights for every reference channel.

    Parameters
    ----------
    speech, noise : complex ndarray of shape (bins, channels, channels)
        Spatial covariances of the speech frames and the noise frames.
    is_low_rank : bool
        Approach a rank-1 speech covariance, which passes less noise and reverberation.

    Returns
    -------
    ndarray of shape (bins, channels, channels), complex64
        Column c is distortionless for the speech at channel c.
    """
    loaded_noise = apply_diagonal_loading(noise, compute_trace(noise) + 1e-4 * compute_trace(speech))
    # Souden, Benesty and Affes (2010): inv(noise) @ speech, divided by its trace.
    ratio = solve_hermitian_systems(loaded_noise, speech)
    if is_low_rank:
        # Noise in the speech frames adds the identity. Squaring favours the largest remaining eigenvalue.
        channel_count = ratio.shape[-1]
        noise_share = _NOISE_SUBTRACTION_FACTOR * np.minimum(1, compute_trace(ratio) / channel_count)
        ratio -= noise_share[:, None, None] * np.eye(channel_count, dtype=np.float32)
        ratio *= (1 / (compute_trace(ratio) + 1e-30))[:, None, None]
        return ratio @ ratio
    return ratio * (1 / (compute_trace(ratio) + 1e-30))[:, None, None]
