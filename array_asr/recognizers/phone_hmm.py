"""Monophone HMMs (Hasegawa-Johnson et al., section 3), which recognise any word in the lexicon."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import ClassVar, NamedTuple

import numpy as np

from array_asr.core.errors import InputError
from array_asr.core.types import Array, Decibels, Seconds
from array_asr.corpus.lexicon import Lexicon, Pronunciation
from array_asr.frontend.features import FeatureSettings
from array_asr.frontend.stream import Stream
from array_asr.hmm.compensation import BandPowers, CleanModel, estimate_training_floor
from array_asr.hmm.decoders import VITERBI, Decoder
from array_asr.hmm.estimation import compute_uniform_alignment
from array_asr.hmm.gaussians import GaussianMixtures
from array_asr.hmm.search import align_words
from array_asr.hmm.topology import SILENCE_INDEX, StateSequences, Topology, build_word_graph
from array_asr.hmm.tying import STATES_PER_PHONE, StateTying, Triphone, UntiedStates, build_triphones
from array_asr.recognizers.hmm_base import HmmRecognizer
from array_asr.recognizers.phone_compensation import (
    TriphoneAlignment,
    build_clean_model,
    build_clean_schema,
    compensate_noise,
    estimate_tied_emissions,
)
from array_asr.recognizers.protocol import Example, Scores, State
from array_asr.recognizers.schema import (
    LEXICON_SCHEMA,
    Constrained,
    Integer,
    MapOf,
    OneOf,
    Schema,
    Sizes,
    validate_value,
)
from array_asr.recognizers.template_verifier import VERIFIER_SCHEMA, TemplateVerifier, restore_verifier

_BLOCK_FRAME_COUNT = 32
# Weak fricatives and the bursts of final stops often lie beyond the endpoints.
_MARGIN: Seconds = 0.3
_SPEECH_DYNAMIC_RANGE: Decibels = 22
_LEFT_TO_RIGHT_TOPOLOGY = Topology(skip_probability=1e-4)
_DISFLUENCY_TOPOLOGY = Topology(skip_probability=1e-4, false_start_probability=1e-3, pause_probability=1e-4)
_MIN_FALSE_START_DURATION: Seconds = 0.25
# Relative to the word level. A higher floor in the unrecorded bands would dominate the PLP model.
_MAX_NOISE = 2.0
_ITERATION_COUNT = 6
_SEGMENTATION_ITERATION_COUNT = 4
# Maximum-likelihood values on digits and commands, with each word in and out of the vocabulary.
_SCORE_SCALE, _IN_VOCABULARY_WEIGHT, _IN_VOCABULARY_BIAS = 6.0, 2.0, -1.5
_COMPENSATED_BIAS = -2.1  # compensation raises the log ratio of deficits by 0.3, for unknown words too
_MIN_DEFICIT = 0.2
_DEFAULT_THRESHOLD = 0.5


class AlignedPhone(NamedTuple):
    """One phone of a forced alignment."""

    phone: str
    word: int
    """The index of its word in `Lexicon.split_label(label)`."""
    frames: slice
    """Frame indices in the stream."""


class _PhoneState(NamedTuple):
    """The position of an HMM state in a transcript."""

    word: int
    state_index: int
    """The index of the state within its word."""
    phone_index: int
    """The index of the phone within its word."""
    phone: str
    row: int


class _TreeSchema:
    """The schema of a `DecisionTree`."""

    def validate(self, value: object, key: str, sizes: Sizes) -> None:
        node = (OneOf(("left", "right")), str, self, self)
        validate_value(
            value, node if isinstance(value, list) else Integer(1, sizes["emissions"] - 1), key, sizes
        )


@dataclass(frozen=True)
class _StateSchema:
    """The schema of a model's state, which has means only if it has no clean model."""

    uncompensated: Schema
    compensated: Schema

    def validate(self, value: object, key: str, sizes: Sizes) -> None:
        has_clean_model = isinstance(value, dict) and value.get("clean") is not None
        validate_value(value, self.compensated if has_clean_model else self.uncompensated, key, sizes)


