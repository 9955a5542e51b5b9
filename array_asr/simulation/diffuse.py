"""Random spectra of spatially white noise and of a spherically diffuse field."""

import numpy as np

from array_asr.audio.geometry import SPEED_OF_SOUND
from array_asr.core.types import Array

SAMPLE_RATE = 16_000
"""Sample rate of all simulations, in Hz; equal to that of the recognizers."""
_BAND_COUNT = 512


def select_fft_size(sample_count: int) -> int:
    """Select an efficient FFT size, from a set small enough to cache spectra for.

    Parameters
    ----------
    sample_count : int

    Returns
    -------
    int
        At least `sample_count`.
    """
    step = max(2 * _BAND_COUNT, 1 << max(0, sample_count.bit_length() - 3))
    return -(-sample_count // step) * step


def generate_white_spectrum(channel_count: int, fft_size: int, rng: np.random.Generator) -> Array:
    """Generate the spectra of independent white noises.

    Parameters
    ----------
    channel_count, fft_size : int
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of shape (channel_count, fft_size // 2 + 1), complex64
    """
    # Uniform variates are the fastest to generate; the inverse FFT sums thousands, so its output is Gaussian.
    return (rng.random((channel_count, fft_size + 2), np.float32) - np.float32(0.5)).view(np.complex64)


class DiffuseField:
    """Noise with coherence sin(kd) / kd at wavenumber k and microphone distance d.

    Parameters
    ----------
    positions : ndarray of shape (microphones, 3)
        In metres.
    """

    def __init__(self, positions: Array) -> None:
        distances = np.linalg.norm(positions[:, None] - positions, axis=2)
        centre_frequencies = (np.arange(_BAND_COUNT) + 0.5) * SAMPLE_RATE / 2 / _BAND_COUNT
        coherence = np.sinc(2 * centre_frequencies[:, None, None] * distances / SPEED_OF_SOUND)
        eigenvalues, eigenvectors = np.linalg.eigh(coherence)
        # The symmetric square root is independent of eigenvector signs, so it is smooth across bands.
        scaled_vectors = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None]
        self._mixing_matrices = (scaled_vectors @ eigenvectors.mT).astype(np.float32)

    def generate_spectrum(self, fft_size: int, rng: np.random.Generator) -> Array:
        """Generate the spectrum of diffuse white noise.

        Parameters
        ----------
        fft_size : int
            A result of `select_fft_size`.
        rng : numpy.random.Generator

        Returns
        -------
        ndarray of shape (microphones, fft_size // 2 + 1), complex64
        """
        spectrum = generate_white_spectrum(self._mixing_matrices.shape[1], fft_size, rng)
        bands = spectrum[:, 1:].view(np.float32).reshape(len(spectrum), _BAND_COUNT, -1).transpose(1, 0, 2)
        bands[:] = self._mixing_matrices @ bands
        spectrum[:, 0] = 0
        return spectrum
