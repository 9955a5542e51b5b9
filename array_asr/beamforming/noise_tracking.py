"""A spatial model of a stream's background, and detection and beamforming against it.

A television is stationary in position but not in level or spectrum. Each time-frequency point is therefore
divided by its power relative to the background's, where that exceeds 1, as in Tyler's (1987) covariance
estimator. What remains is the way in which the sound arrives.

Spectra are split-complex, of shape (frames, channels, 2, bins).
"""

from typing import NamedTuple

import numpy as np

from array_asr.beamforming.beamformer import apply_weights
from array_asr.beamforming.mvdr import compute_mvdr_weights, compute_whitening_matrices
from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array
from array_asr.frontend.covariance import compute_beam_power, compute_trace, estimate_covariance

_POWER_FLOOR = 1e-16  # keeps the ratios to digital silence within float32
_RELATIVE_POWER_FLOOR = 1e-8
_SHRINKAGE = 0.3
_MAX_LEVEL_MARGIN = 3.0
_MAX_DIRECTIVITY = 5.0
_SQUARING_COUNT = 2


class SpatialSignature(NamedTuple):
    """The way in which a source's sound arrives, which identifies its position in the room."""

    steering: Array
    """(bins, channels, 1) steering vectors, of any scale."""
    weights: Array
    """(bins,) the source's mean novelty."""
    whitening: Array
    """That of the `BackgroundModel` at the time."""

    def compute_similarity(self, earlier: SpatialSignature) -> float:
        """Compare two signatures by their mean squared cosine, against this signature's background.

        Parameters
        ----------
        earlier : SpatialSignature

        Returns
        -------
        float
            1 for equal steering vectors, and about 0 for random ones.
        """
        first, second = (apply_weights(self.whitening, one.steering)[..., 0] for one in (self, earlier))
        first, second = (
            vectors / (np.linalg.norm(vectors, axis=1)[:, None] + 1e-30) for vectors in (first, second)
        )
        weights, chance = self.weights * earlier.weights + 1e-12, 1 / first.shape[1]
        return float(
            (np.average(np.abs(np.vecdot(first, second)) ** 2, weights=weights) - chance) / (1 - chance)
        )


class BackgroundModel(NamedTuple):
    """The statistics of background frames in each bin."""

    whitening: Array
    """(bins, channels, channels) beamformer weights whose outputs have unit power in the background."""
    channel_power: Array
    """(channels, bins) power that the relative power of a point refers to."""
    max_relative_power: Array
    """(bins,) the relative power up to which a point may be a louder part of the background."""

    @classmethod
    def from_spectra(cls, spectra: Array) -> BackgroundModel:
        """Estimate the model.

        Parameters
        ----------
        spectra : ndarray of shape (frames, channels, 2, bins)
            At least one frame of background.

        Returns
        -------
        BackgroundModel
        """
        frame_count, channel_count = spectra.shape[:2]
        mean_power = _apply_power_floor(np.einsum("tcrf,tcrf->cf", spectra, spectra) / frame_count)
        relative_power = _compute_relative_power(spectra, mean_power)
        covariance = _estimate_level_weighted_covariance(spectra, relative_power)
        channel_power = _apply_power_floor(np.einsum("fcc->cf", covariance).real)
        # A covariance from few frames fits new frames poorly, so it is shrunk and inflated.
        sample_ratio = channel_count / frame_count
        loading = (_SHRINKAGE * sample_ratio**2 + 1e-4) * channel_power.T[..., None] * np.eye(channel_count)
        whitening, _ = compute_whitening_matrices((1 + 2 * sample_ratio) * (covariance + loading))
        # E[p^2] / E[p] is the level of the loud parts. With two channels the level is more of the evidence.
        peak_power = np.square(relative_power).mean(axis=0) * (mean_power / channel_power).mean(axis=0)
        margin = min(_MAX_LEVEL_MARGIN, channel_count)
        # The more directional the background, the less a new source needs the level to be detected.
        directivity = np.einsum("fbc,cf->f", np.abs(whitening) ** 2, channel_power) / channel_count
        margin = margin * np.clip(directivity, 1, _MAX_DIRECTIVITY)
        return cls(whitening.conj().mT, channel_power, np.maximum(1, margin * peak_power, dtype=np.float32))

    def compute_novelty(self, spectra: Array) -> Array:
        """Measure how far each point exceeds what the background, at any of its levels, explains.

        Parameters
        ----------
        spectra : ndarray of shape (frames, channels, 2, bins)

        Returns
        -------
        ndarray of shape (frames, bins)
            The natural logarithm of a power ratio, at least 0.
        """
        relative_power = _compute_relative_power(spectra, self.channel_power)
        expected_power = np.clip(relative_power, 1, self.max_relative_power)
        return np.log(np.maximum(compute_beam_power(self.whitening, spectra) / expected_power, 1))

    def estimate_signature(self, spectra: Array) -> SpatialSignature:
        """Estimate the signature of the source that differs most from the background.

        Parameters
        ----------
        spectra : ndarray of shape (frames, channels, 2, bins)

        Returns
        -------
        SpatialSignature
        """
        covariance = _estimate_level_weighted_covariance(
            spectra, _compute_relative_power(spectra, self.channel_power)
        )
        cross_covariance = covariance @ self.whitening
        principal = np.linalg.eigh(apply_weights(self.whitening, cross_covariance)).eigenvectors[..., -1:]
        return SpatialSignature(
            cross_covariance @ principal, self.compute_novelty(spectra).mean(axis=0), self.whitening
        )


