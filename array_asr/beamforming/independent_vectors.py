"""Overdetermined independent vector analysis (IVA) with convolutional demixing filters.

Each source is Gaussian with a variance that changes over time and is shared by the bins. The filters are
updated by iterative projection (Ono, 2011), with the remaining dimensions as a stationary background
(Scheibler and Ono, 2019). Their taps on earlier frames cancel reverberation (Ikeshita and Nakatani, 2021).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from array_asr.beamforming.mvdr import apply_diagonal_loading
from array_asr.beamforming.weighted_covariance import estimate_weighted_covariance
from array_asr.core.types import Array
from array_asr.frontend.covariance import compute_trace
from array_asr.frontend.spectra import compute_power

_VARIANCE_FLOOR = np.float32(0.005)
"""Relative to a source's mean power."""
_LOADING_FACTOR = 0.01
_PRIOR_FRAME_COUNT = 300
_SWEEPS_PER_UPDATE = 2
_POWER_ITERATION_COUNT = 8


@dataclass(frozen=True, eq=False)
class DemixingModel:
    """Filters and the statistics that they were estimated from. A coefficient is one channel at one lag."""

    filters: Array
    """Shaped (bins, coefficients, sources). Each output has unit variance."""
    covariances: Array
    """Shaped (1 + sources, bins, coefficients, coefficients): unweighted, then weighted for each source."""

    def select_bins(self, bins: slice | Array) -> Self:
        """Return the model of a subset of the bins.

        Parameters
        ----------
        bins : slice or ndarray of int

        Returns
        -------
        DemixingModel
        """
        return type(self)(self.filters[bins], self.covariances[:, bins])


class Demixer:
    """The iterative estimation of the demixing filters of a set of bins.

    Parameters
    ----------
    spectra : complex ndarray of shape (bins, channels, frames)
    lags : sequence of int
        The delays of the additional taps, in frames.
    prior : DemixingModel, optional
        The initial filters. Its statistics are added to those of `spectra`, so a source keeps its index
        even if it is silent.
    """

    def __init__(self, spectra: Array, lags: Sequence[int], prior: DemixingModel | None = None) -> None:
        bin_count, self._channel_count, frame_count = spectra.shape
        stacked = np.zeros((bin_count, 1 + len(lags), self._channel_count, frame_count), np.complex64)
        stacked[:, 0] = spectra  # it may be a transposed view, which is slow to read
        for tap, lag in enumerate(lags, 1):
            stacked[:, tap, :, lag:] = stacked[:, 0, :, : frame_count - lag]
        self._observations, self._prior = stacked.reshape(bin_count, -1, frame_count), prior
        self._covariances = [self._estimate_covariance(np.ones(frame_count, np.float32), 0)]
        self._precision = self._invert_leading_columns(self._covariances[0])
        # The covariance of the current frame, without the part that earlier frames predict.
        self._innovation = np.linalg.inv(self._precision[:, : self._channel_count])
        self._filters = np.empty(0) if prior is None else prior.filters.astype(complex)

    @property
    def model(self) -> DemixingModel:
        """The state after the last `update_filters`."""
        return DemixingModel(self._filters.astype(np.complex64), np.array(self._covariances, np.complex64))

    def initialize_principal_filters(self, source_count: int) -> None:
        """Start from the strongest principal components.

        Parameters
        ----------
        source_count : int
        """
        components = np.linalg.eigh(self._innovation)[1][..., : -source_count - 1 : -1]
        self._filters = self._normalize_filters(self._precision @ self._innovation @ components)

    def update_filters(self, variances: Array) -> None:
        """Re-estimate the filters. Without previous ones, start from generalized eigenvectors.

        Parameters
        ----------
        variances : ndarray of shape (sources, frames) or (sources, bins, frames), float32
            Relative to each source's mean power.
        """
        self._covariances[1:] = [
            self._estimate_covariance(1 / (variance + _VARIANCE_FLOOR), index)
            for index, variance in enumerate(variances, 1)
        ]
        precisions = [self._invert_leading_columns(covariance) for covariance in self._covariances[1:]]
        if not self._filters.size:
            self._filters = np.concatenate(list(map(self._find_principal_filter, precisions)), axis=2)
        for _ in range(_SWEEPS_PER_UPDATE):
            for index, precision in enumerate(precisions):
                steering = self.compute_mixing_matrices()[..., [index]]
                self._filters[..., [index]] = self._normalize_filters(precision @ steering)

    def compute_outputs(self) -> Array:
        """Apply the filters.

        Returns
        -------
        ndarray of shape (bins, sources, frames), complex64
        """
        return self._filters.conj().mT.astype(np.complex64) @ self._observations

    def compute_variances(self) -> Array:
        """Average the output power over the bins.

        Returns
        -------
        ndarray of shape (sources, frames), float32
        """
        return compute_power(self.compute_outputs()).mean(axis=0)

    def compute_mixing_matrices(self) -> Array:
        """Compute the transfer from each output to the microphones, for an uncorrelated background.

        Returns
        -------
        complex ndarray of shape (bins, channels, sources)
        """
        leading_filters = self._filters[:, : self._channel_count]
        cross_covariance = self._innovation @ leading_filters
        gram = leading_filters.conj().mT @ cross_covariance
        return cross_covariance @ np.linalg.inv(apply_diagonal_loading(gram, 1e-3 * compute_trace(gram)))

    def compute_power_shares(self) -> Array:
        """Compute each source's share of the power at the microphones, averaged over the bins.

        Returns
        -------
        ndarray of shape (sources,)
        """
        powers = np.square(np.abs(self.compute_mixing_matrices())).sum(axis=1)
        return (powers / compute_trace(self._innovation)[:, None]).mean(axis=0)

    def _estimate_covariance(self, weights: Array, index: int) -> Array:
        """Return the weighted mean of x x^H, combined with the prior's covariance `index`, and loaded."""
        total = estimate_weighted_covariance(self._observations, weights).astype(complex)
        frame_count = weights.shape[-1]
        if self._prior is not None:
            total += _PRIOR_FRAME_COUNT * self._prior.covariances[index]
            frame_count += _PRIOR_FRAME_COUNT
        return apply_diagonal_loading(total, _LOADING_FACTOR * compute_trace(total)) / frame_count

    def _invert_leading_columns(self, covariance: Array) -> Array:
        """Return the columns of the inverse that belong to the current frame."""
        return np.linalg.solve(covariance, np.eye(covariance.shape[1], self._channel_count))

    def _find_principal_filter(self, precision: Array) -> Array:
        """Return the filter with the least weighted output power for its total power, by power iteration."""
        operator, vector = precision @ self._innovation, np.ones((len(precision), self._channel_count, 1))
        for _ in range(_POWER_ITERATION_COUNT):
            vector = operator @ vector[:, : self._channel_count]
            vector /= np.linalg.norm(vector, axis=1, keepdims=True)
        return self._normalize_filters(vector)

    def _normalize_filters(self, filters: Array) -> Array:
        """Scale each column to an output variance of 1."""
        variances = (filters.conj() * (self._covariances[0] @ filters)).real.sum(axis=1, keepdims=True)
        return filters / np.sqrt(variances)
