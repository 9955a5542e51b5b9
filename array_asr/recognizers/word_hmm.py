"""One left-to-right HMM for each word (Saz, section 5)."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from array_asr.core.messages import format_truncated_list
from array_asr.core.types import Array
from array_asr.frontend.features import FeatureSettings
from array_asr.hmm.estimation import compute_uniform_alignment
from array_asr.hmm.graph import LOG_ZERO
from array_asr.hmm.topology import MAX_STATE_COUNT, SILENCE_INDEX, StateSequences, Topology
from array_asr.hmm.word_models import allocate_word_rows
from array_asr.recognizers.hmm_base import HmmRecognizer
from array_asr.recognizers.protocol import Example, Options, State
from array_asr.recognizers.schema import Constrained, Integer, MapOf, Schema

_DEFAULT_STATE_COUNT = 24
_PRIOR_FRAME_COUNT = 30.0
_ITERATION_COUNT, _WARPED_ITERATION_COUNT = 4, 2
WORD_STATE_PREDICATES: dict[str, Callable[[State], object]] = {
    "states must begin with words": lambda state: (
        list(state["states"])[: len(state["words"])] == state["words"]
    ),
    "states must sum to the length of stay, minus 1": lambda state: (
        sum(state["states"].values()) == len(state["stay"]) - 1
    ),
}


class WordHmm(HmmRecognizer):
    """The word models of the papers, without noise compensation."""

    topology = Topology(skip_probability=0.1)
    warp_cost = 40.0

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.state_indices: dict[str, range] = {}

    @classmethod
    def defaults(cls, plain: bool) -> tuple[FeatureSettings, str | None, float]:
        if plain:
            return FeatureSettings(mean_removal=0.7, floor=30.0), "viterbi", 0.0
        return (
            FeatureSettings(bands=24, cepstra=15, delta_window=4, mean_removal=0.4, floor=45.0),
            "mate-freq",
            0.65,
        )

    def get_state_sequences(self, word: str) -> StateSequences:
        return [[self.state_indices[word]]]

    def fit(self, examples: Sequence[Example]) -> None:
        # The streams of a take contain the same speech, so the prior weight scales with their number.
        self.prior_frame_count = (
            _PRIOR_FRAME_COUNT * len(examples) / len({example.take for example in examples})
        )
        self.initialize_from_uniform_alignment(examples, [example.stream.span for example in examples])
        self.run_viterbi_training(examples, _ITERATION_COUNT)
        self.run_viterbi_training(examples, _WARPED_ITERATION_COUNT, self.decoder, self.options.mixtures or 1)
        self.finalize_training(examples)

    def select_state_count(self, frame_counts: Sequence[int]) -> int:
        """Select the number of states of a word.

        Parameters
        ----------
        frame_counts : sequence of int
            The length of each of its examples.

        Returns
        -------
        int
        """
        return self.options.states or _DEFAULT_STATE_COUNT

    def initialize_from_uniform_alignment(self, examples: Sequence[Example], spans: Sequence[slice]) -> None:
        """Allocate the states of each word, and estimate them from a uniform alignment.

        Parameters
        ----------
        examples : sequence of Example
        spans : sequence of slice
            The frames of the word in the stream of each example.
        """
        frame_counts: dict[str, list[int]] = {}
        for example, span in zip(examples, spans, strict=True):
            frame_counts.setdefault(example.word, []).append(span.stop - span.start)
        requested = {word: self.select_state_count(frame_counts[word]) for word in sorted(frame_counts)}
        self._assign_emission_indices(
            {word: min(count, *frame_counts[word]) for word, count in requested.items()}
        )
        reduced = [
            f"{word} ({len(rows)})"
            for word, rows in self.state_indices.items()
            if len(rows) < requested[word]
        ]
        if reduced:
            self.notes.append(f"fewer states, because a take is too short: {format_truncated_list(reduced)}")
        features = [self.extract_features(example.stream)[:, 0] for example in examples]
        paths = list(map(self._build_uniform_path, examples, spans, strict=True))
        self.estimate_parameters(features, paths, 1 + sum(map(len, self.state_indices.values())))

    def finalize_training(self, examples: Sequence[Example]) -> None:
        component_counts = (self.gaussians.log_weights[SILENCE_INDEX + 1 :] > LOG_ZERO / 2).sum(axis=1)
        if component_counts.min() < (self.options.mixtures or 1):
            self.notes.append(
                f"fewer mixtures, because the takes support {component_counts.mean():.1f} per state, "
                f"not {self.options.mixtures}"
            )
        super().finalize_training(examples)

    def state(self) -> State:
        return super().state() | {"states": {word: len(rows) for word, rows in self.state_indices.items()}}

    def build_state_schema(self) -> Schema:
        return Constrained(self._build_word_fields(), WORD_STATE_PREDICATES)

    def _build_word_fields(self, mean_rows: int | str = "emissions") -> dict[str, Schema]:
        """Return the schemas of the keys that this class stores."""
        return self._build_hmm_fields(mean_rows) | {"states": MapOf(Integer(1, MAX_STATE_COUNT))}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._assign_emission_indices(state["states"])

    def _assign_emission_indices(self, state_counts: Mapping[str, int]) -> None:
        """Assign consecutive emission indices to the states of each word."""
        self.state_indices = dict(zip(state_counts, allocate_word_rows(state_counts.values()), strict=True))

    def _build_uniform_path(self, example: Example, span: slice) -> Array:
        """Return emission indices that divide `span` equally among the word's states, and silence."""
        window, rows = self.get_decoding_window(example.stream), self.state_indices[example.word]
        path = np.full(window.stop - window.start, SILENCE_INDEX)
        frame_count = span.stop - span.start
        path[span.start - window.start :][:frame_count] = rows.start + compute_uniform_alignment(
            frame_count, len(rows)
        )
        return path
