"""Dereverberation by weighted prediction error (Nakatani et al., 2010).

Real and imaginary parts are stored separately, on an axis of length 2, so that the loops vectorize.
"""

import numpy as np

from array_asr.beamforming.weighted_covariance import round_up_to_simd_width, sum_weighted_products
from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array
from array_asr.frontend.linear_solver import solve_systems_in_place

POWER_FLOOR = 1e-6
"""Relative to the maximum frame power of a bin."""
DIAGONAL_LOADING = 1e-5
"""Relative to each diagonal element. It keeps the filter finite for identical channels."""

_FRAMES_PER_COEFFICIENT = 4
_BINS_PER_BLOCK = 32
_EPSILON = np.float32(1e-30)


def select_tap_count(channel_count: int, frame_count: int, max_taps: int = 5) -> int:
    """Limit the filter length by the data: with one coefficient per frame, WPE cancels any signal.

    Parameters
    ----------
    channel_count, frame_count, max_taps : int

    Returns
    -------
    int
        From 0 to `max_taps`.
    """
    return min(max_taps, frame_count // (_FRAMES_PER_COEFFICIENT * channel_count))


def apply_wpe(spectra: Array, *, taps: int, delay: int = 3, iterations: int = 2) -> Array:
    """Subtract the late reverberation that earlier frames predict.

    Parameters
    ----------
    spectra : complex ndarray of shape (bins, channels, frames)
    taps, delay : int
        The prediction uses lags from `delay` to `delay + taps - 1` frames.
    iterations : int
        Number of filter estimates. With 0 taps or 0 iterations, `spectra` is returned.

    Returns
    -------
    complex ndarray of shape (bins, channels, frames)
    """
    if taps == 0 or iterations == 0:
        return spectra
    bin_count, channel_count, frame_count = spectra.shape
    max_lag, width = delay + taps - 1, round_up_to_simd_width(frame_count)
    # Start index of each signal in a bin's flattened rows: the delayed signals, then the current ones.
    lags = np.array([*range(delay, delay + taps), 0])
    row_starts = (max_lag + width) * np.arange(channel_count)
    starts = (max_lag - lags[:, None] + row_starts).ravel().astype(np.uint64)
    padded = np.zeros((_BINS_PER_BLOCK, 2, channel_count, max_lag + width), np.float32)
    estimate = np.empty((_BINS_PER_BLOCK, 2, channel_count, width), np.float32)
    system = np.zeros((taps * channel_count, len(starts), 2, _BINS_PER_BLOCK), np.float32)
    rows = np.empty((5, width), np.float32)
    result = np.empty(spectra.shape, np.complex64)
    for start_bin in range(0, bin_count, _BINS_PER_BLOCK):
        block, block_size = (
            slice(start_bin, start_bin + _BINS_PER_BLOCK),
            min(_BINS_PER_BLOCK, bin_count - start_bin),
        )
        padded[:block_size, 0, :, max_lag : max_lag + frame_count] = spectra[block].real
        padded[:block_size, 1, :, max_lag : max_lag + frame_count] = spectra[block].imag
        observed = padded[:block_size].reshape(block_size, 2, -1)
        estimate[:] = padded[..., max_lag:]
        for _ in range(iterations):
            system[..., block_size:] = 0
            _build_normal_equations(observed, starts, estimate, frame_count, rows, system)
            solve_systems_in_place(system, DIAGONAL_LOADING, 1e-12)
            _subtract_prediction(observed, starts, system, estimate)
        result.real[block], result.imag[block] = estimate[:block_size, ..., :frame_count].swapaxes(0, 1)
    return result


@jit_kernel
def _build_normal_equations(
    observed: Array, starts: Array, estimate: Array, frame_count: int, rows: Array, system: Array
) -> None:
    """Fill the upper triangle of each bin's normal equations, weighting frames by their inverse power."""
    for f in range(len(observed)):
        for frame in range(rows.shape[1]):
            rows[4, frame] = 0
        for channel in range(estimate.shape[2]):
            for frame in range(frame_count):
                real, imag = estimate[f, 0, channel, frame], estimate[f, 1, channel, frame]
                rows[4, frame] += real * real + imag * imag
        peak = np.float32(0)
        for frame in range(frame_count):
            peak = max(peak, rows[4, frame])
        floor = np.float32(POWER_FLOOR) * peak + _EPSILON
        for frame in range(frame_count):
            rows[4, frame] = np.float32(1) / max(rows[4, frame], floor)
        sum_weighted_products(observed[f], starts, rows, system, f)


@jit_kernel
def _subtract_prediction(observed: Array, starts: Array, system: Array, estimate: Array) -> None:
    """Set `estimate` to the observation minus the prediction by the filters in `system`."""
    unknown_count, (_, _, channel_count, width) = len(system), estimate.shape
    for f in range(len(observed)):
        real, imag = observed[f, 0], observed[f, 1]
        for channel in range(channel_count):
            column = unknown_count + channel
            out_real, out_imag = estimate[f, 0, channel], estimate[f, 1, channel]
            for frame in range(np.uint64(width)):
                out_real[frame] = real[starts[column] + frame]
                out_imag[frame] = imag[starts[column] + frame]
            # Two delayed signals per pass, because storing the estimate costs more than the arithmetic.
            for i in range(0, unknown_count, 2):
                k = min(i + 1, unknown_count - 1)
                i_re, i_im, k_weight = system[i, column, 0, f], system[i, column, 1, f], np.float32(k - i)
                k_re, k_im = k_weight * system[k, column, 0, f], k_weight * system[k, column, 1, f]
                i_start, k_start = starts[i], starts[k]
                for frame in range(np.uint64(width)):
                    a, b = real[i_start + frame], imag[i_start + frame]
                    c, d = real[k_start + frame], imag[k_start + frame]
                    out_real[frame] -= i_re * a + i_im * b + k_re * c + k_im * d
                    out_imag[frame] -= i_re * b - i_im * a + k_re * d - k_im * c
