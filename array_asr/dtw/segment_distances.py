"""Distances within parts of an alignment, which reveal a mismatch that the overall mean hides."""

import numpy as np

from array_asr.core.types import Array
from array_asr.dtw.alignment import WeightedSequence, align_sequences


def compute_segment_distances(
    first: WeightedSequence, second: WeightedSequence, segment_count: int
) -> tuple[Array, Array]:
    """Align two sequences, divide each into segments of equal weight, and average the distance in each.

    Parameters
    ----------
    first, second : WeightedSequence
    segment_count : int

    Returns
    -------
    first_distances, second_distances : ndarray, (segment_count,)
        The weighted mean cosine distance from a segment's frames to the nearest frame aligned with each.
    """
    paths = align_sequences(first, second)
    step_distances = 1 - np.vecdot(first.frames[paths[0]], second.frames[paths[1]])
    results = []
    for (_, weights), indices in zip((first, second), paths, strict=True):
        distances = np.minimum.reduceat(step_distances, indices.searchsorted(np.arange(len(weights))))
        edges, totals = (np.append(0, np.cumsum(values)) for values in (weights, weights * distances))
        boundaries = np.linspace(0, edges[-1], segment_count + 1)
        results.append(np.diff(np.interp(boundaries, edges, totals)) / np.diff(boundaries))
    return results[0], results[1]
