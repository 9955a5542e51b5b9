"""The default recognizer: word HMMs with noise compensation, disfluency arcs and rejection."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import ClassVar

import numpy as np

from array_asr.core.types import Array, Seconds
from array_asr.frontend.stream import Stream
from array_asr.hmm import estimation
from array_asr.hmm.compensation import BandPowers, CleanModel, compute_word_summary, estimate_training_floor
from array_asr.hmm.decoders import VITERBI, Decoder
from array_asr.hmm.false_starts import find_final_attempt_start, find_restart_frames
from array_asr.hmm.gaussians import GaussianMixtures
from array_asr.hmm.topology import MAX_STATE_COUNT, SILENCE_INDEX, Topology
from array_asr.hmm.warp_grid import WarpGrid
from array_asr.hmm.word_models import WordModels
from array_asr.recognizers.confidence import SearchResult
from array_asr.recognizers.cross_validation import (
    HeldOutTrial,
    diagnose_training_data,
    estimate_typical_distance,
    find_competitors,
)
from array_asr.recognizers.protocol import Example, Ranking, Scores, State
from array_asr.recognizers.rejection_features import (
    EnrolmentStatistics,
    compute_hmm_features,
    measure_secondary_match,
)
from array_asr.recognizers.rejection_model import Features, Verdict, load_rejection_model
from array_asr.recognizers.schema import ArrayOf, Constrained, Number, Schema
from array_asr.recognizers.two_pass_search import (
    MAX_COHORT_SIZE,
    WARP_COST,
    CoarseResult,
    CohortMatch,
    Observations,
    TwoPassSearch,
)
from array_asr.recognizers.word_hmm import WORD_STATE_PREDICATES, WordHmm

_LEADING_MARGIN: Seconds = 0.08
_TRAILING_MARGIN: Seconds = 0.15
_STATE_DURATION: Seconds = 0.02
_ITERATION_COUNT = 2
_SHRINKAGE = 0.4
_ENERGY_WEIGHT = 1.5
_BACKGROUND_PREFIX = "\0background "
_MAX_BACKGROUND_MODEL_COUNT = 150


@dataclass(frozen=True, eq=False)
class HmmEvidence:
    """The result of searching one stream. Each pass after the coarse one runs on first use."""

    hmm: RobustWordHmm
    coarse_result: CoarseResult

    @property
    def stream(self) -> Stream:
        return self.coarse_result.stream

    @cached_property
    def full_pass(self) -> tuple[Observations, SearchResult]:
        return self.hmm.search.run_full_pass(self.coarse_result, self.hmm.active_indices)

    @property
    def result(self) -> SearchResult:
        return self.full_pass[1]

    @property
    def values(self) -> Array:
        """The scores of the active words."""
        return self.result.values[self.hmm.active_indices]

    @cached_property
    def cohort_match(self) -> CohortMatch:
        return self.hmm.search.match_cohort(*self.full_pass, len(self.hmm.trained_words))

    @cached_property
    def secondary_result(self) -> SearchResult | None:
        """The result of searching `stream.secondary_sound`."""
        if (sound := self.stream.secondary_sound) is None:
            return None
        sound = replace(
            sound, min_frequency=self.stream.min_frequency, max_frequency=self.stream.max_frequency
        )
        return self.hmm.search_stream(sound).cohort_match.result


class RobustWordHmm(WordHmm):
    """Word HMMs whose means are adapted to the noise of each stream from a `CleanModel`."""

    masks_missing_bands: ClassVar[bool] = True

    topology = Topology(skip_probability=0.05, false_start_probability=1e-3, pause_probability=1e-3)
    prior_frame_count = None
    shrinkage = _SHRINKAGE
    warp_cost = WARP_COST

    clean_model: CleanModel
    typical_distance: float
    held_out_competitors: dict[str, tuple[str, float]]
    """The result of `find_competitors`. It is not stored in the model file."""

    def get_decoding_window(self, stream: Stream) -> slice:
        return stream.get_padded_span(_LEADING_MARGIN, _TRAILING_MARGIN)

    def extract_features(self, stream: Stream, decoder: Decoder = VITERBI) -> Array:
        bands = self._compute_band_powers(stream, decoder)
        return bands.compute_features(self.clean_model.floor, self.settings, decoder.time_scales).frames

    def compute_search_input(self, stream: Stream, decoder: Decoder) -> tuple[GaussianMixtures, Array]:
        search = self._build_search(decoder)
        observations = search.compute_observations(stream, self.get_decoding_window(stream), search.grid)
        return search.compensate_models(search.models, observations), observations.terms

    def select_state_count(self, frame_counts: Sequence[int]) -> int:
        state_count = round(min(frame_counts) * self.settings.shift / _STATE_DURATION)
        return self.options.states or min(max(1, state_count), MAX_STATE_COUNT)

    def fit(self, examples: Sequence[Example]) -> None:
        noises = [self._compute_band_powers(example.stream).noise for example in examples]
        floor = estimate_training_floor(noises, self.settings)
        self.clean_model = CleanModel.from_noise_floor(
            floor, 1 + self.settings.delta_orders, self._mixture_count
        )
        self.initialize_from_uniform_alignment(examples, self._trim_false_starts(examples))
        self.run_viterbi_training(examples, _ITERATION_COUNT)
        self.run_viterbi_training(examples, self._mixture_count > 1, mixture_count=self._mixture_count)
        statistics = self._estimate_clean_model(examples)
        self.finalize_training(examples)
        trials = list(self._run_held_out_trials(examples, statistics))
        self.typical_distance = estimate_typical_distance(trials, self.settings.dimension_count)
        self.held_out_competitors = find_competitors(trials, self.trained_words, self.typical_distance)
        self.notes += diagnose_training_data(trials, self.trained_words, self.typical_distance)

    def fit_background_models(self, streams: Sequence[Stream]) -> None:
        # Each sound becomes an inactive word, which lowers the confidence of the active ones.
        for index, stream in enumerate(streams[:: 1 + len(streams) // _MAX_BACKGROUND_MODEL_COUNT]):
            bands, offset = self._compute_band_powers(stream), len(self.self_loop_probabilities)
            log_powers = self._compute_log_powers(bands, VITERBI)[bands.word_span, 0]
            state_count = min(len(log_powers), self.select_state_count([len(log_powers)]))
            rows = self.state_indices[f"{_BACKGROUND_PREFIX}{index}"] = range(offset, offset + state_count)
            labels = (
                offset + estimation.compute_uniform_alignment(len(log_powers), state_count)
            ) * self._mixture_count
            extended = self.clean_model.append_words([state_count * self._mixture_count])
            self.clean_model = extended.estimate_components(
                [(labels, log_powers)], self._get_component_range(rows)
            )
            self.self_loop_probabilities = np.append(self.self_loop_probabilities, np.full(state_count, 0.5))
        padding = (0, len(self.self_loop_probabilities) - len(self.gaussians.log_weights)), (0, 0)
        self.gaussians = replace(self.gaussians, log_weights=np.pad(self.gaussians.log_weights, padding))

    def validate_words(self, words: Sequence[str]) -> None:
        super().validate_words([word for word in words if word not in self.state_indices])

    def use(self, decoder: Decoder | None, words: Sequence[str] | None) -> None:
        active_words = list(self.trained_words if words is None else words)
        super().validate_words(active_words)
        # Every model is searched, so that an inactive word is rejected and not substituted.
        super().use(decoder, list(self.state_indices))
        indices = {word: index for index, word in enumerate(self.state_indices)}
        self.words, self.active_indices = active_words, np.array([indices[word] for word in active_words])
        self.search = self._build_search(self.decoder)
        last_row = self.state_indices[self.trained_words[-1]].stop
        frame_count = (1 / (1 - self.self_loop_probabilities[SILENCE_INDEX + 1 : last_row])).sum()
        self._mean_word_frame_count = float(frame_count) / len(self.trained_words)

    def search_stream(self, stream: Stream) -> HmmEvidence:
        """Search all models.

        Parameters
        ----------
        stream : Stream

        Returns
        -------
        HmmEvidence
        """
        return HmmEvidence(self, self.search.run_coarse_pass(stream, self.get_decoding_window(stream)))

    def compute_rejection_features(self, evidence: HmmEvidence, word_index: int) -> Features:
        """Measure how well a word explains the stream.

        Parameters
        ----------
        evidence : HmmEvidence
        word_index : int
            Index into `words`.

        Returns
        -------
        dict of str to float
        """
        model_index, match = int(self.active_indices[word_index]), evidence.cohort_match
        enrolment = EnrolmentStatistics(
            len(self.trained_words), self._mean_word_frame_count, self.typical_distance, self.settings.shift
        )
        features = compute_hmm_features(evidence.stream, match, model_index, enrolment)
        distance = match.result.distances[model_index]
        return features | measure_secondary_match(evidence.secondary_result, distance, enrolment)

    def build_scores(self, evidence: HmmEvidence, verdict: Verdict | None = None) -> Scores:
        """Convert the result of a search to scores.

        Parameters
        ----------
        evidence : HmmEvidence
        verdict : Verdict, optional
            The default is the verdict on the best word from the HMM's evidence alone.

        Returns
        -------
        Scores
        """
        result, values = evidence.result, evidence.values
        log_odds, reason = verdict or load_rejection_model("word-hmm").classify_features(
            self.compute_rejection_features(evidence, int(values.argmax()))
        )
        if len(values) < len(result.values):
            # A background sound or an inactive word may score higher than every active word.
            inactive = np.delete(result.values, self.active_indices)
            log_odds = min(log_odds, values.max() - inactive.max())
        return Scores(values, log_odds, partial(self._get_warp_path, evidence), reason=reason)

    def rank_words(self, stream: Stream) -> Ranking:
        """Score the active words, by the coarse pass if that is decisive, and defer the verdict."""
        evidence = self.search_stream(stream)
        values = self.search.select_decisive_scores(evidence.coarse_result, self.active_indices)
        return Ranking(evidence.values if values is None else values, partial(self.build_scores, evidence))

    def score(self, stream: Stream) -> Scores:
        return self.build_scores(self.search_stream(stream))

    def state(self) -> State:
        clean = {
            "log_bands": self.clean_model.log_bands,
            "frames": self.clean_model.frame_counts,
            "starts": self.clean_model.component_offsets,
            "floor": self.clean_model.floor,
        }
        return super().state() | {"clean": clean, "typical_distance": self.typical_distance}

    def build_state_schema(self) -> Schema:
        band_count = self.settings.bands
        clean: Schema = {
            "log_bands": ArrayOf(("components", 1 + self.settings.delta_orders, band_count), -80, 80),
            "frames": ArrayOf(("components",), 0),
            "starts": ArrayOf(("models",), 0, dtypes=("int32", "int64")),
            "floor": ArrayOf((band_count,), 1e-30),
        }
        fields = self._build_word_fields(mean_rows=0) | {"clean": clean, "typical_distance": Number(1e-3)}
        requirement = "clean.starts and clean.frames must match states and the mixture count"
        return Constrained(fields, WORD_STATE_PREDICATES | {requirement: _has_consistent_components})

    def restore(self, state: State) -> None:
        super().restore(state)
        self.clean_model = CleanModel(*itemgetter("log_bands", "frames", "starts", "floor")(state["clean"]))
        self.typical_distance = float(state["typical_distance"])

    @property
    def _mixture_count(self) -> int:
        return self.options.mixtures or 1

    def _get_component_range(self, rows: range) -> range:
        """Return the flat component indices of a range of emission indices."""
        return range(rows.start * self._mixture_count, rows.stop * self._mixture_count)

    def _compute_band_powers(self, stream: Stream, decoder: Decoder = VITERBI) -> BandPowers:
        """Return the band powers of the decoding window at the decoder's frequency warps."""
        window = self.get_decoding_window(stream)
        return BandPowers.from_stream(stream, window, self.settings, decoder.frequency_warps)

    def _compute_log_powers(self, bands: BandPowers, decoder: Decoder) -> Array:
        """Return (frames, warps, orders * bands) log powers and deltas at the training floor."""
        return bands.compute_log_band_deltas(self.clean_model.floor, self.settings, decoder.time_scales)

    def _build_search(self, decoder: Decoder) -> TwoPassSearch:
        """Return a search over all models with `decoder`."""
        log_weights = self.gaussians.log_weights
        models = WordModels(
            list(self.state_indices.values()), self.clean_model, log_weights, self.self_loop_probabilities,
            np.arange(len(log_weights)), self._graphs,
        )  # fmt: skip
        grid = WarpGrid(decoder, self.change_rates, self.time_scale)
        return TwoPassSearch(models, self.topology, self.gaussians, self.settings, grid)

    def _get_warp_path(self, evidence: HmmEvidence, word_index: int) -> tuple[Array, Array, Array]:
        """Return the frame indices and warp factors of a word, or of the best word if it was not rescored."""
        warps = evidence.result.get_path(int(self.active_indices[word_index])).warps
        frames = evidence.coarse_result.window.start + evidence.result.frames
        return frames, *evidence.full_pass[0].grid.decoder.get_warp_factors(warps)

    def _trim_false_starts(self, examples: Sequence[Example]) -> list[slice]:
        """Return the span of each example without its false starts."""
        floor, settings = self.clean_model.floor, self.settings
        bands = [self._compute_band_powers(example.stream) for example in examples]
        normalized = [powers.compute_features(floor, settings, VITERBI.time_scales) for powers in bands]
        # No alignment exists yet, so differences over 4 frames approximate the within-state variance.
        differences = np.concatenate(
            [
                np.diff(features.frames[::4, 0], axis=0, prepend=features.frames[:1, 0])
                for features in normalized
            ]
        )
        rotation = estimation.compute_whitening_transform(
            differences.T @ differences / len(differences) / 2, _SHRINKAGE
        )
        takes: dict[str, dict[int, Array]] = {}
        for (word, take, _), features in zip(examples, normalized, strict=True):
            takes.setdefault(word, {})[take] = features.frames[:, 0] @ rotation
        spans, notes = [], {}
        for (word, take, stream), powers, features in zip(examples, bands, normalized, strict=True):
            start = powers.word_span.start
            if restarts := find_restart_frames(powers, settings.shift):
                other_takes = [frames for number, frames in takes[word].items() if number != take]
                silence = features.compute_silence_features(floor, settings) @ rotation[: settings.cepstra]
                start = find_final_attempt_start(
                    features.frames[:, 0] @ rotation,
                    powers.word_span,
                    restarts,
                    other_takes,
                    silence,
                    self.topology,
                )
                if start > powers.word_span.start and not other_takes:
                    notes[word] = (
                        f"{stream.recording_name}: a false start was removed from the only take of {word!r}; "
                        "if the word itself repeats a sound, record a second take"
                    )
            spans.append(slice(stream.span.start + start - powers.word_span.start, stream.span.stop))
        self.notes += notes.values()
        return spans

    def _estimate_clean_model(self, examples: Sequence[Example]) -> list[tuple[Array, Array]]:
        """Run the last iteration in the warped space. Return each example's labels and log powers."""
        decoder, mixture_count = self.decoder, self._mixture_count
        features, paths, warps = zip(*self.align_examples(examples, decoder), strict=True)
        self.estimate_parameters(features, paths, len(self.self_loop_probabilities), mixture_count)
        self.estimate_warp_transitions(warps, decoder)
        stacked, rows = np.concatenate(features), np.concatenate(paths)
        labels = estimation.assign_mixture_components(stacked, rows, mixture_count)
        component_count = len(self.self_loop_probabilities) * mixture_count
        means = estimation.average_by_label(labels, stacked, component_count)[labels[rows != SILENCE_INDEX]]
        weights = np.append(_ENERGY_WEIGHT, np.ones(self.settings.dimension_count - 1))
        rotation = estimation.compute_discriminant_rotation(
            stacked[rows != SILENCE_INDEX] - means, means, weights, _SHRINKAGE
        )
        self.gaussians = replace(self.gaussians, means=self.gaussians.means[:0], rotation=rotation)

        statistics, ends = [], np.cumsum([len(path) for path in paths])
        for example, path, end in zip(examples, warps, ends, strict=True):
            log_powers = self._compute_log_powers(self._compute_band_powers(example.stream, decoder), decoder)
            statistics.append((labels[end - len(path) : end], log_powers[np.arange(len(path)), path]))
        component_counts = [len(rows) * mixture_count for rows in self.state_indices.values()]
        self.clean_model = self.clean_model.append_words(component_counts).estimate_components(
            statistics, range(component_count)
        )
        return statistics

    def _run_held_out_trials(
        self, examples: Sequence[Example], statistics: Sequence[tuple[Array, Array]]
    ) -> Iterator[HeldOutTrial]:
        """Recognise each take with a model estimated without any of its streams."""
        search, summaries = self._build_search(VITERBI), self.clean_model.compute_word_summaries()
        for index, (word, rows) in enumerate(self.state_indices.items()):
            # The statistics are empty for a take that is too short for its word.
            members = [
                (example, (labels, log_powers))
                for example, (labels, log_powers) in zip(examples, statistics, strict=True)
                if example.word == word and len(labels)
            ]
            takes = {example.take: (example.stream, pair) for example, pair in members}
            for take, (stream, (labels, log_powers)) in takes.items():
                # Only the most similar words are searched; otherwise the time is quadratic in the word count.
                summary = compute_word_summary(
                    log_powers[labels >= self._mixture_count, : self.settings.bands]
                )
                distances = np.square(summaries - summary).sum(axis=1)
                distances[index] = -1
                searched = np.sort(np.argsort(distances)[:MAX_COHORT_SIZE])
                target = searched.searchsorted([index])
                models = search.models.select_words(searched.tolist())
                components = self._get_component_range(models.word_rows[target[0]])
                offset = components.start - self._get_component_range(rows).start
                if remaining := [
                    (other_labels + offset, values)
                    for example, (other_labels, values) in members
                    if example.take != take
                ]:
                    clean_model = models.clean_model.estimate_components(remaining, components)
                    models = replace(models, clean_model=clean_model)
                observations = search.compute_observations(
                    stream, self.get_decoding_window(stream), search.grid
                )
                result = replace(search, models=models).search_at_full_resolution(observations, target)
                yield HeldOutTrial(stream.recording_name, searched, int(target[0]), len(takes), result)


def _has_consistent_components(state: State) -> bool:
    """Return whether the clean model has one component for each mixture of each state."""
    mixture_count, clean = state["gaussians"]["log_weights"].shape[1], state["clean"]
    boundaries = mixture_count * np.cumsum([0, 1, *state["states"].values()])
    return np.array_equal(boundaries, [*clean["starts"], len(clean["frames"])])
