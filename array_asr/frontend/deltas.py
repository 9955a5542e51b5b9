"""Delta features at the time scales that time MATE searches."""

from functools import cache

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array

_TAPS_PER_PASS = 4


def append_deltas(
    static: Array, window: int = 2, orders: int = 2, time_scales: tuple[float, ...] = (1.0,)
) -> Array:
    """Append regression coefficients to static features, repeating the edge frames.

    At scale s each frame is averaged over s times the duration, and the regression uses frames s times as far
    apart. Speech that is s times slower thus yields the features of typical speech at scale 1.

    Parameters
    ----------
    static : ndarray of shape (frames, warps, dims)
    window : int
        Frames on each side of the regression.
    orders : int
        Number of derivative orders.
    time_scales : tuple of float

    Returns
    -------
    ndarray of shape (frames, warps * len(time_scales), (1 + orders) * dims), float32
    """
    frame_count, warp_count, dimension_count = static.shape
    offsets, weights, half_width = _build_regression_filters(window, orders, time_scales)
    padded = static.take(np.arange(-half_width, frame_count + half_width), axis=0, mode="clip")
    filtered = np.zeros((len(weights), static.size), np.float32)
    sample_offsets = offsets * np.uint64(warp_count * dimension_count)
    _apply_filters(padded.astype(np.float32, copy=False).reshape(-1), sample_offsets, weights, filtered)
    grouped = filtered.reshape(len(weights), frame_count * warp_count, dimension_count)
    return grouped.swapaxes(0, 1).reshape(frame_count, warp_count * len(time_scales), -1)


@cache
def _build_regression_filters(
    window: int, orders: int, scales: tuple[float, ...]
) -> tuple[Array, Array, int]:
    """Return the indices and weights of each FIR filter's taps, nonzero ones first, and the centre index."""
    lags = np.arange(-window, window + 1)
    filters = [np.ones(1)]
    for _ in range(orders):
        filters.append(np.convolve(filters[-1], lags / (lags**2).sum()))
    half_width = int(np.ceil(max(scales) * (window * orders + 1))) - 1
    taps = []
    for scale in scales:
        for weights in filters:
            positions = scale * (np.arange(len(weights)) - len(weights) // 2)
            distances = np.abs(np.arange(-half_width, half_width + 1)[:, None] - positions)
            interpolation = np.maximum(0, 1 - distances / max(1.0, scale))
            taps.append(interpolation / interpolation.sum(axis=0) @ weights)
    padded = np.pad(np.array(taps, np.float32), ((0, 0), (0, -len(taps[0]) % _TAPS_PER_PASS)))
    order = np.argsort(padded == 0, axis=1, kind="stable")
    indices = np.minimum(order, 2 * half_width).astype(np.uint64)
    return indices, np.take_along_axis(padded, order, axis=1), half_width


@jit_kernel
def _apply_filters(signal: Array, offsets: Array, weights: Array, filtered: Array) -> None:
    """Add to each row of `filtered` the flat `signal` at the row's offsets, times its weights."""
    for row in range(len(weights)):
        for tap in range(0, weights.shape[1], _TAPS_PER_PASS):
            a, b, c, d = (
                weights[row, tap],
                weights[row, tap + 1],
                weights[row, tap + 2],
                weights[row, tap + 3],
            )
            i, j, k, m = (
                offsets[row, tap],
                offsets[row, tap + 1],
                offsets[row, tap + 2],
                offsets[row, tap + 3],
            )
            for n in range(np.uint64(filtered.shape[1] if a else 0)):
                filtered[row, n] += (
                    a * signal[n + i] + b * signal[n + j] + c * signal[n + k] + d * signal[n + m]
                )
