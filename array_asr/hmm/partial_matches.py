"""Costs of explaining a stream as part of a word or as two words, the alternatives to one whole word."""

from typing import NamedTuple

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array
from array_asr.hmm.topology import SILENCE_INDEX

_INFEASIBLE_COST = 1e30
_MIN_PART_FRACTION, _MAX_PART_FRACTION = 0.35, 0.7  # of a word's states


class AlternativeCosts(NamedTuple):
    """The least total cost of each hypothesis over all words, with optional silence around each word."""

    prefix: float
    """Only the first part of a word was said."""
    suffix: float
    """Only the last part of a word was said."""
    first_word: float
    """The cost of the frames before `boundary` in the best sequence of two words."""
    second_word: float
    boundary: int


def compute_alternative_costs(costs: Array, word_boundaries: Array) -> AlternativeCosts:
    """Search left-to-right word models, without skips or transition costs, forward and backward in time.

    Parameters
    ----------
    costs : ndarray of shape (frames, emissions), float32
        The cost of each frame in each state. Column 0 is silence.
    word_boundaries : ndarray of shape (words + 1,), int
        Word n has the columns from `word_boundaries[n]` up to `word_boundaries[n + 1]`.

    Returns
    -------
    AlternativeCosts
        A hypothesis that needs more frames than there are has a cost of at least 1e30.
    """
    costs = np.ascontiguousarray(costs, np.float32)
    forward, prefix = _search_direction(costs, word_boundaries, 1)
    backward, suffix = _search_direction(costs, word_boundaries, -1)
    boundary = int((forward + backward[::-1]).argmin())
    return AlternativeCosts(
        prefix, suffix, float(forward[boundary]), float(backward[-1 - boundary]), boundary
    )


def _search_direction(costs: Array, boundaries: Array, direction: int) -> tuple[Array, float]:
    """Return the cost of a whole word in the first n frames for each n, and that of a part in all."""
    buffers = np.full((3, boundaries[-1] + 1), _INFEASIBLE_COST, np.float32)
    whole = np.full(len(costs) + 1, _INFEASIBLE_COST)
    return whole, _search_words(costs, boundaries, direction, buffers, whole)


@jit_kernel
def _search_words(costs: Array, boundaries: Array, direction: int, buffers: Array, whole: Array) -> float:
    """Fill `whole`, and return the least cost of a part. A `direction` of -1 reverses frames and states."""
    # Rows 0 and 1 of `buffers` alternate as the states' costs. Row 2 has those of paths that ended earlier.
    first_state, state_count = np.uint64(boundaries[0]), np.uint64(boundaries[-1] - boundaries[0])
    first_source, leading = np.uint64(boundaries[0] - direction), 0.0
    for step in range(len(costs)):
        frame = np.uint64(step if direction > 0 else len(costs) - 1 - step)
        old, new, silence = np.uint64(step & 1), np.uint64(~step & 1), costs[frame, SILENCE_INDEX]
        for n in range(state_count):
            incoming = min(buffers[old, first_state + n], buffers[old, first_source + n])
            buffers[new, first_state + n] = costs[frame, first_state + n] + incoming
        best = whole[step] + silence
        for word in range(len(boundaries) - 1):
            entry, final = np.uint64(boundaries[word]), np.uint64(boundaries[word + 1] - 1)
            entry, final = (entry, final) if direction > 0 else (final, entry)
            buffers[new, entry] = costs[frame, entry] + min(buffers[old, entry], np.float32(leading))
            best = min(best, np.float64(buffers[new, final]))
        for n in range(first_state, first_state + state_count):
            buffers[2, n] = min(buffers[2, n] + silence, buffers[new, n])
        whole[step + 1], leading = best, leading + silence
    part = _INFEASIBLE_COST
    for word in range(len(boundaries) - 1):
        length = boundaries[word + 1] - boundaries[word]
        origin = boundaries[word] if direction > 0 else boundaries[word + 1] - 1
        for offset in range(int(_MIN_PART_FRACTION * length), int(_MAX_PART_FRACTION * length)):
            part = min(part, np.float64(buffers[2, origin + direction * offset]))
    return part
