"""Confidence intervals and paired tests for error rates.

The inputs are totals per independent unit, which is a take or a speaker. The channels and renderings of
one take are summed within its unit, so they do not increase the sample size.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv, gammaln, stdtrit

from array_asr.core.types import Array

SIGNIFICANCE_LEVEL = 0.05


def compute_error_rate_interval(error_counts: Array, test_counts: Array) -> tuple[float, float]:
    """Compute the 95% Korn-Graubard confidence interval of a pooled error rate.

    This is the exact Clopper-Pearson interval for the effective sample size that the jackknife variance
    over units implies. It remains valid when there are no errors.

    Parameters
    ----------
    error_counts, test_counts : ndarray of shape (units,)
        The number of errors and of predictions in each unit.

    Returns
    -------
    lower_bound, upper_bound : float
        From 0 to 1.
    """
    error_counts, test_counts = np.asarray(error_counts, float), np.asarray(test_counts, float)
    unit_count, total, tail = len(test_counts), test_counts.sum(), SIGNIFICANCE_LEVEL / 2
    rate, effective_size = error_counts.sum() / total, float(unit_count)
    if 1 < unit_count < total and 0 < rate < 1:
        variance = (unit_count - 1) * np.var((error_counts.sum() - error_counts) / (total - test_counts))
        small_sample_factor = (stdtrit(total - 1, tail) / stdtrit(unit_count - 1, tail)) ** 2
        effective_size = min(total, small_sample_factor * rate * (1 - rate) / max(variance, 1e-300))
    failures, successes = effective_size * rate, effective_size * (1 - rate)
    lower_bound = betaincinv(failures, successes + 1, tail) if failures else 0.0
    upper_bound = betaincinv(failures + 1, successes, 1 - tail) if successes else 1.0
    return float(lower_bound), float(upper_bound)


def compute_paired_p_value(differences: Array) -> float:
    """Compute the p-value of a two-sided exact sign-flip permutation test.

    With one prediction per unit, this is McNemar's exact test.

    Parameters
    ----------
    differences : ndarray of shape (units,), int
        The difference between two systems' error counts in each unit.

    Returns
    -------
    float
    """
    differences = np.asarray(differences, int)
    # The null distribution of the sum of the positive differences: a convolution of scaled binomials.
    null_distribution = np.ones(1)
    for magnitude, n in zip(
        *np.unique(np.abs(differences[differences != 0]), return_counts=True), strict=True
    ):
        k, scaled_binomial = np.arange(n + 1), np.zeros(magnitude * n + 1)
        log_coefficients = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
        scaled_binomial[::magnitude] = np.exp(log_coefficients - n * np.log(2))
        null_distribution = np.convolve(null_distribution, scaled_binomial)
    statistic = min(differences[differences > 0].sum(), -differences[differences < 0].sum())
    return min(1.0, 2 * float(null_distribution[: statistic + 1].sum()))


def apply_holm_correction(p_values: Sequence[float]) -> Array:
    """Correct p-values for multiple comparisons by Holm's step-down method.

    Parameters
    ----------
    p_values : sequence of float

    Returns
    -------
    ndarray of shape (len(p_values),)
        A test is significant if its corrected value is below the significance level.
    """
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1)


def compute_relative_improvement(baseline_rate: float, rate: float) -> float | None:
    """Compute the relative error reduction, as in Saz's tables 5 and 6.

    Parameters
    ----------
    baseline_rate, rate : float
        Error rates in the same unit.

    Returns
    -------
    float or None
        In percent of `baseline_rate`. None if that is 0.
    """
    return 100 * (baseline_rate - rate) / baseline_rate if baseline_rate else None
