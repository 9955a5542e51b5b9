"""The base class of the SVM recognizers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from array_asr.core.errors import ChoiceError, InputError
from array_asr.core.types import Array
from array_asr.frontend.features import FeatureSettings
from array_asr.frontend.stream import Stream
from array_asr.hmm.decoders import Decoder
from array_asr.recognizers.kernel_svm import Solver, SvmBank
from array_asr.recognizers.protocol import Example, Options, Scores, State
from array_asr.recognizers.schema import WORDS_SCHEMA, ArrayOf, Constrained, Schema
from array_asr.recognizers.superframes import ALIGNMENTS, IDENTITY_ALIGNMENT, FeatureTrack, Superframe
from array_asr.recognizers.template_verifier import VERIFIER_SCHEMA, TemplateVerifier, restore_verifier

MAX_TAKE_COUNT = 10_000
# The kernel matrix is quadratic in the example count, and the streams of a take are largely redundant.
_MAX_STREAM_COUNT = 4096
_FRAME_STEP = 4
"""Smoothed features vary slowly, so superframes are decimated by this factor."""
_LOG_ODDS_SCALE = 10.0


class SvmRecognizer:
    """One `SvmBank` per superframe. A subclass defines the superframes and may add targets."""

    accepts: ClassVar[frozenset[str]]
    score_scale: ClassVar[float]
    """Converts the mean signed discriminant of a word to a log probability."""
    rejection_margin: ClassVar[float]
    """The margin over the other words' median discriminant at which the in-vocabulary log odds are 0."""
    extra_state_fields: ClassVar[dict[str, Schema]] = {}
    """The schemas of the keys that a subclass adds to `state`."""
    solver: Solver
    superframes: Sequence[Superframe]

    def __init__(self, options: Options) -> None:
        self.options = options
        self.fits_verifier = not options.plain
        self.trained_words: list[str] = []
        self.words: list[str] = []
        self.notes: list[str] = []
        self.banks: list[SvmBank] = []
        self.verifier: TemplateVerifier | None = None
        self._step, self._alignments = (1, IDENTITY_ALIGNMENT) if options.plain else (_FRAME_STEP, ALIGNMENTS)

    @classmethod
    def defaults(cls, plain: bool) -> tuple[FeatureSettings, str | None, float]:
        features = FeatureSettings("plp", delta_orders=0, floor=25.0, mean_removal=0.3)
        return features, None, 0.0 if plain else 0.5

    def build_code_matrix(self, words: Sequence[str]) -> Array:
        """Build the weights of each target's discriminant in each word's score.

        Parameters
        ----------
        words : sequence of str

        Returns
        -------
        ndarray of shape (words, targets)
        """
        if unknown := [word for word in words if word not in self.trained_words]:
            raise ChoiceError(
                f"the model was not trained on {', '.join(unknown)}; only phone models, and feature-svm "
                "trained with a lexicon, accept untrained words"
            )
        return self._build_one_vs_rest_codes(words)

    def _build_one_vs_rest_codes(self, words: Sequence[str]) -> Array:
        """Return the (words, trained words) weights of the one-against-all targets."""
        # The paper adds a word's discriminant and subtracts the others. That equals twice its
        # discriminant, minus a sum that is common to all words.
        return np.float32(2) * (np.array(words)[:, None] == np.array(self.trained_words))

    def fit(self, examples: Sequence[Example]) -> None:
        self.trained_words = sorted({example.word for example in examples})
        if len(self.trained_words) < 2:
            raise InputError(f"an SVM requires takes of at least two words, got {len(self.trained_words)}")
        examples = self._subsample_examples(examples)
        rows = {word: row for row, word in enumerate(self.trained_words)}
        signs = np.where(self.build_code_matrix(self.trained_words) > 0, np.int8(1), np.int8(-1))
        signs = np.ascontiguousarray(signs[[rows[example.word] for example in examples]].T)
        tracks = [self._extract_track(example.stream) for example in examples]
        deviations = np.concatenate([track.word_features for track in tracks]).std(axis=0) + np.float32(1e-4)
        self.banks = []
        for superframe in self.superframes:
            vectors = np.concatenate([superframe.extract_vectors(track, self._step) for track in tracks])
            self.banks.append(
                SvmBank.fit(vectors, np.resize(deviations, vectors.shape[1]), signs, self.solver)
            )
        self.verifier = TemplateVerifier.fit(examples, self.options.features) if self.fits_verifier else None
        self.use(None, None)

    def _subsample_examples(self, examples: Sequence[Example]) -> Sequence[Example]:
        """Keep at least one stream per take, and otherwise at most `_MAX_STREAM_COUNT` in total."""
        takes: dict[int, list[Example]] = defaultdict(list)
        for example in examples:
            takes[example.take].append(example)
        if len(takes) > MAX_TAKE_COUNT:
            raise InputError(f"an SVM is trained on at most {MAX_TAKE_COUNT} takes, got {len(takes)}")
        streams_per_take = max(1, _MAX_STREAM_COUNT // len(takes))
        if len(examples) <= max(_MAX_STREAM_COUNT, len(takes)):
            return examples
        self.notes.append(
            f"with {len(takes)} takes, the SVMs use {streams_per_take} channels per take, in rotation"
        )
        return [
            streams[(take + offset) % len(streams)]
            for take, streams in takes.items()
            for offset in range(min(streams_per_take, len(streams)))
        ]

    def _extract_track(self, stream: Stream) -> FeatureTrack:
        """Return the features and anchors of a stream."""
        return FeatureTrack.from_stream(stream, self.options.features, plain=self.options.plain)

    def use(self, decoder: Decoder | None, words: Sequence[str] | None) -> None:
        active_words = list(self.trained_words if words is None else words)
        self._code_matrix, self.words = self.build_code_matrix(active_words), active_words
        self._is_untrained = np.isin(active_words, self.trained_words, invert=True)

    def compute_discriminants(self, stream: Stream) -> Array:
        """Evaluate every SVM at every alignment.

        Parameters
        ----------
        stream : Stream

        Returns
        -------
        ndarray of shape (superframes, alignments, targets)
        """
        track = self._extract_track(stream)
        return np.array(
            [
                bank.compute_discriminants(superframe.extract_vectors(track, self._step, self._alignments))
                for superframe, bank in zip(self.superframes, self.banks, strict=True)
            ]
        )

    def score(self, stream: Stream) -> Scores:
        discriminants = self.compute_discriminants(stream)
        sums = (discriminants @ self._code_matrix.T).max(axis=1).mean(axis=0)
        word_discriminants = discriminants[..., : len(self.trained_words)].max(axis=1).mean(axis=0)
        boundary = (
            np.median(np.delete(word_discriminants, word_discriminants.argmax())) + self.rejection_margin
        )
        # An untrained word has no SVM, so it gets the discriminant at the rejection boundary.
        sums[self._is_untrained] += 2 * boundary
        best_index = sums.argmax()
        if self.verifier:
            log_odds = self.verifier.compute_log_odds(stream, self.words[best_index])
            return Scores(self.score_scale * sums, known=log_odds)
        if self._is_untrained[best_index]:
            return Scores(self.score_scale * sums)
        margin = word_discriminants[self.trained_words.index(self.words[best_index])] - boundary
        return Scores(self.score_scale * sums, known=float(_LOG_ODDS_SCALE * margin))

    def state(self) -> State:
        return {
            "words": self.trained_words,
            "machines": [bank.to_state() for bank in self.banks],
            "verifier": self.verifier and self.verifier.state,
        }

    def build_state_schema(self) -> Schema:
        machines: list[Schema] = []
        for superframe in self.superframes:
            dims = len(range(0, superframe.length, self._step)) * self.options.features.dimension_count
            machines.append(
                {
                    "centre": ArrayOf((dims,)),
                    "scale": ArrayOf((dims,), 0),
                    "support": ArrayOf(("vectors", dims)),
                    "coefficients": ArrayOf(("vectors", "targets")),
                    "biases": ArrayOf(("targets",)),
                }
            )
        return Constrained(
            {
                "words": WORDS_SCHEMA,
                "machines": tuple(machines),
                "verifier": VERIFIER_SCHEMA,
                **self.extra_state_fields,
            },
            {
                "words must have at least 2 items": lambda state: len(state["words"]) > 1,
                "features requires a lexicon": lambda state: not state.get("features") or state["lexicon"],
                "machines must have one target for each of words and features": lambda state: all(
                    len(machine["biases"]) == len(state["words"]) + len(state.get("features", ()))
                    for machine in state["machines"]
                ),
            },
        )

    def restore(self, state: State) -> None:
        self.trained_words = state["words"]
        self.banks = list(map(SvmBank.from_state, state["machines"]))
        self.verifier = restore_verifier(state, self.options.features)
