"""Per-bin spatial covariance and beam power, the inner loops of the adaptive beamformers.

The kernels read split-complex spectra: float32 of shape (frames, channels, 2, bins), with real and imaginary
parts in separate rows so that the loops vectorize.
"""

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array
from array_asr.frontend.linear_solver import solve_systems_in_place


def convert_to_split_complex(spectra: Array) -> Array:
    """Convert complex spectra to the split-complex layout.

    Parameters
    ----------
    spectra : complex ndarray of shape (channels, frames, bins)

    Returns
    -------
    ndarray of shape (frames, channels, 2, bins), float32
    """
    return _split_real_imaginary(np.ascontiguousarray(spectra, np.complex64))


def select_even_bins(split_spectra: Array) -> Array:
    """Copy every second bin. Adjacent bins are strongly correlated, so detection needs only these.

    Parameters
    ----------
    split_spectra : ndarray of shape (frames, channels, 2, bins)

    Returns
    -------
    ndarray of shape (frames, channels, 2, (bins + 1) // 2)
    """
    *shape, bin_count = split_spectra.shape
    selected = np.empty((*shape, (bin_count + 1) // 2), np.float32)
    _copy_even_columns(split_spectra.reshape(-1, bin_count), selected.reshape(-1, selected.shape[3]))
    return selected


def estimate_covariance(split_spectra: Array, frames: slice | Array = slice(None)) -> Array:
    """Estimate the spatial covariance matrix of each bin.

    Parameters
    ----------
    split_spectra : ndarray of shape (frames, channels, 2, bins)
    frames : slice or boolean ndarray
        The frames to average.

    Returns
    -------
    ndarray of shape (bins, channels, channels), complex64
    """
    return _average_outer_products(split_spectra, np.arange(len(split_spectra))[frames])


def compute_beam_power(weights: Array, split_spectra: Array) -> Array:
    """Compute the output power, averaged over beams.

    Parameters
    ----------
    weights : complex ndarray of shape (bins, channels, beams)
    split_spectra : ndarray of shape (frames, channels, 2, bins)

    Returns
    -------
    ndarray of shape (frames, bins), float32
    """
    return _average_beam_power(convert_to_split_complex(weights.transpose(1, 2, 0)), split_spectra)


def solve_hermitian_systems(matrices: Array, targets: Array) -> Array:
    """Compute inv(matrices) @ targets for each bin.

    Parameters
    ----------
    matrices : ndarray of shape (bins, channels, channels)
        Hermitian positive definite.
    targets : ndarray of shape (bins, channels, columns)

    Returns
    -------
    ndarray of shape (bins, channels, columns), complex64
    """
    scale = (1 / compute_trace(matrices))[:, None, None]  # keeps float32 in range at any recording level
    augmented = np.concatenate([matrices, targets], axis=2) * scale
    system = convert_to_split_complex(augmented.transpose(2, 1, 0))
    solve_systems_in_place(system, 0.0, 1e-9)
    solution = system[:, matrices.shape[1] :].transpose(3, 0, 1, 2)
    return np.ascontiguousarray(solution).view(np.complex64)[..., 0]


def compute_trace(matrices: Array) -> Array:
    """Compute the real part of each matrix's trace.

    Parameters
    ----------
    matrices : ndarray of shape (bins, channels, channels)

    Returns
    -------
    ndarray of shape (bins,)
    """
    return matrices.diagonal(axis1=1, axis2=2).real @ np.ones(matrices.shape[1], np.float32)


@jit_kernel
def _copy_even_columns(source: Array, target: Array) -> None:
    """Fill `target` with `source[:, ::2]`, several times as fast as NumPy."""
    for row in range(len(source)):
        for n in range(np.uint64(target.shape[1])):
            target[row, n] = source[row, n + n]


@jit_kernel
def _split_real_imaginary(spectra: Array) -> Array:
    """Copy `spectra` into the split-complex layout."""
    channel_count, frame_count, bin_count = spectra.shape
    split_spectra = np.empty((frame_count, channel_count, 2, bin_count), np.float32)
    for frame in range(frame_count):
        for row in range(channel_count):
            for f in range(bin_count):
                split_spectra[frame, row, 0, f] = spectra[row, frame, f].real
                split_spectra[frame, row, 1, f] = spectra[row, frame, f].imag
    return split_spectra


@jit_kernel
def _average_outer_products(split_spectra: Array, frames: Array) -> Array:
    """Return the mean of x x^H over the given frame indices, for each bin."""
    _, channel_count, _, bin_count = split_spectra.shape
    sums = np.zeros((channel_count, channel_count, 2, bin_count), np.float32)
    # Two frames in each pass halve the loads and stores of the sums.
    for n in range(0, len(frames), 2):
        s, t = np.uint64(frames[n]), np.uint64(frames[min(n + 1, len(frames) - 1)])
        gain = np.float32(n + 1 < len(frames))
        for i in range(channel_count):
            for j in range(np.uint64(i + 1)):
                for f in range(bin_count):
                    a, b = split_spectra[s, i, 0, f], split_spectra[s, i, 1, f]
                    c, d = split_spectra[s, j, 0, f], split_spectra[s, j, 1, f]
                    p, q = gain * split_spectra[t, i, 0, f], gain * split_spectra[t, i, 1, f]
                    u, v = split_spectra[t, j, 0, f], split_spectra[t, j, 1, f]
                    sums[i, j, 0, f] += a * c + b * d + p * u + q * v
                    sums[i, j, 1, f] += b * c - a * d + q * u - p * v
    matrices = np.empty((bin_count, channel_count, channel_count), np.complex64)
    scale = 1 / max(1, len(frames))
    for f in range(bin_count):
        for i in range(channel_count):
            for j in range(i + 1):
                matrices[f, j, i] = complex(scale * sums[i, j, 0, f], -scale * sums[i, j, 1, f])
                matrices[f, i, j] = complex(scale * sums[i, j, 0, f], scale * sums[i, j, 1, f] * (i != j))
    return matrices


@jit_kernel
def _average_beam_power(weights: Array, split_spectra: Array) -> Array:
    """Return the mean of |w^H x|^2 over the beams of split-complex `weights`."""
    frame_count, channel_count, _, bin_count = split_spectra.shape
    power, scale = np.zeros((frame_count, bin_count), np.float32), np.float32(1 / len(weights))
    real, imag = np.empty(bin_count, np.float32), np.empty(bin_count, np.float32)
    for frame in range(frame_count):
        for beam in range(len(weights)):
            for f in range(bin_count):
                real[f] = imag[f] = 0
            # Two channels in each pass halve the loads and stores of the sums.
            for first in range(0, channel_count, 2):
                c, d = np.uint64(first), np.uint64(min(first + 1, channel_count - 1))
                gain = np.float32(c != d)
                for f in range(bin_count):
                    x, y = split_spectra[frame, c, 0, f], split_spectra[frame, c, 1, f]
                    u, v = gain * split_spectra[frame, d, 0, f], gain * split_spectra[frame, d, 1, f]
                    p, q = weights[beam, c, 0, f], weights[beam, c, 1, f]
                    r, s = weights[beam, d, 0, f], weights[beam, d, 1, f]
                    real[f] += x * p + y * q + u * r + v * s
                    imag[f] += y * p - x * q + v * r - u * s
            for f in range(bin_count):
                power[frame, f] += scale * (real[f] * real[f] + imag[f] * imag[f])
    return power
