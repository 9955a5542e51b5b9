"""Noise compensation: a model and a recording are brought to the same noise floor in each band.

The recording has its mean noise subtracted, is scaled to a standard level, and receives a floor that masks
the residual noise. The model stores statistics at the training floor, and a pure function adapts them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import log
from typing import NamedTuple

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array
from array_asr.frontend.deltas import append_deltas
from array_asr.frontend.features import (
    FeatureSettings,
    build_filter_banks,
    compute_band_powers,
    compute_cepstra,
    compute_cepstra_from_log_bands,
)
from array_asr.frontend.stream import Stream
from array_asr.hmm.estimation import average_by_label
from array_asr.hmm.topology import SILENCE_INDEX

_SMOOTHING = 0.1
_MIN_FLOOR_FRACTION = 0.3  # limits the troughs that subtraction of the mean noise leaves
_HALF_WEIGHT_LEVEL = 0.02
_MAX_MISSING_FRACTION = 0.02  # of the weight of a band
_MASKING_FLOOR = 1000  # relative to the word level
_MIN_MASKING_FLOOR = _MASKING_FLOOR / 2
_TRAINING_NOISE_FACTOR = 1.5


class BandPowers(NamedTuple):
    """The filter bank powers of a stream, relative to the word level."""

    speech: Array
    """(frames, warps, bands) powers minus the mean noise, which may be negative."""
    noise: Array
    """(bands,) mean noise power."""
    word_span: slice
    unwarped_index: int
    """Index of the frequency warp nearest to 1."""

    @classmethod
    def from_stream(
        cls, stream: Stream, window: slice, settings: FeatureSettings, warps: tuple[float, ...] = (1.0,)
    ) -> BandPowers:
        """Subtract the noise, apply the warped filter banks and normalise the level.

        Parameters
        ----------
        stream : Stream
        window : slice
            The frames of `stream` to use.
        settings : FeatureSettings
        warps : tuple of float
            Frequency warp factors.

        Returns
        -------
        BandPowers
        """
        # Noise is subtracted before warping and the floor is added after it, so only speech is warped.
        unsmoothed = compute_band_powers(stream.power[window] - stream.noise, settings, warps)
        speech = np.empty(unsmoothed.shape, np.float32)
        _smooth_frames(unsmoothed.reshape(len(speech), -1), speech.reshape(len(speech), -1))
        word_span = stream.get_relative_span(window)
        unwarped_index = min(range(len(warps)), key=lambda index: abs(log(warps[index])))
        # Frames are weighted by their power, so pauses and imprecise endpoints do not change the level.
        levels = np.maximum(speech[word_span, unwarped_index], 0) @ np.full(
            settings.bands, 1 / settings.bands
        )
        gain = float((levels.sum() + 1e-30) / (levels @ levels + 1e-60))
        speech *= gain
        filter_bank = build_filter_banks(settings)
        noise = stream.noise @ filter_bank * gain
        if stream.max_frequency < settings.high or stream.min_frequency > settings.low:
            # Unrecorded bands are treated as masked by noise.
            frequencies = stream.framing.frequencies
            is_missing = (frequencies < stream.min_frequency) | (frequencies > 0.95 * stream.max_frequency)
            is_masked = is_missing @ filter_bank > _MAX_MISSING_FRACTION * filter_bank.sum(axis=0)
            noise += _MASKING_FLOOR * is_masked
        return cls(speech, noise, word_span, unwarped_index)

    def apply_floor(self, floor: Array) -> Array:
        """Add a noise floor to the speech powers.

        Parameters
        ----------
        floor : ndarray of shape (bands,)
            Noise floor, as power relative to the word level.

        Returns
        -------
        ndarray of shape (frames, warps, bands)
            Positive powers.
        """
        # NumPy's loops are much faster over whole frames than over single warps.
        frame_floor = floor[None].repeat(self.speech.shape[1], axis=0)
        powers = self.speech + frame_floor
        return np.maximum(powers, _MIN_FLOOR_FRACTION * frame_floor, out=powers)

    def compute_features(
        self, floor: Array, settings: FeatureSettings, time_scales: tuple[float, ...]
    ) -> NormalizedFeatures:
        """Compute cepstra and deltas at a noise floor, with the channel offset removed.

        Parameters
        ----------
        floor : ndarray of shape (bands,)
            Noise floor, as power relative to the word level.
        settings : FeatureSettings
        time_scales : tuple of float
            Time scales of the deltas.

        Returns
        -------
        NormalizedFeatures
        """
        powers = self.apply_floor(floor)
        static = compute_cepstra(powers, settings)
        weights = _compute_speech_weights(powers[self.word_span, self.unwarped_index] - floor)
        mean = weights @ static[self.word_span].reshape(len(weights), -1) / weights.sum()
        # Part of the word mean is attributed to the channel. c0 is already normalised.
        channel_offset = np.float32(settings.mean_removal) * mean.reshape(static.shape[1:])
        channel_offset[:, 0] = 0
        features = append_deltas(
            static - channel_offset, settings.delta_window, settings.delta_orders, time_scales
        )
        return NormalizedFeatures(features, channel_offset[self.unwarped_index])

    def compute_log_band_deltas(
        self, floor: Array, settings: FeatureSettings, time_scales: tuple[float, ...]
    ) -> Array:
        """Compute the log powers and their deltas, which a `CleanModel` averages.

        Parameters
        ----------
        floor : ndarray of shape (bands,)
            Noise floor, as power relative to the word level.
        settings : FeatureSettings
        time_scales : tuple of float
            Time scales of the deltas.

        Returns
        -------
        ndarray of shape (frames, warps, orders * bands)
        """
        log_powers = np.log(self.apply_floor(floor))
        return append_deltas(log_powers, settings.delta_window, settings.delta_orders, time_scales)


class NormalizedFeatures(NamedTuple):
    """Features from which a channel offset has been subtracted."""

    frames: Array
    """(frames, warps, dims)"""
    channel_offset: Array
    """(cepstra,) offset subtracted from the static features of each frame."""

    def compute_silence_features(self, floor: Array, settings: FeatureSettings) -> Array:
        """Compute the static features of a frame that contains only the noise floor.

        Parameters
        ----------
        floor : ndarray of shape (bands,)
            Noise floor, as power relative to the word level.
        settings : FeatureSettings

        Returns
        -------
        ndarray of shape (cepstra,)
        """
        return compute_cepstra(floor[None], settings)[0] - self.channel_offset


def compute_word_summary(log_bands: Array) -> Array:
    """Resample a word to 12 frames, so that similar words can be found without a search.

    Parameters
    ----------
    log_bands : ndarray of shape (frames, bands)

    Returns
    -------
    ndarray of shape (12 * bands,)
    """
    return log_bands[np.linspace(0, len(log_bands) - 1, 12).astype(int)].ravel()


def estimate_training_floor(noises: list[Array], settings: FeatureSettings) -> Array:
    """Estimate a noise floor that masks the median noise of the training streams.

    Parameters
    ----------
    noises : list of ndarray of shape (bands,)
        `BandPowers.noise` of each stream.
    settings : FeatureSettings

    Returns
    -------
    ndarray of shape (bands,)
    """
    floor = _TRAINING_NOISE_FACTOR * np.median(noises, axis=0) + 10 ** (-settings.floor / 10)
    return floor.astype(np.float32)


@dataclass(frozen=True, eq=False)
class CleanModel:
    """Log filter bank statistics of each mixture component, at the training noise floor."""

    log_bands: Array
    """(components, orders, bands) means of the log powers and of their deltas."""
    frame_counts: Array
    """(components,) number of frames averaged in each mean."""
    component_offsets: Array
    """(1 + words,) index of the first component of the silence model and of each word."""
    floor: Array

    @classmethod
    def from_noise_floor(cls, floor: Array, order_count: int, silence_count: int) -> CleanModel:
        """Create a model that has only silence components.

        Parameters
        ----------
        floor : ndarray of shape (bands,)
            Noise floor, as power relative to the word level.
        order_count : int
            1 plus the number of delta orders.
        silence_count : int
            Number of silence components.

        Returns
        -------
        CleanModel
        """
        shape = (silence_count, order_count, len(floor))
        return cls(np.zeros(shape, np.float32), np.zeros(silence_count, np.float32), np.zeros(1, int), floor)

    def append_words(self, component_counts: Sequence[int]) -> CleanModel:
        """Return a copy with zeroed components for new words, which `estimate_components` fills.

        Parameters
        ----------
        component_counts : sequence of int
            One for each new word.

        Returns
        -------
        CleanModel
        """
        log_bands = np.pad(self.log_bands, ((0, sum(component_counts)), (0, 0), (0, 0)))
        offsets = len(self.frame_counts) + np.cumsum([0, *component_counts[:-1]])
        frame_counts = np.pad(self.frame_counts, (0, sum(component_counts)))
        return CleanModel(log_bands, frame_counts, np.append(self.component_offsets, offsets), self.floor)

    def estimate_components(self, statistics: Sequence[tuple[Array, Array]], components: range) -> CleanModel:
        """Return a copy in which a range of components is re-estimated.

        Parameters
        ----------
        statistics : sequence of (ndarray, ndarray)
            For each example, (frames,) component labels and (frames, orders * bands) values from
            `BandPowers.compute_log_band_deltas`.
        components : range

        Returns
        -------
        CleanModel
        """
        labels, log_powers = map(np.concatenate, zip(*statistics, strict=True))
        in_range = (components.start <= labels) & (labels < components.stop)
        labels = labels[in_range] - components.start
        counts = np.bincount(labels, minlength=len(components))
        # A state that every take skipped copies the preceding state.
        source_indices = np.maximum.accumulate(np.where(counts, np.arange(len(counts)), labels.min()))
        model = replace(self, log_bands=self.log_bands.copy(), frame_counts=self.frame_counts.copy())
        means = average_by_label(labels, log_powers[in_range], len(counts))[source_indices]
        model.log_bands[components] = means.reshape(-1, *self.log_bands.shape[1:])
        model.frame_counts[components] = counts
        return model

    def compute_word_summaries(self) -> Array:
        """Apply `compute_word_summary` to each word model.

        Returns
        -------
        ndarray of shape (words, 12 * bands)
        """
        frames = np.repeat(self.log_bands[:, 0], self.frame_counts.astype(int), axis=0)
        boundaries = self.frame_counts.astype(int).cumsum()[self.component_offsets[1:] - 1]
        return np.array([compute_word_summary(word) for word in np.split(frames, boundaries)[1:]])

    @cached_property
    def _powers(self) -> Array:
        return np.exp(self.log_bands[:, 0])

    @cached_property
    def _deltas(self) -> Array:
        return np.ascontiguousarray(self.log_bands[:, 1:].swapaxes(0, 1))

    @cached_property
    def _component_weights(self) -> Array:
        return self._compute_component_weights(self._powers)

    def _compute_component_weights(self, powers: Array) -> Array:
        """Return the weight of each component in the mean of its word."""
        return (self.frame_counts + np.float32(1e-3)) * _compute_speech_weights(powers - self.floor)

    def _compute_band_limited_powers(self, floor: Array) -> Array:
        """Return `_powers` without the masked bands, and with each word rescaled to its original level."""
        speech = np.maximum(self._powers - self.floor, 0)
        recorded = speech * (floor <= _MIN_MASKING_FLOOR)
        levels = np.array([speech.mean(axis=1), recorded.mean(axis=1)]) + 1e-6
        weighted = (self.frame_counts + 1e-3) * levels
        totals, square_sums = np.add.reduceat([weighted, weighted * levels], self.component_offsets, axis=2)
        original_levels, recorded_levels = square_sums / totals
        gains = np.repeat(
            original_levels / recorded_levels, np.diff(self.component_offsets, append=len(speech))
        )
        return (self._powers - speech + gains[:, None] * recorded).astype(np.float32)

    def compute_compensated_means(
        self, floor: Array, silence_features: Array, settings: FeatureSettings
    ) -> Array:
        """Compute the feature means at a higher noise floor.

        This is a first-order vector Taylor series (Moreno, Raj and Stern, 1996): powers add, and each delta
        of the log power is scaled by the speech fraction of the sum.

        Parameters
        ----------
        floor : ndarray of shape (bands,)
            At least `self.floor` in every band.
        silence_features : ndarray of shape (cepstra,)
            The static mean of the silence components.
        settings : FeatureSettings

        Returns
        -------
        ndarray of shape (components, dims)
        """
        if floor.max() > _MIN_MASKING_FLOOR:
            powers = self._compute_band_limited_powers(floor)
            weights = self._compute_component_weights(powers)
        else:
            powers, weights = self._powers, self._component_weights
        total = powers + (floor - self.floor)
        # The cepstra may be nonlinear in the log powers, so each delta is converted as a finite difference.
        points = np.empty((self.log_bands.shape[1], *total.shape), np.float32)
        log_total = np.log(total, out=points[0])
        np.multiply(self._deltas, powers / total, out=points[1:])
        points[1:] += log_total
        cepstra = compute_cepstra_from_log_bands(points, settings)
        means = np.empty((len(total), len(points), settings.cepstra), np.float32)
        _assemble_means(cepstra, weights, self.component_offsets, settings.mean_removal, means)
        silence_components = slice(self.component_offsets[SILENCE_INDEX + 1])
        means[silence_components, 0], means[silence_components, 1:] = silence_features, 0
        return means.reshape(len(total), -1)


def _compute_speech_weights(speech: Array) -> Array:
    """Weight each row of (frames, bands) powers above the floor: near 1 for speech, near 0 for a pause."""
    level = np.maximum(speech, 0) @ np.ones(speech.shape[1], np.float32)
    return level / (level + _HALF_WEIGHT_LEVEL * speech.shape[1]) + 1e-6


@jit_kernel
def _smooth_frames(bands: Array, smoothed: Array) -> None:
    """Smooth (frames, columns) over time, except for the first and the last frame."""
    last = len(bands) - 1
    for frame in range(len(bands)):
        step = int(0 < frame < last)
        before, after = np.uint64(frame - step), np.uint64(frame + step)
        for n in range(bands.shape[1]):
            current = bands[frame, n]
            curvature = bands[before, n] + bands[after, n] - current - current
            smoothed[frame, n] = current + np.float32(_SMOOTHING) * curvature


@jit_kernel
def _assemble_means(
    cepstra: Array, weights: Array, offsets: Array, mean_removal: float, means: Array
) -> None:
    """Fill (rows, orders, dims) `means` from the (orders, rows, dims) cepstra, with mean removal per word."""
    orders, row_count, dims = cepstra.shape
    for word in range(len(offsets)):
        start = np.uint64(offsets[word])
        stop = np.uint64(offsets[word + 1] if word + 1 < len(offsets) else row_count)
        for dim in range(dims):
            weighted_sum = total = 0.0
            for row in range(start, stop):
                weighted_sum += weights[row] * cepstra[0, row, dim]
                total += weights[row]
            offset = np.float32(mean_removal * weighted_sum / total if dim else 0.0)
            for row in range(start, stop):
                means[row, 0, dim] = cepstra[0, row, dim] - offset
    for order in range(1, orders):
        for row in range(row_count):
            for dim in range(dims):
                means[row, np.uint64(order), dim] = cepstra[np.uint64(order), row, dim] - cepstra[0, row, dim]
