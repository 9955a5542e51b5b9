"""The spectral envelope and pitch of a word over time, and the alignment of two takes."""

from functools import cache
from math import log
from typing import NamedTuple, Self

import numpy as np

from array_asr.core.types import Array, Hertz, Seconds
from array_asr.dtw.alignment import WeightedSequence, align_sequences, normalize_rows
from array_asr.frontend.mfcc import apply_dct, build_mel_filter_bank
from array_asr.frontend.pitch import track_pitch
from array_asr.frontend.spectra import Framing
from array_asr.frontend.stream import Stream

BAND_COUNT = 40
_BAND_RANGE: tuple[Hertz, Hertz] = (60, 7600)
_LEVEL_BAND_COUNT = 28
"""The bands below 3.4 kHz, which every recording has."""
_LEVEL_WEIGHTS = np.full(_LEVEL_BAND_COUNT, 1 / _LEVEL_BAND_COUNT)
_CUTOFF_MARGIN: Hertz = 150
_FRAME_SHIFT: Seconds = 0.02
POWER_FLOOR = np.float32(3e-4)
_MIN_FRAME_WEIGHT = 0.05
CEPSTRUM_COUNT = 24
_DELTA_COUNT = 12
# The share of the word's mean that the cosine distance ignores, because the channel changes it.
_MEAN_REMOVAL = 0.8
_LIFTER = np.sqrt(np.r_[:CEPSTRUM_COUNT, :_DELTA_COUNT].clip(0.5, 12), dtype=np.float32)
_ALIGNMENT_DIMENSIONS = np.r_[:13, CEPSTRUM_COUNT : CEPSTRUM_COUNT + _DELTA_COUNT]


