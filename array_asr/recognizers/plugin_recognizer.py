"""The recognizer that runs a user's classifier of waveforms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NoReturn

import numpy as np

from array_asr.core.errors import ChoiceError
from array_asr.core.types import Array
from array_asr.frontend.features import FeatureSettings
from array_asr.frontend.stream import Stream
from array_asr.frontend.waveform_stream import WaveformStream
from array_asr.hmm.decoders import Decoder
from array_asr.plugins.discovery import Plugin
from array_asr.plugins.waveform_recognizer import WaveformRecognizer
from array_asr.recognizers.protocol import Example, Options, Scores, State

# A probability of 0 on one channel must not veto a word in the fusion of log probabilities.
_MIN_PROBABILITY = 1e-12


@dataclass(frozen=True, kw_only=True)
class PluginOptions(Options):
    """The options of `PluginRecognizer`."""

    plugin: Plugin


class PluginRecognizer:
    """Scores a stream by the log probabilities that a plug-in assigns to its waveform."""

    accepts: ClassVar[frozenset[str]] = frozenset()
    masks_missing_bands: ClassVar[bool] = True
    """The waveform is resampled, so any sample rate is accepted."""

    def __init__(self, options: Options) -> None:
        assert isinstance(options, PluginOptions)
        self._classifier = WaveformRecognizer(options.plugin, options.seed)
        self.words: list[str] = []
        self.notes: list[str] = []

    @classmethod
    def defaults(cls, plain: bool) -> tuple[FeatureSettings, str | None, float]:
        return FeatureSettings(), None, 0.5

    def fit(self, examples: Sequence[Example]) -> None:
        waveforms = [self._extract_word(example.stream) for example in examples]
        self._classifier.fit(waveforms, [example.word for example in examples])

    def use(self, decoder: Decoder | None, words: Sequence[str] | None) -> None:
        if unknown := sorted(set(words or ()) - set(self._classifier.words)):
            raise ChoiceError(f"plug-in {self._classifier.plugin} was not trained on {', '.join(unknown)}")
        self.words = list(dict.fromkeys(words or self._classifier.words))
        self._word_indices = list(map(self._classifier.words.index, self.words))

    def score(self, stream: Stream) -> Scores:
        probabilities = self._classifier.compute_probabilities(self._extract_word(stream))[self._word_indices]
        values = np.log(np.maximum(probabilities, _MIN_PROBABILITY))
        return Scores(values) if probabilities.any() else Scores(values, known=-30.0)

    def state(self) -> NoReturn:
        raise ChoiceError("a model file contains no code, so it cannot store a plug-in")

    def restore(self, state: State) -> None:
        self.state()

    def _extract_word(self, stream: Stream) -> Array:
        """Return the stream's waveform between its endpoints."""
        if not isinstance(stream, WaveformStream):
            raise ChoiceError(
                f"plug-in {self._classifier.plugin} classifies whole takes, and cannot score the stream "
                f"{stream.name!r}, which has no waveform"
            )
        return stream.extract_word()
