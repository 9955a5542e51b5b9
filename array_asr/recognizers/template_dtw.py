"""The recognizer `encoder`: one template of pretrained embeddings for each word, matched by DTW."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import ClassVar, NamedTuple

import numpy as np

from array_asr.core.errors import ChoiceError
from array_asr.core.float16 import widen_float16
from array_asr.core.types import Array, ProgressCallback
from array_asr.dtw.alignment import WeightedSequence, average_sequences, compute_dtw_distance, normalize_rows
from array_asr.dtw.false_starts import remove_false_starts
from array_asr.dtw.restarts import match_with_restarts
from array_asr.dtw.segment_distances import compute_segment_distances
from array_asr.encoders.checkpoint import EncoderSource, load_checkpoint
from array_asr.encoders.whisper import WhisperEncoder
from array_asr.frontend.features import FeatureSettings
from array_asr.frontend.stream import Stream, create_probe_stream
from array_asr.hmm.decoders import Decoder
from array_asr.recognizers.embedding_space import StreamEncoder, Whitening, count_perturbed_copies
from array_asr.recognizers.protocol import Example, Options, Scores, State
from array_asr.recognizers.rejection_features import measure_secondary_sound
from array_asr.recognizers.rejection_model import Features, load_rejection_model
from array_asr.recognizers.schema import (
    WORDS_SCHEMA,
    ArrayOf,
    Constrained,
    Integer,
    ListOf,
    MapOf,
    Number,
    Omittable,
    Schema,
)

_SHORTLIST_SIZE = 16
_MAX_COHORT_SIZE = 40
_MAX_BACKGROUND_TEMPLATE_COUNT = 150
_COHORT_WEIGHT = 0.5
_PRIOR_COHORT_MEAN = 0.85
"""The typical distance between different words. It counts as one member of each cohort."""
_DEFAULT_TAKE_COUNT = 2.0
"""For a model file without the key "mean_take_count"."""
_TYPICAL_WORD_FRAME_COUNT = 30
_SCORE_SCALE = 60.0
"""Fitted by multinomial logistic regression, so that the softmax is a probability."""
_THRESHOLD = 0.65


class TemplateMatch(NamedTuple):
    """The evidence from one stream. Each array has one value for each word, then each background sound."""

    distances: Array
    """The DTW distance to the word's template; the cohort mean for a word outside the shortlist."""
    is_shortlisted: Array
    cohort_means: Array
    """The mean distance from the word's template to the takes of other words."""
    duration_ratios: Array
    """The stream's amount of speech divided by the template's."""
    query: WeightedSequence
    """The stream's embeddings."""
    nearest_distances: Array
    """(frames,) the distance from each frame of `query` to the nearest frame of a shortlisted template."""
    sound_features: Features
    """The result of `measure_secondary_sound`."""

    @property
    def similarities(self) -> Array:
        """Cohort-normalised scores: near 0 for another word, and positive for the word itself."""
        baseline = _COHORT_WEIGHT * self.cohort_means + (1 - _COHORT_WEIGHT) * self.cohort_means.mean()
        return baseline - self.distances


