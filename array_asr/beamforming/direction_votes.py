"""A direction estimate for each time-frequency bin that the direct sound of one source dominates."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np
from scipy.ndimage import gaussian_filter1d

from array_asr.audio.files import AudioFile
from array_asr.audio.geometry import SPEED_OF_SOUND
from array_asr.beamforming.block_stft import BlockStft
from array_asr.beamforming.direction_grid import DirectionGrid
from array_asr.core.types import Array, Hertz, ProgressCallback, Seconds

_HOP_SECONDS: Seconds = 0.008
_HOPS_PER_WINDOW = 4
_MAX_BLOCK_FRAME_COUNT = 1000
_MAX_BLOCK_VALUE_COUNT = 1 << 24

_MIN_FREQUENCY: Hertz = 500
_UPPER_FREQUENCY_RANGE: tuple[Hertz, Hertz] = (3000, 7600)
# Spatial aliasing starts at a spacing of half a wavelength, at first only for a few directions.
_MAX_SPACING_WAVELENGTHS = 0.7
# Above this aperture, the main lobe is narrower than two steps of the grid.
_MAX_APERTURE_WAVELENGTHS = 10
# A bin does not vote if a direction this far from the best one has nearly the same response.
_MIN_ALIAS_DEGREES, _MAX_ALIAS_RATIO = 60, 0.95

_ONSET_LAGS = (2, 3, 4, 5)
_MIN_ONSET_RATIO = 3.5
_NOISE_QUANTILE, _MIN_POWER_TO_NOISE, _FULL_WEIGHT_POWER_TO_NOISE = 0.15, 4, 30
_MISFIT_SCALE = 0.25
_FRAMES_PER_SEGMENT = 4
# Standard deviations, in segments and in grid steps.
_DOMINANCE_TIME_WIDTH, _DOMINANCE_AZIMUTH_WIDTH = 2.0, 2.7
_DOMINANCE_EXPONENT = 3


@dataclass(frozen=True, eq=False)
class DirectionVotes:
    """The estimates of one block, as arrays of shape (votes,)."""

    times: Array
    """In seconds from the start of the file."""
    directions: Array
    """Indices into the grid's `vectors`."""
    weights: Array
    stop_time: Seconds
    """The end of the block."""


