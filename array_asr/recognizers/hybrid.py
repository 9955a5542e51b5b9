"""A combination of word HMMs, which model the time course of a word, and SVMs, which separate its vowels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from array_asr.frontend.features import FeatureSettings
from array_asr.frontend.stream import Stream
from array_asr.hmm.decoders import Decoder
from array_asr.recognizers.feature_svm import FeatureSvm
from array_asr.recognizers.protocol import Example, Options, Scores, State
from array_asr.recognizers.robust_word_hmm import RobustWordHmm
from array_asr.recognizers.schema import Schema
from array_asr.recognizers.word_hmm import WordHmm

_SVM_WEIGHT = 0.4
"""Both log probabilities derive from the same signal, so they are averaged and not summed."""


class Hybrid:
    """A weighted mean of the scores of a word HMM recognizer and a `FeatureSvm`."""

    accepts: ClassVar[frozenset[str]] = WordHmm.accepts | FeatureSvm.accepts

    def __init__(self, options: Options) -> None:
        self.hmm = (WordHmm if options.plain else RobustWordHmm)(options)
        # `options.features` applies to the HMMs. The SVMs share only its framing and frequency range.
        shared = {name: getattr(options.features, name) for name in ("window", "shift", "low", "high")}
        svm_features = replace(FeatureSvm.defaults(options.plain)[0], **shared)
        self.svm = FeatureSvm(replace(options, features=svm_features))
        self.svm.fits_verifier = False  # the HMMs provide the confidence
        self.words: list[str] = []
        self.notes: list[str] = []

    @classmethod
    def defaults(cls, plain: bool) -> tuple[FeatureSettings, str | None, float]:
        return WordHmm.defaults(plain)

    def fit(self, examples: Sequence[Example]) -> None:
        self.svm.fit(examples)
        self.hmm.fit(examples)
        self.words, self.notes = self.hmm.words, [*self.hmm.notes, *self.svm.notes]

    def fit_background_models(self, streams: Sequence[Stream]) -> None:
        # Only the HMMs determine the in-vocabulary log odds.
        if isinstance(self.hmm, RobustWordHmm):
            self.hmm.fit_background_models(streams)

    def use(self, decoder: Decoder | None, words: Sequence[str] | None) -> None:
        self.hmm.use(decoder, words)
        self.svm.use(None, self.hmm.words)
        self.words = self.hmm.words

    def score(self, stream: Stream) -> Scores:
        scores = self.hmm.score(stream)
        values = (1 - _SVM_WEIGHT) * scores.values + _SVM_WEIGHT * self.svm.score(stream).values
        return replace(scores, values=values)

    def state(self) -> State:
        return {"hmm": self.hmm.state(), "svm": self.svm.state()}

    def build_state_schema(self) -> Schema:
        return {"hmm": self.hmm.build_state_schema(), "svm": self.svm.build_state_schema()}

    def restore(self, state: State) -> None:
        self.hmm.restore(state["hmm"])
        self.svm.restore(state["svm"])
