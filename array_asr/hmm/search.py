"""The Viterbi search over states and warps (Saz, equation 5).

A plain HMM is the one-warp case, VTLN forbids changes of warp, and MATE allows them.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array
from array_asr.hmm.gaussians import GaussianMixtures
from array_asr.hmm.graph import BANDED_ARC_COUNT, LOG_ZERO, StateGraph

_BLOCK_ELEMENT_COUNT = 1 << 17  # log-likelihoods per block, chosen to fit the CPU cache
_VECTOR_LENGTH = 8  # float32 values
_NO_HISTORY = np.zeros((0, 1, 1), np.float32)


class RowOperations(NamedTuple):
    """Each operation sets one row of a matrix to the maximum of three rows, each plus a weight."""

    rows: Array
    """(operations, 4) the target and the three sources. The input is the first row of each warp."""
    weights: Array
    """(operations, 3)"""
    output_offset: int
    """The index of the first warp's row in the output."""


@dataclass(frozen=True, eq=False)
class WarpChain:
    """Log weights for the sequence of warps. Warp n is frequency warp n // K with time scale n % K.

    Equation 4 is factorised: state transition x frequency transition x time-scale transition.
    """

    entry_weights: Array
    """(F * K,)"""
    frequency_transitions: Array
    """(F, F), from row to column."""
    time_transitions: Array
    """(K, K)"""

    @cached_property
    def predecessors(self) -> tuple[Array, Array]:
        """The (warps, arcs) warps from which each warp is reached, and the weights of those arcs."""
        weights = self.frequency_transitions[:, None, :, None] + self.time_transitions[:, None, :]
        weights = weights.reshape(len(self.entry_weights), -1).T
        arc_count = (weights > LOG_ZERO / 2).sum(axis=1).max()
        sources = np.argsort(weights < LOG_ZERO / 2, axis=1, kind="stable")[:, :arc_count]
        return sources.copy(), np.take_along_axis(weights, sources, axis=1).astype(np.float32, order="C")

    @cached_property
    def row_operations(self) -> RowOperations:
        """The transitions along each axis in turn, as operations on the rows of a score matrix."""
        warp_count, scale_count = len(self.entry_weights), len(self.time_transitions)
        rows, weights, offset = [], [], 0
        for matrix, stride in ((self.frequency_transitions, scale_count), (self.time_transitions, 1)):
            if np.array_equal(
                np.maximum(matrix, LOG_ZERO / 2), np.where(np.eye(len(matrix)), 0, LOG_ZERO / 2)
            ):
                continue
            for warp in range(offset, offset + warp_count):
                index, target = warp % warp_count // stride % len(matrix), warp + warp_count
                sources = np.flatnonzero(matrix[:, index] > LOG_ZERO / 2).tolist() or [index]
                arcs = [(warp + (source - index) * stride, matrix[source, index]) for source in sources]
                while arcs:
                    operands, arcs = (arcs * 3)[:3], arcs[3:] and [(target, 0), *arcs[3:]]
                    rows.append([target, *(row for row, _ in operands)])
                    weights.append([weight for _, weight in operands])
            offset += warp_count
        return RowOperations(
            np.array(rows, np.uint32).reshape(-1, 4), np.array(weights, np.float32).reshape(-1, 3), offset
        )


@cache
def build_constant_warp_chain(warp_count: int) -> WarpChain:
    """Build a chain in which any warp may be chosen, but never changes.

    Parameters
    ----------
    warp_count : int

    Returns
    -------
    WarpChain
    """
    identity = np.where(np.eye(warp_count), 0, LOG_ZERO).astype(np.float32)
    return WarpChain(np.zeros(warp_count, np.float32), identity, np.zeros((1, 1), np.float32))


SINGLE_WARP_CHAIN = build_constant_warp_chain(1)


class Alignment(NamedTuple):
    """The best path through one word: its log probability, and the state and warp index of each frame."""

    score: float
    states: Array
    warps: Array

    @property
    def is_feasible(self) -> bool:
        """Whether there are enough frames to reach a final state of the word."""
        return self.score > LOG_ZERO / 2


