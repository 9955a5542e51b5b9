"""One hmmlearn model per word, either trained as the baseline or imported.

Only training requires the hmmlearn package. Every decoder scores with `hmm.search`.
"""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from array_asr.core.errors import ChoiceError
from array_asr.core.types import Array, Seconds
from array_asr.frontend.feature_mapping import compute_regressors
from array_asr.frontend.features import FeatureSettings
from array_asr.frontend.stream import Stream
from array_asr.hmm import estimation
from array_asr.hmm.decoders import VITERBI, Decoder
from array_asr.hmm.graph import StateGraph
from array_asr.hmm.hmmlearn_models import WordModel, build_search_model
from array_asr.recognizers.hmm_base import HmmRecognizer
from array_asr.recognizers.protocol import Example, Options, Scores, State
from array_asr.recognizers.schema import ArrayOf, Constrained, Integer, ListOf, Nullable, Number, Schema
from array_asr.recognizers.template_verifier import VERIFIER_SCHEMA, TemplateVerifier, restore_verifier

DEFAULT_STATE_COUNT = 12
DEFAULT_MARGIN: Seconds = 0.05
_ITERATION_COUNT = 5
_PRIOR_FRAME_COUNT = 15  # per stream, at half the global variance


class HmmlearnRecognizer(HmmRecognizer):
    """One diagonal `GaussianHMM` or `GMMHMM` per word, stored as arrays."""

    warp_cost = 0.0  # any other value would be specific to one feature set

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.models: dict[str, WordModel] = {}
        self.projection: Array | None = None
        """For models trained on external features: see `frontend.feature_mapping`."""
        self.margin, self.must_finish = DEFAULT_MARGIN, False
        self.verifier: TemplateVerifier | None = None
        """None for imported models, which have no training takes."""

    @classmethod
    def defaults(cls, plain: bool) -> tuple[FeatureSettings, str | None, float]:
        return FeatureSettings(), "viterbi", 0.0 if plain else 0.65

    def get_decoding_window(self, stream: Stream) -> slice:
        return stream.get_padded_span(self.margin, self.margin)

    def extract_model_features(self, stream: Stream, decoder: Decoder = VITERBI) -> Array:
        """Compute the features of the decoding window in the feature space of `models`.

        Parameters
        ----------
        stream : Stream
        decoder : Decoder

        Returns
        -------
        ndarray of shape (frames, warps, dims)
        """
        if self.projection is None:
            return super().extract_features(stream, decoder)
        power = stream.power[self.get_decoding_window(stream)]
        regressors = compute_regressors(power, self.settings, decoder.frequency_warps, decoder.time_scales)
        return regressors @ self.projection

    def extract_features(self, stream: Stream, decoder: Decoder = VITERBI) -> Array:
        return self.extract_model_features(stream, decoder) - self._feature_offset

    @staticmethod
    def check_training_dependencies() -> None:
        """Raise `ChoiceError` if the hmmlearn package is not installed."""
        if find_spec("hmmlearn") is None:
            raise ChoiceError(
                "training the recognizer hmmlearn requires the hmmlearn package; "
                'run pip install ".[hmmlearn]" in a checkout of array_asr, or pip install hmmlearn'
            )

    def fit(self, examples: Sequence[Example]) -> None:
        self.check_training_dependencies()
        takes: dict[str, list[Array]] = {}
        for word, _, stream in examples:
            takes.setdefault(word, []).append(self.extract_model_features(stream)[:, 0].astype(float))
        variance = np.concatenate([take for word in takes for take in takes[word]]).var(axis=0) + 1e-4
        self.set_word_models(
            {word: self._train_word_model(word, takes[word], variance / 2) for word in sorted(takes)}
        )
        self.verifier = None if self.options.plain else TemplateVerifier.fit(examples, self.settings)

    def _train_word_model(self, word: str, takes: list[Array], variance: Array) -> WordModel:
        """Run Baum-Welch from a uniform alignment, with priors that regularise it for one or two takes."""
        frames = np.concatenate(takes)
        requested_shape = self.options.states or DEFAULT_STATE_COUNT, self.options.mixtures or 1
        state_count = min(requested_shape[0], *map(len, takes))
        mixture_count = max(
            1, min(requested_shape[1], len(frames) // state_count // estimation.MIN_FRAMES_PER_COMPONENT)
        )
        if (state_count, mixture_count) != requested_shape:
            self.notes.append(
                f"{word}: its takes support only {state_count} states of {mixture_count} Gaussians"
            )
        rows = np.concatenate(
            [estimation.compute_uniform_alignment(len(take), state_count) for take in takes]
        )
        labels = estimation.assign_mixture_components(frames, rows, mixture_count)
        shape = state_count, mixture_count
        means = estimation.average_by_label(labels, frames, state_count * mixture_count).reshape(*shape, -1)
        p_exit = min(0.8, state_count * len(takes) / len(frames))
        transitions = (1 - p_exit) * np.eye(state_count) + p_exit * np.eye(state_count, k=1)
        transitions[-1, -1] = 1
        weights, prior_weight = np.full(shape, 1 / mixture_count), _PRIOR_FRAME_COUNT * len(takes)
        initial_model = WordModel(
            np.eye(state_count)[0], transitions, weights, means, np.broadcast_to(variance, means.shape)
        )
        # The two classes parameterise the same inverse-gamma prior differently.
        if mixture_count == 1:
            priors = {
                "means_prior": means[:, 0],
                "covars_prior": prior_weight * variance,
                "covars_weight": prior_weight + 1,
            }
        else:
            priors = {"means_prior": means, "covars_prior": (prior_weight - 3) / 2, "weights_prior": 2.0}
            priors["covars_weight"] = prior_weight * variance / 2
        params = "mc" if mixture_count == 1 else "mcw"
        model = initial_model.to_hmmlearn(
            n_iter=_ITERATION_COUNT, params=params, means_weight=0.01, random_state=0, **priors
        )
        # hmmlearn would warn of too little data and of a decreasing likelihood; the priors explain both.
        logging.getLogger("hmmlearn").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            return WordModel.from_hmmlearn(model.fit(frames, list(map(len, takes))), word)

    def set_word_models(self, models: dict[str, WordModel]) -> None:
        """Replace the trained models. Set `must_finish` first.

        Parameters
        ----------
        models : dict of str to WordModel
        """
        self.models, self.trained_words = models, list(models)
        # The search uses single precision, which a large c0 would exhaust.
        self._feature_offset = np.concatenate([model.means[:, 0] for model in models.values()]).mean(axis=0)
        centred = [model.shift_means(-self._feature_offset) for model in models.values()]
        graphs, self.gaussians = build_search_model(centred, self.must_finish)
        self._graphs_by_word = dict(zip(models, graphs, strict=True))
        self.use(self.decoder, None)

    def build_word_graph(self, word: str) -> StateGraph:
        return self._graphs_by_word[word]

    def score(self, stream: Stream) -> Scores:
        scores = self._score_words(stream)
        if self.verifier is None:
            return scores
        best_word = self.words[scores.values.argmax()]
        return replace(scores, known=self.verifier.compute_log_odds(stream, best_word))

    def _score_words(self, stream: Stream) -> Scores:
        """Return the scores without in-vocabulary log odds."""
        if self.decoder.warp_count > 1 or self.must_finish:
            return super().score(stream)
        # This case equals hmmlearn's `decode`, so it gives the unscaled mean per frame and no warp path.
        gaussians, terms = self.compute_search_input(stream, VITERBI)
        return Scores(self._compute_mean_log_likelihoods(gaussians, terms, stream).values.astype(float))

    def state(self) -> State:
        return {
            "models": [{"word": word, **model.to_state()} for word, model in self.models.items()],
            "projection": self.projection,
            "margin": self.margin,
            "must_finish": self.must_finish,
            "verifier": self.verifier and self.verifier.state,
        }

    def build_state_schema(self) -> Schema:
        dims = self.settings.dimension_count
        model: Schema = {
            "word": str,
            "start": ArrayOf(("states",), 0),
            "transitions": ArrayOf(("states", "states"), 0),
            "weights": ArrayOf(("states", "mixtures"), 0),
            "means": ArrayOf(("states", "mixtures", "dims")),
            "variances": ArrayOf(("states", "mixtures", "dims"), 1e-30),
        }
        fields: Schema = {
            "projection": Nullable(ArrayOf((dims + 2, "dims"))),
            "models": ListOf(model),
            "margin": Number(0, 0.3),
            "must_finish": Integer(0, 1),
            "verifier": VERIFIER_SCHEMA,
        }

        def has_feature_dimensions(state: State) -> bool:
            is_mapped = state["projection"] is not None
            return is_mapped or all(model["means"].shape[2] == dims for model in state["models"])

        return Constrained(
            fields, {f"the means of models must have {dims} dimensions": has_feature_dimensions}
        )

    def restore(self, state: State) -> None:
        self.projection, self.margin = state["projection"], state["margin"]
        self.must_finish = state["must_finish"]
        self.verifier = restore_verifier(state, self.settings)
        self.set_word_models({model["word"]: WordModel.from_state(model) for model in state["models"]})
