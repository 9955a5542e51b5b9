import numpy as np
import pytest
from matplotlib.path import Path
from scipy.integrate import quad
from scipy.stats import norm

from array_asr.analysis.distances import compute_coverage_ellipse, fisher_ratio, symmetric_kl


def make_tokens(means, deviations):
    """Return three tokens with exactly these sample moments."""
    return np.array(means) + np.outer([-1, 0, 1], deviations)


def test_distances_match_closed_form_for_equal_variances():
    first, second = make_tokens([500, 1500], [50, 100]), make_tokens([600, 1800], [50, 100])
    assert symmetric_kl(first, second) == pytest.approx((2**2 + 3**2) / 2)
    assert fisher_ratio(first, second) == pytest.approx((2**2 + 3**2) / 2)
    assert symmetric_kl(first, first) == fisher_ratio(first, first) == 0


def test_distances_match_numerical_integral_for_unequal_variances():
    def integrate_kl(p, q):
        return quad(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), *p.interval(1 - 1e-12))[0]

    pairs = [(norm(500, 40), norm(620, 90)), (norm(1500, 200), norm(1400, 70))]
    first, second = make_tokens([500, 1500], [40, 200]), make_tokens([620, 1400], [90, 70])
    expected = sum(integrate_kl(p, q) + integrate_kl(q, p) for p, q in pairs) / 2
    assert symmetric_kl(first, second) == pytest.approx(expected)
    assert fisher_ratio(first, second) == pytest.approx(120**2 / (40**2 + 90**2) + 100**2 / (200**2 + 70**2))


def test_coverage_ellipse_contains_95_percent_of_correlated_gaussian():
    tokens = np.random.default_rng(0).multivariate_normal([500, 1500], [[900, 2000], [2000, 10_000]], 20_000)
    inside = Path(compute_coverage_ellipse(tokens)).contains_points(tokens)
    assert inside.mean() == pytest.approx(0.95, abs=0.005)
