"""Binary SVMs with a Gaussian kernel. The SVMs of one superframe share a kernel matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from sklearn import config_context
lazy from sklearn.svm import SVC

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array

PENALTY = 10.0
"""The regularisation parameter C."""
_TOLERANCE = 0.003
_MAX_EPOCH_COUNT = 500
_PERMUTATION_COUNT = 32

type Solver = Callable[[Array, Array], tuple[Array, Array]]
"""Maps a kernel matrix and (targets, examples) signs to dual coefficients of that shape and biases."""


@dataclass(frozen=True, eq=False)
class SvmBank:
    """Binary SVMs that share their input scaling and support vectors."""

    centre: Array
    scale: Array
    """(dims,) factors that map a centred vector to the space where the kernel is exp(-squared distance)."""
    support: Array
    """(support vectors, dims), centred and scaled."""
    coefficients: Array
    """(support vectors, targets)."""
    biases: Array

    @classmethod
    def fit(cls, vectors: Array, deviations: Array, signs: Array, solver: Solver) -> SvmBank:
        """Train one SVM per target. The squared kernel width is the mean squared norm of the scaled vectors.

        Parameters
        ----------
        vectors : ndarray of shape (examples, dims)
        deviations : ndarray of shape (dims,)
            The standard deviation by which each dimension is divided.
        signs : ndarray of shape (targets, examples)
            Labels of +1 and -1.
        solver : Solver

        Returns
        -------
        SvmBank
        """
        centre = vectors.mean(axis=0)
        scaled = (vectors - centre) / deviations
        width = np.sqrt(_compute_squared_norms(scaled).mean()) + np.float32(1e-6)
        scaled /= width
        coefficients, biases = solver(
            compute_gaussian_kernel(scaled, scaled, _compute_squared_norms(scaled)), signs
        )
        is_support = coefficients.any(axis=0)
        weights = np.ascontiguousarray(coefficients.T[is_support], np.float32)
        return cls(centre, 1 / (deviations * width), scaled[is_support], weights, biases.astype(np.float32))

    @classmethod
    def from_state(cls, state: dict[str, Array]) -> SvmBank:
        """Restore a bank from the result of `to_state`.

        Parameters
        ----------
        state : dict of str to ndarray

        Returns
        -------
        SvmBank
        """
        return cls(state["centre"], state["scale"], state["support"], state["coefficients"], state["biases"])

    def to_state(self) -> dict[str, Array]:
        """Return the arrays under the keys of the model file.

        Returns
        -------
        dict of str to ndarray
        """
        return {
            "centre": self.centre,
            "scale": self.scale,
            "support": self.support,
            "coefficients": self.coefficients,
            "biases": self.biases,
        }

    @cached_property
    def _support_norms(self) -> Array:
        return _compute_squared_norms(self.support)

    def compute_discriminants(self, vectors: Array) -> Array:
        """Evaluate every SVM. The margins are at -1 and 1.

        Parameters
        ----------
        vectors : ndarray of shape (vectors, dims)

        Returns
        -------
        ndarray of shape (vectors, targets)
        """
        similarity = compute_gaussian_kernel(
            (vectors - self.centre) * self.scale, self.support, self._support_norms
        )
        return similarity @ self.coefficients + self.biases


def compute_gaussian_kernel(rows: Array, columns: Array, column_norms: Array) -> Array:
    """Compute exp(-squared distance) between two sets of vectors.

    Parameters
    ----------
    rows : ndarray of shape (m, dims)
    columns : ndarray of shape (n, dims)
    column_norms : ndarray of shape (n,)
        The squared norms of `columns`.

    Returns
    -------
    ndarray of shape (m, n)
    """
    exponents = (2 * rows) @ columns.T
    exponents -= column_norms
    exponents -= _compute_squared_norms(rows)[:, None]
    return np.exp(exponents, out=exponents)


def _compute_squared_norms(vectors: Array) -> Array:
    """Return the squared Euclidean norm of each row."""
    return np.einsum("ij,ij->i", vectors, vectors)


def solve_dual_with_scikit_learn(gram: Array, signs: Array) -> tuple[Array, Array]:
    """Solve the dual problem of each target with `SVC`.

    Parameters
    ----------
    gram : ndarray of shape (examples, examples)
    signs : ndarray of shape (targets, examples)

    Returns
    -------
    coefficients : ndarray of shape (targets, examples)
    biases : ndarray of shape (targets,)
    """
    gram, coefficients, biases = gram.astype(float), np.zeros(signs.shape), np.zeros(len(signs))
    with config_context(assume_finite=True):
        for target, labels in enumerate(signs):
            svm = SVC(C=PENALTY, kernel="precomputed", tol=_TOLERANCE).fit(gram, labels)
            coefficients[target, svm.support_] = svm.dual_coef_[0]
            biases[target] = svm.intercept_[0]
    return coefficients, biases


def solve_dual_by_coordinate_descent(gram: Array, signs: Array) -> tuple[Array, Array]:
    """Solve the dual problems by coordinate descent, which avoids the overhead of one `SVC` per target.

    As in LIBLINEAR, the bias is the weight of a constant feature, which adds 1 to the kernel.

    Parameters
    ----------
    gram : ndarray of shape (examples, examples)
    signs : ndarray of shape (targets, examples)

    Returns
    -------
    coefficients : ndarray of shape (targets, examples)
    biases : ndarray of shape (targets,)
    """
    # A fixed order of the examples converges many times more slowly.
    permutations = np.random.default_rng(0).permuted(
        np.tile(np.arange(len(gram)), (_PERMUTATION_COUNT, 1)), axis=1
    )
    coefficients = _run_coordinate_descent(gram, signs.astype(np.float32), permutations)
    return coefficients, coefficients.sum(axis=1)


@jit_kernel
def _run_coordinate_descent(gram: Array, signs: Array, permutations: Array) -> Array:
    """Return (targets, examples) signed dual coefficients, cycling through `permutations` by epoch."""
    coefficients = np.zeros(signs.shape, np.float32)
    for target in range(len(signs)):
        outputs = np.zeros(len(gram), np.float32)
        for epoch in range(_MAX_EPOCH_COUNT):
            converged = True
            for example in permutations[epoch % len(permutations)]:
                sign, previous = signs[target, example], coefficients[target, example]
                curvature = gram[example, example] + 1
                dual = min(max(sign * previous + (1 - sign * outputs[example]) / curvature, 0.0), PENALTY)
                change = np.float32(sign * dual - previous)
                if abs(change) * curvature > _TOLERANCE:
                    converged = False
                    coefficients[target, example] += change
                    for other in range(len(outputs)):
                        outputs[other] += change * (gram[example, other] + np.float32(1))
            if converged:
                break
    return coefficients
