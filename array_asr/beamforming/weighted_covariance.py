"""Frame-weighted covariances of bin-major spectra, and their principal eigenvectors.

The matrices are so small that one BLAS or LAPACK call for each costs several times its arithmetic.
"""

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array

_SIMD_WIDTH = 16
_POWER_ITERATION_COUNT = 32


def round_up_to_simd_width(frame_count: int) -> int:
    """Return the padded length at which `sum_weighted_products` needs no scalar remainder loop.

    Parameters
    ----------
    frame_count : int

    Returns
    -------
    int
    """
    return frame_count + -frame_count % _SIMD_WIDTH


def estimate_weighted_covariance(spectra: Array, weights: Array) -> Array:
    """Compute the weighted sum of x x^H over all frames.

    Parameters
    ----------
    spectra : complex ndarray of shape (bins, channels, frames)
    weights : ndarray of shape (bins, frames), (1, frames) or (frames,)
        They are not normalized.

    Returns
    -------
    ndarray of shape (bins, channels, channels), complex64
    """
    return estimate_segment_covariances(spectra, weights, spectra.shape[2])[:, 0]


def estimate_segment_covariances(spectra: Array, weights: Array, segment_length: int) -> Array:
    """Compute `estimate_weighted_covariance` for consecutive segments. The last one may be shorter.

    Parameters
    ----------
    spectra, weights
        As for `estimate_weighted_covariance`.
    segment_length : int
        In frames.

    Returns
    -------
    ndarray of shape (bins, segments, channels, channels), complex64
    """
    (bin_count, channel_count, frame_count), width = spectra.shape, round_up_to_simd_width(segment_length)
    shape = bin_count, -(-frame_count // segment_length), channel_count, channel_count
    covariances = np.empty((*shape, 2), np.float32)
    _fill_segment_covariances(
        np.ascontiguousarray(spectra, np.complex64).view(np.float32),
        np.ascontiguousarray(weights, np.float32).reshape(-1, frame_count),
        segment_length,
        width * np.arange(channel_count, dtype=np.uint64),
        np.zeros((2, channel_count * width), np.float32),
        np.empty((5, width), np.float32),
        np.empty((channel_count, channel_count, 2, 1), np.float32),
        covariances,
    )
    return covariances.view(np.complex64).reshape(shape)


def find_principal_vectors(
    matrices: Array, initial: Array | None = None, iteration_count: int = _POWER_ITERATION_COUNT
) -> Array:
    """Approximate the eigenvector of each matrix's largest eigenvalue, by power iteration.

    Parameters
    ----------
    matrices : complex ndarray of shape (..., channels, channels)
        Hermitian positive semidefinite.
    initial : complex ndarray, optional
        Broadcast to (..., channels). The default is the unit vector of the largest diagonal element.
    iteration_count : int

    Returns
    -------
    ndarray of shape (..., channels), complex64
        Of unit norm, or zero for a zero matrix.
    """
    channel_count, vectors = matrices.shape[-1], np.empty(matrices.shape[:-1], np.complex64)
    if initial is None:
        initial = np.eye(channel_count)[np.linalg.diagonal(matrices).real.argmax(axis=-1)]
    vectors[:] = initial
    _run_power_iterations(
        np.ascontiguousarray(matrices, np.complex64).reshape(-1, channel_count, channel_count),
        vectors.reshape(-1, channel_count),
        np.empty(channel_count, np.complex64),
        iteration_count,
    )
    return vectors


@jit_kernel
def sum_weighted_products(
    signals: Array, starts: Array, rows: Array, sums: Array, index: int | np.int64
) -> None:
    """Sum `weight * x_i * conj(x_j)` over frames, for each row i of `sums` and each column j from i on.

    Parameters
    ----------
    signals : ndarray of shape (2, values), float32
        The real parts and the imaginary parts.
    starts : ndarray of shape (columns,), uint64
        The index in `signals` of the first frame of each x_j.
    rows : ndarray of shape (5, frames), float32
        The last row has the weights. The others are overwritten.
    sums : ndarray of shape (rows, columns, 2, count), float32
        Receives the real and imaginary parts. Elements below the diagonal may be overwritten.
    index : int
        On the last axis of `sums`.
    """
    row_count, column_count, width = sums.shape[0], sums.shape[1], np.uint64(rows.shape[1])
    # Register blocking: 2 rows by 2 columns per pass.
    for i in range(0, row_count, 2):
        k = i + (i + 1 < row_count)
        for row in range(4):
            start = starts[k if row > 1 else i]
            for frame in range(width):
                rows[row, frame] = rows[4, frame] * signals[row & 1, start + frame]
        for j in range(i, column_count, 2):
            m = j + (j + 1 < column_count)
            ij_re = ij_im = im_re = im_im = kj_re = kj_im = km_re = km_im = np.float32(0)
            j_start, m_start = starts[j], starts[m]
            for frame in range(width):
                a, b, c, d = rows[0, frame], rows[1, frame], rows[2, frame], rows[3, frame]
                j_re, j_im = signals[0, j_start + frame], signals[1, j_start + frame]
                m_re, m_im = signals[0, m_start + frame], signals[1, m_start + frame]
                ij_re += a * j_re + b * j_im
                ij_im += b * j_re - a * j_im
                kj_re += c * j_re + d * j_im
                kj_im += d * j_re - c * j_im
                im_re += a * m_re + b * m_im
                im_im += b * m_re - a * m_im
                km_re += c * m_re + d * m_im
                km_im += d * m_re - c * m_im
            sums[i, j, 0, index], sums[i, j, 1, index] = ij_re, ij_im
            sums[k, j, 0, index], sums[k, j, 1, index] = kj_re, kj_im
            sums[i, m, 0, index], sums[i, m, 1, index] = im_re, im_im
            sums[k, m, 0, index], sums[k, m, 1, index] = km_re, km_im


@jit_kernel
def _fill_segment_covariances(
    interleaved: Array,
    weights: Array,
    segment_length: int,
    starts: Array,
    signals: Array,
    rows: Array,
    sums: Array,
    covariances: Array,
) -> None:
    """Copy each segment to the zero-initialized scratch array `signals`, and sum its products."""
    frame_count, two = np.uint64(weights.shape[1]), np.uint64(2)
    for f in range(covariances.shape[0]):
        for segment in range(covariances.shape[1]):
            first = np.uint64(segment * segment_length)
            count = np.uint64(segment_length) if segment + 1 < covariances.shape[1] else frame_count - first
            for frame in range(count):
                rows[4, frame] = weights[f % len(weights), first + frame]
            for frame in range(count, np.uint64(rows.shape[1])):
                rows[4, frame] = 0
            for i in range(len(starts)):
                start = starts[i]
                for frame in range(count):
                    signals[0, start + frame] = interleaved[f, i, two * (first + frame)]
                    signals[1, start + frame] = interleaved[f, i, two * (first + frame) + np.uint64(1)]
            sum_weighted_products(signals, starts, rows, sums, np.int64(0))  # a literal would compile again
            for i in range(len(starts)):
                for j in range(i, len(starts)):
                    real, imag = sums[i, j, 0, 0], sums[i, j, 1, 0] if j > i else np.float32(0)
                    covariances[f, segment, j, i, 0], covariances[f, segment, j, i, 1] = real, -imag
                    covariances[f, segment, i, j, 0], covariances[f, segment, i, j, 1] = real, imag


@jit_kernel
def _run_power_iterations(matrices: Array, vectors: Array, product: Array, iteration_count: int) -> None:
    """Multiply `vectors` by `matrices` and normalize them, repeatedly and in place."""
    for n in range(len(matrices)):
        for _ in range(iteration_count):
            energy = 1e-100  # double precision, since the square of a power can exceed the range of float32
            for i in range(len(product)):
                total = np.complex64(0)
                for j in range(len(product)):
                    total += matrices[n, i, j] * vectors[n, j]
                product[i] = total
                energy += np.float64(total.real) ** 2 + np.float64(total.imag) ** 2
            scale = 1 / np.sqrt(energy)
            for i in range(len(product)):
                vectors[n, i] = complex(scale * product[i].real, scale * product[i].imag)
