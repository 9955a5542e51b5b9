import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, LinearSVC

from array_asr.recognizers.kernel_svm import (
    PENALTY,
    SvmBank,
    solve_dual_by_coordinate_descent,
    solve_dual_with_scikit_learn,
)


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    vectors = (rng.standard_normal((160, 6)) * np.arange(1, 7) + 3).astype(np.float32)
    signs = np.where(np.array([vectors[:120, 0] > 3, vectors[:120, 1] + rng.standard_normal(120) > 5]), 1, -1)
    standardized = (vectors - vectors[:120].mean(axis=0)) / vectors[:120].std(axis=0)
    return vectors, signs, standardized


def compute_test_discriminants(vectors, signs, solver):
    return SvmBank.fit(vectors[:120], vectors[:120].std(axis=0), signs, solver).compute_discriminants(
        vectors[120:]
    )


def test_svm_bank_discriminants_match_svc(problem):
    vectors, signs, standardized = problem
    expected = [
        SVC(C=PENALTY).fit(standardized[:120], row).decision_function(standardized[120:]) for row in signs
    ]
    np.testing.assert_allclose(
        compute_test_discriminants(vectors, signs, solve_dual_with_scikit_learn).T, expected, atol=0.03
    )


def test_coordinate_descent_matches_liblinear(problem):
    vectors, signs, standardized = problem
    eigenvalues, eigenvectors = np.linalg.eigh(rbf_kernel(standardized))
    mapped = eigenvectors * np.sqrt(eigenvalues.clip(0))
    oracle = LinearSVC(C=PENALTY, loss="hinge", max_iter=100_000, random_state=0)
    expected = [oracle.fit(mapped[:120], row).decision_function(mapped[120:]) for row in signs]
    np.testing.assert_allclose(
        compute_test_discriminants(vectors, signs, solve_dual_by_coordinate_descent).T, expected, atol=0.03
    )
