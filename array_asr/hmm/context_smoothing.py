"""State tying of smoothed estimates, which cover the contexts that the training data lack.

A small vocabulary has each phone in few contexts, so a tree that is grown on those alone assigns an unseen
context to an arbitrary leaf. Here every context is first estimated by kernel regression on the observed ones.
The trees then tie these estimates, which bounds the number of emissions.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from array_asr.core.types import Array
from array_asr.corpus.phones import is_vowel
from array_asr.hmm.estimation import sum_by_label
from array_asr.hmm.tying import (
    DecisionTree,
    Triphone,
    build_decision_trees,
    compute_allophone_distance,
)

# The decay of a triphone's weight with the distance of its left context, for each state. The right context
# has the reverse order.
_CONTEXT_DECAYS = np.array([9.0, 7.0, 4.0])
_PHONE_DECAY = 30.0
_PRIOR_FRACTION = 0.02
"""The weight of similar phones in a state's mean, relative to the median frame count of a state."""
_OBSERVED_PROBABILITY = 0.25
"""The probability that a phone occurs in one of its training contexts."""
_MAX_SHARED_CONTEXT_COUNT = 40  # per side; without a limit the time is cubic in the number of phones
_MIN_LEAF_PROBABILITY = 0.03
_MIN_SPLIT_GAIN = 0.05  # log-likelihood per frame


class TriphoneStatistics(NamedTuple):
    """The statistics of the three states of each observed triphone. A triphone may be repeated."""

    triphones: Sequence[Triphone]
    frame_counts: Array
    """(triphones, 3). Each triphone has a frame, and only the ratios matter."""
    sums: Array
    """(triphones, 3, dims)"""


class SmoothedContexts(NamedTuple):
    """One phone with every pair of left and right contexts."""

    triphones: list[Triphone]
    probabilities: Array
    """(triphones,) positive values that sum to 1."""
    means: Array
    """(triphones, 3, dims)"""


class _ContextSide(NamedTuple):
    """The distinct phones on one side of the observed triphones."""

    phones: list[str]
    indices: Array
    """(triphones,) indices into `phones`."""
    probabilities: Array
    distances: Array

    def select_triphones(self, members: Array) -> _ContextSide:
        """Keep the contexts of the triphones with the indices `members`, and the most frequent others."""
        frequent = np.argsort(-self.probabilities, kind="stable")[:_MAX_SHARED_CONTEXT_COUNT]
        kept = np.union1d(frequent, self.indices[members])
        return _ContextSide(
            [self.phones[index] for index in kept],
            kept.searchsorted(self.indices[members]),
            self.probabilities[kept] / self.probabilities[kept].sum(),
            self.distances[np.ix_(kept, kept)],
        )


def smooth_contexts(statistics: TriphoneStatistics, context_weight: float) -> Iterator[SmoothedContexts]:
    """Estimate the state means of each phone in each context.

    Parameters
    ----------
    statistics : TriphoneStatistics
    context_weight : float
        From 0 to 1. At 1 the means are the kernel estimates. At 0 they are averaged over all contexts of a
        vowel, and over the prevocalic and the other contexts of a consonant.

    Returns
    -------
    iterator of SmoothedContexts
        One for each phone, in sorted order. The contexts are its own, and the frequent ones of any phone.
    """
    lefts, centres, rights = zip(*statistics.triphones, strict=True)
    sides = _index_contexts(lefts), _index_contexts(rights)
    phones, phone_indices = np.unique(centres, return_inverse=True)
    prior_weights, prior_means = _estimate_phone_priors(phones.tolist(), phone_indices, statistics)
    for index, phone in enumerate(phones.tolist()):
        members = np.flatnonzero(phone_indices == index)
        left, right = (side.select_triphones(members) for side in sides)
        decays = _CONTEXT_DECAYS[:, None, None]
        left_kernels = np.exp(-decays * left.distances[:, left.indices])
        right_kernels = np.exp(-decays[::-1] * right.distances[:, right.indices])
        kernels = (left_kernels[:, :, None] * right_kernels[:, None]).reshape(len(decays), -1, len(members))
        weights = kernels @ statistics.frame_counts[members].T[..., None]
        means = (kernels @ statistics.sums[members].swapaxes(0, 1) / (weights + 1e-30)).swapaxes(0, 1)
        means += prior_weights[index, :, None] * (prior_means[index] - means)

        grid = (1 - _OBSERVED_PROBABILITY) * np.outer(left.probabilities, right.probabilities)
        np.add.at(grid, (left.indices, right.indices), _OBSERVED_PROBABILITY / len(members))
        is_prevocalic = np.tile(list(map(is_vowel, right.phones)), len(left.phones))
        probabilities, allophones = grid.ravel(), is_prevocalic & (not is_vowel(phone))
        for mask in (allophones == value for value in np.unique(allophones)):
            allophone_means = np.average(means[mask], axis=0, weights=probabilities[mask])
            means[mask] = allophone_means + context_weight * (means[mask] - allophone_means)
        contexts = [Triphone(before, phone, after) for before, after in product(left.phones, right.phones)]
        yield SmoothedContexts(contexts, probabilities, means)