def compute_word_scores(
    graph: StateGraph, gaussians: GaussianMixtures, terms: Array, chain: WarpChain = SINGLE_WARP_CHAIN
) -> Array:
    """Compute the log probability of the best path through each word.

    Parameters
    ----------
    graph : StateGraph
    gaussians : GaussianMixtures
    terms : ndarray of shape (frames, warps, terms)
        The result of `GaussianMixtures.expand_features`.
    chain : WarpChain

    Returns
    -------
    ndarray of shape (words,)
    """
    scores = _run_forward_pass(graph, gaussians, terms, chain, _NO_HISTORY).max(axis=0)
    return np.maximum.reduceat(scores + graph.exit_weights, graph.word_offsets)


def align_words(
    graph: StateGraph, gaussians: GaussianMixtures, terms: Array, chain: WarpChain = SINGLE_WARP_CHAIN
) -> list[Alignment]:
    """Find the best path through each word. Memory is proportional to frames x warps x states.

    Parameters
    ----------
    graph : StateGraph
    gaussians : GaussianMixtures
    terms : ndarray of shape (frames, warps, terms)
        The result of `GaussianMixtures.expand_features`.
    chain : WarpChain

    Returns
    -------
    list of Alignment
    """
    history = np.empty((*terms.shape[:2], len(graph.emission_indices)), np.float32)
    final_scores = _run_forward_pass(graph, gaussians, terms, chain, history) + graph.exit_weights
    paths, scores = np.empty((len(graph.word_offsets), 2, len(terms)), np.int64), []
    for path, (start, stop) in zip(paths, pairwise([*graph.word_offsets.tolist(), None]), strict=True):
        word_scores = final_scores[:, start:stop]
        warp, state = divmod(int(word_scores.argmax()), word_scores.shape[1])
        path[0, -1], path[1, -1] = start + state, warp
        scores.append(float(word_scores[warp, state]))
    links = np.empty(len(graph.emission_indices) + len(graph.sparse_arcs), np.int64)
    arcs = graph.banded_arc_weights, graph.sparse_arcs, graph.sparse_arc_weights
    _backtrack_paths(history, *arcs, *chain.predecessors, links, paths)
    return [Alignment(score, path[0], path[1]) for score, path in zip(scores, paths, strict=True)]


