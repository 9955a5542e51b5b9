"""Reconstruction of samples that exceeded full scale, and were clipped or wrapped around."""

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array, Decibels, Seconds

_PERIOD = 2.0  # from -1 to 1
_MIN_JUMP = 1.5
_MAX_WRAP_COUNT = 2  # in each direction: up to 14 dB beyond full scale
_UNWRAPPING_ORDER = 8
_DECLIPPING_ORDER = 24
_DECLIPPING_SWEEP_COUNT = 20
_MIN_CLIPPED_COUNT = 10
_MAX_CLIPPED_FRACTION = 0.25
_OVERRELAXATION = 1.7
_BLOCK_SECONDS: Seconds = 0.016
_ITERATION_COUNT = 4
_MIN_RESIDUAL_REDUCTION: Decibels = 6


def repair_overflow(samples: Array, rate: int) -> tuple[Array, list[int]]:
    """Unwrap the channels whose samples wrap around at full scale.

    A multiple of 2 is added to each sample so that the linear prediction residual is minimal.

    Parameters
    ----------
    samples : ndarray of shape (channels, samples), float32
    rate : int
        In Hz.

    Returns
    -------
    repaired : ndarray of shape (channels, samples)
        `samples` itself if no channel overflows. Otherwise a copy, which exceeds full scale.
    channels : list of int
        Indices of the repaired channels.
    """
    channels: list[int] = []
    repaired, block_length = samples, round(_BLOCK_SECONDS * rate)
    for channel in np.flatnonzero(np.ptp(samples, axis=1) > _MIN_JUMP).tolist():
        signal = samples[channel]
        jumps = np.flatnonzero(np.abs(np.diff(signal)) > _MIN_JUMP)
        if not len(jumps) or np.abs(signal).max() > 1:
            continue
        region = slice(max(0, jumps[0] - 4 * block_length), jumps[-1] + 4 * block_length)
        wrapped = signal[region].astype(np.float64)
        predictors, original_residuals = _fit_predictors(wrapped, block_length, _UNWRAPPING_ORDER)
        # The jumps bias the fit. A fixed low-pass predictor is a better start, except in fricatives.
        unwrapped = _unwrap_samples(wrapped, np.full((len(predictors), 1), 0.95), block_length)
        low_pass_predictors, residuals = _fit_predictors(unwrapped, block_length, _UNWRAPPING_ORDER)
        predictors = np.where((residuals < original_residuals / 2)[:, None], low_pass_predictors, predictors)
        for _ in range(_ITERATION_COUNT):
            previous, unwrapped = unwrapped, _unwrap_samples(wrapped, predictors, block_length)
            predictors, residuals = _fit_predictors(unwrapped, block_length, _UNWRAPPING_ORDER)
            if np.array_equal(previous, unwrapped):
                break
        # Crackle and loud fricatives also jump, but unwrapping does not make them more predictable.
        blocks = np.flatnonzero(unwrapped != wrapped) // block_length
        reductions = 10 * np.log10(original_residuals[blocks] / residuals[blocks])
        if len(blocks) and np.median(reductions) > _MIN_RESIDUAL_REDUCTION:
            repaired = repaired if channels else samples.copy()
            repaired[channel, region] = unwrapped
            channels.append(channel)
    return repaired, channels


def repair_clipping(samples: Array, rate: int) -> Array:
    """Interpolate clipped samples by minimizing the linear prediction residual (Janssen et al., 1986).

    Parameters
    ----------
    samples : ndarray of shape (channels, samples), float32
    rate : int
        In Hz.

    Returns
    -------
    ndarray of shape (channels, samples)
        `samples` itself if no channel is clipped. A channel with over 25% clipped samples is unchanged.
    """
    repaired, block_length = samples, round(_BLOCK_SECONDS * rate)
    for channel, signal in enumerate(np.ascontiguousarray(samples)):
        maximum, minimum = signal.max(), signal.min()
        if (
            not _MIN_CLIPPED_COUNT
            <= count_clipped_samples(signal, maximum, minimum)
            < _MAX_CLIPPED_FRACTION * len(signal)
        ):
            continue
        indices = np.flatnonzero(((signal == maximum) | (signal == minimum)) & (signal != 0))
        start = max(0, indices[0] - block_length)
        region = slice(start, indices[-1] + block_length)
        estimate = signal[region].astype(np.float64)
        for _ in range(_ITERATION_COUNT):
            predictors, _ = _fit_predictors(estimate, block_length, _DECLIPPING_ORDER)
            kernels = np.zeros((len(predictors), 2 * _DECLIPPING_ORDER + 1))
            _interpolate_samples(
                estimate, indices - start, signal[indices], predictors, block_length, kernels
            )
        repaired = samples.copy() if repaired is samples else repaired
        repaired[channel, region] = estimate
    return repaired


