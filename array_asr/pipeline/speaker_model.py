"""The evidence that a take is by the enrolled speaker, and its fusion by logistic regression.

tools/fit_speaker_verification.py writes the parameters.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from math import log, log1p
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from array_asr.core.types import Array
from array_asr.dtw.alignment import normalize_rows
from array_asr.pipeline.speaker_embedding import compare_embeddings
from array_asr.pipeline.voice_tracks import POWER_FLOOR, AlignedTracks, VoiceTrack
from array_asr.recognizers.rejection_model import Features

PARAMETERS_PATH = Path(__file__).with_name("speaker_weights.json")
_MIN_PAIR_COUNT, _MAX_PAIR_COUNT = 5, 40
_MAX_ADAPTATION_WEIGHT = 0.6
_PRIOR_PAIR_COUNT = 9
_MAX_POOL_TAKE_COUNT = 28
# Pitch differences are natural logarithms of ratios.
_MAX_INTERVAL = 0.4
_MAX_CONTOUR_DEVIATION = 0.2
_MIN_PITCH_SPREAD = 0.03


class SpeakerParameters(NamedTuple):
    """What is learned offline from other speakers."""

    residual_covariance: Array
    """(dims, dims) of the differences between aligned frames of one speaker."""
    mean_variances: Array
    """(CEPSTRUM_COUNT,) of `AlignedTracks.mean_difference` for one speaker."""
    regressions: Mapping[str, Mapping[str, Sequence[float]]]
    """The weight and the fitted range of each feature and of "bias". The keys are the values of
    `SpeakerModel.kind`, with the suffix "_embedding" for the second stage.
    """


@cache
def load_speaker_parameters() -> SpeakerParameters:
    """Read the parameters that the package ships.

    Returns
    -------
    SpeakerParameters
    """
    content = json.loads(PARAMETERS_PATH.read_text(encoding="utf-8"))
    return SpeakerParameters(
        np.array(content["residual_covariance"]), np.array(content["mean_variances"]), content["regressions"]
    )


class SpeakerModel:
    """The statistics of one speaker's enrolment takes.

    Parameters
    ----------
    tracks : mapping of str to sequence of VoiceTrack
        The takes of each word.
    parameters : SpeakerParameters

    Attributes
    ----------
    kind : {"adapted", "generic"}
        Whether enough words have two takes to measure how much the speaker varies.
    log_pitches : ndarray of shape (takes,)
        The median of each take.
    """

    def __init__(self, tracks: Mapping[str, Sequence[VoiceTrack]], parameters: SpeakerParameters) -> None:
        self._tracks, self._parameters = tracks, parameters
        takes = [track for word_tracks in tracks.values() for track in word_tracks]
        self.log_pitches = np.array([track.compute_median_log_pitch() for track in takes])
        self._median_log_pitch = float(np.median(self.log_pitches))
        self._pitch_spread = np.minimum(abs(self.log_pitches - self._median_log_pitch), _MAX_INTERVAL).mean()
        pool = _select_evenly(takes, _MAX_POOL_TAKE_COUNT)
        self._pool_floor = np.median([track.noise for track in pool], axis=0) + POWER_FLOOR
        self._pool_coverage = np.max([track.coverage for track in pool], axis=0)
        self._pool_frames = np.vstack([self._compute_pool_frames(track) for track in pool])
        self._word_frames: dict[str, Array] = {}
        self._mean_embedding = None
        if takes[0].embeddings is not None:
            self._mean_embedding = np.mean([_compute_mean_embedding(track) for track in takes], axis=0)
        self._prior_whitening = self._own_whitening = _compute_whitening(parameters.residual_covariance)
        self._enrolment_features = {"pool_size": log(len(self._pool_frames))}
        repeated = [word_tracks for word_tracks in tracks.values() if len(word_tracks) > 1]
        self.kind = "adapted" if len(repeated) >= _MIN_PAIR_COUNT else "generic"
        if self.kind == "adapted":
            repeated = _select_evenly(repeated, _MAX_PAIR_COUNT)
            self._adapt_to_pairs([(first, last) for first, *_, last in repeated])

    def compute_features(self, query: VoiceTrack, word: str) -> Features:
        """Measure how far a take is from the enrolment.

        Parameters
        ----------
        query : VoiceTrack
        word : str
            An enrolled word.

        Returns
        -------
        dict of str to float
        """
        references = self._tracks[word]
        comparisons = [self._compare_tracks(query, reference) for reference in references]
        # The nearest take counts, so that an unusual take or a second voice in the enrolment is harmless.
        features = {name: min(comparison[name] for comparison in comparisons) for name in comparisons[0]}
        offset = min(abs(query.compute_median_log_pitch() - self._median_log_pitch), features["pitch_shift"])
        # The pool of a large vocabulary may lack the word, which would enlarge the distance.
        query_frames = self._compute_pool_frames(query)
        if (word_frames := self._word_frames.get(word)) is None:
            word_frames = self._word_frames[word] = np.vstack(
                list(map(self._compute_pool_frames, references))
            )
        similarities = np.maximum(
            (query_frames @ self._pool_frames.T).max(axis=1), (query_frames @ word_frames.T).max(axis=1)
        )
        if query.embeddings is not None:
            features["embedding_centroid_distance"] = self._compute_centroid_distance(query)
        return {
            **features,
            **self._enrolment_features,
            "pitch_shift": min(features["pitch_shift"], _MAX_INTERVAL),
            "pitch_outlier": log1p((offset / (self._pitch_spread + _MIN_PITCH_SPREAD)) ** 2 / 4),
            "nearest_frame_distance": log(1.01 - similarities @ query.weights / query.weights.sum()),
            "coverage": fmean(query.coverage.tolist()),
            "duration": log(query.weights.sum()),
            "has_one_reference": float(len(references) == 1),
        }

    def compute_log_odds(self, query: VoiceTrack, word: str) -> float:
        """Compute the log odds of the enrolled speaker, at the prior of the shipped operating point.

        Parameters
        ----------
        query : VoiceTrack
            If it has embeddings, the enrolment takes must have them too.
        word : str
            An enrolled word.

        Returns
        -------
        float
        """
        name = self.kind if query.embeddings is None else f"{self.kind}_embedding"
        return evaluate_regression(self._parameters.regressions[name], self.compute_features(query, word))

    def _adapt_to_pairs(self, takes: Sequence[tuple[VoiceTrack, VoiceTrack]]) -> None:
        """Estimate the speaker's own residual covariance and typical distances."""
        pairs = [AlignedTracks.from_tracks(first, last) for first, last in takes]
        weight = min(len(pairs) / (len(pairs) + _PRIOR_PAIR_COUNT), _MAX_ADAPTATION_WEIGHT)
        covariance = np.mean([pair.compute_residual_covariance() for pair in pairs], axis=0)
        prior = self._parameters.residual_covariance
        self._own_whitening = _compute_whitening(weight * covariance + (1 - weight) * prior)
        distances = np.median([pair.compute_distances(self._own_whitening) for pair in pairs], axis=0)
        self._enrolment_features |= {
            "typical_mahalanobis": distances[0],
            "typical_decorrelation": distances[1],
            "adaptation_weight": weight,
        }
        comparisons = [
            compare_embeddings(first.embeddings, last.embeddings, pair)
            | {"embedding_centroid_distance": self._compute_centroid_distance(first)}
            for (first, last), pair in zip(takes, pairs, strict=True)
            if first.embeddings is not None and last.embeddings is not None
        ]
        for name in comparisons[0] if comparisons else ():
            self._enrolment_features[f"typical_{name}"] = float(np.median([one[name] for one in comparisons]))

    def _compute_centroid_distance(self, track: VoiceTrack) -> float:
        """Return the log squared distance between a take's mean embedding and the speaker's."""
        return log(np.square(_compute_mean_embedding(track) - self._mean_embedding).sum() + 0.01)

    def _compare_tracks(self, query: VoiceTrack, reference: VoiceTrack) -> Features:
        """Measure the differences from one enrolment take."""
        pair = AlignedTracks.from_tracks(query, reference)
        mahalanobis, decorrelation = pair.compute_distances(self._prior_whitening)
        mean_distances = (pair.mean_difference**2 / self._parameters.mean_variances).tolist()
        shift = pair.compute_pitch_shift()
        lower_floor = np.minimum(query.noise, reference.noise) + POWER_FLOOR
        noise_level = fmean(np.log(pair.floor).tolist())
        features = {
            "mahalanobis": mahalanobis,
            "decorrelation": decorrelation,
            "coarse_spectrum_distance": log(fmean(mean_distances[1:6]) + 0.1),
            "fine_spectrum_distance": log(fmean(mean_distances[6:14]) + 0.1),
            "pitch_shift": abs(shift),
            "pitch_distance": np.minimum(abs(pair.intervals), _MAX_INTERVAL) @ pair.saliences,
            "contour_distance": np.minimum(abs(pair.intervals - shift), _MAX_CONTOUR_DEVIATION)
            @ pair.saliences,
            # Noise and slow speech enlarge the other differences, which these three offset.
            "noise_level": noise_level,
            "noise_mismatch": noise_level - fmean(np.log(lower_floor).tolist()),
            "slowness": max(0.0, log(query.weights.sum() / reference.weights.sum())),
        }
        if self.kind == "adapted":
            features["own_mahalanobis"] = pair.compute_distances(self._own_whitening)[0]
        if query.embeddings is not None and reference.embeddings is not None:
            features |= compare_embeddings(query.embeddings, reference.embeddings, pair)
        return features

    def _compute_pool_frames(self, track: VoiceTrack) -> Array:
        """Return (frames, dims) unit vectors without the energy, for a search among all words' frames."""
        cepstra = track.compute_cepstra(self._pool_floor, self._pool_coverage)
        return normalize_rows(track.normalize_cepstra(cepstra)[:, 1:])


def evaluate_regression(regression: Mapping[str, Sequence[float]], features: Features) -> float:
    """Compute the log odds of the enrolled speaker.

    Parameters
    ----------
    regression : mapping of str to (weight, low, high)
    features : dict of str to float

    Returns
    -------
    float
    """
    values = features | {"bias": 1.0}
    # Clipping prevents extrapolation: an extreme feature cannot outweigh all the others.
    terms = (weight * min(max(values[name], low), high) for name, (weight, low, high) in regression.items())
    return float(sum(terms))


def _compute_mean_embedding(track: VoiceTrack) -> Array:
    """Return the (dims,) weighted mean of a take's embeddings."""
    assert track.embeddings is not None
    return track.weights @ track.embeddings / track.weights.sum()


def _compute_whitening(covariance: Array) -> Array:
    """Return a float32 matrix that maps row vectors with `covariance` to unit covariance."""
    return np.linalg.inv(np.linalg.cholesky(covariance)).T.astype(np.float32)


def _select_evenly[Item](items: Sequence[Item], max_count: int) -> list[Item]:
    """Return at most `max_count` evenly spaced items."""
    count = min(len(items), max_count)
    return [items[index * len(items) // count] for index in range(count)]
