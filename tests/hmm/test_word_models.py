import numpy as np
import pytest

from array_asr.frontend.features import FeatureSettings
from array_asr.hmm.compensation import CleanModel
from array_asr.hmm.decoders import DECODERS, Decoder
from array_asr.hmm.gaussians import GaussianMixtures
from array_asr.hmm.search import compute_word_scores
from array_asr.hmm.topology import Topology, build_word_graph
from array_asr.hmm.warp_grid import WarpGrid
from array_asr.hmm.word_models import WordModels, allocate_word_rows

SETTINGS, TOPOLOGY = FeatureSettings(), Topology(0.05, 1e-3, 1e-3)
STATE_COUNTS = [7, 1, 4, 10, 2]
FLOOR = np.full(SETTINGS.bands, 1e-3, "f4")


def make_models(rng, mixture_count):
    word_rows, row_count = allocate_word_rows(STATE_COUNTS), 1 + sum(STATE_COUNTS)
    log_bands = rng.normal(size=(row_count * mixture_count, 3, SETTINGS.bands)).astype("f4")
    counts = rng.integers(1, 9, len(log_bands)).astype("f4")
    offsets = mixture_count * np.array([0, *(rows.start for rows in word_rows)])
    loops = rng.uniform(0.5, 0.8, row_count)
    log_weights = np.log(rng.dirichlet(np.ones(mixture_count), row_count)).astype("f4")
    graphs = [build_word_graph([[rows]], loops, TOPOLOGY) for rows in word_rows]
    clean_model = CleanModel(log_bands, counts, offsets, FLOOR)
    return WordModels(word_rows, clean_model, log_weights, loops, np.arange(row_count), graphs)


def score_words(models, features):
    means = models.clean_model.compute_compensated_means(50 * FLOOR, np.zeros(SETTINGS.cepstra), SETTINGS)
    variances = np.ones((1, 1, SETTINGS.dimension_count), "f4")
    gaussians = GaussianMixtures(means.reshape(*models.log_weights.shape, -1), variances, models.log_weights)
    return compute_word_scores(models.graph, gaussians, gaussians.expand_features(features))


@pytest.mark.parametrize("mixture_count", [1, 3])
def test_subset_gives_the_scores_of_the_complete_set(mixture_count, rng):
    models, features = make_models(rng, mixture_count), rng.normal(size=(20, 1, 39)).astype("f4")
    expected, subset = score_words(models, features), models.select_words([0, 2, 3])
    np.testing.assert_allclose(score_words(subset, features), expected[[0, 2, 3]], rtol=1e-5)
    np.testing.assert_allclose(score_words(subset.select_words([2]), features), expected[[3]], rtol=1e-5)


@pytest.mark.parametrize("mixture_count", [1, 3])
def test_merging_preserves_the_mean_spectrum_and_duration_of_each_word(mixture_count, rng):
    def compute_word_means(clean):
        sums = np.add.reduceat(clean.frame_counts[:, None, None] * clean.log_bands, clean.component_offsets)
        return sums / np.add.reduceat(clean.frame_counts, clean.component_offsets)[:, None, None]

    def compute_durations(models):
        return np.array([(1 / (1 - models.self_loop_probabilities[rows])).sum() for rows in models.word_rows])

    models = make_models(rng, mixture_count)
    merged = models.merge_states(2, TOPOLOGY)
    assert list(map(len, merged.word_rows)) == [4, 1, 2, 5, 1]
    np.testing.assert_allclose(
        compute_word_means(merged.clean_model), compute_word_means(models.clean_model), atol=1e-3
    )
    np.testing.assert_allclose(2 * compute_durations(merged)[2:], compute_durations(models)[2:])


@pytest.mark.parametrize(
    ("selected", "expected"),
    [([1], range(3, 10)), ([0], range(7)), ([1, 2], range(3, 13)), ([0, 2], range(13))],
)
def test_restricted_grid_keeps_the_neighbours_and_the_unwarped_bank(selected, expected):
    decoder = DECODERS["mate"]
    restricted = WarpGrid(decoder, np.full(2, 0.1), 2.0).restrict_to_neighbours(np.array(selected)).decoder
    assert restricted.frequency_warps == tuple(decoder.frequency_warps[index] for index in expected)
    assert restricted.time_scales == decoder.time_scales


def test_grid_without_shortlist_is_not_restricted():
    grid = WarpGrid(Decoder("all", DECODERS["mate"].frequency_warps, shortlist=None), np.full(2, 0.1), 1.0)
    assert grid.restrict_to_neighbours(np.array([1])).decoder.warp_count == 13
