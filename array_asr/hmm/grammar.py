"""A word loop: the graph of any sequence of words, and the boundaries of the words on its best path."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from array_asr.core.types import Array
from array_asr.hmm.gaussians import GaussianMixtures
from array_asr.hmm.graph import LOG_ZERO, StateGraph
from array_asr.hmm.search import align_words
from array_asr.hmm.topology import SILENCE_INDEX

MAX_HISTORY_SIZE = 1 << 24
"""The frames x states that one search may hold for backtracking: 64 MB."""
_MIN_BLOCK_FRAME_COUNT = 400


@dataclass(frozen=True, eq=False)
class WordLoop:
    """Word graphs whose final states lead to all initial states through one junction state.

    The junction keeps the arc count linear in the word count. The search has no non-emitting states,
    so the junction emits one frame from the mean of all states: connected words need no silence between them.
    """

    graph: StateGraph
    """One "word" for the search. Its last state is the junction, whose emission follows the words' rows."""

    @classmethod
    def from_word_graphs(
        cls, graphs: Sequence[StateGraph], emission_count: int, insertion_penalty: float
    ) -> WordLoop:
        """Connect word graphs in a loop.

        Parameters
        ----------
        graphs : sequence of StateGraph
            One word each, with its optional leading and trailing silence.
        emission_count : int
            The number of rows of the words' `GaussianMixtures`.
        insertion_penalty : float
            Subtracted from the log probability of a path for each word after the first.

        Returns
        -------
        WordLoop
        """
        union = StateGraph.build_union([*graphs, StateGraph.from_arcs([emission_count], {}, {}, {})])
        junction = len(union.emission_indices) - 1
        initial = np.flatnonzero(union.entry_weights > LOG_ZERO / 2)
        final = np.flatnonzero(union.exit_weights > LOG_ZERO / 2)
        arcs = [(state, junction) for state in final] + [(junction, state) for state in initial]
        weights = union.exit_weights[final] - insertion_penalty, union.entry_weights[initial]
        return cls(
            replace(
                union,
                sparse_arcs=np.concatenate([union.sparse_arcs, np.array(arcs, np.uint32)]),
                sparse_arc_weights=np.concatenate([union.sparse_arc_weights, *weights], dtype=np.float32),
                word_offsets=np.zeros(1, int),
            )
        )

    def find_word_spans(self, gaussians: GaussianMixtures, terms: Array) -> list[slice]:
        """Find the frames of each word on the best path. Time is linear in the number of frames.

        Parameters
        ----------
        gaussians : GaussianMixtures
            The emissions of the words.
        terms : ndarray of shape (frames, 1, terms)
            The result of `gaussians.expand_features`.

        Returns
        -------
        list of slice
            In order. A span includes its word's false starts and pauses, but not the silence around it.
            Empty if no word fits in the frames.
        """
        gaussians = _append_mean_emission(gaussians)
        block_size = max(_MIN_BLOCK_FRAME_COUNT, MAX_HISTORY_SIZE // len(self.graph.emission_indices))
        # A block other than the last may end within a word.
        open_graph = replace(self.graph, exit_weights=np.zeros_like(self.graph.exit_weights))
        spans: list[slice] = []
        start, stop = 0, block_size
        while stop < len(terms):
            # The end of the block distorts the last two words, so the next block decodes them again.
            if complete := _decode_block(open_graph, gaussians, terms, slice(start, stop))[:-2]:
                spans += complete
                start = complete[-1].stop
            stop = max(start + block_size, stop + block_size // 2)
        return spans + _decode_block(self.graph, gaussians, terms, slice(start, len(terms)))


def _decode_block(graph: StateGraph, gaussians: GaussianMixtures, terms: Array, block: slice) -> list[slice]:
    """Return the spans of the words in a block of frames, as indices into `terms`."""
    (path,) = align_words(graph, gaussians, terms[block])
    if not path.is_feasible:
        return []
    is_junction = path.states == len(graph.emission_indices) - 1
    frames = np.flatnonzero((graph.emission_indices[path.states] != SILENCE_INDEX) & ~is_junction)
    words = np.split(block.start + frames, 1 + np.flatnonzero(np.diff(is_junction.cumsum()[frames])))
    return [slice(int(word[0]), int(word[-1]) + 1) for word in words if len(word)]


def _append_mean_emission(gaussians: GaussianMixtures) -> GaussianMixtures:
    """Append a row whose components all have the mean parameters of the rows' first components."""

    def append_mean(values: Array) -> Array:
        return np.concatenate([values, np.broadcast_to(values[:, 0].mean(axis=0), (1, *values.shape[1:]))])

    variances = gaussians.variances
    return replace(
        gaussians,
        means=append_mean(gaussians.means),
        variances=append_mean(variances) if len(variances) > 1 else variances,
        log_weights=append_mean(gaussians.log_weights),
    )
