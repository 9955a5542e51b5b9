"""Sample rate conversion."""

lazy import soxr

from array_asr.core.types import Array


def resample_audio(samples: Array, rate: int, new_rate: int) -> Array:
    """Resample along the last axis with a linear-phase, band-limited filter.

    Parameters
    ----------
    samples : float ndarray of shape (samples,) or (channels, samples)
    rate, new_rate : int
        Input and output sample rates, in Hz.

    Returns
    -------
    ndarray
        Of the same dtype. It is `samples` itself if the rates are equal.
    """
    return samples if rate == new_rate else soxr.resample(samples.T, rate, new_rate).T
