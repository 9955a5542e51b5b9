"""Gaussian mixtures for all states at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from array_asr.core.types import Array


@dataclass(frozen=True, eq=False)
class GaussianMixtures:
    """Diagonal mixtures over `features @ rotation`, so that all states can share a full covariance."""

    means: Array
    """(rows, mixtures, dims), in the rotated space."""
    variances: Array
    """The shape of `means`, or (1, 1, dims) if all are tied."""
    log_weights: Array
    """(rows, mixtures). An unused component has the weight `LOG_ZERO`."""
    rotation: Array | None = None

    @property
    def _is_tied(self) -> bool:
        return self.variances.shape[:2] == (1, 1)

    @property
    def _term_count(self) -> int:
        return self.variances.shape[2] * (1 if self._is_tied else 2) + 2

    @cached_property
    def _coefficients(self) -> Array:
        """(mixtures, rows, terms) coefficients. A log density is linear in the `expand_features` terms."""
        rows, mixtures, dims = self.means.shape
        coefficients = np.empty((mixtures, rows, self._term_count), np.float32)
        by_row, precision = coefficients.swapaxes(0, 1), 1 / self.variances
        linear = np.multiply(self.means, precision, out=by_row[..., :dims])
        log_determinants = np.log(2 * np.pi * self.variances).sum(axis=2)
        if self.rotation is not None:
            log_determinants = log_determinants - 2 * np.linalg.slogdet(self.rotation)[1]
        by_row[..., -2] = self.log_weights - 0.5 * (np.vecdot(linear, self.means) + log_determinants)
        by_row[..., -1] = 1
        if self._is_tied:
            return coefficients
        by_row[..., dims:-2] = -0.5 * precision
        # Untied models are reused for all streams, so they are copied to the order that BLAS packs fastest.
        return coefficients.mT.copy().mT

    def rotate_features(self, features: Array) -> Array:
        """Apply `rotation`, if there is one.

        Parameters
        ----------
        features : ndarray of shape (..., dims)

        Returns
        -------
        ndarray of shape (..., dims)
        """
        if self.rotation is None:
            return features
        return (features.reshape(-1, features.shape[-1]) @ self.rotation).reshape(features.shape)

    def expand_features(self, features: Array, log_jacobians: Array | float = 0.0) -> Array:
        """Expand features to the terms in which each log density is linear.

        Parameters
        ----------
        features : ndarray of shape (..., dims)
        log_jacobians : ndarray or float
            Added to the log-likelihoods. Broadcast to `features.shape[:-1]`.

        Returns
        -------
        ndarray of shape (..., terms)
        """
        return self.expand_rotated_features(self.rotate_features(features), log_jacobians)

    def expand_rotated_features(self, rotated: Array, log_jacobians: Array | float = 0.0) -> Array:
        """Apply `expand_features` to features that are already rotated.

        Parameters
        ----------
        rotated : ndarray of shape (..., dims)
        log_jacobians : ndarray or float

        Returns
        -------
        ndarray of shape (..., terms)
        """
        dims = rotated.shape[-1]
        terms = np.empty((*rotated.shape[:-1], self._term_count), np.float32)
        terms[..., :dims] = rotated
        terms[..., -2] = 1
        if self._is_tied:
            distances = np.square(rotated).reshape(-1, dims) @ (0.5 / self.variances[0, 0])
            terms[..., -1] = log_jacobians - distances.reshape(rotated.shape[:-1])
        else:
            terms[..., -1] = log_jacobians
            np.square(rotated, out=terms[..., dims:-2])
        return terms

    def compute_component_log_likelihoods(self, terms: Array, rows: Array | slice = slice(None)) -> Array:
        """Compute the weighted log density of each mixture component.

        Parameters
        ----------
        terms : ndarray of shape (frames, terms)
        rows : ndarray of int or slice
            The emission indices to evaluate.

        Returns
        -------
        ndarray of shape (mixtures, frames, rows)
        """
        return terms @ self._coefficients[:, rows].mT

    def compute_log_likelihoods(self, terms: Array, rows: Array | slice = slice(None)) -> Array:
        """Compute the log density of each mixture.

        Parameters
        ----------
        terms : ndarray of shape (..., terms)
        rows : ndarray of int or slice
            The emission indices to evaluate.

        Returns
        -------
        ndarray of shape (..., rows)
        """
        components = self.compute_component_log_likelihoods(terms.reshape(-1, terms.shape[-1]), rows)
        if len(components) == 1:
            return components.reshape(*terms.shape[:-1], -1)
        maximum = components.max(axis=0)
        components -= maximum
        # Smaller terms are negligible, and arithmetic on subnormal numbers is very slow.
        total = np.exp(np.maximum(components, -30, out=components), out=components).sum(axis=0)
        return (maximum + np.log(total)).reshape(*terms.shape[:-1], -1)