def estimate_talker_weights(speech_spectra: Array, noise_covariance: Array) -> Array:
    """Estimate MVDR weights towards the source that differs most from the background.

    Parameters
    ----------
    speech_spectra : ndarray of shape (frames, channels, 2, bins)
    noise_covariance : complex ndarray of shape (bins, channels, channels)

    Returns
    -------
    ndarray of shape (bins, channels, channels), complex64
        Column c is distortionless for that source at channel c.
    """
    noise_power = _apply_power_floor(np.einsum("fcc->cf", noise_covariance).real)
    relative_power = _compute_relative_power(speech_spectra, noise_power)
    speech_covariance = _estimate_level_weighted_covariance(speech_spectra, relative_power)
    weights = compute_mvdr_weights(speech_covariance, noise_covariance)
    # Squaring inv(noise) @ speech favours its principal eigenvector, and attenuates the bins that have none.
    for _ in range(_SQUARING_COUNT):
        weights = weights @ weights
        weights *= (1 / (compute_trace(weights) + 1e-30))[:, None, None]
    return weights


def _apply_power_floor(power: Array) -> Array:
    """Return (channels, bins) `power` with a floor for silent channels and bins."""
    return np.maximum(power, _RELATIVE_POWER_FLOOR * power.max() + _POWER_FLOOR, dtype=np.float32, order="C")


def _estimate_level_weighted_covariance(spectra: Array, relative_power: Array) -> Array:
    """Return the mean of x x^H, with the weight 1 / max(1, relative_power) for each point."""
    weights = 1 / np.maximum(relative_power, 1)
    weights /= weights.mean(axis=0)
    return estimate_covariance(spectra * np.sqrt(weights)[:, None, None])


@jit_kernel
def _compute_relative_power(spectra: Array, channel_power: Array) -> Array:
    """Return the (frames, bins) mean over channels of the power divided by `channel_power`."""
    frame_count, channel_count, _, bin_count = spectra.shape
    power = np.zeros((frame_count, bin_count), np.float32)
    scale = np.float32(1 / channel_count) / channel_power
    for frame in range(frame_count):
        for c in range(channel_count):
            for f in range(bin_count):
                power[frame, f] += scale[c, f] * (spectra[frame, c, 0, f] ** 2 + spectra[frame, c, 1, f] ** 2)
    return power