class PhoneHmm(HmmRecognizer):
    """Word models concatenated from three-state phone models."""

    accepts: ClassVar[frozenset[str]] = frozenset({"decoder", "mixtures", "lexicon"})

    # Untied variances would overfit the few contexts in which each phone occurs.
    prior_frame_count = None
    shrinkage = 0.3
    context_weight = 0.0
    """See `smooth_contexts`."""

    lexicon: Lexicon
    tying: StateTying
    verifier: TemplateVerifier | None = None
    clean_model: CleanModel | None = None
    """It gives the means for each stream. None if the model is plain, or was stored without one."""

    @classmethod
    def defaults(cls, plain: bool) -> tuple[FeatureSettings, str | None, float]:
        if plain:
            return FeatureSettings("plp", low=150.0, mean_removal=0.25, floor=45.0), "viterbi", 0.0
        # The mean of a word depends on its phones, so none of it is removed.
        features = FeatureSettings("plp", low=150.0, delta_window=3, mean_removal=0.0, floor=50.0)
        return features, "viterbi", _DEFAULT_THRESHOLD

    @property
    def masks_missing_bands(self) -> bool:
        """See `SupportsBandMasking`."""
        return self.clean_model is not None

    def validate_words(self, words: Sequence[str]) -> None:
        self.lexicon.require_pronunciations(words)

    def get_state_sequences(self, word: str) -> StateSequences:
        return [
            list(map(self._get_emission_indices, variants))
            for variants in self.lexicon.get_word_variants(word)
        ]

    def get_decoding_window(self, stream: Stream) -> slice:
        return stream.get_padded_span(_MARGIN, _MARGIN)

    def extract_features(self, stream: Stream, decoder: Decoder = VITERBI) -> Array:
        if self.clean_model is None:
            return super().extract_features(stream, decoder)
        bands = self._compute_band_powers(stream, decoder)
        return bands.compute_features(self.clean_model.floor, self.settings, decoder.time_scales).frames

    def compute_search_input(self, stream: Stream, decoder: Decoder) -> tuple[GaussianMixtures, Array]:
        if self.clean_model is None:
            return super().compute_search_input(stream, decoder)
        bands = self._compute_band_powers(stream, decoder)
        gaussians, features = compensate_noise(
            bands, self.clean_model, self.gaussians, self.settings, decoder.time_scales
        )
        log_weights = decoder.compute_warp_log_weights(features, self.warp_cost)
        return gaussians, gaussians.expand_features(features, log_weights)

    def fit(self, examples: Sequence[Example]) -> None:
        labels = sorted({example.word for example in examples})
        self.lexicon = Lexicon.load(self.options.lexicon).copy_with_labels(labels)
        self.validate_words(labels)
        self.topology = _LEFT_TO_RIGHT_TOPOLOGY  # disfluency arcs would underconstrain the alignment
        if not self.options.plain:
            noises = [self._compute_band_powers(example.stream).noise for example in examples]
            floor = estimate_training_floor(noises, self.settings)
            self.clean_model = CleanModel.from_noise_floor(floor, 1 + self.settings.delta_orders, 1)
        self._initialize_flat_start(examples)
        usable = self._drop_short_examples(examples)
        iteration_count = _ITERATION_COUNT
        if not self.options.plain:
            self._segment_phones(usable)
            iteration_count -= _SEGMENTATION_ITERATION_COUNT
        self.run_viterbi_training(usable, iteration_count)
        self._update_phone_inventory(usable)
        mixture_count = self.options.mixtures or 1
        self.run_viterbi_training(usable, 2 * (mixture_count > 1), mixture_count=mixture_count)
        if self.clean_model:
            self._estimate_clean_model(usable, self.clean_model.floor, mixture_count)
            self.verifier = TemplateVerifier.fit(usable, self.settings)
        elif self.decoder.warp_count > 1:
            self.run_viterbi_training(usable, 1, self.decoder, mixture_count)
        self.finalize_training(examples)

    def use(self, decoder: Decoder | None, words: Sequence[str] | None) -> None:
        self.topology = _LEFT_TO_RIGHT_TOPOLOGY if self.options.plain else _DISFLUENCY_TOPOLOGY
        super().use(decoder, words)
        words_by_states = defaultdict(list)
        for word in self.words:
            rows = tuple(row for variants in self.get_state_sequences(word) for row in variants[0])
            words_by_states[rows].append(word)
        self._notes_by_word = {
            word: self._build_word_notes(word, homophones)
            for homophones in words_by_states.values()
            for word in homophones
        }

    def score(self, stream: Stream) -> Scores:
        # A word is scored by its log-likelihood deficit relative to the best state of each frame.
        gaussians, terms = self.compute_search_input(stream, self.decoder)
        scores = self._compute_mean_log_likelihoods(gaussians, terms, stream)
        blocks = np.array_split(terms, 1 + len(terms) // _BLOCK_FRAME_COUNT)
        log_likelihoods = np.concatenate(
            [gaussians.compute_log_likelihoods(block).max(axis=1) for block in blocks]
        )
        frame_maxima = log_likelihoods.max(axis=1)
        word_span = stream.get_relative_span(self.get_decoding_window(stream))
        # The scores are means over the window, most of which is margin.
        deficits = (
            np.maximum(frame_maxima.mean() - scores.values, 0)
            * len(frame_maxima)
            / len(frame_maxima[word_span])
            + _MIN_DEFICIT
        )
        mean_deficit = (frame_maxima - log_likelihoods.mean(axis=1))[word_span].mean() + _MIN_DEFICIT
        values = -_SCORE_SCALE * np.log(deficits)
        bias = _COMPENSATED_BIAS if self.clean_model else _IN_VOCABULARY_BIAS
        log_odds = _IN_VOCABULARY_WEIGHT * np.log(mean_deficit / deficits.min()) + bias
        best_word = self.words[values.argmax()]
        if self.verifier:
            fluent_stream = self._trim_false_starts(stream, best_word)
            log_odds = self.verifier.compute_log_odds(fluent_stream, best_word, float(log_odds))
        notes = self._notes_by_word[best_word]
        return replace(scores, values=values, known=float(log_odds), notes=(*scores.notes, *notes))

    def align_phones(self, stream: Stream, label: str) -> list[AlignedPhone]:
        """Force-align a stream to the most likely pronunciation of a label, omitting false starts.

        Parameters
        ----------
        stream : Stream
        label : str
            One or more words of the lexicon.

        Returns
        -------
        list of AlignedPhone
        """
        # The graph is built on state IDs, each of which maps to an emission index and a phone.
        states = [_PhoneState(-1, 0, 0, "", SILENCE_INDEX)]

        def append_states(word: int, variant: Pronunciation) -> range:
            offset = len(states)
            for phone_index, triphone in enumerate(self._build_triphones(variant)):
                for row in self.tying.get_emission_indices(triphone):
                    states.append(
                        _PhoneState(word, len(states) - offset, phone_index, variant[phone_index], row)
                    )
            return range(offset, len(states))

        words = enumerate(self.lexicon.get_word_variants(label))
        state_sequences = [[append_states(word, variant) for variant in variants] for word, variants in words]
        rows = np.array([state.row for state in states], np.uint32)
        graph = build_word_graph(state_sequences, self.self_loop_probabilities[rows], self.topology)
        gaussians, terms = self.compute_search_input(stream, VITERBI)
        state_ids = graph.emission_indices
        (best,) = align_words(replace(graph, emission_indices=rows[state_ids]), gaussians, terms)
        if not best.is_feasible:
            raise InputError(f"is too short for the states of {label!r}")
        phones: dict[tuple[int, int], AlignedPhone] = {}
        previous_position = (0, 0)
        for frame, state_id in enumerate(
            state_ids[best.states].tolist(), self.get_decoding_window(stream).start
        ):
            if state_id != SILENCE_INDEX:
                word, state_index, phone_index, phone, _ = states[state_id]
                if (word, state_index) < previous_position:
                    phones.clear()
                start = phones[word, phone_index].frames.start if (word, phone_index) in phones else frame
                phones[word, phone_index] = AlignedPhone(phone, word, slice(start, frame + 1))
                previous_position = (word, state_index)
        return list(phones.values())

    def state(self) -> State:
        clean = self.clean_model
        return super().state() | {
            "clean": clean and {"log_bands": clean.log_bands, "floor": clean.floor},
            "lexicon": self.lexicon.to_json(),
            "trees": dict(self.tying.trees),
            "verifier": self.verifier and self.verifier.state,
        }

    def build_state_schema(self) -> Schema:
        trees = MapOf((_TreeSchema(),) * STATES_PER_PHONE)
        fields: dict[str, Schema] = {"lexicon": LEXICON_SCHEMA, "trees": trees, "verifier": VERIFIER_SCHEMA}
        compensated = Constrained(
            self._build_hmm_fields(mean_rows=0) | fields | {"clean": build_clean_schema(self.settings)},
            {
                "clean.log_bands must have one row for each of gaussians.log_weights": lambda state: (
                    len(state["clean"]["log_bands"]) == state["gaussians"]["log_weights"].size
                )
            },
        )
        return _StateSchema(self._build_hmm_fields() | fields, compensated)

    def restore(self, state: State) -> None:
        super().restore(state)
        self.lexicon, self.tying = Lexicon.from_json(state["lexicon"]), StateTying(state["trees"])
        self.verifier = restore_verifier(state, self.settings)
        if clean := state.get("clean"):
            self.clean_model = build_clean_model(
                clean["log_bands"], clean["floor"], self.gaussians.log_weights
            )

    def _compute_band_powers(self, stream: Stream, decoder: Decoder = VITERBI) -> BandPowers:
        """Return the band powers of the decoding window at the decoder's frequency warps."""
        window = self.get_decoding_window(stream)
        bands = BandPowers.from_stream(stream, window, self.settings, decoder.frequency_warps)
        return bands._replace(noise=np.minimum(bands.noise, _MAX_NOISE))

    def _trim_false_starts(self, stream: Stream, label: str) -> Stream:
        """Start the span at the aligned onset of `label` if a false start precedes it."""
        try:
            onset = self.align_phones(stream, label)[0].frames.start
        except InputError:  # the stream is shorter than the label's states
            return stream
        min_onset = stream.span.start + stream.framing.count_frames(_MIN_FALSE_START_DURATION)
        is_false_start = min_onset <= onset < stream.span.stop
        return replace(stream, span=slice(onset, stream.span.stop)) if is_false_start else stream

    def _build_triphones(self, phones: Pronunciation) -> list[Triphone]:
        """Return the triphones of a pronunciation, with rhotic vowels split unless `plain`."""
        return build_triphones(phones, split_rhotic_vowels=not self.options.plain)

    def _get_emission_indices(self, phones: Pronunciation) -> list[int]:
        """Return the emission index of each state of a pronunciation."""
        triphones = self._build_triphones(phones)
        return [row for triphone in triphones for row in self.tying.get_emission_indices(triphone)]

    def _collect_triphones(self, labels: Iterable[str], *, max_variants: int | None = None) -> list[Triphone]:
        """Return the sorted distinct triphones in the first `max_variants` pronunciations of each word."""
        words = chain.from_iterable(map(self.lexicon.get_word_variants, set(labels)))
        pronunciations = [phones for variants in words for phones in variants[:max_variants]]
        return sorted({triphone for phones in pronunciations for triphone in self._build_triphones(phones)})

    def _initialize_flat_start(self, examples: Sequence[Example]) -> None:
        """Estimate monophones from a uniform alignment to the first pronunciation of each label."""
        triphones = self._collect_triphones((example.word for example in examples), max_variants=1)
        self.tying = StateTying.from_monophones(
            {triphone.phone for triphone in triphones}, STATES_PER_PHONE, SILENCE_INDEX + 1
        )
        self._estimate_from_uniform_paths(examples)

    def _estimate_from_uniform_paths(self, examples: Sequence[Example]) -> None:
        """Estimate the emissions of `tying` from `_build_uniform_path`."""
        features = [self.extract_features(example.stream)[:, 0] for example in examples]
        paths = [self._build_uniform_path(example) for example in examples]
        self.estimate_parameters(features, paths, 1 + STATES_PER_PHONE * len(self.tying.trees))

    def _build_uniform_path(self, example: Example) -> Array:
        """Return emission indices that divide the high-energy frames equally among the label's states."""
        window, span = self.get_decoding_window(example.stream), example.stream.span
        power = example.stream.power[span, example.stream.framing.frequencies > 100].sum(axis=1)
        speech_frames = np.flatnonzero(
            power >= np.percentile(power, 90) * 10 ** (-_SPEECH_DYNAMIC_RANGE / 10)
        )
        rows = np.concatenate([variants[0] for variants in self.get_state_sequences(example.word)])
        path = np.full(window.stop - window.start, SILENCE_INDEX)
        path[span.start - window.start + speech_frames] = rows[
            compute_uniform_alignment(len(speech_frames), len(rows))
        ]
        return path

    def _drop_short_examples(self, examples: Sequence[Example]) -> list[Example]:
        """Run the first training iteration, and return the examples that have a feasible alignment."""
        features, paths = self.realign_examples(examples)
        short_examples = [example for example, path in zip(examples, paths, strict=True) if not len(path)]
        causes = dict.fromkeys(
            f"{stream.recording_name}: too short for {word!r}" for word, _, stream in short_examples
        )
        if len(short_examples) == len(examples):
            raise InputError("\n".join(["no take could be used", *list(causes)[:5]]))
        self.notes += [f"{cause}; left out" for cause in causes]
        self.estimate_parameters(features, paths, len(self.self_loop_probabilities))
        return [example for example, path in zip(examples, paths, strict=True) if len(path)]

    def _segment_phones(self, examples: Sequence[Example]) -> None:
        """Locate the phones with one emission each, and estimate their states from equal parts."""
        # From a flat start, two of three states often converge to the transition to the usual next phone.
        monophones = self.tying
        self.tying = StateTying({phone: [rows[0]] * len(rows) for phone, rows in monophones.trees.items()})
        self._estimate_from_uniform_paths(examples)
        self.run_viterbi_training(examples, _SEGMENTATION_ITERATION_COUNT - 1)
        features, paths = self.realign_examples(examples)
        for path in paths:
            for segment in np.split(path, np.flatnonzero(np.diff(path)) + 1):
                is_speech = segment != SILENCE_INDEX
                segment += is_speech * compute_uniform_alignment(len(segment), STATES_PER_PHONE)
        self.tying = monophones
        self.estimate_parameters(features, paths, len(self.self_loop_probabilities))

    def _untie_states(self, examples: Sequence[Example]) -> tuple[list[Triphone], Array]:
        """Give each triphone copies of its emissions. Return the triphones, and the source of each copy."""
        triphones = self._collect_triphones(example.word for example in examples)
        rows = self._collect_emission_indices(triphones)
        indices = np.arange(SILENCE_INDEX + 1, len(rows)).reshape(-1, STATES_PER_PHONE)
        self.tying = UntiedStates({}, dict(zip(triphones, indices.tolist(), strict=True)))
        self._select_emissions(rows)
        return triphones, rows

    def _collect_emission_indices(self, triphones: Sequence[Triphone]) -> Array:
        """Return the silence index, followed by the emission indices of `triphones`."""
        return np.array(
            [SILENCE_INDEX, *chain.from_iterable(map(self.tying.get_emission_indices, triphones))]
        )

    def _select_emissions(self, rows: Array) -> None:
        """Replace the emissions with copies of `rows`, which may contain repetitions."""
        source = self.gaussians
        self.gaussians = replace(source, means=source.means[rows], log_weights=source.log_weights[rows])
        self.self_loop_probabilities = self.self_loop_probabilities[rows]

    def _estimate_clean_model(self, examples: Sequence[Example], floor: Array, mixture_count: int) -> None:
        """Run the last iteration in the warped space, and tie the states of the triphones."""
        decoder, monophones, emission_count = self.decoder, self.tying, len(self.self_loop_probabilities)
        triphones, rows = self._untie_states(examples)
        features, paths, warps = zip(*self.align_examples(examples, decoder), strict=True)
        self.estimate_warp_transitions(warps, decoder)
        self.estimate_parameters(features, [rows[path] for path in paths], emission_count, mixture_count)
        log_bands = []
        for example, indices in zip(examples, warps, strict=True):
            bands = self._compute_band_powers(example.stream, decoder)
            log_powers = bands.compute_log_band_deltas(floor, self.settings, decoder.time_scales)
            log_bands.append(log_powers[np.arange(len(indices)), indices])
        path = np.concatenate(paths)
        alignment = TriphoneAlignment(triphones, path, rows[path], np.vstack(features), np.vstack(log_bands))
        tied = estimate_tied_emissions(alignment, monophones, mixture_count, self.context_weight)
        self._select_emissions(tied.monophone_rows)
        self.tying = tied.tying
        self.gaussians = replace(self.gaussians, means=self.gaussians.means[:0], rotation=tied.rotation)
        self.clean_model = build_clean_model(tied.log_bands, floor, self.gaussians.log_weights)

    def _update_phone_inventory(self, examples: Sequence[Example]) -> None:
        """Remove the phones that have no frames, because other pronunciations were selected."""
        aligned_rows = set(np.concatenate(self.realign_examples(examples)[1]).tolist())
        trees = self.tying.trees
        self.tying = StateTying(
            {phone: rows for phone, rows in trees.items() if aligned_rows.intersection(rows)}
        )

    def _build_word_notes(self, word: str, homophones: list[str]) -> list[str]:
        """Return notes on the homophones and the untrained phones of a word."""
        notes = []
        if len(homophones) > 1:
            notes.append(f"{', '.join(map(repr, homophones))} have identical state sequences in this model")
        phones = {triphone.phone for triphone in self._collect_triphones([word], max_variants=1)}
        untrained = sorted(phones - self.tying.trees.keys())
        if substitutions := [f"{self.tying.find_nearest_phone(phone)} for {phone}" for phone in untrained]:
            notes.append(f"{word!r} has untrained phones, so it uses {', '.join(substitutions)}")
        return notes
