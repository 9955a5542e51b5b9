"""Diagnostics of the training data from leave-one-take-out cross-validation."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from array_asr.core.messages import format_truncated_list
from array_asr.core.types import Array
from array_asr.hmm.graph import LOG_ZERO
from array_asr.recognizers.confidence import SearchResult, compute_word_probabilities

# Logistic weights of `SearchResult.compute_score_ratios` for "the take is the competitor". An enrolment take
# is taken to be one complete word, so the measurements of a `RejectionModel` are not needed.
_COMPETITOR_WEIGHTS = np.array([4.07, 0.4, 2.52])
_COMPETITOR_BIAS = -1.35
_MIN_MISLABEL_CONFIDENCE = 0.5
_MIN_MISLABEL_LOG_ODDS = 5.0  # of the competitor against the label
# Noise that masks a part of either take gives a correct label up to about 10 against a model of one take.
_MIN_TWO_TAKE_LOG_ODDS = 11.5
# A take that is as close to its own word as usual indicates similar words and not a wrong label.
_MIN_MISLABEL_DISTANCE_RATIO = 1.25
_MIN_SINGLE_TAKE_CONFUSION_CONFIDENCE = 0.9
_MIN_CONFUSION_RATE = 0.2
_OUTLIER_DISTANCE_RATIO = 2.5
_SINGLE_TAKE_DISTANCE = 5.9  # per dimension; one take's within-state variance underestimates a new take's


class HeldOutTrial(NamedTuple):
    """The result of recognising one take with a model that was estimated without it."""

    source: str
    searched_words: Array
    """Vocabulary indices of the words that were searched."""
    label_index: int
    """The index of the take's word in `searched_words`."""
    take_count: int
    """The number of takes of the word. A single take cannot be held out, so only competitors are used."""
    search_result: SearchResult

    @property
    def word(self) -> int:
        return int(self.searched_words[self.label_index])

    @property
    def distance(self) -> float:
        return float(self.search_result.distances[self.label_index])


class _Competitor(NamedTuple):
    """The best word of a trial other than its label."""

    word: int
    confidence: float
    log_odds: float
    """Against the label."""


def estimate_typical_distance(trials: Sequence[HeldOutTrial], dimension_count: int) -> float:
    """Estimate the median distance from a new take to the model of its word.

    Parameters
    ----------
    trials : sequence of HeldOutTrial
    dimension_count : int
        The feature dimension, which sets the default if no word has two takes.

    Returns
    -------
    float
    """
    # A mean of n takes adds 1 / n to the variance of a new take, and the held-out model had n - 1 takes.
    expected = [trial.distance * (1 - 1 / trial.take_count**2) for trial in trials if trial.take_count > 1]
    return float(np.median(expected)) if expected else _SINGLE_TAKE_DISTANCE * dimension_count


def diagnose_training_data(
    trials: Sequence[HeldOutTrial], words: Sequence[str], typical_distance: float
) -> list[str]:
    """Report mislabelled takes, outliers and confusable word pairs.

    Parameters
    ----------
    trials : sequence of HeldOutTrial
    words : sequence of str
    typical_distance : float
        The result of `estimate_typical_distance`.

    Returns
    -------
    list of str
        Notes for the user.
    """
    notes, outlier_sources, mislabelled_words = [], defaultdict(list), set()
    confusions: dict[tuple[int, int], float] = defaultdict(float)
    competitors = [_find_best_competitor(trial, typical_distance) for trial in trials]
    max_confidences: dict[int, float] = defaultdict(float)
    for trial, (_, confidence, _) in zip(trials, competitors, strict=True):
        max_confidences[trial.word] = max(max_confidences[trial.word], confidence)
    for trial, (competitor, confidence, log_odds) in zip(trials, competitors, strict=True):
        distance_ratio = trial.distance / typical_distance
        pair = min(trial.word, competitor), max(trial.word, competitor)
        if trial.take_count == 1:
            confusions[pair] += confidence if confidence >= _MIN_SINGLE_TAKE_CONFUSION_CONFIDENCE else 0
        elif (
            confidence >= _MIN_MISLABEL_CONFIDENCE
            and log_odds >= (_MIN_MISLABEL_LOG_ODDS if trial.take_count > 2 else _MIN_TWO_TAKE_LOG_ODDS)
            and distance_ratio >= _MIN_MISLABEL_DISTANCE_RATIO
            # Of two takes, the correct one is scored against a model of the mislabelled one, and also fails.
            and (trial.take_count > 2 or confidence == max_confidences[trial.word])
        ):
            mislabelled_words.add(trial.word)
            notes.append(
                f"{trial.source}: looks mislabelled; "
                f"it is recognised as {words[competitor]!r}, not {words[trial.word]!r}"
            )
        elif distance_ratio > _OUTLIER_DISTANCE_RATIO:
            outlier_sources[trial.word].append(trial.source)
        else:
            confusions[pair] += confidence
    notes += [
        f"takes of {words[word]!r} differ widely; review or record again: {format_truncated_list(sources)}"
        for word, sources in outlier_sources.items()
        if word not in mislabelled_words
    ]
    take_counts = Counter(trial.word for trial in trials)
    rates = {
        (a, b): total / (take_counts[a] + take_counts[b])
        for (a, b), total in confusions.items()
        if not {a, b} & mislabelled_words
    }
    if pairs := sorted(
        (pair for pair in rates if rates[pair] >= _MIN_CONFUSION_RATE), key=lambda pair: -rates[pair]
    ):
        names = format_truncated_list([f"{words[a]!r} and {words[b]!r}" for a, b in pairs])
        notes.append(f"easily confused, so record them again or replace one word: {names}")
    return notes


def find_competitors(
    trials: Sequence[HeldOutTrial], words: Sequence[str], typical_distance: float
) -> dict[str, tuple[str, float]]:
    """Find the best word other than the label, for each take that could be held out.

    Parameters
    ----------
    trials, words, typical_distance
        As for `diagnose_training_data`.

    Returns
    -------
    dict of str to (str, float)
        By source: the word, and its log odds against the label.
    """
    competitors = {
        trial.source: _find_best_competitor(trial, typical_distance)
        for trial in trials
        if trial.take_count > 1
    }
    return {source: (words[word], log_odds) for source, (word, _, log_odds) in competitors.items()}


def _find_best_competitor(trial: HeldOutTrial, typical_distance: float) -> _Competitor:
    """Return the best word other than the label, or the label if the vocabulary has one word."""
    result, is_other = trial.search_result, np.arange(len(trial.search_result.values)) != trial.label_index
    if not is_other.any():
        return _Competitor(trial.word, 0.0, 0.0)
    values = np.where(is_other, result.values, LOG_ZERO)
    if trial.take_count == 1:
        distances = np.where(is_other, result.distances, result.mean_state_distance)
        result = result._replace(values=values, distances=distances)
    competitor = int(values.argmax())
    ratios = result.compute_score_ratios(competitor, len(values), typical_distance)
    log_odds = float(_COMPETITOR_WEIGHTS @ ratios + _COMPETITOR_BIAS)
    confidence = compute_word_probabilities(result.values, log_odds)[competitor]
    margin = result.values[competitor] - result.values[trial.label_index]
    return _Competitor(int(trial.searched_words[competitor]), float(confidence), float(margin))
