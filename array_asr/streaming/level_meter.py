"""Block-wise measurement of band levels, and statistics of those levels."""

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from array_asr.core.types import Array, Decibels, Seconds

SILENCE_LEVEL_DB: Decibels = -200.0
"""The level of a signal of exact zeros."""

_WINDOW_SECONDS: Seconds = 0.032
_BAND_EDGES_HZ = np.array([150, 300, 500, 750, 1050, 1450, 2000, 2800, 3800, 5500, 8000])
_DISCONNECTED_LEVEL_DB: Decibels = -85.0
_NOISE_QUANTILE = 0.35


class LevelMeter:
    """Splits successive sample blocks into frames with 50% overlap, and measures each frame.

    Frame `t` is centred on the time `(t + 1) * frame_shift`.

    Parameters
    ----------
    sample_rate : int
        Sample rate in Hz.
    """

    def __init__(self, sample_rate: int) -> None:
        self.hop_length = scipy.fft.next_fast_len(round(_WINDOW_SECONDS * sample_rate / 2), real=True)
        self.frame_shift: Seconds = self.hop_length / sample_rate
        window_length = 2 * self.hop_length
        frequencies = scipy.fft.rfftfreq(window_length, 1 / sample_rate)
        self.frequencies = frequencies[frequencies < _BAND_EDGES_HZ[-1]]
        column = self.frequencies[:, None]
        in_band = (_BAND_EDGES_HZ[:-1] <= column) & (column < _BAND_EDGES_HZ[1:])
        self._filterbank = in_band[:, in_band.sum(axis=0) > 2].astype(np.float32)
        self.band_count = self._filterbank.shape[1]
        hann_window = np.sin(np.pi * np.arange(window_length) / window_length) ** 2
        self._window = (hann_window / self.hop_length).astype(np.float32)
        self._pending_samples: Array | None = None

    def compute_power_spectra(self, block: Array) -> Array:
        """Compute the power spectra of the frames that a block completes.

        Parameters
        ----------
        block : ndarray of shape (channels, samples)
            The next samples of the stream.

        Returns
        -------
        ndarray of shape (channels, frames, bins)
            One bin for each of `frequencies`. The frame count may be 0.
        """
        samples = block if self._pending_samples is None else np.hstack([self._pending_samples, block])
        frame_count = max(0, samples.shape[1] // self.hop_length - 1)
        self._pending_samples = samples[:, frame_count * self.hop_length :]
        if not frame_count:
            return np.empty((len(samples), 0, len(self.frequencies)), np.float32)
        frames = sliding_window_view(samples, len(self._window), axis=1)[:, :: self.hop_length]
        power = np.abs(scipy.fft.rfft(frames * self._window, overwrite_x=True)[..., : len(self.frequencies)])
        return np.square(power, out=power)

    def compute_band_levels(self, power: Array) -> Array:
        """Sum power spectra into frequency bands.

        Parameters
        ----------
        power : ndarray of shape (channels, frames, bins)

        Returns
        -------
        ndarray of shape (channels, frames, bands)
            Levels in dB, at least `SILENCE_LEVEL_DB`.
        """
        return 10 * np.log10(power @ self._filterbank + np.float32(10 ** (SILENCE_LEVEL_DB / 10)))


def compute_median_levels(levels: Array) -> Array:
    """Compute the median over the non-silent channels, which is robust to a few faulty ones.

    Parameters
    ----------
    levels : ndarray of shape (channels, frames, bands)
        Levels in dB.

    Returns
    -------
    ndarray of shape (frames, bands)
    """
    silent_count = (levels.max(axis=2, keepdims=True) < _DISCONNECTED_LEVEL_DB).sum(axis=0)
    median_rank = np.minimum((len(levels) + silent_count) // 2, len(levels) - 1)
    return np.take_along_axis(np.sort(levels, axis=0), median_rank[None], axis=0)[0]


def compute_total_level(levels: Array) -> Array:
    """Sum the power of all bands.

    Parameters
    ----------
    levels : ndarray of shape (..., bands)
        Levels in dB.

    Returns
    -------
    ndarray of shape (...)
        Levels in dB.
    """
    return 10 * np.log10((10 ** (levels / 10)).sum(axis=-1))


def estimate_noise_levels(levels: Array) -> Array:
    """Estimate each band's noise level as a low quantile over time.

    Parameters
    ----------
    levels : ndarray of shape (frames, bands)
        Levels in dB. The frames may contain speech.

    Returns
    -------
    ndarray of shape (bands,)
        Levels in dB.
    """
    rank = int(_NOISE_QUANTILE * len(levels))
    return np.partition(levels, rank, axis=0)[rank]
