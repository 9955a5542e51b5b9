from itertools import combinations_with_replacement, pairwise

import numpy as np
import pytest

from array_asr.hmm.partial_matches import compute_alternative_costs

BOUNDARIES = np.array([1, 4, 6, 11])
WORDS = [range(*pair) for pair in pairwise(BOUNDARIES)]


def enumerate_min_cost(costs, states):
    """Return the least cost of all monotonic paths that visit each of `states`, with optional silence."""
    rows = np.array([0, *states, 0])
    totals = [
        costs[np.arange(len(costs)), rows[list(path)]].sum()
        for path in combinations_with_replacement(range(len(rows)), len(costs))
        if set(path) >= set(range(1, len(rows) - 1))
    ]
    return min(totals, default=np.inf)


@pytest.mark.parametrize("seed", range(3))
def test_costs_equal_exhaustive_search(seed):
    costs = np.random.default_rng(seed).uniform(1, 9, (8, 12)).astype(np.float32)
    costs[:, -1] = 0  # a background model, which is not a word
    parts = [
        (word, offset + 1) for word in WORDS for offset in range(int(0.35 * len(word)), int(0.7 * len(word)))
    ]
    two_words = [
        [min(enumerate_min_cost(half, word) for word in WORDS) for half in np.split(costs, [boundary])]
        for boundary in range(1, len(costs))
    ]
    best_index = int(np.sum(two_words, axis=1).argmin())
    result = compute_alternative_costs(costs, BOUNDARIES)
    assert result.prefix == pytest.approx(min(enumerate_min_cost(costs, word[:n]) for word, n in parts))
    assert result.suffix == pytest.approx(min(enumerate_min_cost(costs, word[-n:]) for word, n in parts))
    assert result.first_word + result.second_word == pytest.approx(sum(two_words[best_index]))
    assert [result.first_word, result.second_word] == pytest.approx(two_words[result.boundary - 1])


def test_two_words_are_infeasible_in_too_few_frames():
    result = compute_alternative_costs(np.ones((3, 11), np.float32), BOUNDARIES)
    assert result.first_word + result.second_word >= 1e30
    assert (result.prefix, result.suffix) == (3, 3)
