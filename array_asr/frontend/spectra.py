"""Framing and the short-time Fourier transform."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.fft

from array_asr.core.errors import ChoiceError
from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array, Seconds

WORKING_SAMPLE_RATE = 16_000

_BLOCK_SAMPLE_COUNT = 1 << 17
_NO_SPECTRA = np.empty((0, 0, 2, 0), np.float32)


@dataclass(frozen=True)
class Framing:
    """Analysis window and shift in seconds. Frame t is centred on [t * shift, (t + 1) * shift]."""

    window: Seconds = 0.025
    shift: Seconds = 0.010

    def __post_init__(self) -> None:
        if not (0.002 <= self.shift <= self.window <= 0.256 and self.window >= 0.010):
            raise ChoiceError(
                "window must be from 0.01 to 0.256 s and shift from 0.002 s to window, "
                f"got window={self.window}, shift={self.shift}"
            )

    @property
    def hop_length(self) -> int:
        """The shift in samples at `WORKING_SAMPLE_RATE`."""
        return round(self.shift * WORKING_SAMPLE_RATE)

    @property
    def window_length(self) -> int:
        """The window in samples at `WORKING_SAMPLE_RATE`."""
        return round(self.window * WORKING_SAMPLE_RATE)

    @property
    def fft_size(self) -> int:
        """The smallest power of two that is at least `window_length`."""
        return 1 << (self.window_length - 1).bit_length()

    @property
    def frequencies(self) -> Array:
        """Bin frequencies in Hz, read-only."""
        return _compute_bin_frequencies(self.fft_size)

    def count_frames(self, seconds: Seconds) -> int:
        """Convert a duration to a frame count.

        Parameters
        ----------
        seconds : float

        Returns
        -------
        int
            At least 1.
        """
        return max(1, round(seconds / self.shift))

    def get_interior_frames(self, frame_count: int) -> Array:
        """Map each frame to the nearest one whose window lies inside the signal.

        `compute_stft` reflects the signal at its edges, which spreads a tone over all frequencies and
        reverses the direction of arrival.

        Parameters
        ----------
        frame_count : int

        Returns
        -------
        ndarray of shape (frame_count,), int
        """
        edge_count = -((self.hop_length - self.window_length) // (2 * self.hop_length))
        first = min(edge_count, frame_count // 2)
        return np.minimum(np.maximum(np.arange(frame_count), first), max(first, frame_count - 2 - edge_count))


def compute_stft(samples: Array, window_length: int, hop_length: int, fft_size: int) -> Array:
    """Compute the Hann-windowed STFT, with one frame per hop.

    Parameters
    ----------
    samples : ndarray of shape (channels, samples)
    window_length, hop_length, fft_size : int
        In samples.

    Returns
    -------
    ndarray of shape (channels, frames, fft_size // 2 + 1), complex64
    """
    frames = range(-(-samples.shape[1] // hop_length))
    return _transform_frames(
        np.ascontiguousarray(samples, np.float32), frames, window_length, hop_length, fft_size
    )


def compute_power_spectra(samples: Array, framing: Framing, split_spectra: Array | None = None) -> Array:
    """Compute the power of `compute_stft`, in blocks of frames that fit the CPU cache.

    Parameters
    ----------
    samples : ndarray of shape (channels, samples)
    framing : Framing
    split_spectra : ndarray of shape (frames, channels, 2, bins), float32, optional
        Receives the real and the imaginary parts.

    Returns
    -------
    ndarray of shape (channels, frames, bins), float32
    """
    samples = np.ascontiguousarray(samples, np.float32)
    lengths = framing.window_length, framing.hop_length, framing.fft_size
    frames = range(-(-samples.shape[1] // framing.hop_length))
    power = np.empty((len(samples), len(frames), len(framing.frequencies)), np.float32)
    split_spectra = _NO_SPECTRA if split_spectra is None else split_spectra
    block_size = max(1, _BLOCK_SAMPLE_COUNT // (len(samples) * framing.fft_size))
    for start in frames[::block_size]:
        _store_spectra(
            _transform_frames(samples, frames[start : start + block_size], *lengths),
            start,
            power,
            split_spectra,
        )
    return power


def _transform_frames(
    samples: Array, frames: range, window_length: int, hop_length: int, fft_size: int
) -> Array:
    """Return the (channels, frames, bins) spectra of a range of frames."""
    windowed = np.empty((len(samples), len(frames), fft_size), np.float32)
    offset = frames.start * hop_length - (window_length - hop_length) // 2
    _extract_windowed_frames(
        samples, _build_hann_window(window_length, fft_size), offset, hop_length, windowed
    )
    return scipy.fft.rfft(windowed, overwrite_x=True)


def compute_istft(spectra: Array, window_length: int, hop_length: int, sample_count: int) -> Array:
    """Invert `compute_stft` for one channel by weighted overlap-add.

    Parameters
    ----------
    spectra : ndarray of shape (frames, bins)
    window_length, hop_length : int
        In samples. `hop_length` must divide `window_length`.
    sample_count : int

    Returns
    -------
    ndarray of shape (sample_count,), float32
    """
    window = _build_hann_window(window_length, window_length)
    frame_count, overlap = len(spectra), window_length // hop_length
    segments = (scipy.fft.irfft(spectra)[:, :window_length] * window).reshape(
        frame_count, overlap, hop_length
    )
    signal, weight = np.zeros((2, frame_count + overlap - 1, hop_length), np.float32)
    for index, squared_window in enumerate((window**2).reshape(overlap, hop_length)):
        signal[index : index + frame_count] += segments[:, index]
        weight[index : index + frame_count] += squared_window
    output_range = slice((window_length - hop_length) // 2, (window_length - hop_length) // 2 + sample_count)
    return signal.ravel()[output_range] / weight.ravel()[output_range]


def compute_power(spectra: Array) -> Array:
    """Compute squared magnitudes.

    Parameters
    ----------
    spectra : complex ndarray

    Returns
    -------
    ndarray of the same shape, float32
    """
    interleaved = np.ascontiguousarray(spectra, np.complex64).reshape(-1).view(np.float32)
    power = np.empty(spectra.shape, np.float32)
    _compute_squared_magnitudes(interleaved, power.reshape(-1))
    return power


def sum_bands(power: Array, edges: Array) -> Array:
    """Sum the bins between consecutive edges.

    Parameters
    ----------
    power : ndarray of shape (frames, bins)
    edges : ndarray of shape (bands + 1,), int
        Ascending bin indices, at most `bins`.

    Returns
    -------
    ndarray of shape (frames, bands), float32
    """
    sums = np.empty((len(power), len(edges) - 1), np.float32)
    _sum_bins(np.ascontiguousarray(power, np.float32), edges.astype(np.uint64), sums)
    return sums


@jit_kernel
def _sum_bins(power: Array, edges: Array, sums: Array) -> None:
    """Fill `sums` for `sum_bands`."""
    for frame in range(len(power)):
        for band in range(len(edges) - 1):
            total = np.float32(0)
            for f in range(edges[band], edges[band + 1]):
                total += power[frame, f]
            sums[frame, band] = total


@jit_kernel
def _compute_squared_magnitudes(interleaved: Array, power: Array) -> None:
    """Fill `power` from interleaved real and imaginary parts."""
    for n in range(len(power)):
        power[n] = interleaved[2 * n] * interleaved[2 * n] + interleaved[2 * n + 1] * interleaved[2 * n + 1]


@jit_kernel
def _store_spectra(spectra: Array, first_frame: int, power: Array, split_spectra: Array) -> None:
    """Write a block of spectra to `power` and, unless it is empty, to `split_spectra`."""
    channel_count, frame_count, bin_count = spectra.shape
    for frame in range(frame_count):
        target = np.uint64(first_frame + frame)
        for channel in range(channel_count):
            for f in range(bin_count):
                value = spectra[channel, frame, f]
                power[channel, target, f] = value.real * value.real + value.imag * value.imag
            for f in range(bin_count if len(split_spectra) else 0):
                value = spectra[channel, frame, f]
                split_spectra[target, channel, 0, f] = value.real
                split_spectra[target, channel, 1, f] = value.imag


@jit_kernel
def _extract_windowed_frames(
    samples: Array, window: Array, offset: int, hop_length: int, frames: Array
) -> None:
    """Fill the (channels, frames, len(window)) `frames`, of which the first starts at sample `offset`."""
    channel_count, sample_count = samples.shape
    period = max(1, 2 * sample_count - 2)
    for channel in range(channel_count):
        for frame in range(frames.shape[1]):
            start = offset + frame * hop_length
            if 0 <= start <= sample_count - len(window):
                for n in range(np.uint64(len(window))):
                    frames[channel, frame, n] = window[n] * samples[channel, np.uint64(start) + n]
            else:  # reflect at the edges, where zero padding would turn a DC offset or hum into a step
                for m in range(len(window)):
                    index = abs(start + m)
                    index = index if index < period else index % period
                    frames[channel, frame, m] = window[m] * samples[channel, min(index, period - index)]


@cache
def _compute_bin_frequencies(fft_size: int) -> Array:
    """Return the frequencies of a real FFT's bins, as a read-only array."""
    frequencies = np.arange(fft_size // 2 + 1) * WORKING_SAMPLE_RATE / fft_size
    frequencies.flags.writeable = False
    return frequencies


@cache
def _build_hann_window(window_length: int, padded_length: int) -> Array:
    """Return a Hann window, zero-padded to `padded_length`."""
    window = np.zeros(padded_length, np.float32)
    window[:window_length] = np.sin(np.pi * (np.arange(window_length) + 0.5) / window_length) ** 2
    return window
