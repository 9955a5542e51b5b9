import numpy as np
import pytest
from scipy import stats

from array_asr.evaluation.statistics import (
    apply_holm_correction,
    compute_error_rate_interval,
    compute_paired_p_value,
    compute_relative_improvement,
)


@pytest.mark.parametrize("error_count, take_count", [(0, 20), (3, 40), (57, 640), (9, 9), (1, 1)])
def test_interval_for_independent_takes_equals_clopper_pearson(error_count, take_count):
    expected = stats.binomtest(error_count, take_count).proportion_ci()
    assert compute_error_rate_interval(
        np.arange(take_count) < error_count, np.ones(take_count)
    ) == pytest.approx(expected)


@pytest.mark.parametrize("error_count", [0, 20])
def test_interval_is_invariant_to_copies_of_each_take(error_count):
    errors = np.arange(200) < error_count
    expected = compute_error_rate_interval(errors, np.ones(200))
    assert compute_error_rate_interval(7 * errors, np.full(200, 7)) == pytest.approx(expected, abs=1e-3)


def test_interval_covers_true_rate_with_speaker_variation():
    rng = np.random.default_rng(0)
    counts = rng.integers(40, 160, (1000, 12))
    errors = rng.binomial(counts, rng.beta(2, 8, counts.shape))
    lower_bounds, upper_bounds = np.transpose(
        [compute_error_rate_interval(*sample) for sample in zip(errors, counts, strict=True)]
    )
    assert 0.93 < np.mean((lower_bounds < 0.2) & (upper_bounds > 0.2)) < 0.98


@pytest.mark.parametrize("wins, losses", [(8, 1), (5, 5), (0, 6), (1100, 1000)])
def test_paired_p_value_for_takes_equals_mcnemar(wins, losses):
    differences = np.repeat([1, -1, 0], [wins, losses, 30])
    assert compute_paired_p_value(differences) == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)


@pytest.mark.parametrize("seed", range(3))
def test_paired_p_value_for_speakers_equals_exhaustive_permutation(seed):
    differences = np.random.default_rng(seed).integers(-4, 9, 10)
    expected = stats.permutation_test((differences,), np.sum, permutation_type="samples").pvalue
    assert compute_paired_p_value(differences) == pytest.approx(expected)


def test_paired_p_value_is_one_without_differences():
    assert compute_paired_p_value(np.zeros(50)) == 1


def test_holm_correction_matches_hand_computed_values():
    assert apply_holm_correction([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx(
        [0.04, 0.09, 0.09, 0.025, 0.9]
    )
    assert len(apply_holm_correction([])) == 0


def test_relative_improvement_matches_paper():
    assert compute_relative_improvement(19.15, 15.89) == pytest.approx(17.04, abs=0.03)
    assert compute_relative_improvement(0, 0) is None
