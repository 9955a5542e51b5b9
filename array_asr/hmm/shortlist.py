"""A first pass at a few fixed warps, which selects the candidates for the full MATE search."""

from collections.abc import Sequence

import numpy as np

from array_asr.core.errors import InputError
from array_asr.core.types import Array
from array_asr.hmm.gaussians import GaussianMixtures
from array_asr.hmm.graph import LOG_ZERO, StateGraph
from array_asr.hmm.search import (
    Alignment,
    WarpChain,
    align_words,
    build_constant_warp_chain,
    compute_word_scores,
)

_SAMPLED_FRAME_COUNT = 10
_WARP_BEAM = 3.0  # log-likelihood per frame


def score_with_frame_repetition(
    graph: StateGraph, gaussians: GaussianMixtures, terms: Array, chain: WarpChain
) -> tuple[Array, Array]:
    """Score each word, repeating the frames until at least one word has a feasible path.

    Parameters
    ----------
    graph : StateGraph
    gaussians : GaussianMixtures
    terms : ndarray of shape (frames, warps, terms)
        The result of `GaussianMixtures.expand_features`.
    chain : WarpChain

    Returns
    -------
    scores : ndarray of shape (words,)
        Log probabilities, at most 1000 per frame below the best.
    frames : ndarray of int
        Indices into `terms` of the frames that were searched.
    """
    frames = np.arange(len(terms))
    while True:
        scores = compute_word_scores(graph, gaussians, terms, chain)
        if (best_score := scores.max()) > LOG_ZERO / 2:
            return np.maximum(scores, best_score - 1e3 * len(frames)), frames
        frames, terms = _repeat_frames(graph, frames, terms)


def align_with_frame_repetition(
    graph: StateGraph, gaussians: GaussianMixtures, terms: Array, chain: WarpChain
) -> tuple[list[Alignment], Array]:
    """Align each word, repeating the frames until at least one word has a feasible path.

    Parameters
    ----------
    graph, gaussians, terms, chain
        As for `score_with_frame_repetition`.

    Returns
    -------
    alignments : list of Alignment
    frames : ndarray of int
        Indices into `terms` of the frames that were searched.
    """
    frames = np.arange(len(terms))
    while True:
        alignments = align_words(graph, gaussians, terms, chain)
        if any(alignment.is_feasible for alignment in alignments):
            return alignments, frames
        frames, terms = _repeat_frames(graph, frames, terms)


def _repeat_frames(graph: StateGraph, frames: Array, terms: Array) -> tuple[Array, Array]:
    """Repeat each frame index and its terms, or raise if that cannot make a path feasible."""
    # The shortest path through a word visits no state twice.
    if len(frames) > np.diff(graph.word_offsets, append=len(graph.emission_indices)).max():
        raise InputError(f"no word of the model has a feasible path of {len(frames)} frames")
    return np.repeat(frames, 2), np.repeat(terms, 2, axis=0)


def run_first_pass(graph: StateGraph, gaussians: GaussianMixtures, terms: Array) -> tuple[Array, Array]:
    """Score each word with a constant warp, after pruning the warps that match no state.

    Parameters
    ----------
    graph : StateGraph
    gaussians : GaussianMixtures
    terms : ndarray of shape (frames, warps, terms)
        The result of `GaussianMixtures.expand_features`.

    Returns
    -------
    scores, frames : ndarray
        As from `score_with_frame_repetition`.
    """
    terms = terms.take(select_constant_warps(gaussians, terms), axis=1)
    return score_with_frame_repetition(graph, gaussians, terms, build_constant_warp_chain(terms.shape[1]))


def select_constant_warps(gaussians: GaussianMixtures, terms: Array) -> Array:
    """Select the warps at which a sample of the frames is near some state.

    Parameters
    ----------
    gaussians : GaussianMixtures
    terms : ndarray of shape (frames, warps, terms)

    Returns
    -------
    ndarray of int
        Ascending warp indices, at least one.
    """
    if terms.shape[1] == 1:
        return np.zeros(1, int)
    sample = terms[:: max(1, len(terms) // _SAMPLED_FRAME_COUNT)]
    scores = gaussians.compute_log_likelihoods(sample).max(axis=2).sum(axis=0)
    # The negated comparison selects every warp if the scores are NaN, so the result is never empty.
    return np.logical_not(scores < scores.max() - _WARP_BEAM * len(sample)).nonzero()[0]


def select_top_candidates(scores: Array, max_count: int, beam: float = np.inf) -> Array:
    """Select the two best scores, and any others within a beam of the best.

    Parameters
    ----------
    scores : ndarray of shape (words,)
    max_count : int
    beam : float

    Returns
    -------
    ndarray of int
        At most `max_count` indices, in descending order of score.
    """
    order = (-scores).argsort(kind="stable")[:max_count]
    best_scores = scores[order].tolist()
    return order[: max(2, sum(score >= best_scores[0] - beam for score in best_scores))]


def merge_pass_scores(
    first_scores: Array, candidates: Array, second_scores: Array | Sequence[float]
) -> Array:
    """Replace the scores of the candidates, and shift the others to rank below them.

    Parameters
    ----------
    first_scores : ndarray of shape (words,)
    candidates : ndarray of shape (candidates,), int
    second_scores : ndarray of shape (candidates,)

    Returns
    -------
    ndarray of shape (words,)
        Differences among the words that are not candidates are preserved.
    """
    scores = first_scores + (min(second_scores) - first_scores[candidates].min())
    scores[candidates] = second_scores
    return scores
