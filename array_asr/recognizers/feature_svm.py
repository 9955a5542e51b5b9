"""A bank of binary SVMs whose signed discriminants are summed (Hasegawa-Johnson, section 3).

For the ten digits it is the paper's 170: 7 distinctive features and 10 words, on each of 10 superframes.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import ClassVar

import numpy as np

from array_asr.core.types import Array
from array_asr.corpus.lexicon import Lexicon, normalize_word
from array_asr.corpus.phones import DISTINCTIVE_FEATURES, compute_distinctive_features
from array_asr.corpus.word_lists import read_word_list
from array_asr.frontend.features import FeatureSettings
from array_asr.frontend.stream import Stream
from array_asr.hmm.decoders import Decoder
from array_asr.recognizers.kernel_svm import solve_dual_by_coordinate_descent
from array_asr.recognizers.protocol import Example, Options, Scores, State
from array_asr.recognizers.schema import LEXICON_SCHEMA, ListOf, Nullable, OneOf, Schema
from array_asr.recognizers.superframes import Superframe
from array_asr.recognizers.svm_base import SvmRecognizer

_FEATURE_WEIGHT = 0.15
"""The paper uses 1. Several words share each feature, so its SVM is less informative than a word's SVM."""
_ONSET = [Superframe("onset", 0, 16)]
_PEAK = [Superframe("peak", -8, 16), Superframe("peak", -16, 32)]
_OFFSET = [Superframe("offset", -16, 16)]
_SUPERFRAMES_BY_FEATURE = dict(zip(DISTINCTIVE_FEATURES, [_ONSET] * 3 + [_PEAK] * 3 + [_OFFSET], strict=True))
_OTHER_SUPERFRAME_WEIGHT = 0.03
"""On the other superframes, the SVM of a feature mostly overfits the trained words."""


class FeatureSvm(SvmRecognizer):
    """One-against-all word SVMs and distinctive-feature SVMs, on each of ten superframes."""

    accepts: ClassVar[frozenset[str]] = frozenset({"lexicon"})
    score_scale = 8.0
    rejection_margin = 0.42
    extra_state_fields: ClassVar[dict[str, Schema]] = {
        "features": ListOf(OneOf(DISTINCTIVE_FEATURES), 0),
        "lexicon": Nullable(LEXICON_SCHEMA),
    }
    solver = staticmethod(solve_dual_by_coordinate_descent)
    # The paper specifies the anchors but not the lengths.
    superframes = (
        *(Superframe("onset", 0, length) for length in (16, 32, 64)),
        *(Superframe("offset", -length, length) for length in (16, 32, 64)),
        *(Superframe("peak", -length // 2, length) for length in (16, 32, 64)),
        Superframe("peak", 0, 32),
    )

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.lexicon = options.lexicon
        self.features: list[str] = []
        """The `DISTINCTIVE_FEATURES` in which the trained words differ."""

    @classmethod
    def defaults(cls, plain: bool) -> tuple[FeatureSettings, str | None, float]:
        features, decoder, threshold = super().defaults(plain)
        if not plain:
            features = replace(features, kind="mfcc", delta_orders=1, delta_window=3, floor=30.0)
        return features, decoder, threshold

    def fit(self, examples: Sequence[Example]) -> None:
        words = sorted({example.word for example in examples})
        if self.lexicon is None and set(map(normalize_word, words)) <= set(read_word_list("digits")):
            self.lexicon = Lexicon.load()
        if self.lexicon is None:
            self.notes.append(
                "with no lexicon, feature-svm uses only its one-against-all targets; "
                "--lexicon english, spanish or a file adds the distinctive features"
            )
        else:
            self.lexicon.require_pronunciations(words)
            self.lexicon = self.lexicon.copy_with_labels(words)
            varies = np.ptp(_compute_signs(self.lexicon, words), axis=0) > 0
            self.features = list(compress(DISTINCTIVE_FEATURES, varies))
            if constant := [name for name in DISTINCTIVE_FEATURES if name not in self.features]:
                self.notes.append(f"features not trained, because no two words differ: {', '.join(constant)}")
        super().fit(examples)

    def build_code_matrix(self, words: Sequence[str]) -> Array:
        if self.lexicon is None:
            return super().build_code_matrix(words)
        self.lexicon.require_pronunciations(words)
        signs = _compute_signs(self.lexicon, words, self.features)
        weight = 1 if self.options.plain else _FEATURE_WEIGHT
        return np.hstack([self._build_one_vs_rest_codes(words), weight * signs])

    def use(self, decoder: Decoder | None, words: Sequence[str] | None) -> None:
        super().use(decoder, words)
        if self.lexicon is not None:
            self._feature_biases = _compute_signs(self.lexicon, self.trained_words, self.features).mean(
                axis=0
            )
            is_relevant = [
                [superframe in _SUPERFRAMES_BY_FEATURE[name] for name in self.features]
                for superframe in self.superframes
            ]
            weights = np.where(is_relevant, 1, _OTHER_SUPERFRAME_WEIGHT)
            self._superframe_weights = weights / weights.mean(axis=0)
        words_by_code: dict[bytes, list[str]] = defaultdict(list)
        for word, code in zip(self.words, self._code_matrix, strict=True):
            words_by_code[code.tobytes()].append(word)
        self._ambiguous_words = {
            word: group for group in words_by_code.values() if len(group) > 1 for word in group
        }

    def compute_discriminants(self, stream: Stream) -> Array:
        discriminants = super().compute_discriminants(stream)
        if self.features and not self.options.plain:
            feature_discriminants = discriminants[..., len(self.trained_words) :]
            # An SVM is biased toward the majority value of the trained words, which a new word may lack.
            feature_discriminants -= self._feature_biases
            feature_discriminants *= self._superframe_weights[:, None]
        return discriminants

    def score(self, stream: Stream) -> Scores:
        scores = super().score(stream)
        if group := self._ambiguous_words.get(self.words[scores.values.argmax()]):
            note = f"{', '.join(group)} are indistinguishable: they have equal features and no takes"
            return replace(scores, notes=(note,))
        return scores

    def state(self) -> State:
        lexicon = None if self.lexicon is None else self.lexicon.to_json()
        return super().state() | {"features": self.features, "lexicon": lexicon}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.features = state["features"]
        self.lexicon = state["lexicon"] and Lexicon.from_json(state["lexicon"])


def _compute_signs(
    lexicon: Lexicon, words: Sequence[str], features: Sequence[str] = DISTINCTIVE_FEATURES
) -> Array:
    """Return the (words, features) values, +1 or -1, of the first pronunciation of each word."""
    values = [compute_distinctive_features(lexicon.get_pronunciations(word)[0]) for word in words]
    columns = [DISTINCTIVE_FEATURES.index(name) for name in features]
    return np.where(values, np.float32(1), np.float32(-1))[:, columns]
