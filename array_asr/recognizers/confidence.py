"""Conversion of distances between a stream and the word models to probabilities.

A distance is the mean squared distance per frame, in the space where the within-state variance of the
training data is 1 in each dimension. Only ratios of distances are used, so the weights generalise across
speakers, rooms and noise. They were fitted by logistic regression (docs/accuracy.md).
"""

from typing import NamedTuple

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array
from array_asr.hmm.topology import SILENCE_INDEX

_MATCH_WEIGHTS = np.array([12.0, 3.6, 7.8])
_TOTAL_WEIGHT = float(_MATCH_WEIGHTS.sum())
_COMPETITOR_DISTANCE_RATIO = 0.86


class MatchStatistics(NamedTuple):
    """Distances between a stream and several aligned word models. Each field has shape (words,)."""

    distance: Array
    state_averaged_distance: Array
    """The distance with states weighted equally, so that a short consonant counts as much as a long vowel."""
    correlation_distance: Array
    """One minus the correlation with the model, which is invariant to offset and scale."""

    @classmethod
    def from_alignments(cls, frames: Array, means: Array, rows: Array, distance: Array) -> MatchStatistics:
        """Compute the statistics along the best path of each word.

        Parameters
        ----------
        frames : ndarray of shape (words, frames, dims)
            Features at the warps of each path.
        means : ndarray of shape (words, frames, dims)
            State means along each path.
        rows : ndarray of shape (words, frames)
            Emission indices along each path.
        distance : ndarray of shape (words,)

        Returns
        -------
        MatchStatistics
        """
        statistics, dims = np.empty((2, len(frames))), frames.shape[2]
        counts, sums = np.zeros((len(frames), rows.max() + 1)), np.zeros((len(frames), 2, dims), np.float32)
        _compute_match_statistics(frames, means, rows, counts, sums, statistics)
        return cls(distance, statistics[0], statistics[1])

    @property
    def values(self) -> Array:
        """Scores whose softmax is a probability."""
        return -_MATCH_WEIGHTS @ np.log(self)


@jit_kernel
def _compute_match_statistics(
    frames: Array, means: Array, rows: Array, counts: Array, sums: Array, statistics: Array
) -> None:
    """Fill `statistics` from the frames that are not silence. `counts` and `sums` must be zero."""
    word_count, frame_count, dims = frames.shape
    for word in range(word_count):
        for frame in range(frame_count):
            counts[word, rows[word, frame]] += 1
        distance_sum = state_count = sum_xy = sum_xx = sum_yy = 0.0
        for frame in range(frame_count):
            if rows[word, frame] != SILENCE_INDEX:
                xy = xx = yy = np.float32(0)
                for dim in range(dims):
                    x, y = frames[word, frame, dim], means[word, frame, dim]
                    sums[word, 0, dim] += x
                    sums[word, 1, dim] += y
                    xy, xx, yy = xy + x * y, xx + x * x, yy + y * y
                weight = 1 / counts[word, rows[word, frame]]
                distance_sum, state_count = distance_sum + weight * (xx - 2 * xy + yy), state_count + weight
                sum_xy, sum_xx, sum_yy = sum_xy + float(xy), sum_xx + float(xx), sum_yy + float(yy)
        n = frame_count - counts[word, SILENCE_INDEX]  # speech frames
        for dim in range(dims):  # subtract the means over the word
            x, y = sums[word, 0, dim], sums[word, 1, dim]
            sum_xy, sum_xx, sum_yy = sum_xy - x * y / n, sum_xx - x * x / n, sum_yy - y * y / n
        statistics[0, word] = 1 + max(0.0, distance_sum / state_count)
        statistics[1, word] = 1.01 - min(1.0, sum_xy / (max(sum_xx, 1.0) * max(sum_yy, 1.0)) ** 0.5)


def compute_first_pass_scores(distances: Array) -> Array:
    """Approximate `MatchStatistics.values`, up to a constant, from the distances alone.

    Parameters
    ----------
    distances : ndarray of shape (words,)

    Returns
    -------
    ndarray of shape (words,)
    """
    return -_TOTAL_WEIGHT * np.log(distances)


class WordPath(NamedTuple):
    """The best path through a rescored word. The arrays have the shape (frames,)."""

    rows: Array
    """Emission indices."""
    warps: Array
    state_averaged_distance: float
    correlation_distance: float


class SearchResult(NamedTuple):
    """The scores and distances of each model: the words, then the background sounds."""

    values: Array
    distances: Array
    mean_state_distance: float
    """The distance to the mean of all states."""
    frames: Array
    paths: dict[int, WordPath]
    """For each rescored model, its path over `frames`."""

    def get_path(self, index: int) -> WordPath:
        """Return the path of a model, or of the best rescored model if it has none.

        Parameters
        ----------
        index : int

        Returns
        -------
        WordPath
        """
        return self.paths[index if index in self.paths else max(self.paths, key=self.values.item)]

    def compute_score_ratios(
        self, index: int, word_count: int, typical_distance: float
    ) -> tuple[float, float, float]:
        """Compare a word's match with that of the other words, and with the enrolment.

        Parameters
        ----------
        index : int
            The index of the word.
        word_count : int
            The number of models that are words.
        typical_distance : float
            The expected distance from a new take to the model of its word.

        Returns
        -------
        cohort_ratio : float
            The log of the median competitor's distance over the word's.
        margin : float
            The word's log odds against the best other model.
        typicality : float
            The log of `typical_distance` over the word's distance.
        """
        is_other = np.arange(len(self.values)) != index
        distance = self.distances[index]
        competitors = np.sort(self.distances[is_other][: word_count - 1])
        # A small vocabulary has few competitors, so a prior counts as two more.
        log_distance_sum = 2 * np.log(_COMPETITOR_DISTANCE_RATIO * self.mean_state_distance)
        if count := len(competitors):
            log_distance_sum = count * np.log(competitors[count // 2]) + log_distance_sum
        log_ratio = log_distance_sum / (count + 2) - np.log(distance)
        limit = _TOTAL_WEIGHT * log_ratio
        margin = min(limit, self.values[index] - self.values[is_other].max()) if count else limit / 3
        typicality = min(max(np.log(typical_distance / distance), -1.5), 0.7)
        return float(log_ratio), float(margin), float(typicality)


def compute_word_probabilities(values: Array, in_vocabulary_log_odds: float) -> Array:
    """Convert scores to probabilities. Their sum is the probability that the sound is in the vocabulary.

    Parameters
    ----------
    values : ndarray of shape (words,)
        Unnormalised log probabilities.
    in_vocabulary_log_odds : float

    Returns
    -------
    ndarray of shape (words,)
    """
    odds = np.exp(values - values.max())
    return odds / odds.sum() * np.exp(-np.logaddexp(0, -in_vocabulary_log_odds))
