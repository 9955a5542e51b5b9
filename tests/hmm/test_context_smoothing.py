import numpy as np
import pytest

from array_asr.hmm import context_smoothing
from array_asr.hmm.context_smoothing import TriphoneStatistics, smooth_contexts, tie_contexts
from array_asr.hmm.tying import WORD_BOUNDARY, StateTying, Triphone, compute_allophone_distance


def make_statistics(means, frame_counts=None):
    """Return two equal dimensions for each state, from a dict of "left phone right" to mean."""
    triphones = [Triphone(*(part.replace("#", WORD_BOUNDARY) for part in text.split())) for text in means]
    counts = np.repeat(np.array(frame_counts or [100] * len(means))[:, None], 3, axis=1)
    sums = np.repeat((counts * np.array(list(means.values()), float)[:, None])[..., None], 2, axis=2)
    return TriphoneStatistics(triphones, counts, sums)


def tie_phone(statistics, phone, context_weight):
    """Return a function from a triphone to the means of its leaves, and the trees."""
    (contexts,) = (
        item for item in smooth_contexts(statistics, context_weight) if item.triphones[0].phone == phone
    )
    trees, state_indices, means = tie_contexts(contexts, 1, 5)
    tying = StateTying({phone: trees})

    def get_means(left, right):
        leaves = np.array(tying.get_emission_indices(Triphone(left, phone, right))) - 5
        assert state_indices[leaves].tolist() == [0, 1, 2]
        return means[leaves, 0]

    return get_means, trees


def test_means_equal_literal_kernel_regression(rng):
    triphones = [Triphone("M", "AA", "T"), Triphone("S", "AA", "K"), Triphone(WORD_BOUNDARY, "AA", "N")]
    counts, sums = rng.integers(1, 50, (3, 3)), rng.normal(size=(3, 3, 4))
    (contexts,) = smooth_contexts(TriphoneStatistics(triphones, counts, sums), 1.0)
    assert len(contexts.triphones) == 9
    assert contexts.probabilities.sum() == pytest.approx(1)
    decays, state_counts = context_smoothing._CONTEXT_DECAYS, counts.sum(axis=0)
    prior_count = context_smoothing._PRIOR_FRACTION * np.median(state_counts)
    for target, means in zip(contexts.triphones, contexts.means, strict=True):
        for state in range(3):
            left = np.array([compute_allophone_distance(target.left, other.left) for other in triphones])
            right = np.array([compute_allophone_distance(target.right, other.right) for other in triphones])
            weights = np.exp(-decays[state] * left - decays[2 - state] * right)
            estimate = weights @ sums[:, state] / (weights @ counts[:, state])
            prior = sums[:, state].sum(axis=0) / state_counts[state]
            expected = np.average([estimate, prior], axis=0, weights=[state_counts[state], prior_count])
            np.testing.assert_allclose(means[state], expected)


def test_unseen_context_is_tied_to_the_most_similar_one():
    statistics = make_statistics({"M AA T": 4, "S AA T": 0, "N IY T": 0, "Z IY T": 0})
    get_means, _ = tie_phone(statistics, "AA", 1.0)
    assert get_means("N", "T")[0] > 3
    assert get_means("Z", "T")[0] < 1


def test_zero_context_weight_separates_only_prevocalic_consonants():
    statistics = make_statistics(
        {"# L IY": 4, "S L AA": 6, "EH L #": 0, "EH L P": -2, "L IY #": 1, "P IY S": 7}
    )
    _, consonant_trees = tie_phone(statistics, "L", 0.0)
    assert consonant_trees == [["right", "vowel", leaf, leaf + 1] for leaf in (5, 7, 9)]
    assert tie_phone(statistics, "IY", 0.0)[1] == [5, 6, 7]


def test_rare_phone_is_drawn_toward_the_most_similar_phone():
    statistics = make_statistics({"# AO T": 0, "# AA T": 1, "# S T": -50}, [1, 10_000, 10_000])
    assert tie_phone(statistics, "AO", 0.0)[0]("", "T") == pytest.approx(1, abs=0.02)
    assert tie_phone(statistics, "AA", 0.0)[0]("", "T") == pytest.approx(1, abs=0.03)


def test_large_inventory_limits_the_contexts_of_each_phone():
    statistics = make_statistics({f"p{index} p{index + 1} p{index + 2}": index for index in range(60)})
    limit = context_smoothing._MAX_SHARED_CONTEXT_COUNT + 1
    smoothed = {contexts.triphones[0].phone: contexts for contexts in smooth_contexts(statistics, 1.0)}
    for triphone in statistics.triphones:
        assert triphone in smoothed[triphone.phone].triphones
        assert len(smoothed[triphone.phone].triphones) <= limit**2