class TemplateDtw:
    """Nearest-template classification in the whitened embedding space of a pretrained encoder.

    Parameters
    ----------
    options : Options
        Of `options.features`, only the framing and `high` apply.
    encoder_source : str, path-like or Checkpoint, optional
        The argument of `load_checkpoint`. Only `fit` reads it, and raises `EncoderUnavailableError` if it
        cannot.
    """

    accepts: ClassVar[frozenset[str]] = frozenset({"encoder"})
    masks_missing_bands: ClassVar[bool] = True

    stream_encoder: StreamEncoder
    whitening: Whitening
    templates: list[WeightedSequence]
    cohort_means: Array
    mean_take_count: float
    """The number of takes per word. A template of more takes is nearer to a new take of its word."""

    def __init__(self, options: Options, encoder_source: EncoderSource | None = None) -> None:
        self.options, self.encoder_source = options, encoder_source
        self.trained_words: list[str] = []
        self.words: list[str] = []
        self.notes: list[str] = []

    @classmethod
    def defaults(cls, plain: bool) -> tuple[FeatureSettings, str | None, float]:
        return FeatureSettings(), None, 0.0 if plain else _THRESHOLD

    def fit(self, examples: Sequence[Example], progress: ProgressCallback | None = None) -> None:
        encoder = load_checkpoint(self.encoder_source).encoder
        self.stream_encoder = StreamEncoder(encoder, self.options.features.high)
        streams_by_word = _group_streams(examples)
        self.trained_words = sorted(streams_by_word)
        take_count, completed_count = sum(map(len, streams_by_word.values())), 0
        self.mean_take_count = take_count / len(self.trained_words)
        step_count = take_count + count_perturbed_copies(take_count) + len(self.trained_words)

        def advance_progress(count: int) -> None:
            nonlocal completed_count
            completed_count += count
            if progress:
                progress(completed_count, step_count)

        stream_encoder = replace(self.stream_encoder, on_encoded=advance_progress)
        takes_by_word = [
            list(stream_encoder.encode_takes(streams_by_word[word])) for word in self.trained_words
        ]
        self.whitening = Whitening.estimate_from_takes(takes_by_word, stream_encoder, self.options.seed)
        cohort_stride = -(-len(takes_by_word) // _MAX_COHORT_SIZE)
        templates, cohort = [], {}
        for word_index, takes in enumerate(takes_by_word):
            sequences = [remove_false_starts(self.whitening.transform_take(take)) for take in takes]
            templates.append(average_sequences(sequences))
            if word_index % cohort_stride == 0:
                cohort[word_index] = sequences[-1]
        self._set_templates(templates)
        self.cohort_means = np.empty(len(templates))
        for word_index, template in enumerate(self.templates):
            other_takes = [take for index, take in cohort.items() if index != word_index]
            self.cohort_means[word_index] = _compute_cohort_mean(template, other_takes)
            advance_progress(1)
        self.use(None, None)

    def fit_background_models(self, streams: Sequence[Stream]) -> None:
        """Append a template for the sound in each stream. It competes as an inactive word does."""
        selected = streams[:: 1 + len(streams) // _MAX_BACKGROUND_TEMPLATE_COUNT]
        takes = self.stream_encoder.encode_takes([stream] for stream in selected)
        templates = list(map(self.whitening.transform_take, takes))
        cohort = self.templates[:: -(-len(self.templates) // _MAX_COHORT_SIZE)]
        cohort_means = [_compute_cohort_mean(template, cohort) for template in templates]
        self.cohort_means = np.append(self.cohort_means, cohort_means)
        self._set_templates([*self.templates, *templates])

    def use(self, decoder: Decoder | None, words: Sequence[str] | None) -> None:
        indices = {word: index for index, word in enumerate(self.trained_words)}
        active_words = list(self.trained_words if words is None else words)
        if unknown := [word for word in active_words if word not in indices]:
            raise ChoiceError(
                f"the model was not trained on {', '.join(unknown)}; only phone models add words"
            )
        self.words, self.active_indices = active_words, np.array([indices[word] for word in active_words])

    def match_templates(self, stream: Stream, required_indices: Sequence[int] = ()) -> TemplateMatch:
        """Compare a stream with the templates whose mean embedding is nearest to its own.

        Parameters
        ----------
        stream : Stream
        required_indices : sequence of int
            Indices into `trained_words` that are added to the shortlist.

        Returns
        -------
        TemplateMatch
        """
        (take,) = self.stream_encoder.encode_takes([[stream]])
        query = self.whitening.transform_take(take)
        mean_similarities = self._mean_embeddings @ (query.weights @ query.frames)
        is_shortlisted = np.zeros(len(self.templates), bool)
        is_shortlisted[list(required_indices)] = True
        # Inactive words compete too, so that they are rejected and not mistaken for an active word.
        for indices in (self.active_indices, np.arange(len(self.templates))):
            is_shortlisted[indices[np.argsort(-mean_similarities[indices])[:_SHORTLIST_SIZE]]] = True
        matches = [
            match_with_restarts(query, template) for template in compress(self.templates, is_shortlisted)
        ]
        distances = self.cohort_means.copy()
        distances[is_shortlisted] = [match.distance for match in matches]
        return TemplateMatch(
            distances,
            is_shortlisted,
            self.cohort_means,
            query.weights.sum() / self._durations,
            query,
            np.min([match.nearest_distances for match in matches], axis=0),
            measure_secondary_sound(stream),
        )

    def compute_word_scores(self, match: TemplateMatch) -> Array:
        """Convert a match to unnormalised log probabilities.

        Parameters
        ----------
        match : TemplateMatch

        Returns
        -------
        ndarray, (words,)
            In the order of `words`.
        """
        return _SCORE_SCALE * match.similarities[self.active_indices]

    def compute_rejection_features(self, match: TemplateMatch, word_index: int) -> Features:
        """Measure how well a word's template explains the stream, as a whole and in each third.

        Parameters
        ----------
        match : TemplateMatch
        word_index : int
            Index into `words`.

        Returns
        -------
        dict of str to float
        """
        index, similarities = self.active_indices[word_index], match.similarities
        margin = similarities[index] - np.delete(similarities, index).max(initial=0)
        log_duration_ratio = float(np.clip(np.log(match.duration_ratios[index]), -1.5, 1.5))
        template_thirds, query_thirds = compute_segment_distances(self.templates[index], match.query, 3)
        return {
            "template_similarity": float(similarities[index]),
            "template_distance": float(match.distances[index]),
            "template_margin": float(margin),
            "template_count": float(np.log(min(len(self.trained_words), _MAX_COHORT_SIZE))),
            "template_shortness": max(0.0, -log_duration_ratio),
            "template_excess_length": max(0.0, log_duration_ratio),
            "template_head_distance": float(template_thirds[0]),
            "template_tail_distance": float(template_thirds[-1]),
            "template_worst_distance": float(template_thirds.max()),
            "query_worst_distance": float(query_thirds.max()),
            "inverse_take_count": 1 / self.mean_take_count,
            **_measure_final_attempt(match, self.templates[index]),
            **match.sound_features,
        }

    def score(self, stream: Stream) -> Scores:
        match = self.match_templates(stream)
        values = self.compute_word_scores(match)
        features = self.compute_rejection_features(match, int(values.argmax()))
        log_odds, reason = load_rejection_model("encoder").classify_features(features)
        if len(inactive := np.delete(match.similarities, self.active_indices)):
            log_odds = min(log_odds, values.max() - _SCORE_SCALE * inactive.max())
        return Scores(values, float(log_odds), reason=reason)

    def state(self) -> State:
        return {
            "encoder": self.stream_encoder.encoder.state(),
            "mean": self.whitening.mean,
            "whitening": self.whitening.matrix,
            "words": self.trained_words,
            "templates": [
                {"frames": frames.astype(np.float16), "weights": weights}
                for frames, weights in self.templates
            ],
            "cohort_means": self.cohort_means,
            "mean_take_count": self.mean_take_count,
        }

    def build_state_schema(self) -> Schema:
        """Return the schema of `state`. `restore` checks the shapes of the encoder's weights."""
        template: Schema = {
            "frames": ArrayOf(("frames", "dims"), -1, 1, dtypes=("float16",)),
            "weights": ArrayOf(("frames",), 1e-6, 2),
        }
        fields: Schema = {
            "encoder": {
                "weights": MapOf(np.ndarray),
                "head_count": Integer(1),
                "output_layers": ListOf(Integer(1)),
            },
            "mean": ArrayOf(("dims",)),
            "whitening": ArrayOf(("dims", "dims")),
            "words": WORDS_SCHEMA,
            "templates": ListOf(template),
            "cohort_means": ArrayOf(("templates",), 0, 2),
            "mean_take_count": Omittable(Number(1)),
        }
        return Constrained(
            fields,
            {"templates and cohort_means must have equal lengths that cover words": _has_template_per_word},
        )

    def restore(self, state: State) -> None:
        encoder = WhisperEncoder.from_state(state["encoder"])
        self.stream_encoder = StreamEncoder(encoder, self.options.features.high)
        self.whitening = Whitening(state["mean"], state["whitening"])
        self.trained_words, self.cohort_means = state["words"], state["cohort_means"]
        self.mean_take_count = state.get("mean_take_count") or _DEFAULT_TAKE_COUNT
        self._set_templates(
            [WeightedSequence(entry["frames"], entry["weights"]) for entry in state["templates"]]
        )
        self.use(None, None)
        # Misshapen weights must fail here: the ensemble may skip the encoder on the loader's probe.
        self.match_templates(create_probe_stream(self.options.features.framing))

    def _set_templates(self, templates: Sequence[WeightedSequence]) -> None:
        """Store the templates as float32, with the summaries that `match_templates` reads."""
        # Rounding to the stored precision makes a saved model score exactly as this one does.
        self.templates = [
            WeightedSequence(widen_float16(np.asarray(frames, np.float16)), weights.astype(np.float32))
            for frames, weights in templates
        ]
        self._mean_embeddings = normalize_rows(
            np.array([weights @ frames for frames, weights in self.templates])
        )
        self._durations = np.array([template.weights.sum() for template in self.templates])


def _group_streams(examples: Sequence[Example]) -> dict[str, list[list[Stream]]]:
    """Return each word's takes. A take is its cleanest stream, followed by those with the same frames."""
    takes: dict[tuple[str, int], list[Stream]] = {}
    for word, take, stream in examples:
        takes.setdefault((word, take), []).append(stream)
    grouped: dict[str, list[list[Stream]]] = {}
    for (word, _), streams in takes.items():
        streams.sort(key=lambda stream: -stream.quality)
        frames = streams[0].first_frame, streams[0].span
        grouped.setdefault(word, []).append([one for one in streams if (one.first_frame, one.span) == frames])
    return grouped


def _compute_cohort_mean(template: WeightedSequence, cohort: Sequence[WeightedSequence]) -> float:
    """Return the mean distance from a template to the takes of other words, which may be none."""
    return float(np.mean([_PRIOR_COHORT_MEAN, *(compute_dtw_distance(take, template) for take in cohort)]))


def _measure_final_attempt(match: TemplateMatch, template: WeightedSequence) -> Features:
    """Compare a template with a query whose false starts are removed."""
    query = match.query
    start = match_with_restarts(query, template).start
    attempt = WeightedSequence(query.frames[start:], query.weights[start:])
    log_duration_ratio = np.log(attempt.weights.sum() / template.weights.sum())
    template_thirds, attempt_thirds = compute_segment_distances(template, attempt, 3)
    # Another room or microphone raises the distance to every frame; another word raises it along the path.
    nearest_distance = np.average(match.nearest_distances[start:], weights=attempt.weights)
    attempt_mean, template_mean = (
        weights @ frames / weights.sum() for frames, weights in (attempt, template)
    )
    # A long template may be a phrase, whose first word alone keeps the overall distance low.
    log_duration = np.clip(np.log(template.weights.sum() / _TYPICAL_WORD_FRAME_COUNT), -1, 1)
    return {
        "attempt_path_loss": float(attempt_thirds.mean() - nearest_distance),
        "attempt_mean_similarity": float(attempt_mean @ template_mean),
        "template_duration": float(log_duration),
        "long_tail_loss": float(log_duration * (template_thirds[-1] - template_thirds.mean())),
        "attempt_excess_length": float(np.clip(log_duration_ratio, 0, 1.5)),
        "attempt_tail_distance": float(template_thirds[-1]),
        "attempt_worst_distance": float(template_thirds.max()),
        "attempt_query_tail_distance": float(attempt_thirds[-1]),
        "attempt_query_worst_distance": float(attempt_thirds.max()),
    }


def _has_template_per_word(state: State) -> bool:
    """Return whether each word has a template, and each template a cohort mean."""
    return len(state["words"]) <= len(state["templates"]) == len(state["cohort_means"])
