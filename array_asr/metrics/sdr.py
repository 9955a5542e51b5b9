"""Signal-to-distortion ratios of a mono estimate, and its delay."""

import numpy as np
lazy from scipy.linalg import solve_toeplitz
lazy from scipy.signal import correlate

from array_asr.core.types import Array, Decibels

FILTER_LENGTH = 512
"""BSS Eval's default, in samples at any rate."""
MAX_RATIO_DB: Decibels = 100.0
"""Ratios are clipped to this magnitude: beyond it they measure rounding, and JSON has no infinity."""

_BLOCK_LENGTH = 2**18
_RELATIVE_LOADING = 1e-12


def compute_si_sdr(estimate: Array, reference: Array) -> Decibels:
    """Compute the scale-invariant signal-to-distortion ratio (Le Roux et al., 2019), without the means.

    Parameters
    ----------
    estimate, reference : ndarray of shape (samples,)
        `reference` must not be constant.

    Returns
    -------
    float
        In dB.
    """
    estimate_mean, reference_mean = estimate.mean(dtype=float), reference.mean(dtype=float)
    cross_product = _sum_products(estimate, reference) - len(estimate) * estimate_mean * reference_mean
    estimate_energy = _sum_products(estimate, estimate) - len(estimate) * estimate_mean**2
    reference_energy = _sum_products(reference, reference) - len(estimate) * reference_mean**2
    return _convert_to_ratio(cross_product**2 / reference_energy, estimate_energy)


def compute_sdr(estimate: Array, reference: Array, *, lead: int = 0) -> Decibels:
    """Compute the signal-to-distortion ratio of BSS Eval (Vincent, Gribonval and Fevotte, 2006).

    The target is the estimate's projection on `FILTER_LENGTH` delayed copies of the reference.

    Parameters
    ----------
    estimate, reference : ndarray of shape (samples,)
        `reference` must not be all zeros.
    lead : int
        The number of filter taps that precede lag 0. BSS Eval has none.

    Returns
    -------
    float
        In dB.
    """
    autocorrelation = _correlate_lags(reference, reference, 0, FILTER_LENGTH)
    autocorrelation[0] *= 1 + _RELATIVE_LOADING  # a band-limited reference has a singular matrix
    cross_correlation = _correlate_lags(estimate, reference, -lead, FILTER_LENGTH)
    target_energy = solve_toeplitz(autocorrelation, cross_correlation) @ cross_correlation
    return _convert_to_ratio(target_energy, _sum_products(estimate, estimate))


def estimate_delay(estimate: Array, reference: Array, max_lag: int) -> int:
    """Find the lag with the largest cross-correlation magnitude.

    Parameters
    ----------
    estimate, reference : ndarray of shape (samples,)
        The lengths may differ.
    max_lag : int
        The search range in both directions, in samples.

    Returns
    -------
    int
        In samples; positive if `estimate` is later than `reference`.
    """
    correlation = _correlate_lags(estimate, reference, -max_lag, 2 * max_lag + 1)
    return int(np.abs(correlation).argmax()) - max_lag if correlation.any() else 0


def shift_signal(signal: Array, lag: int, length: int) -> Array:
    """Extract the samples from index `lag` on, with zeros outside the signal.

    Parameters
    ----------
    signal : ndarray of shape (samples,)
    lag, length : int
        In samples. `lag` may be negative.

    Returns
    -------
    ndarray of shape (length,)
    """
    available = signal[max(0, lag) : max(0, lag + length)]
    if len(available) == length:
        return available
    shifted = np.zeros(length, signal.dtype)
    shifted[max(0, -lag) :][: len(available)] = available
    return shifted


def _correlate_lags(signal: Array, reference: Array, first_lag: int, lag_count: int) -> Array:
    """Return the sum of `signal[n + lag] * reference[n]` for consecutive lags, in float64 blocks."""
    correlation = np.zeros(lag_count)
    for start in range(0, len(reference), _BLOCK_LENGTH):
        block = reference[start : start + _BLOCK_LENGTH].astype(float)
        padded = shift_signal(signal, start + first_lag, len(block) + lag_count - 1).astype(float)
        correlation += correlate(padded, block, "valid", "fft")
    return correlation


def _sum_products(left: Array, right: Array) -> float:
    """Return the inner product in float64, without a copy of the signals."""
    return float(np.einsum("n,n", left, right, dtype=float))


def _convert_to_ratio(target_energy: float, total_energy: float) -> Decibels:
    """Return the ratio of `target_energy` to the remainder of `total_energy`, within `MAX_RATIO_DB`."""
    if total_energy <= 0:
        return -MAX_RATIO_DB
    floor = total_energy * 10 ** (-MAX_RATIO_DB / 10)
    return float(10 * np.log10(max(target_energy, floor) / max(total_energy - target_energy, floor)))