def iter_direction_votes(
    file: AudioFile, positions: Array, grid: DirectionGrid, progress: ProgressCallback | None = None
) -> Iterator[DirectionVotes]:
    """Estimate the directions of a file's onsets, block by block.

    Parameters
    ----------
    file : AudioFile
    positions : ndarray of shape (channels, 3)
        In metres.
    grid : DirectionGrid
    progress : callable, optional
        Called with the number of completed frames and the total.

    Yields
    ------
    DirectionVotes
        In time order.
    """
    hop_length = round(_HOP_SECONDS * file.rate)
    stft = BlockStft(file, _HOPS_PER_WINDOW * hop_length, hop_length)
    matcher = _PlaneWaveMatcher(stft.frequencies, positions, grid)
    max_frame_count = _MAX_BLOCK_VALUE_COUNT // (len(positions) * len(stft.frequencies))
    block_count = -(-stft.frame_count // min(max_frame_count, _MAX_BLOCK_FRAME_COUNT))
    for start, stop in pairwise(np.linspace(0, stft.frame_count, block_count + 1).astype(int).tolist()):
        first_frame = max(0, start - max(_ONSET_LAGS))
        spectra = stft.read_spectra(slice(first_frame, stop))[..., matcher.band]
        onset_weights = _compute_onset_weights(spectra)
        bins, frames = np.nonzero(onset_weights.T)
        directions, fits = matcher.match_observations(spectra[:, frames, bins].T, bins)
        # Resolution grows with frequency. Diffuse sound resembles a source overhead, which has no azimuth.
        horizontal_extents = np.hypot(*grid.vectors[directions, :2].T)
        weights = matcher.frequencies[bins] * np.exp((fits - 1) / _MISFIT_SCALE) * horizontal_extents
        weights *= onset_weights[frames, bins]
        weights *= _compute_dominance(frames, grid.indices[0, directions], weights, grid)
        times = (first_frame + frames + 0.5) * hop_length / file.rate
        yield DirectionVotes(times, directions, weights, stop * hop_length / file.rate)
        if progress:
            progress(stop, stft.frame_count)


def smooth_over_azimuth(values: Array, width: float, grid: DirectionGrid) -> Array:
    """Apply a Gaussian filter along the last axis.

    Parameters
    ----------
    values : ndarray of shape (..., azimuths)
    width : float
        The standard deviation, in grid steps.
    grid : DirectionGrid

    Returns
    -------
    ndarray of the same shape
    """
    return gaussian_filter1d(values, width, mode="constant" if grid.is_line else "wrap", output=float)


class _PlaneWaveMatcher:
    """The steering vectors of the bins whose wavelengths suit the microphone spacing and the aperture."""

    def __init__(self, frequencies: Array, positions: Array, grid: DirectionGrid) -> None:
        distances = np.linalg.norm(positions[:, None] - positions, axis=2)
        spacing_frequency = SPEED_OF_SOUND / np.median(np.sort(distances)[:, 1])
        upper = min(
            np.clip(_MAX_SPACING_WAVELENGTHS * spacing_frequency, *_UPPER_FREQUENCY_RANGE),
            _MAX_APERTURE_WAVELENGTHS * SPEED_OF_SOUND / distances.max(),
            0.95 * frequencies[-1],
        )
        self.band = slice(
            *np.searchsorted(frequencies, (min(_MIN_FREQUENCY, upper / 4, spacing_frequency / 4), upper))
        )
        self.frequencies = frequencies[self.band]
        self._can_alias = self.frequencies > spacing_frequency / 2
        self._is_distant = grid.vectors @ grid.vectors.T < np.cos(np.radians(_MIN_ALIAS_DEGREES))
        advances = ((positions - positions.mean(axis=0)) @ grid.vectors.T / SPEED_OF_SOUND).astype(np.float32)
        phases = (-2 * np.pi * self.frequencies.astype(np.float32))[:, None, None] * advances
        self._conjugate_steering = np.cos(phases) + 1j * np.sin(phases)

    def match_observations(self, observations: Array, bins: Array) -> tuple[Array, Array]:
        """Return the best direction of each row, sorted by bin, and its fit up to 1; -inf if ambiguous."""
        # Only the phase is used, so the microphones' gains do not matter.
        phasors = np.sign(observations)
        active_counts = np.count_nonzero(phasors, axis=1)
        directions, amplitudes = np.empty(len(bins), int), np.empty(len(bins))
        is_unique = active_counts > 1
        bounds = np.searchsorted(bins, np.arange(len(self.frequencies) + 1))
        for index, rows in enumerate(starmap(slice, pairwise(bounds))):
            responses = np.abs(phasors[rows] @ self._conjugate_steering[index])
            directions[rows], amplitudes[rows] = responses.argmax(axis=1), responses.max(axis=1)
            if self._can_alias[index]:
                responses *= self._is_distant[directions[rows]]
                is_unique[rows] &= responses.max(axis=1) < _MAX_ALIAS_RATIO * amplitudes[rows]
        return directions, np.where(is_unique, np.square(amplitudes / active_counts), -np.inf)


def _compute_onset_weights(spectra: Array) -> Array:
    """Return (frames, bins) weights: 0 except at steep rises in power, which precede the reflections."""
    power, history_length = np.square(np.abs(spectra)).mean(axis=0), max(_ONSET_LAGS)
    weights = np.zeros_like(power)
    if len(power) > history_length:
        current = power[history_length:]
        previous = np.mean([power[history_length - lag : -lag] for lag in _ONSET_LAGS], axis=0)
        noise = np.quantile(power, _NOISE_QUANTILE, axis=0)
        is_onset = current > np.maximum(_MIN_ONSET_RATIO * previous, _MIN_POWER_TO_NOISE * noise)
        # The fluctuations of a stationary noise stay near its floor, so a talker outweighs it.
        saturation = np.maximum(current, _FULL_WEIGHT_POWER_TO_NOISE * noise)
        np.divide(current, saturation, out=weights[history_length:], where=is_onset)
    return weights


def _compute_dominance(frames: Array, azimuth_indices: Array, weights: Array, grid: DirectionGrid) -> Array:
    """Return factors that attenuate reflections, which always coincide with a stronger direction."""
    segments = frames // _FRAMES_PER_SEGMENT
    histograms = np.zeros((segments.max(initial=0) + 1, len(grid.azimuths)))
    np.add.at(histograms, (segments, azimuth_indices), weights)
    histograms = gaussian_filter1d(histograms, _DOMINANCE_TIME_WIDTH, axis=0)
    histograms = smooth_over_azimuth(histograms, _DOMINANCE_AZIMUTH_WIDTH, grid)
    maxima = histograms.max(axis=1) + 1e-12
    # The square root keeps a talker with few onsets from being outweighed.
    scales = 1 / np.sqrt(maxima + 0.05 * maxima.mean())
    return (histograms[segments, azimuth_indices] / maxima[segments]) ** _DOMINANCE_EXPONENT * scales[
        segments
    ]
