"""State graphs. The graph of a vocabulary is the disjoint union of its word graphs, searched in one pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from array_asr.core.types import Array

LOG_ZERO = -1e30
"""The log of zero. It is finite because the kernels use fast math."""

BANDED_ARC_COUNT = 3


def compute_log_weights(probabilities: Array) -> Array:
    """Take the logarithm of probabilities, with `LOG_ZERO` for zero.

    Parameters
    ----------
    probabilities : ndarray of any shape

    Returns
    -------
    ndarray of the same shape, float64
    """
    return np.log(probabilities, where=probabilities > 0, out=np.full(probabilities.shape, LOG_ZERO))


@dataclass(frozen=True, eq=False)
class StateGraph:
    """The states and arcs of one or more words. All weights are float32 log probabilities."""

    emission_indices: Array
    """(states,) the row of the `GaussianMixtures` that each state emits."""
    banded_arc_weights: Array
    """(3, states) arcs into state s from s, s - 1 and s - 2, over which the search is vectorised."""
    sparse_arcs: Array
    """(arcs, 2) source and target of every other arc."""
    sparse_arc_weights: Array
    entry_weights: Array
    exit_weights: Array
    word_offsets: Array
    """(words,) index of the first state of each word."""

    @classmethod
    def from_arcs(
        cls,
        emission_indices: Sequence[int] | Array,
        arcs: Mapping[tuple[int, int], float],
        entry: Mapping[int, float],
        exit: Mapping[int, float],
    ) -> StateGraph:
        """Build the graph of one word.

        Parameters
        ----------
        emission_indices : sequence of int
            The emission index of each state.
        arcs : mapping of (int, int) to float
            Log weights by source and target state.
        entry : mapping of int to float
            Log weights of the initial states.
        exit : mapping of int to float
            Log weights of the final states.

        Returns
        -------
        StateGraph
        """
        banded = np.full((BANDED_ARC_COUNT, len(emission_indices)), LOG_ZERO, np.float32)
        sparse = {}
        for (source, target), weight in arcs.items():
            if 0 <= target - source < BANDED_ARC_COUNT:
                banded[target - source, target] = weight
            else:
                sparse[source, target] = weight
        entry_weights, exit_weights = np.full((2, len(emission_indices)), LOG_ZERO, np.float32)
        entry_weights[list(entry)], exit_weights[list(exit)] = list(entry.values()), list(exit.values())
        return cls(
            np.array(emission_indices, np.uint32),
            banded,
            np.array(list(sparse), np.uint32).reshape(-1, 2),
            np.array(list(sparse.values()), np.float32),
            entry_weights,
            exit_weights,
            np.zeros(1, int),
        )

    @classmethod
    def build_union(cls, graphs: Sequence[StateGraph], rows: Array | None = None) -> StateGraph:
        """Build the disjoint union of word graphs.

        Parameters
        ----------
        graphs : sequence of StateGraph
            One word each.
        rows : ndarray of int, optional
            Ascending. Each emission index is replaced by its index in `rows`.

        Returns
        -------
        StateGraph
        """
        offsets = list(accumulate((len(graph.emission_indices) for graph in graphs[:-1]), initial=0))
        emission_indices = np.concatenate([graph.emission_indices for graph in graphs])
        return cls(
            emission_indices if rows is None else rows.searchsorted(emission_indices).astype(np.uint32),
            np.concatenate([graph.banded_arc_weights for graph in graphs], axis=1),
            np.concatenate(
                [graph.sparse_arcs + offset for graph, offset in zip(graphs, offsets, strict=True)]
            ),
            np.concatenate([graph.sparse_arc_weights for graph in graphs]),
            np.concatenate([graph.entry_weights for graph in graphs]),
            np.concatenate([graph.exit_weights for graph in graphs]),
            np.array(offsets),
        )

    @cached_property
    def unique_emissions(self) -> tuple[Array, Array]:
        """The sorted distinct emission indices, and each state's index into them."""
        (rows,) = np.bincount(self.emission_indices).nonzero()
        if len(rows) == rows[-1] + 1:
            return rows, self.emission_indices
        return rows, rows.searchsorted(self.emission_indices).astype(np.uint32)
