"""The search against hmmlearn, and against a literal version of Saz's equations 3 to 5."""

from itertools import product

import numpy as np
import pytest
from hmmlearn.hmm import GMMHMM, GaussianHMM
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from array_asr.hmm.graph import LOG_ZERO, StateGraph
from array_asr.hmm.hmmlearn_models import WordModel, build_search_model
from array_asr.hmm.search import WarpChain, align_words, compute_word_scores

DIMENSION_COUNT = 4


def make_stochastic_matrix(rng, row_count, column_count, sparse=False):
    weights = rng.uniform(0.1, 1, (row_count, column_count))
    if sparse:
        weights *= (
            (rng.random(weights.shape) < 0.6)
            | np.eye(row_count, dtype=bool)
            | np.eye(row_count, k=1, dtype=bool)
        )
    return weights / weights.sum(axis=1, keepdims=True)


def make_random_model(rng, state_count, mixture_count):
    if mixture_count == 1:
        model, shape = GaussianHMM(state_count), (state_count, DIMENSION_COUNT)
    else:
        model, shape = GMMHMM(state_count, mixture_count), (state_count, mixture_count, DIMENSION_COUNT)
        model.weights_ = make_stochastic_matrix(rng, state_count, mixture_count)
    model.startprob_, model.transmat_ = (
        make_stochastic_matrix(rng, 1, state_count)[0],
        make_stochastic_matrix(rng, state_count, state_count, True),
    )
    model.means_, model.covars_ = rng.normal(size=shape), rng.uniform(0.3, 2, shape)
    return model


def make_random_warp_chain(rng, warp_count, scale_count):
    parts = (
        make_stochastic_matrix(rng, 1, warp_count * scale_count)[0],
        *(make_stochastic_matrix(rng, n, n, True) for n in (warp_count, scale_count)),
    )
    with np.errstate(divide="ignore"):
        return parts, WarpChain(*(np.maximum(np.log(part), LOG_ZERO).astype("f4") for part in parts))


def convert_models(models, must_finish=False):
    graphs, gaussians = build_search_model(
        [WordModel.from_hmmlearn(model, "word") for model in models], must_finish
    )
    return StateGraph.build_union(graphs), gaussians


def decode_reference_mate(model, matrices, warp_start, warp_transitions, frames, must_finish):
    """Return the log probability and the (state, warp) pairs of the best path."""
    pairs = list(product(range(len(model.start_probabilities)), range(len(matrices))))

    def compute_log_density(q, n):  # equation 3: the warp moves the mean and makes the covariance full
        a = matrices[n]
        return logsumexp(
            [
                np.log(weight) + multivariate_normal(a @ mean, a @ np.diag(variance) @ a.T).logpdf(frames)
                for weight, mean, variance in zip(
                    model.weights[q], model.means[q], model.variances[q], strict=True
                )
            ],
            axis=0,
        )

    f = {pair: compute_log_density(*pair) for pair in pairs}
    # Equation 4: one distribution over the pairs for each pair.
    pi = {(a, b): model.transitions[a[0], b[0]] * warp_transitions[a[1], b[1]] for a in pairs for b in pairs}
    assert [sum(pi[a, b] for b in pairs) for a in pairs] == pytest.approx([1] * len(pairs))
    phi = {
        (q, n): (np.log(model.start_probabilities[q] * warp_start[n]) + f[q, n][0], [(q, n)])
        for q, n in pairs
    }
    for t in range(1, len(frames)):  # equation 5
        best = {b: max((phi[a][0] + np.log(pi[a, b]), phi[a][1]) for a in pairs if pi[a, b]) for b in pairs}
        phi = {b: (score + f[b][t], [*path, b]) for b, (score, path) in best.items()}
    return max(phi[q, n] for q, n in pairs if q == len(model.start_probabilities) - 1 or not must_finish)


@pytest.mark.parametrize("seed", range(6))
def test_search_scores_and_paths_match_hmmlearn(seed):
    rng = np.random.default_rng(seed)
    models = [make_random_model(rng, state_count, rng.integers(1, 4)) for state_count in (1, 2, 7, 4)]
    frames = rng.normal(size=([1, 2, 40][seed % 3], DIMENSION_COUNT))
    graph, gaussians = convert_models(models)
    terms = gaussians.expand_features(frames[:, None])
    scores, paths = zip(*(model.decode(frames) for model in models), strict=True)
    np.testing.assert_allclose(compute_word_scores(graph, gaussians, terms), scores, rtol=1e-5)
    for alignment, offset, path in zip(
        align_words(graph, gaussians, terms), graph.word_offsets, paths, strict=True
    ):
        np.testing.assert_array_equal(alignment.states - offset, path)


def test_search_across_frame_blocks_matches_hmmlearn():
    rng = np.random.default_rng(0)
    models, frames = (
        [make_random_model(rng, 12, 1) for _ in range(60)],
        rng.normal(size=(500, DIMENSION_COUNT)),
    )
    graph, gaussians = convert_models(models)
    actual = compute_word_scores(graph, gaussians, gaussians.expand_features(frames[:, None]))
    np.testing.assert_allclose(actual, [model.decode(frames)[0] for model in models], rtol=1e-5)


@pytest.mark.parametrize("must_finish", [False, True])
@pytest.mark.parametrize(("warp_count", "scale_count", "mixture_count"), [(3, 1, 1), (1, 3, 2), (3, 2, 2)])
def test_mate_matches_equations_3_to_5(warp_count, scale_count, mixture_count, must_finish):
    rng = np.random.default_rng([warp_count, scale_count, must_finish])
    models, frames = (
        [make_random_model(rng, state_count, mixture_count) for state_count in (5, 2)],
        rng.normal(size=(14, DIMENSION_COUNT)),
    )
    matrices = np.eye(DIMENSION_COUNT) + 0.2 * rng.normal(
        size=(warp_count * scale_count, DIMENSION_COUNT, DIMENSION_COUNT)
    )
    (start, frequency, time), chain = make_random_warp_chain(rng, warp_count, scale_count)
    graph, gaussians = convert_models(models, must_finish)
    unwarped = np.einsum("nij,tj->tni", np.linalg.inv(matrices), frames)
    terms = gaussians.expand_features(unwarped, -np.linalg.slogdet(matrices)[1])
    actual = zip(
        compute_word_scores(graph, gaussians, terms, chain),
        align_words(graph, gaussians, terms, chain),
        strict=True,
    )
    for model, offset, (score, best) in zip(models, graph.word_offsets, actual, strict=True):
        expected, path = decode_reference_mate(
            WordModel.from_hmmlearn(model, "word"),
            matrices,
            start,
            np.kron(frequency, time),
            frames,
            must_finish,
        )
        assert [score, best.score] == pytest.approx([expected] * 2, rel=1e-5)
        assert list(zip(best.states - offset, best.warps, strict=True)) == path


@pytest.mark.parametrize("warp_count", [1, 3])
def test_mate_with_fixed_warp_matches_viterbi(warp_count):
    rng = np.random.default_rng(warp_count)
    models, features = (
        [make_random_model(rng, 6, 2), make_random_model(rng, 3, 1)],
        rng.normal(size=(30, warp_count, DIMENSION_COUNT)),
    )
    graph, gaussians = convert_models(models)
    identity = np.where(np.eye(warp_count), 0, LOG_ZERO).astype("f4")
    chain = WarpChain(identity[-1], identity, np.zeros((1, 1), "f4"))
    actual = compute_word_scores(graph, gaussians, gaussians.expand_features(features), chain)
    np.testing.assert_allclose(actual, [model.decode(features[:, -1])[0] for model in models], rtol=1e-5)
