import numpy as np
import pytest

from array_asr.recognizers.confidence import SearchResult, compute_first_pass_scores
from array_asr.recognizers.cross_validation import HeldOutTrial, diagnose_training_data

WORDS = ("up", "down", "left", "right")


def diagnose_takes_of_up(*takes):
    """Each take is its distances to the words, in units of the typical distance."""
    trials = []
    for index, distances in enumerate(map(np.array, takes)):
        result = SearchResult(compute_first_pass_scores(distances), distances, 4.0, np.arange(1), {})
        trials.append(HeldOutTrial(f"take{index}", np.arange(4), 0, len(takes), result))
    return [note for note in diagnose_training_data(trials, WORDS, 1.0) if "mislabelled" in note]


@pytest.mark.parametrize("distance", [1.5, 2.0, 4.0])
def test_take_that_matches_another_word_is_reported_without_being_an_outlier(distance):
    notes = diagnose_takes_of_up([1, 2, 3, 3], [1, 2, 3, 3], [distance, 1, 3, 3])
    assert notes == ["take2: looks mislabelled; it is recognised as 'down', not 'up'"]


def test_moderate_evidence_is_not_enough_against_model_of_one_take():
    assert diagnose_takes_of_up([1.5, 3, 3, 3], [1.5, 1, 3, 3]) == []


def test_only_more_confident_of_two_takes_is_reported():
    notes = diagnose_takes_of_up([2.5, 3, 1.4, 3], [2.5, 1, 3, 3])
    assert notes == ["take1: looks mislabelled; it is recognised as 'down', not 'up'"]


@pytest.mark.parametrize("distances", [[1.1, 0.7, 3, 3], [1.5, 1.4, 3, 3], [6, 4, 4, 4]])
def test_homophone_near_tie_and_unknown_sound_are_not_mislabelled(distances):
    assert diagnose_takes_of_up([1, 2, 3, 3], [1, 2, 3, 3], distances) == []