def _run_forward_pass(
    graph: StateGraph, gaussians: GaussianMixtures, terms: Array, chain: WarpChain, history: Array
) -> Array:
    """Return the (warps, states) scores at the last frame, and fill `history` unless it is empty."""
    rows, emission_indices = graph.unique_emissions
    selected_rows = slice(None) if len(rows) == len(gaussians.means) else rows
    warp_count, state_count, operations = terms.shape[1], len(emission_indices), chain.row_operations
    # Rows of whole vectors need no scalar loop. Two columns precede the first state of `scores`.
    width = -(-state_count // _VECTOR_LENGTH) * _VECTOR_LENGTH
    scores, weights = np.zeros((warp_count, 2 + width), np.float32), np.zeros((3, width), np.float32)
    weights[:, :state_count] = graph.banded_arc_weights
    steps = np.empty((operations.output_offset + warp_count, width), np.float32)
    np.add(chain.entry_weights[:, None], graph.entry_weights, out=steps[-warp_count:, :state_count])
    block_size = max(4, _BLOCK_ELEMENT_COUNT // (warp_count * len(rows) * gaussians.means.shape[1]))
    for start in range(0, len(terms), block_size):
        frames = slice(start, start + block_size)
        log_likelihoods = gaussians.compute_log_likelihoods(terms[frames], selected_rows)
        _advance_scores(
            scores, steps, start == 0, log_likelihoods, emission_indices, weights, graph.sparse_arcs,
            graph.sparse_arc_weights, operations.rows, operations.weights, history[frames],
        )  # fmt: skip
    return scores[:, 2 : 2 + state_count]


@jit_kernel
def _advance_scores(
    scores: Array,
    steps: Array,
    is_first_block: bool,
    log_likelihoods: Array,
    emission_indices: Array,
    banded_weights: Array,
    sparse_arcs: Array,
    sparse_weights: Array,
    operation_rows: Array,
    operation_weights: Array,
    history: Array,
) -> None:
    """Advance `scores` through a block of frames. The last rows of `steps` hold the incoming scores."""
    warp_count, width = len(scores), np.uint64(steps.shape[1])
    one, two = np.uint64(1), np.uint64(2)  # unsigned indices let the loops vectorise
    for frame in range(len(log_likelihoods)):
        if frame > 0 or not is_first_block:
            for warp in range(warp_count):
                for s in range(width):
                    loop_score = scores[warp, s + two] + banded_weights[0, s]
                    next_score = scores[warp, s + one] + banded_weights[1, s]
                    skip_score = scores[warp, s] + banded_weights[2, s]
                    steps[warp, s] = max(max(loop_score, next_score), skip_score)
            # Warp 0 has its own loop, so that a search of one warp has no inner loop for each arc.
            for arc in range(len(sparse_arcs)):
                source, target, weight = sparse_arcs[arc, 0] + two, sparse_arcs[arc, 1], sparse_weights[arc]
                steps[0, target] = max(steps[0, target], scores[0, source] + weight)
            for arc in range(len(sparse_arcs) if warp_count > 1 else 0):
                source, target, weight = sparse_arcs[arc, 0] + two, sparse_arcs[arc, 1], sparse_weights[arc]
                for w in range(one, np.uint64(warp_count)):
                    steps[w, target] = max(steps[w, target], scores[w, source] + weight)
            for n in range(len(operation_rows)):
                row, a, b, c = (
                    operation_rows[n, 0], operation_rows[n, 1], operation_rows[n, 2], operation_rows[n, 3]
                )  # fmt: skip
                x, y, z = operation_weights[n, 0], operation_weights[n, 1], operation_weights[n, 2]
                for s in range(width):
                    steps[row, s] = max(max(steps[a, s] + x, steps[b, s] + y), steps[c, s] + z)
        for warp in range(warp_count):
            incoming = np.uint64(len(steps) - warp_count + warp)
            for s in range(np.uint64(len(emission_indices))):
                scores[warp, s + two] = steps[incoming, s] + log_likelihoods[frame, warp, emission_indices[s]]
            if len(history):
                for s in range(np.uint64(len(emission_indices))):
                    history[frame, warp, s] = scores[warp, s + two]


@jit_kernel
def _backtrack_paths(
    history: Array,
    banded_weights: Array,
    sparse_arcs: Array,
    sparse_weights: Array,
    source_warps: Array,
    warp_weights: Array,
    links: Array,
    paths: Array,
) -> None:
    """Fill `paths` (words, state and warp, frames) from their last frame, by recomputing each step."""
    # `links` is a linked list of the arcs into each state, in which -1, -2 and -3 denote the banded arcs.
    state_count = history.shape[2]
    for state in range(state_count):
        links[state] = -1
    for arc in range(len(sparse_arcs)):
        links[state_count + arc], links[sparse_arcs[arc, 1]] = links[sparse_arcs[arc, 1]], arc
    for word in range(len(paths)):
        for frame in range(paths.shape[2] - 1, 0, -1):
            best_state = state = paths[word, 0, frame]
            best_warp = warp = paths[word, 1, frame]
            best_score, arc = 10 * LOG_ZERO, links[state]
            while arc >= -BANDED_ARC_COUNT:
                if arc < 0:
                    source, weight, arc = state + arc + 1, banded_weights[-arc - 1, state], arc - 1
                else:
                    source, weight = np.int64(sparse_arcs[arc, 0]), sparse_weights[arc]
                    arc = links[state_count + arc]
                for n in range(source_warps.shape[1] if weight > LOG_ZERO / 2 else 0):
                    score = history[frame - 1, source_warps[warp, n], source] + weight + warp_weights[warp, n]
                    if score > best_score:
                        best_score, best_state, best_warp = score, source, source_warps[warp, n]
            paths[word, 0, frame - 1], paths[word, 1, frame - 1] = best_state, best_warp
