"""The recognizer `ensemble`: word HMMs, rescored with an encoder's templates if they are uncertain."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np

from array_asr.core.types import Array, ProgressCallback
from array_asr.encoders.checkpoint import EncoderSource
from array_asr.frontend.features import FeatureSettings
from array_asr.frontend.stream import Stream
from array_asr.hmm.decoders import Decoder
from array_asr.recognizers.protocol import Example, Options, Scores, State
from array_asr.recognizers.rejection_model import Features, load_rejection_model
from array_asr.recognizers.robust_word_hmm import HmmEvidence, RobustWordHmm
from array_asr.recognizers.schema import Schema
from array_asr.recognizers.template_dtw import TemplateDtw, TemplateMatch

DECISIVE_MARGIN = 6.0
"""The HMM's lead over its second word, in log odds, from which the encoder may be skipped."""
UNCERTAIN_LOG_ODDS = (-5.0, 2.0)
"""The range of the HMM's log odds of a command in which the encoder runs whatever the lead."""
_HMM_CANDIDATE_COUNT = 4
_MAX_HMM_DEFICIT = 30.0
"""The HMM gives a word with more states than the stream has frames an arbitrarily low score."""
# Fitted by multinomial logistic regression, so that the softmax is a probability.
_HMM_WEIGHT = 0.25
_TEMPLATE_WEIGHT = 49.0


class EnsembleEvidence(NamedTuple):
    """What the two recognizers found in one stream."""

    hmm_evidence: HmmEvidence
    hmm_scores: Scores
    template_match: TemplateMatch | None
    """None if the encoder was skipped."""


class Ensemble:
    """A log-linear combination of `RobustWordHmm` and `TemplateDtw`.

    Parameters
    ----------
    options : Options
        They configure the HMM. The templates share its framing and bandwidth.
    encoder_source : str, path-like or Checkpoint, optional
        See `TemplateDtw`.
    """

    accepts: ClassVar[frozenset[str]] = RobustWordHmm.accepts | TemplateDtw.accepts
    masks_missing_bands: ClassVar[bool] = True

    def __init__(self, options: Options, encoder_source: EncoderSource | None = None) -> None:
        self.hmm = RobustWordHmm(options)
        self.template_dtw = TemplateDtw(options, encoder_source)
        self.words: list[str] = []
        self.notes: list[str] = []

    @classmethod
    def defaults(cls, plain: bool) -> tuple[FeatureSettings, str | None, float]:
        features, decoder, threshold = RobustWordHmm.defaults(False)
        return features, decoder, 0.0 if plain else threshold

    def fit(self, examples: Sequence[Example], progress: ProgressCallback | None = None) -> None:
        self.template_dtw.fit(examples, progress)  # first, so that an unavailable encoder fails at once
        self.hmm.fit(examples)
        self.words, self.notes = self.hmm.words, [*self.hmm.notes, *self.template_dtw.notes]

    def fit_background_models(self, streams: Sequence[Stream]) -> None:
        """Train the HMM to reject the sound in each stream."""
        self.hmm.fit_background_models(streams)

    def use(self, decoder: Decoder | None, words: Sequence[str] | None) -> None:
        self.hmm.use(decoder, words)
        self.template_dtw.use(None, self.hmm.words)
        self.words = self.hmm.words

    def collect_evidence(self, stream: Stream, decisive_margin: float = DECISIVE_MARGIN) -> EnsembleEvidence:
        """Run the HMM and, unless its result is decisive, the encoder.

        Parameters
        ----------
        stream : Stream
        decisive_margin : float
            See `DECISIVE_MARGIN`. With infinity the encoder always runs.

        Returns
        -------
        EnsembleEvidence
        """
        hmm_evidence = self.hmm.search_stream(stream)
        scores = self.hmm.build_scores(hmm_evidence)
        deficits = np.sort(scores.values.max() - scores.values)
        is_uncertain = UNCERTAIN_LOG_ODDS[0] < scores.known < UNCERTAIN_LOG_ODDS[1]
        if deficits[1:].min(initial=np.inf) > decisive_margin and not is_uncertain:
            return EnsembleEvidence(hmm_evidence, scores, None)
        candidates = self.template_dtw.active_indices[np.argsort(-scores.values)[:_HMM_CANDIDATE_COUNT]]
        match = self.template_dtw.match_templates(stream, candidates.tolist())
        return EnsembleEvidence(hmm_evidence, scores, match)

    def fuse_evidence(self, evidence: EnsembleEvidence) -> Array:
        """Combine the two recognizers' scores.

        Parameters
        ----------
        evidence : EnsembleEvidence

        Returns
        -------
        ndarray, (words,)
            Unnormalised log probabilities, in the order of `words`.
        """
        values = evidence.hmm_scores.values - evidence.hmm_scores.values.max()
        if evidence.template_match is None:
            return values
        similarities = evidence.template_match.similarities[self.template_dtw.active_indices]
        return _HMM_WEIGHT * np.maximum(values, -_MAX_HMM_DEFICIT) + _TEMPLATE_WEIGHT * similarities

    def compute_rejection_features(self, evidence: EnsembleEvidence, word_index: int) -> Features:
        """Measure how well a word explains the stream, with both recognizers.

        Parameters
        ----------
        evidence : EnsembleEvidence
            With a template match.
        word_index : int
            Index into `words`.

        Returns
        -------
        dict of str to float
        """
        assert evidence.template_match is not None
        features = self.hmm.compute_rejection_features(evidence.hmm_evidence, word_index)
        return features | self.template_dtw.compute_rejection_features(evidence.template_match, word_index)

    def score(self, stream: Stream) -> Scores:
        evidence = self.collect_evidence(stream)
        values, scores = self.fuse_evidence(evidence), evidence.hmm_scores
        if evidence.template_match is not None:
            features = self.compute_rejection_features(evidence, int(values.argmax()))
            verdict = load_rejection_model("ensemble").classify_features(features)
            scores = self.hmm.build_scores(evidence.hmm_evidence, verdict)
        return replace(scores, values=values)

    def state(self) -> State:
        return {"hmm": self.hmm.state(), "templates": self.template_dtw.state()}

    def build_state_schema(self) -> Schema:
        """Return the schema of `state`."""
        return {"hmm": self.hmm.build_state_schema(), "templates": self.template_dtw.build_state_schema()}

    def restore(self, state: State) -> None:
        self.hmm.restore(state["hmm"])
        self.template_dtw.restore(state["templates"])
