"""Search of noise-compensated word models: a coarse pass over all, then rescoring of the best candidates."""

from dataclasses import dataclass
from functools import cached_property
from math import inf, log, pi
from typing import NamedTuple

import numpy as np

from array_asr.core.types import Array
from array_asr.frontend.features import FeatureSettings
from array_asr.frontend.stream import Stream
from array_asr.hmm.compensation import BandPowers
from array_asr.hmm.gaussians import GaussianMixtures
from array_asr.hmm.search import build_constant_warp_chain
from array_asr.hmm.shortlist import (
    align_with_frame_repetition,
    merge_pass_scores,
    run_first_pass,
    score_with_frame_repetition,
    select_constant_warps,
    select_top_candidates,
)
from array_asr.hmm.topology import Topology
from array_asr.hmm.warp_grid import WarpGrid
from array_asr.hmm.word_models import WordModels
from array_asr.recognizers.confidence import (
    MatchStatistics,
    SearchResult,
    WordPath,
    compute_first_pass_scores,
)

WARP_COST = 90.0

_COARSE_STRIDE = 2
_CANDIDATE_BEAM = 6.0
"""In log odds. A word that trails the best by more in the coarse pass is not rescored."""
_DECISIVE_LEAD = 5.0
"""In log odds. Beyond this lead, the full pass changed no best word of the tuning speakers."""
MAX_COHORT_SIZE = 48


class Observations(NamedTuple):
    """A stream's features at the noise floor to which the models are compensated."""

    grid: WarpGrid
    bands: BandPowers
    floor: Array
    silence_features: Array
    features: Array
    """(frames, warps, dims), rotated."""
    terms: Array
    """The result of `GaussianMixtures.expand_features`."""


class CoarseResult(NamedTuple):
    """The input and the result of the coarse pass."""

    stream: Stream
    window: slice
    observations: Observations
    warps: Array
    """The indices of the warps of `observations` that were searched."""
    distances: Array


class CohortMatch(NamedTuple):
    """A search result, with the distances of the full-resolution models that its confidence is based on."""

    observations: Observations
    models: WordModels
    gaussians: GaussianMixtures
    """The compensated emissions of `models`."""
    word_count: int
    """The number of `models` that are words. The others are background sounds."""
    result: SearchResult

    def compute_state_distances(self, warps: Array) -> Array:
        """Compute the distance from each frame of a path to every state of `models`.

        Parameters
        ----------
        warps : ndarray of shape (frames,), int

        Returns
        -------
        ndarray of shape (frames, emissions), float32
        """
        terms = self.observations.terms[self.result.frames, warps]
        return _convert_to_distances(self.gaussians.compute_log_likelihoods(terms), self.observations)