def tie_contexts(
    contexts: SmoothedContexts, feature_count: int, first_emission_index: int
) -> tuple[Sequence[DecisionTree], Array, Array]:
    """Grow the trees of one phone, and average the means in each leaf.

    Parameters
    ----------
    contexts : SmoothedContexts
    feature_count : int
        The number of leading dimensions on which the trees are grown. They have unit variance in a state.
    first_emission_index : int

    Returns
    -------
    trees : sequence of DecisionTree
    state_indices : ndarray of shape (leaves,)
        The state of the phone that each leaf belongs to.
    means : ndarray of shape (leaves, dims - feature_count)
        The means of the remaining dimensions.
    """
    triphones, probabilities, means = contexts
    features, values = np.split(means, [feature_count], axis=2)
    moments = np.stack([np.ones_like(features), features, features**2 + 1], axis=2)
    tying = build_decision_trees(
        dict(zip(triphones, probabilities[:, None, None, None] * moments, strict=True)),
        first_emission_index,
        min_frame_count=_MIN_LEAF_PROBABILITY,
        min_gain=_MIN_SPLIT_GAIN,
    )
    leaves = np.array(list(map(tying.get_emission_indices, triphones))) - first_emission_index
    state_indices = np.empty(leaves.max() + 1, int)
    state_indices[leaves] = np.arange(leaves.shape[1])
    weights = np.repeat(probabilities, leaves.shape[1])
    sums = sum_by_label(
        leaves.ravel(), weights[:, None] * values.reshape(leaves.size, -1), len(state_indices)
    )
    return (
        tying.trees[triphones[0].phone],
        state_indices,
        sums / np.bincount(leaves.ravel(), weights)[:, None],
    )


def _index_contexts(neighbours: Sequence[str]) -> _ContextSide:
    """Return the distinct neighbours, with their relative frequencies and mutual distances."""
    phones, indices, counts = np.unique(neighbours, return_inverse=True, return_counts=True)
    return _ContextSide(phones.tolist(), indices, counts / counts.sum(), _compute_distances(phones.tolist()))


def _compute_distances(phones: list[str]) -> Array:
    """Return the matrix of distances between phones."""
    return np.array([[compute_allophone_distance(first, second) for second in phones] for first in phones])


def _estimate_phone_priors(
    phones: list[str], phone_indices: Array, statistics: TriphoneStatistics
) -> tuple[Array, Array]:
    """Return the (phones, 3) weights and (phones, 3, dims) means of priors from the most similar phones."""
    membership = np.equal.outer(np.arange(len(phones)), phone_indices).astype(float)
    frame_counts = membership @ statistics.frame_counts
    means = np.tensordot(membership, statistics.sums, 1) / np.maximum(frame_counts, 1e-30)[..., None]
    similarities = np.exp(-_PHONE_DECAY * _compute_distances(phones))
    np.fill_diagonal(similarities, 1e-25)  # a phone is its own prior only if there is no other
    weights = similarities[:, :, None] * (frame_counts > 0)
    prior_means = np.einsum("pqs,qsd->psd", weights, means) / (weights.sum(axis=1)[..., None] + 1e-40)
    prior_count = _PRIOR_FRACTION * np.median(frame_counts[frame_counts > 0])
    return prior_count / (prior_count + frame_counts), prior_means
