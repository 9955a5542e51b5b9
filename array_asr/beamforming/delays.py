"""Time differences of arrival and delay-and-sum weights."""

import numpy as np
import scipy.fft

from array_asr.audio.geometry import MicrophoneArray
from array_asr.beamforming.excerpt_input import find_position_indices
from array_asr.core.types import Array, Seconds
from array_asr.frontend.scan import ScanResult

_OVERSAMPLING = 4
_MAX_DELAY_SECONDS: Seconds = 0.005


def estimate_gcc_phat_delays(
    spectra: Array, reference: int, sample_rate: int, noise_spectra: Array | None = None
) -> Array:
    """Estimate time differences of arrival by GCC-PHAT (Knapp and Carter).

    Parameters
    ----------
    spectra : complex ndarray of shape (bins, channels, frames)
    reference : int
        Index of the reference channel.
    sample_rate : int
        In Hz.
    noise_spectra : complex ndarray of shape (bins, channels, noise_frames), optional
        Noise-only frames, whose cross-spectrum is subtracted. PHAT weights all bins equally, so without
        them a broadband noise source dominates the estimate.

    Returns
    -------
    ndarray of shape (channels,)
        Delay relative to the reference, in seconds.
    """
    noise = None
    if noise_spectra is not None and noise_spectra.size:
        noise = _compute_cross_spectra(noise_spectra, reference)
    return find_gcc_phat_peaks(_compute_cross_spectra(spectra, reference), noise, reference, sample_rate)


def find_gcc_phat_peaks(cross: Array, noise: Array | None, reference: int, sample_rate: int) -> Array:
    """Estimate the delays of `estimate_gcc_phat_delays` from cross-spectra.

    Parameters
    ----------
    cross : complex ndarray of shape (bins, channels)
        Mean cross-spectrum of each channel with the reference, over the speech frames.
    noise : complex ndarray of shape (bins, channels) or None
        The same over the noise frames.
    reference, sample_rate : int

    Returns
    -------
    ndarray of shape (channels,)
        In seconds.
    """
    bin_weights = 1.0
    if noise is not None:
        noise_fraction = noise[:, [reference]].real / (cross[:, [reference]].real + np.float32(1e-30))
        cross, bin_weights = cross - noise, np.clip(1 - noise_fraction, 0.01, 1) ** 2
    magnitude = np.abs(cross)
    # The floor suppresses near-empty bins, such as those above the source bandwidth, whose phase is noise.
    whitened = bin_weights * cross / (magnitude + 1e-7 * magnitude.max(axis=0) + np.float32(1e-30))
    fft_size = 2 * (len(cross) - 1) * _OVERSAMPLING
    max_lag = min(round(_MAX_DELAY_SECONDS * sample_rate * _OVERSAMPLING), fft_size // 2 - 1)
    correlation = scipy.fft.irfft(whitened.T, fft_size)[:, np.arange(-max_lag - 1, max_lag + 2)]
    peak = 1 + correlation[:, 1:-1].argmax(axis=1)
    left, centre, right = np.take_along_axis(correlation, peak[:, None] + [-1, 0, 1], axis=1).T
    fraction = 0.5 * (left - right) / np.minimum(left - 2 * centre + right, -1e-12)
    return (peak + np.clip(fraction, -0.5, 0.5) - max_lag - 1) / (sample_rate * _OVERSAMPLING)


def _compute_cross_spectra(spectra: Array, reference: int) -> Array:
    """Return the mean cross-spectrum of each channel with the reference, of shape (bins, channels)."""
    return (spectra @ spectra[:, reference, :, None].conj())[..., 0] / max(1, spectra.shape[-1])


def compute_steering_delays(
    scan: ScanResult, array: MicrophoneArray | None, direction: float | None
) -> Array | None:
    """Compute the far-field arrival delays of the usable channels from the array geometry.

    Parameters
    ----------
    scan : ScanResult
        The microphone numbers of its recording select the positions.
    array : MicrophoneArray or None
    direction : float or None
        Azimuth in degrees.

    Returns
    -------
    ndarray of shape (usable_channels,) or None
        Delay relative to the array centre, in seconds. None if `array` or `direction` is None.
    """
    if array is None or direction is None:
        return None
    indices = find_position_indices(scan.recording, array)
    return array.compute_delays(direction)[indices][scan.health.usable_channels]


def compute_delay_and_sum_weights(delays: Array, bin_count: int, sample_rate: int) -> Array:
    """Compute weights that compensate for the delays and average the channels.

    Parameters
    ----------
    delays : ndarray of shape (channels,)
        In seconds.
    bin_count : int
        Number of bins, which span 0 Hz to half of `sample_rate`.
    sample_rate : int
        In Hz.

    Returns
    -------
    ndarray of shape (bin_count, channels, 1), complex64
    """
    phase = -2j * np.pi * np.outer(np.linspace(0, sample_rate / 2, bin_count), delays)
    return (np.exp(phase) / len(delays)).astype(np.complex64)[..., None]
