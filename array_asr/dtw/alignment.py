"""Symmetric dynamic time warping (Sakoe and Chiba, 1978) with cosine distance and a weight for each frame.

A step pays the local distance times the weights of the frames that it advances over. Every path therefore
has the same total weight, and the slope is unconstrained, so any ratio of durations can be aligned.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array

_UNREACHABLE = 1e30
_MAX_MEDOID_CANDIDATE_COUNT = 8


class WeightedSequence(NamedTuple):
    """A non-empty sequence of embeddings."""

    frames: Array
    """(frames, dims) float32 unit vectors."""
    weights: Array
    """(frames,) positive float32 values."""


def normalize_rows(vectors: Array) -> Array:
    """Scale vectors to unit length. A zero vector stays zero.

    Parameters
    ----------
    vectors : ndarray, (count, dims)

    Returns
    -------
    ndarray, (count, dims)
    """
    return vectors / np.sqrt(np.vecdot(vectors, vectors)[:, None] + 1e-20)


def compute_dtw_distance(first: WeightedSequence, second: WeightedSequence) -> float:
    """Return the weighted mean cosine distance along the best path.

    Parameters
    ----------
    first, second : WeightedSequence

    Returns
    -------
    float
        From 0 for equal sequences to 2; 1 for orthogonal ones.
    """
    return compute_mean_path_cost(1 - first.frames @ second.frames.T, first.weights, second.weights)


def compute_mean_path_cost(distances: Array, row_weights: Array, column_weights: Array) -> float:
    """Return the weighted mean of the local distances along the best path.

    Parameters
    ----------
    distances : ndarray of float32, (rows, columns)
        The distance between each pair of frames.
    row_weights, column_weights : ndarray of float32, (rows,) and (columns,)

    Returns
    -------
    float
    """
    costs = _accumulate_costs(distances, row_weights, column_weights)
    return float(costs[-1, -1] / (row_weights.sum() + column_weights.sum()))


def compute_suffix_costs(distances: Array, row_weights: Array, column_weights: Array) -> Array:
    """Return the least total cost of aligning all columns with the rows from each index onward.

    The search runs backward in time, so a step pays the distance of its earlier cell.

    Parameters
    ----------
    distances : ndarray of float32, (rows, columns)
    row_weights, column_weights : ndarray of float32, (rows,) and (columns,)

    Returns
    -------
    ndarray of float32, (rows,)
    """
    reversed_inputs = (np.flip(values).copy() for values in (distances, row_weights, column_weights))
    return _accumulate_costs(*reversed_inputs)[:0:-1, -1]


def align_sequences(first: WeightedSequence, second: WeightedSequence) -> tuple[Array, Array]:
    """Find the best path.

    Parameters
    ----------
    first, second : WeightedSequence

    Returns
    -------
    first_indices, second_indices : ndarray of int, (steps,)
        The pairs of aligned frames, in order. Every frame occurs.
    """
    distances = 1 - first.frames @ second.frames.T
    costs = _accumulate_costs(distances, first.weights, second.weights)
    path = np.zeros((2, sum(distances.shape) - 1), np.int64)
    start = _backtrack_path(costs, distances, first.weights, second.weights, path)
    return path[0, start:], path[1, start:]


def average_sequences(sequences: Sequence[WeightedSequence]) -> WeightedSequence:
    """Average sequences after aligning each to their medoid.

    Parameters
    ----------
    sequences : sequence of WeightedSequence

    Returns
    -------
    WeightedSequence
        With the medoid's length. Of two sequences, the shorter is the medoid.
    """
    sequences = sorted(sequences, key=lambda sequence: len(sequence.frames))
    medoid = sequences[0]
    if len(sequences) > 2:
        candidates = sequences[:: 1 + len(sequences) // _MAX_MEDOID_CANDIDATE_COUNT]
        medoid = min(
            candidates, key=lambda one: sum(compute_dtw_distance(one, other) for other in candidates)
        )
    frames, weights = np.zeros_like(medoid.frames), np.zeros_like(medoid.weights)
    for sequence in sequences:
        projection = np.zeros((len(medoid.frames), len(sequence.frames)), np.float32)
        projection[align_sequences(medoid, sequence)] = 1
        projection /= projection.sum(axis=1, keepdims=True)
        frames += projection @ sequence.frames
        weights += projection @ sequence.weights
    return WeightedSequence(normalize_rows(frames), weights / len(sequences))


def _accumulate_costs(distances: Array, row_weights: Array, column_weights: Array) -> Array:
    """Return the least cost of aligning each pair of prefixes, indexed by their lengths."""
    costs = np.full((len(row_weights) + 1, len(column_weights) + 1), _UNREACHABLE, np.float32)
    costs[0, 0] = 0
    _fill_costs(distances, row_weights, column_weights, costs)
    return costs


@jit_kernel
def _fill_costs(distances: Array, row_weights: Array, column_weights: Array, costs: Array) -> None:
    """Fill `costs` from its first row and column."""
    row_count, column_count = distances.shape
    for row in range(row_count):
        for column in range(column_count):
            distance = distances[row, column]
            vertical, horizontal = row_weights[row] * distance, column_weights[column] * distance
            from_above = min(costs[row, column] + vertical + horizontal, costs[row, column + 1] + vertical)
            costs[row + 1, column + 1] = min(from_above, costs[row + 1, column] + horizontal)


@jit_kernel
def _backtrack_path(
    costs: Array, distances: Array, row_weights: Array, column_weights: Array, path: Array
) -> int:
    """Write the rows and columns of the best path to the end of the zeroed `path`. Return its first step."""
    row, column = len(row_weights) - 1, len(column_weights) - 1
    step = row + column
    while row or column:
        path[0, step], path[1, step] = row, column
        distance = distances[row, column]
        vertical = costs[row, column + 1] + row_weights[row] * distance
        horizontal = costs[row + 1, column] + column_weights[column] * distance
        diagonal = costs[row, column] + (row_weights[row] + column_weights[column]) * distance
        if row and column and diagonal <= min(vertical, horizontal):
            row, column = row - 1, column - 1
        elif row and (not column or vertical <= horizontal):
            row -= 1
        else:
            column -= 1
        step -= 1
    return step