@jit_kernel
def count_clipped_samples(signal: Array, maximum: float, minimum: float) -> int:
    """Count consecutive equal samples at an extreme; a sinusoid reaches its peak but does not hold it.

    Parameters
    ----------
    signal : ndarray of shape (samples,)
    maximum, minimum : float
        The extremes of `signal`.

    Returns
    -------
    int
    """
    count = 0
    for n in range(len(signal) - 1):
        sample = signal[n + 1]
        count += (sample == signal[n]) & (sample != 0) & ((sample == maximum) | (sample == minimum))
    return count


def _fit_predictors(signal: Array, block_length: int, order: int) -> tuple[Array, Array]:
    """Return the (blocks, order) linear predictors and (blocks,) residual energies, by autocorrelation."""
    padded = np.pad(signal, (block_length // 2, block_length // 2 + -len(signal) % block_length + 1))
    frames = np.lib.stride_tricks.sliding_window_view(padded, 2 * block_length)[::block_length]
    frames = frames * np.hanning(2 * block_length)
    lags = np.arange(order + 1)
    correlations = np.stack([np.vecdot(frames[:, lag:], frames[:, : -lag or None]) for lag in lags], axis=1)
    correlations[:, 0] = 1.0001 * correlations[:, 0] + 1e-9
    matrices = correlations[:, abs(lags[:-1, None] - lags[:-1])]
    predictors = np.linalg.solve(matrices, correlations[:, 1:, None])[..., 0]
    return predictors, correlations[:, 0] - np.vecdot(predictors, correlations[:, 1:])


def _unwrap_samples(signal: Array, predictors: Array, block_length: int) -> Array:
    """Search the wrap counts by Viterbi, predicting each sample from the history of each surviving path."""
    offsets = _PERIOD * np.arange(-_MAX_WRAP_COUNT, _MAX_WRAP_COUNT + 1)
    costs, history = np.abs([offsets, offsets]), np.zeros((2, len(offsets), 1 + predictors.shape[1]))
    sources, unwrapped = np.zeros((len(signal), len(offsets)), np.int8), signal.copy()
    _search_wrap_counts(unwrapped, predictors, block_length, offsets, costs, history, sources)
    return unwrapped


@jit_kernel
def _search_wrap_counts(
    signal: Array,
    predictors: Array,
    block_length: int,
    offsets: Array,
    costs: Array,
    history: Array,
    sources: Array,
) -> None:
    """Unwrap `signal` in place. The rows of `costs` and `history` alternate; its last lag is a prediction."""
    state_count, order = len(offsets), predictors.shape[1]
    for n in range(len(signal)):
        old, new, block = np.uint64(n & 1), np.uint64(~n & 1), np.uint64(n // block_length)
        for state in range(state_count):
            prediction = 0.0
            for lag in range(order):
                prediction += predictors[block, lag] * history[old, state, lag]
            history[old, state, order] = prediction
        for state in range(state_count):
            value, best_cost, best_source = signal[n] + offsets[state], 1e30, 0
            for source in range(state_count):
                residual = value - history[old, source, order]
                cost = costs[old, source] + residual * residual
                if cost < best_cost:
                    best_cost, best_source = cost, source
            costs[new, state], sources[n, state], history[new, state, 0] = best_cost, best_source, value
            for lag in range(order - 1):
                history[new, state, lag + 1] = history[old, best_source, lag]
    state = 0
    for other in range(state_count):
        state = other if costs[len(signal) & 1, other] < costs[len(signal) & 1, state] else state
    for n in range(len(signal) - 1, -1, -1):
        signal[n], state = signal[n] + offsets[state], int(sources[n, state])


@jit_kernel
def _interpolate_samples(
    signal: Array, indices: Array, limits: Array, predictors: Array, block_length: int, kernels: Array
) -> None:
    """Update `signal[indices]` by projected over-relaxation, keeping each sample beyond its limit."""
    block_count, order = predictors.shape
    # The residual energy's gradient is the signal filtered by the autocorrelation of the inverse filter.
    kernel_length, inverse_filter = 2 * order + 1, np.empty(order + 1)
    inverse_filter[0] = 1
    for block in range(block_count):
        for lag in range(order):
            inverse_filter[lag + 1] = -predictors[block, lag]
        for i in range(order + 1):
            for j in range(order + 1):
                kernels[block, order + i - j] += inverse_filter[i] * inverse_filter[j]
    for _ in range(_DECLIPPING_SWEEP_COUNT):
        for k in range(len(indices)):
            n, limit = indices[k], limits[k]
            if order <= n < len(signal) - order:
                row, start, gradient = np.uint64(n // block_length), np.uint64(n - order), 0.0
                for m in range(np.uint64(kernel_length)):
                    gradient += kernels[row, m] * signal[start + m]
                value = signal[n] - _OVERRELAXATION * gradient / kernels[row, order]
                signal[n] = max(value, limit) if limit > 0 else min(value, limit)
