import numpy as np
import pytest

from array_asr.dtw.alignment import (
    WeightedSequence,
    align_sequences,
    average_sequences,
    compute_dtw_distance,
    normalize_rows,
)
from array_asr.dtw.false_starts import remove_false_starts


def sample_sequence(rng, length):
    frames = normalize_rows(rng.normal(size=(length, 6)).astype(np.float32))
    return WeightedSequence(frames, rng.uniform(0.1, 1, length).astype(np.float32))


def spell_sequence(text):
    """One orthogonal unit vector for each letter; "_" is a pause."""
    codes = np.array([ord(character) - ord("_") for character in text])
    return WeightedSequence(np.eye(28, dtype=np.float32)[codes], np.where(codes, 1, 0.1).astype(np.float32))


def enumerate_paths(row, column):
    if (row, column) == (0, 0):
        yield [(0, 0)]
    elif min(row, column) >= 0:
        for previous in ((row - 1, column - 1), (row - 1, column), (row, column - 1)):
            yield from ([*path, (row, column)] for path in enumerate_paths(*previous))


def compute_path_distance(first, second, path):
    total = 0.0
    for (row, column), (previous_row, previous_column) in zip(path, [(-1, -1), *path], strict=False):
        weight = (row - previous_row) * first.weights[row] + (column - previous_column) * second.weights[
            column
        ]
        total += weight * (1 - first.frames[row] @ second.frames[column])
    return total / (first.weights.sum() + second.weights.sum())


@pytest.mark.parametrize("lengths", [(1, 1), (1, 4), (5, 1), (4, 5), (6, 3)])
def test_distance_and_path_match_exhaustive_search(rng, lengths):
    first, second = (sample_sequence(rng, length) for length in lengths)
    paths = list(enumerate_paths(lengths[0] - 1, lengths[1] - 1))
    distances = [compute_path_distance(first, second, path) for path in paths]
    assert compute_dtw_distance(first, second) == pytest.approx(min(distances), abs=1e-5)
    assert compute_dtw_distance(second, first) == pytest.approx(min(distances), abs=1e-5)
    assert list(zip(*align_sequences(first, second), strict=True)) == paths[np.argmin(distances)]


def test_average_of_time_warped_copies_is_the_original(rng):
    original = sample_sequence(rng, 8)
    repeats = rng.integers(1, 4, 8)
    warped = WeightedSequence(*(np.repeat(part, repeats, axis=0) for part in original))
    average = average_sequences([warped, original])
    np.testing.assert_allclose(average.frames, original.frames, atol=1e-6)
    np.testing.assert_allclose(average.weights, original.weights, atol=1e-6)


def test_short_outlier_is_not_the_medoid():
    average = average_sequences([spell_sequence(text) for text in ("z", "abcd", "abcd")])
    np.testing.assert_array_equal(average.frames.argmax(axis=1), spell_sequence("abcd").frames.argmax(axis=1))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("abc____abcdefg", "____abcdefg"),
        ("ab____abc____abcdefg__", "____abcdefg__"),
        ("__xyz____abcdefg", "__xyz____abcdefg"),
        ("abc_abcdefg", "abc_abcdefg"),
        ("abcdefg____ab", "abcdefg____ab"),
        ("____", "____"),
    ],
)
def test_only_repeated_onsets_are_removed(text, expected):
    np.testing.assert_array_equal(
        remove_false_starts(spell_sequence(text)).frames, spell_sequence(expected).frames
    )