class VoiceTrack(NamedTuple):
    """One take of a word, in float32 frames of 20 ms. Powers are relative to the word's level."""

    speech: Array
    """(frames, BAND_COUNT) power above the noise."""
    noise: Array
    """(BAND_COUNT,)"""
    coverage: Array
    """(BAND_COUNT,) 1 for a band within the recording's bandwidth, otherwise 0."""
    weights: Array
    """(frames,) from near 0 for a pause to 1 for speech."""
    log_pitch: Array
    """(frames,)"""
    salience: Array
    """(frames,) see `track_pitch`."""
    embeddings: Array | None = None
    """(frames, dims) see `SpeakerEmbedder`."""

    @classmethod
    def from_stream(cls, stream: Stream) -> Self:
        """Measure the frames of `stream.span`.

        Parameters
        ----------
        stream : Stream

        Returns
        -------
        VoiceTrack
        """
        power = stream.power[stream.span]
        group_size = min(len(power), stream.framing.count_frames(_FRAME_SHIFT))
        power = power[: len(power) // group_size * group_size].reshape(-1, group_size, power.shape[1])
        power = power.sum(axis=1) / np.float32(group_size)
        pitch, salience = track_pitch(power, stream.noise, stream.framing)
        filter_bank, centres = _build_filter_bank(stream.framing)
        noise = stream.noise @ filter_bank
        speech = np.maximum(power @ filter_bank - noise, 0)
        levels = speech[:, :_LEVEL_BAND_COUNT] @ _LEVEL_WEIGHTS + 1e-30
        level = max(levels @ levels / levels.sum(), 1e-6 * max(speech.max(), noise.max()))
        speech, noise = speech / level, noise / level
        excess = (
            np.log(np.maximum((speech + noise) / (2 * noise + 1e-3), 1))[:, :_LEVEL_BAND_COUNT]
            @ _LEVEL_WEIGHTS
        )
        weights = (2 / (excess.max() + 1e-9) * excess).clip(_MIN_FRAME_WEIGHT, 1)
        coverage = (centres > stream.min_frequency) & (centres < stream.max_frequency - _CUTOFF_MARGIN)
        arrays = speech, noise, coverage, weights, np.log(pitch), salience
        return cls._make([*(array.astype(np.float32) for array in arrays), None])

    def compute_median_log_pitch(self) -> float:
        """Return the median of `log_pitch` over the voiced frames."""
        return _compute_weighted_median(self.log_pitch, self.salience**2)

    def compute_cepstra(self, floor: Array, coverage: Array) -> Array:
        """Compute cepstra and deltas at a given noise level and bandwidth.

        Parameters
        ----------
        floor : ndarray of shape (BAND_COUNT,)
            The power that replaces the track's own noise.
        coverage : ndarray of shape (BAND_COUNT,)

        Returns
        -------
        ndarray of shape (frames, dims)
            The first `CEPSTRUM_COUNT` dimensions are static.
        """
        cepstra = apply_dct(np.log(self.speech + floor) * coverage, CEPSTRUM_COUNT)
        padded = np.concatenate([cepstra[:1], cepstra, cepstra[-1:]])[:, :_DELTA_COUNT]
        return np.concatenate([cepstra, padded[2:] - padded[:-2]], axis=1)

    def normalize_cepstra(self, cepstra: Array) -> Array:
        """Remove most of the word's mean, and lifter, in preparation for the cosine distance.

        Parameters
        ----------
        cepstra : ndarray of shape (frames, dims)
            The result of `compute_cepstra`.

        Returns
        -------
        ndarray of shape (frames, dims)
        """
        return (cepstra - _MEAN_REMOVAL / float(self.weights.sum()) * (self.weights @ cepstra)) * _LIFTER


class AlignedTracks(NamedTuple):
    """A query and a reference take of one word, at each step of their DTW path."""

    query: Array
    """(steps, dims) cepstra and deltas, minus their mean."""
    reference: Array
    """(steps, dims)"""
    weights: Array
    """(steps,) with a sum of 1."""
    mean_difference: Array
    """(CEPSTRUM_COUNT,) the difference of the long-term cepstra, which includes that of the channels."""
    intervals: Array
    """(steps,) the differences in log pitch."""
    saliences: Array
    """(steps,) the weights of `intervals`, with a sum of 1."""
    floor: Array
    """(BAND_COUNT,) the noise power that both were given."""
    rows: Array
    """(steps,) the query's frame indices."""
    columns: Array
    """(steps,) the reference's frame indices."""

    @classmethod
    def from_tracks(cls, query: VoiceTrack, reference: VoiceTrack) -> Self:
        """Align two takes.

        Parameters
        ----------
        query, reference : VoiceTrack

        Returns
        -------
        AlignedTracks
        """
        # Both get the higher noise and the narrower bandwidth, so that neither counts as a difference.
        floor = np.maximum(query.noise, reference.noise) + POWER_FLOOR
        coverage = query.coverage * reference.coverage
        first, second = query.compute_cepstra(floor, coverage), reference.compute_cepstra(floor, coverage)
        rows, columns = align_sequences(_build_sequence(query, first), _build_sequence(reference, second))
        # The frames that share one counterpart, such as those of a false start, count as one.
        repetitions = np.maximum(np.bincount(rows)[rows], np.bincount(columns)[columns])
        weights = query.weights[rows] * reference.weights[columns] / repetitions.astype(np.float32)
        weights /= weights.sum()
        first, second = first[rows], second[columns]
        first_mean, second_mean = weights @ first, weights @ second
        saliences = query.salience[rows] * reference.salience[columns] + 1e-9
        return cls(
            first - first_mean,
            second - second_mean,
            weights,
            (first_mean - second_mean)[:CEPSTRUM_COUNT],
            query.log_pitch[rows] - reference.log_pitch[columns],
            saliences / saliences.sum(),
            floor,
            rows,
            columns,
        )

    def compute_residual_covariance(self) -> Array:
        """Return the (dims, dims) covariance of the differences between aligned frames."""
        residuals = self.query - self.reference
        return residuals.T * self.weights @ residuals

    def compute_distances(self, whitening: Array) -> tuple[float, float]:
        """Compare the aligned frames in a whitened space.

        Parameters
        ----------
        whitening : ndarray of shape (dims, dims)

        Returns
        -------
        mahalanobis : float
            The mean logarithm of the squared distance, which a few outlying frames do not dominate.
        decorrelation : float
            The logarithm of one minus the correlation.
        """
        first, second = self.query @ whitening, self.reference @ whitening
        products = np.array([np.vecdot(first, first), np.vecdot(second, second), np.vecdot(first, second)])
        first_power, second_power, product = (products @ self.weights).tolist()
        squared_distances = np.maximum(products[0] + products[1] - 2 * products[2], 0)
        correlation = product / (first_power * second_power + 1e-9) ** 0.5
        return float(self.weights @ np.log1p(squared_distances)), log(1.01 - correlation)

    def compute_pitch_shift(self) -> float:
        """Return the median of `intervals` over the voiced frames."""
        return _compute_weighted_median(self.intervals, self.saliences)


def _build_sequence(track: VoiceTrack, cepstra: Array) -> WeightedSequence:
    """Return the frames that DTW aligns. They omit the fine structure, which depends on the pitch."""
    frames = normalize_rows(track.normalize_cepstra(cepstra).take(_ALIGNMENT_DIMENSIONS, axis=1))
    return WeightedSequence(frames, track.weights)


def _compute_weighted_median(values: Array, weights: Array) -> float:
    """Return the value at which the cumulative weight reaches half of the total."""
    order = values.argsort()
    cumulative_weights = weights[order].cumsum()
    return float(values[order[cumulative_weights.searchsorted(cumulative_weights[-1] / 2)]])


@cache
def _build_filter_bank(framing: Framing) -> tuple[Array, Array]:
    """Return (bins, bands) mel filters that offset the spectral tilt of speech, and their centres in Hz."""
    weights, centres = build_mel_filter_bank(framing.frequencies, BAND_COUNT, *_BAND_RANGE)
    return (weights.T / weights.sum(axis=1) * (1 + (centres / 700) ** 2) ** 0.75).astype(np.float32), centres
