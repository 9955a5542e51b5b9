import numpy as np
import pytest

from array_asr.dtw.alignment import WeightedSequence
from array_asr.dtw.segment_distances import compute_segment_distances


def make_sequence(axes):
    return WeightedSequence(np.eye(8, dtype=np.float32)[axes], np.ones(len(axes), np.float32))


def test_mismatch_is_confined_to_its_segment_at_any_tempo():
    first, second = make_sequence([0, 1, 2, 3, 4, 5]), make_sequence(np.repeat([0, 1, 2, 3, 6, 7], 2))
    for distances in compute_segment_distances(first, second, 3):
        assert distances == pytest.approx([0, 0, 1])


def test_appended_frames_affect_only_their_own_sequence():
    first, second = compute_segment_distances(make_sequence([0, 1]), make_sequence([0, 1, 7]), 3)
    assert (first.tolist(), second.tolist()) == ([0, 0, 0], [0, 0, 1])
