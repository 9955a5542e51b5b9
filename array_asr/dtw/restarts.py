"""Dynamic time warping of a query in which the word may break off and begin again."""

from typing import NamedTuple

import numpy as np

from array_asr.core.types import Array
from array_asr.dtw.alignment import WeightedSequence, compute_suffix_costs

_FALSE_START_FRACTION = 0.6
_FALSE_START_PENALTY = 0.04
"""Added to each distance in a false start, because its frames are matched in any order."""


class RestartMatch(NamedTuple):
    """The best division of a query into false starts and a final attempt."""

    distance: float
    """At most `compute_dtw_distance` of the time-reversed sequences."""
    start: int
    """The index of the final attempt's first frame; 0 if there is no false start."""
    nearest_distances: Array
    """(frames,) the distance from each frame of the query to the nearest frame of the template."""


def match_with_restarts(query: WeightedSequence, template: WeightedSequence) -> RestartMatch:
    """Align a template with a suffix of a query, and each earlier frame with the template's first 60%.

    Parameters
    ----------
    query, template : WeightedSequence
        The final attempt can begin only at a pause, which is a frame of `query` with a weight below 1.

    Returns
    -------
    RestartMatch
    """
    distances = 1 - query.frames @ template.frames.T
    onset_distances = distances[:, : max(1, round(_FALSE_START_FRACTION * len(template.frames)))].min(axis=1)
    costs = compute_suffix_costs(distances, query.weights, template.weights)
    prefix_costs = np.cumsum(query.weights * (onset_distances + _FALSE_START_PENALTY))
    costs[1:] += np.where(query.weights[1:] < 1, prefix_costs[:-1], np.inf)
    start = int(costs.argmin())
    distance = float(costs[start] / (query.weights.sum() + template.weights.sum()))
    return RestartMatch(distance, start, distances.min(axis=1))
