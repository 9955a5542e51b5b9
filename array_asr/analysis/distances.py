"""Distances between the formant distributions of two vowels."""

import math

import numpy as np

from array_asr.core.types import Array

# The quantisation variance of formants rounded to 1 Hz. A smaller variance is a sampling artefact.
_MIN_VARIANCE = 1 / 12


def symmetric_kl(first: Array, second: Array) -> float:
    """Compute the mean of the two Kullback-Leibler divergences between diagonal Gaussians.

    Equation 1 of Saz et al. omits the factor 1/2, so their equation 2 gives twice this value.

    Parameters
    ----------
    first, second : ndarray of shape (tokens, formants)
        The formant frequencies of each vowel, in Hz.

    Returns
    -------
    float
        The divergence in nats.
    """
    squared_difference, first_variance, second_variance = _compute_moments(first, second)
    forward = (squared_difference + first_variance) / second_variance
    reverse = (squared_difference + second_variance) / first_variance
    return float((forward + reverse - 2).sum() / 4)


def fisher_ratio(first: Array, second: Array) -> float:
    """Compute the squared difference of the means over the sum of the variances, summed over formants.

    Parameters
    ----------
    first, second : ndarray of shape (tokens, formants)
        The formant frequencies of each vowel, in Hz.

    Returns
    -------
    float
    """
    squared_difference, first_variance, second_variance = _compute_moments(first, second)
    return float((squared_difference / (first_variance + second_variance)).sum())


def compute_coverage_ellipse(tokens: Array, coverage: float = 0.95) -> Array:
    """Compute a contour of the Gaussian fitted to a vowel's tokens.

    Parameters
    ----------
    tokens : ndarray of shape (tokens, 2)
        F1 and F2 in Hz.
    coverage : float
        The probability mass inside the contour.

    Returns
    -------
    ndarray of shape (100, 2)
        Points on the contour, in Hz.
    """
    variances, axes = np.linalg.eigh(np.cov(tokens.T))
    # The chi-squared quantile for two degrees of freedom.
    radii = np.sqrt(-2 * math.log(1 - coverage) * np.maximum(variances, 0))
    angles = np.linspace(0, 2 * np.pi, 100)
    return tokens.mean(axis=0) + (np.column_stack([np.cos(angles), np.sin(angles)]) * radii) @ axes.T


def _compute_moments(first: Array, second: Array) -> tuple[Array, ...]:
    """Return the squared difference of the means and the two floored variances, per formant."""
    variances = (np.maximum(np.var(tokens, axis=0, ddof=1), _MIN_VARIANCE) for tokens in (first, second))
    return (np.mean(first, axis=0) - np.mean(second, axis=0)) ** 2, *variances
