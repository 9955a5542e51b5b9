"""The base class of the HMM recognizers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import ClassVar

import numpy as np

from array_asr.core.errors import ChoiceError
from array_asr.core.types import Array, Seconds
from array_asr.frontend.deltas import append_deltas
from array_asr.frontend.features import compute_static_features
from array_asr.frontend.stream import Stream
from array_asr.hmm import estimation
from array_asr.hmm.decoders import VITERBI, Decoder
from array_asr.hmm.gaussians import GaussianMixtures
from array_asr.hmm.graph import LOG_ZERO, StateGraph
from array_asr.hmm.search import align_words
from array_asr.hmm.shortlist import (
    merge_pass_scores,
    run_first_pass,
    score_with_frame_repetition,
    select_top_candidates,
)
from array_asr.hmm.topology import StateSequences, Topology, build_word_graph
from array_asr.recognizers.protocol import Example, Options, Scores, State
from array_asr.recognizers.schema import WORDS_SCHEMA, ArrayOf, Number, Schema

_LEADING_MARGIN: Seconds = 0.06
_TRAILING_MARGIN: Seconds = 0.08
_PRIOR_CHANGE_RATES = np.array([0.1, 0.1])
_PRIOR_VISIT_COUNT = 10.0
_BEAM = 3.0  # log-likelihood per frame
_SCORE_SCALE = 2.0


class HmmRecognizer:
    """Viterbi training and scoring. A subclass defines the states of each word and initialises them."""

    accepts: ClassVar[frozenset[str]] = frozenset({"decoder", "states", "mixtures"})

    topology = Topology()
    prior_frame_count: float | None = 20.0
    """See `estimate_gaussians`."""
    shrinkage: float | None = None
    warp_cost = 22.0
    """See `Decoder.compute_warp_log_weights`. It prevents an incorrect word from matching by warping."""

    gaussians: GaussianMixtures
    self_loop_probabilities: Array

    def __init__(self, options: Options) -> None:
        self.options = options
        self.settings = options.features
        self.decoder = options.decoder or VITERBI
        self.change_rates = _PRIOR_CHANGE_RATES
        self.time_scale = 1.0
        """The median time scale of the training alignments."""
        self.trained_words: list[str] = []
        self.words: list[str] = []
        self.notes: list[str] = []

    def get_state_sequences(self, word: str) -> StateSequences:
        """Return the emission indices of a word, as `topology.build_word_graph` takes them.

        Parameters
        ----------
        word : str

        Returns
        -------
        StateSequences
        """
        raise NotImplementedError

    def validate_words(self, words: Sequence[str]) -> None:
        """Raise an error that names the words for which no model can be built.

        Parameters
        ----------
        words : sequence of str
        """
        if unknown := [word for word in words if word not in self.trained_words]:
            raise ChoiceError(
                f"the model was not trained on {', '.join(unknown)}; only phone models accept untrained words"
            )

    def build_word_graph(self, word: str) -> StateGraph:
        """Build the search graph of a word from the current parameters.

        Parameters
        ----------
        word : str

        Returns
        -------
        StateGraph
        """
        return build_word_graph(self.get_state_sequences(word), self.self_loop_probabilities, self.topology)

    def get_decoding_window(self, stream: Stream) -> slice:
        """Return the frames of a stream that are decoded: the word and its margins.

        Parameters
        ----------
        stream : Stream

        Returns
        -------
        slice
        """
        return stream.get_padded_span(_LEADING_MARGIN, _TRAILING_MARGIN)

    def extract_features(self, stream: Stream, decoder: Decoder = VITERBI) -> Array:
        """Compute the features of the decoding window at each warp of a decoder.

        Parameters
        ----------
        stream : Stream
        decoder : Decoder

        Returns
        -------
        ndarray of shape (frames, warps, dims)
        """
        window, settings = self.get_decoding_window(stream), self.settings
        word_span = stream.get_relative_span(window)
        static = compute_static_features(stream.power[window], word_span, settings, decoder.frequency_warps)
        return append_deltas(static, settings.delta_window, settings.delta_orders, decoder.time_scales)

    def compute_search_input(self, stream: Stream, decoder: Decoder) -> tuple[GaussianMixtures, Array]:
        """Compute the emissions and the terms with which a stream is searched.

        Parameters
        ----------
        stream : Stream
        decoder : Decoder

        Returns
        -------
        gaussians : GaussianMixtures
            A subclass may adapt them to the stream.
        terms : ndarray of shape (frames, warps, terms)
            The expanded features of the decoding window.
        """
        return self.gaussians, self._compute_terms(self.extract_features(stream, decoder), decoder)

    def estimate_parameters(
        self, features: Sequence[Array], paths: Sequence[Array], emission_count: int, mixture_count: int = 1
    ) -> None:
        """Estimate the Gaussians and self-loop probabilities from aligned examples.

        Parameters
        ----------
        features : sequence of ndarray of shape (frames, dims)
        paths : sequence of ndarray of shape (frames,)
            Emission indices.
        emission_count : int
        mixture_count : int
        """
        stacked = np.concatenate(features)
        labels = estimation.assign_mixture_components(stacked, np.concatenate(paths), mixture_count)
        self.gaussians = estimation.estimate_gaussians(
            stacked,
            labels,
            (emission_count, mixture_count),
            prior_frame_count=self.prior_frame_count,
            shrinkage=self.shrinkage,
        )
        self.self_loop_probabilities = estimation.estimate_self_loop_probabilities(
            paths, emission_count, _PRIOR_VISIT_COUNT
        )

    def align_examples(
        self, examples: Sequence[Example], decoder: Decoder
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Align each example to the model of its word.

        Parameters
        ----------
        examples : sequence of Example
        decoder : Decoder

        Returns
        -------
        iterator of (ndarray, ndarray, ndarray)
            The (frames, dims) features, emission indices and warp indices along each best path. They are
            empty if the example is too short for its word.
        """
        graphs = {word: self.build_word_graph(word) for word in {example.word for example in examples}}
        chain = decoder.build_warp_chain(self.change_rates)
        for word, _, stream in examples:
            features = self.extract_features(stream, decoder)
            (best,) = align_words(graphs[word], self.gaussians, self._compute_terms(features, decoder), chain)
            frames = np.arange(len(features) if best.is_feasible else 0)
            states, warps = best.states[frames], best.warps[frames]
            yield features[frames, warps], graphs[word].emission_indices[states].astype(int), warps

    def realign_examples(
        self, examples: Sequence[Example], decoder: Decoder = VITERBI
    ) -> tuple[list[Array], list[Array]]:
        """Align the examples, and re-estimate the warp transitions from the alignments.

        Parameters
        ----------
        examples : sequence of Example
        decoder : Decoder

        Returns
        -------
        features, paths : list of ndarray
            As `estimate_parameters` takes them.
        """
        features, paths, warps = map(list, zip(*self.align_examples(examples, decoder), strict=True))
        self.estimate_warp_transitions(warps, decoder)
        return features, paths

    def estimate_warp_transitions(self, warps: Sequence[Array], decoder: Decoder) -> None:
        """Update `time_scale` and `change_rates`.

        Parameters
        ----------
        warps : sequence of ndarray of shape (frames,)
            The warp indices of each example.
        decoder : Decoder
        """
        if len(all_warps := np.concatenate(warps)):
            self.time_scale = float(np.median(decoder.get_warp_factors(all_warps)[1]))
        if decoder.changes:
            rates = estimation.estimate_warp_change_rates(
                warps, len(decoder.time_scales), _PRIOR_CHANGE_RATES
            )
            is_variable = np.array([len(decoder.frequency_warps), len(decoder.time_scales)]) > 1
            self.change_rates = np.where(is_variable, rates, self.change_rates)

    def run_viterbi_training(
        self,
        examples: Sequence[Example],
        iteration_count: int,
        decoder: Decoder = VITERBI,
        mixture_count: int = 1,
    ) -> None:
        """Alternate alignment and estimation from the current parameters, in the decoder's warped space.

        Parameters
        ----------
        examples : sequence of Example
        iteration_count : int
        decoder : Decoder
        mixture_count : int
        """
        for _ in range(iteration_count):
            features, paths = self.realign_examples(examples, decoder)
            self.estimate_parameters(features, paths, len(self.gaussians.means), mixture_count)

    def finalize_training(self, examples: Sequence[Example]) -> None:
        """Record the trained words and activate them. This is the last step of `fit`.

        Parameters
        ----------
        examples : sequence of Example
        """
        self.trained_words = sorted({example.word for example in examples})
        self.use(self.decoder, None)

    def use(self, decoder: Decoder | None, words: Sequence[str] | None) -> None:
        active_words = list(self.trained_words if words is None else words)
        self.validate_words(active_words)
        self.decoder, self.words = decoder or VITERBI, active_words
        self._graphs = [self.build_word_graph(word) for word in self.words]
        self._vocabulary_graph = StateGraph.build_union(self._graphs)
        self._warp_chain = self.decoder.build_warp_chain(self.change_rates)

    def score(self, stream: Stream) -> Scores:
        scores = self._compute_mean_log_likelihoods(*self.compute_search_input(stream, self.decoder), stream)
        return replace(scores, values=_SCORE_SCALE * scores.values)

    def _compute_mean_log_likelihoods(
        self, gaussians: GaussianMixtures, terms: Array, stream: Stream
    ) -> Scores:
        """Return each word's log-likelihood per frame, in two passes if the decoder has a shortlist."""
        decoder = self.decoder
        if decoder.warp_count == 1 or decoder.shortlist is None:
            scores, frames = score_with_frame_repetition(
                self._vocabulary_graph, gaussians, terms, self._warp_chain
            )
        else:
            first_pass_terms = terms[:, decoder.select_first_pass_warps(self.time_scale)]
            scores, frames = run_first_pass(self._vocabulary_graph, gaussians, first_pass_terms)
            candidates = select_top_candidates(scores, decoder.shortlist, _BEAM * len(frames))
            graph = StateGraph.build_union([self._graphs[word] for word in candidates])
            rescored, _ = score_with_frame_repetition(graph, gaussians, terms[frames], self._warp_chain)
            scores = merge_pass_scores(scores, candidates, rescored)
        first_frame = self.get_decoding_window(stream).start
        get_path = partial(self._compute_warp_path, gaussians, terms, frames, first_frame)
        # Adjacent frames are strongly correlated, so the score is the mean per frame and not the sum.
        return Scores(scores / len(frames), warps=get_path)

    def _compute_terms(self, features: Array, decoder: Decoder) -> Array:
        """Expand (frames, warps, dims) features, including the log weight of each warp."""
        return self.gaussians.expand_features(
            features, decoder.compute_warp_log_weights(features, self.warp_cost)
        )

    def _compute_warp_path(
        self, gaussians: GaussianMixtures, terms: Array, frames: Array, first_frame: int, word_index: int
    ) -> tuple[Array, Array, Array]:
        """Return the frame indices, frequency warps and time scales of a word's best path."""
        warps = np.zeros(len(frames), int)
        if self.decoder.warp_count > 1:
            (path,) = align_words(self._graphs[word_index], gaussians, terms[frames], self._warp_chain)
            warps = path.warps
        return first_frame + frames, *self.decoder.get_warp_factors(warps)

    def state(self) -> State:
        return {
            "gaussians": {
                "means": self.gaussians.means,
                "variances": self.gaussians.variances,
                "log_weights": self.gaussians.log_weights,
                "rotation": self.gaussians.rotation,
            },
            "stay": self.self_loop_probabilities,
            "change_rates": self.change_rates,
            "time_scale": self.time_scale,
            "words": self.trained_words,
        }

    def _build_hmm_fields(self, mean_rows: int | str = "emissions") -> dict[str, Schema]:
        """Return the schemas of the keys that this class stores. They define the length "emissions"."""
        dims, is_tied = self.settings.dimension_count, self.prior_frame_count is None
        return {
            "stay": ArrayOf(("emissions",), 1e-6, 1 - 1e-6),
            "gaussians": {
                "log_weights": ArrayOf(("emissions", "mixtures"), 2 * LOG_ZERO, 0),
                "means": ArrayOf((mean_rows, "mixtures", dims)),
                "variances": ArrayOf((1, 1, dims) if is_tied else ("emissions", "mixtures", dims), 1e-12),
                "rotation": None if self.shrinkage is None else ArrayOf((dims, dims)),
            },
            "change_rates": ArrayOf((2,), 0, 1),
            "time_scale": Number(0.25, 4),
            "words": WORDS_SCHEMA,
        }

    def restore(self, state: State) -> None:
        self.gaussians = GaussianMixtures(
            *itemgetter("means", "variances", "log_weights", "rotation")(state["gaussians"])
        )
        self.self_loop_probabilities, self.trained_words = state["stay"], state["words"]
        self.change_rates, self.time_scale = state["change_rates"], state["time_scale"]
