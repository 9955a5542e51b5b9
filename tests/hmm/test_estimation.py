import numpy as np
from scipy.stats import multivariate_normal

from array_asr.hmm import estimation
from array_asr.hmm.search import align_words
from array_asr.hmm.topology import Topology, build_word_graph


def test_estimate_gaussians_without_prior_gives_sample_moments(rng):
    features, labels = rng.standard_normal((600, 3)).astype("f4"), rng.integers(4, size=600)
    model = estimation.estimate_gaussians(features, labels, (4, 1), prior_frame_count=0)
    for row in range(4):
        np.testing.assert_allclose(model.means[row, 0], features[labels == row].mean(axis=0), atol=1e-5)
        np.testing.assert_allclose(model.variances[row, 0], features[labels == row].var(axis=0), rtol=1e-4)


def test_rotation_gives_full_covariance_density(rng):
    features = (rng.standard_normal((500, 3)) @ rng.standard_normal((3, 3))).astype("f4")
    model = estimation.estimate_gaussians(
        features, np.zeros(500, int), (1, 1), prior_frame_count=None, shrinkage=0
    )
    inverse = np.linalg.inv(model.rotation)
    np.testing.assert_allclose(inverse.T @ inverse, np.cov(features.T), rtol=0.02)
    expected = multivariate_normal(features.mean(axis=0), inverse.T @ inverse).logpdf(features)
    np.testing.assert_allclose(
        model.compute_log_likelihoods(model.expand_features(features))[:, 0], expected, atol=1e-3
    )


def test_viterbi_training_never_lowers_likelihood(rng):
    takes = [np.repeat([[0.0], [4], [8], [4]], rng.integers(2, 15, 4), axis=0) for _ in range(6)]
    takes = [(take + 0.5 * rng.standard_normal(take.shape)).astype("f4") for take in takes]
    graph = build_word_graph([[range(1, 5)]], np.full(5, 0.8), Topology())
    paths, log_likelihoods = [1 + estimation.compute_uniform_alignment(len(take), 4) for take in takes], []
    for _ in range(5):
        model = estimation.estimate_gaussians(
            np.vstack(takes), np.concatenate(paths), (5, 1), prior_frame_count=1e-6
        )
        alignments = [align_words(graph, model, model.expand_features(take[:, None]))[0] for take in takes]
        paths = [graph.emission_indices[path.states].astype(int) for path in alignments]
        log_likelihoods.append(sum(path.score for path in alignments))
    assert np.all(np.diff(log_likelihoods) > -1e-2) and log_likelihoods[-1] > log_likelihoods[0]
    np.testing.assert_allclose(model.means[1:, 0, 0], [0, 4, 8, 4], atol=0.3)


def test_mixture_component_count_is_limited_by_frame_count(rng):
    features = np.vstack([rng.normal(-5, 1, (30, 2)), rng.normal(5, 1, (30, 2)), rng.normal(0, 1, (5, 2))])
    labels = estimation.assign_mixture_components(features, np.repeat([0, 1], [60, 5]), 2)
    assert [set(part) for part in np.split(labels, [30, 60])] in ([{0}, {1}, {2}], [{1}, {0}, {2}])


def test_warp_change_rates_converge_to_observed_rates():
    frequency, time = np.arange(20_000) // 4 % 2, np.arange(20_000) // 50 % 2
    rates = estimation.estimate_warp_change_rates([3 * frequency + time], 3, np.array([0.1, 0.1]))
    np.testing.assert_allclose(rates, [0.25, 0.02], atol=0.002)