@dataclass(frozen=True, eq=False)
class TwoPassSearch:
    """The models and settings of the search, which do not depend on the stream."""

    models: WordModels
    topology: Topology
    gaussians: GaussianMixtures
    """Provides the rotation and the variances. The means are computed for each stream."""
    settings: FeatureSettings
    grid: WarpGrid

    @cached_property
    def _coarse_models(self) -> WordModels:
        return self.models.merge_states(_COARSE_STRIDE, self.topology)

    def compute_observations(self, stream: Stream, window: slice, grid: WarpGrid) -> Observations:
        """Compute a stream's features at the higher of its own noise floor and the models'.

        Parameters
        ----------
        stream : Stream
        window : slice
            The frames of `stream` to decode.
        grid : WarpGrid

        Returns
        -------
        Observations
        """
        bands = BandPowers.from_stream(stream, window, self.settings, grid.decoder.frequency_warps)
        floor = np.maximum(bands.noise, self.models.clean_model.floor)
        normalized = bands.compute_features(floor, self.settings, grid.decoder.time_scales)
        features = self.gaussians.rotate_features(normalized.frames)
        log_weights = grid.decoder.compute_warp_log_weights(normalized.frames, WARP_COST)
        terms = self.gaussians.expand_rotated_features(features, log_weights)
        silence = normalized.compute_silence_features(floor, self.settings)
        return Observations(grid, bands, floor, silence, features, terms)

    def compensate_models(self, models: WordModels, observations: Observations) -> GaussianMixtures:
        """Compute the emissions of some models at a stream's noise floor.

        Parameters
        ----------
        models : WordModels
        observations : Observations

        Returns
        -------
        GaussianMixtures
            In the rotated space.
        """
        means = models.clean_model.compute_compensated_means(
            observations.floor, observations.silence_features, self.settings
        )
        means = self.gaussians.rotate_features(means).reshape(*models.log_weights.shape, -1)
        return GaussianMixtures(means, self.gaussians.variances, models.log_weights)

    def run_coarse_pass(self, stream: Stream, window: slice) -> CoarseResult:
        """Score every model at a reduced resolution and at a few constant warps.

        Parameters
        ----------
        stream : Stream
        window : slice
            The frames of `stream` to decode.

        Returns
        -------
        CoarseResult
        """
        observations = self.compute_observations(stream, window, self.grid.first_pass_grid)
        coarse, terms = self._coarse_models, observations.terms[::_COARSE_STRIDE]
        gaussians = self.compensate_models(coarse, observations)
        warps = select_constant_warps(gaussians, terms)
        terms, chain = terms.take(warps, axis=1), build_constant_warp_chain(len(warps))
        scores, frames = score_with_frame_repetition(coarse.graph, gaussians, terms, chain)
        return CoarseResult(
            stream, window, observations, warps, _convert_to_distances(scores / len(frames), observations)
        )

    def select_decisive_scores(self, coarse: CoarseResult, target_models: Array) -> Array | None:
        """Return the coarse scores of the active words if rescoring could not change their best.

        Parameters
        ----------
        coarse : CoarseResult
        target_models : ndarray of int
            Indices of the active words.

        Returns
        -------
        ndarray or None
        """
        if self.grid.decoder.shortlist is None:
            return None
        values = compute_first_pass_scores(coarse.distances[target_models])
        return values if np.count_nonzero(values > values.max() - _DECISIVE_LEAD) == 1 else None

    def run_full_pass(self, coarse: CoarseResult, target_models: Array) -> tuple[Observations, SearchResult]:
        """Rescore the best models with all their states, frames and plausible warps.

        Parameters
        ----------
        coarse : CoarseResult
        target_models : ndarray of int
            Indices of the active words. The best of them are rescored whatever their overall rank.

        Returns
        -------
        observations : Observations
            At the warps of this pass.
        result : SearchResult
            Its distances are those of the coarse pass.
        """
        stream, window, observations, warps, distances = coarse
        if (grid := self.grid.restrict_to_neighbours(warps)) is not observations.grid:
            observations = self.compute_observations(stream, window, grid)
        return observations, self._rescore_candidates(observations, distances, target_models, _CANDIDATE_BEAM)

    def match_cohort(self, observations: Observations, result: SearchResult, word_count: int) -> CohortMatch:
        """Repeat the first pass at full resolution.

        Of a large vocabulary, it searches the best words and an even sample of the others.

        Parameters
        ----------
        observations : Observations
        result : SearchResult
            From `run_full_pass`.
        word_count : int
            The number of models that are words, which precede the background sounds.

        Returns
        -------
        CohortMatch
        """
        models, indices = self.models, np.arange(len(result.values))
        if len(indices) > MAX_COHORT_SIZE:
            ranking = np.argsort(result.distances[:word_count], kind="stable")
            best, others = np.split(ranking, [MAX_COHORT_SIZE // 2])
            sample = others[:: 1 + max(0, len(others) - 1) // (MAX_COHORT_SIZE // 2)]
            indices = np.unique(np.concatenate([best, sample, list(result.paths)]))
            models = models.select_words(indices.tolist())
        gaussians = self.compensate_models(models, observations)
        searched = self._run_first_pass(models, gaussians, observations, observations.terms[result.frames])
        distances = searched
        if len(searched) < len(result.distances):
            distances = result.distances * np.median(searched / result.distances[indices])
            distances[indices] = searched
        mean_state_distance = self._measure_mean_state_distance(gaussians, observations)
        result = result._replace(distances=distances, mean_state_distance=mean_state_distance)
        return CohortMatch(observations, models, gaussians, int(indices.searchsorted(word_count)), result)

    def search_at_full_resolution(self, observations: Observations, target_models: Array) -> SearchResult:
        """Score a few models without a coarse pass, whose models cost more to build than it saves.

        Parameters
        ----------
        observations : Observations
        target_models : ndarray of int
            As for `run_full_pass`.

        Returns
        -------
        SearchResult
        """
        gaussians = self.compensate_models(self.models, observations)
        distances = self._run_first_pass(self.models, gaussians, observations, observations.terms)
        result = self._rescore_candidates(observations, distances, target_models)
        return result._replace(mean_state_distance=self._measure_mean_state_distance(gaussians, observations))

    def _rescore_candidates(
        self, observations: Observations, distances: Array, target_models: Array, beam: float = inf
    ) -> SearchResult:
        """Run the full search on the models whose first-pass `distances` are within `beam` of the best."""
        values = compute_first_pass_scores(distances)
        shortlist = self.grid.decoder.shortlist
        limits = (shortlist, beam) if shortlist else (len(values), inf)
        candidates = set(select_top_candidates(values, *limits).tolist())
        if len(target_models) < len(values):
            candidates.update(target_models[select_top_candidates(values[target_models], *limits)].tolist())
        indices = sorted(candidates)
        models = self.models.select_words(indices)
        gaussians = self.compensate_models(models, observations)
        paths, frames = align_with_frame_repetition(
            models.graph, gaussians, observations.terms, observations.grid.chain
        )
        feasible = [(index, *path) for index, path in zip(indices, paths, strict=True) if path.is_feasible]
        rescored, scores, states, warps = map(np.array, zip(*feasible, strict=True))
        rows, aligned = models.graph.emission_indices.take(states), observations.features[frames, warps]
        match = MatchStatistics.from_alignments(
            aligned,
            _select_component_means(gaussians, rows, aligned),
            rows,
            _convert_to_distances(scores / len(frames), observations),
        )
        statistics = match.state_averaged_distance, match.correlation_distance
        word_paths = map(WordPath, models.source_rows[rows], warps, *statistics, strict=True)
        values = merge_pass_scores(values, rescored, match.values)
        return SearchResult(
            values, distances, inf, frames, dict(zip(rescored.tolist(), word_paths, strict=True))
        )

    def _run_first_pass(
        self, models: WordModels, gaussians: GaussianMixtures, observations: Observations, terms: Array
    ) -> Array:
        """Return the distance of each model over the frames of `terms`, at the best constant warp."""
        scores, frames = run_first_pass(
            models.graph, gaussians, terms.take(observations.grid.first_pass_warps, axis=1)
        )
        return _convert_to_distances(scores / len(frames), observations)

    def _measure_mean_state_distance(self, gaussians: GaussianMixtures, observations: Observations) -> float:
        """Return the distance from the word's frames to the mean of all states."""
        means = gaussians.means.reshape(-1, gaussians.means.shape[2])
        warps = observations.grid.first_pass_warps
        centroid = np.full(len(means), 1 / len(means), np.float32) @ means
        residuals = observations.features[observations.bands.word_span, warps[len(warps) // 2]] - centroid
        return 1 + float(np.vdot(residuals, residuals)) / len(residuals)


def _convert_to_distances(log_likelihoods: Array, observations: Observations) -> Array:
    """Convert unit-variance log-likelihoods per frame to squared distances of at least 1, in place."""
    log_likelihoods *= -2
    log_likelihoods -= observations.features.shape[-1] * log(2 * pi)
    return np.maximum(log_likelihoods, 1, out=log_likelihoods)


def _select_component_means(gaussians: GaussianMixtures, rows: Array, features: Array) -> Array:
    """Return the mean of the most likely component for each of the (words, frames, dims) features."""
    if gaussians.means.shape[1] == 1:
        return gaussians.means[:, 0].take(rows, axis=0)
    distances = np.square(gaussians.means[rows] - features[:, :, None]).sum(axis=3)
    return gaussians.means[rows, (gaussians.log_weights[rows] - distances / 2).argmax(axis=2)]
