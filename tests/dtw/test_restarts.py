import numpy as np
import pytest

from array_asr.dtw.alignment import (
    WeightedSequence,
    compute_dtw_distance,
    compute_mean_path_cost,
    compute_suffix_costs,
)
from array_asr.dtw.restarts import match_with_restarts

PAUSE = 0


def make_sequence(axes):
    weights = np.where(np.equal(axes, PAUSE), 0.1, 1).astype(np.float32)
    return WeightedSequence(np.eye(9, dtype=np.float32)[axes], weights)


def test_suffix_costs_equal_separate_reversed_alignments(rng):
    distances, rows, columns = (rng.random(shape, np.float32) for shape in ((7, 5), 7, 5))
    expected = [
        compute_mean_path_cost(*(np.flip(part).copy() for part in (distances[start:], rows[start:], columns)))
        * (rows[start:].sum() + columns.sum())
        for start in range(7)
    ]
    np.testing.assert_allclose(compute_suffix_costs(distances, rows, columns), expected, rtol=1e-5)


def test_false_start_costs_almost_nothing():
    template, query = make_sequence([0, 1, 2, 3, 4, 5, 0]), make_sequence([0, 1, 2, 3, 0, 1, 2, 3, 4, 5, 0])
    distance, start, _ = match_with_restarts(query, template)
    assert start == 4 and distance < 0.1 * compute_dtw_distance(query, template)


def test_nearest_distances_ignore_frame_order():
    match = match_with_restarts(make_sequence([3, 7, 1, 8]), make_sequence([1, 2, 3]))
    np.testing.assert_array_equal(match.nearest_distances, [0, 1, 0, 1])


@pytest.mark.parametrize("axes", [[0, 7, 8, 0, 1, 2, 3, 4, 5, 0], [0, 1, 2, 1, 2, 3, 4, 5, 0]])
def test_other_word_and_repetition_without_pause_keep_their_distance(axes):
    template, query = make_sequence([0, 1, 2, 3, 4, 5, 0]), make_sequence(axes)
    expected = compute_dtw_distance(query, template)
    assert match_with_restarts(query, template).distance == pytest.approx(expected, rel=0.1)
