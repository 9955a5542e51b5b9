"""The interface between the pipeline and a recognizer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, runtime_checkable

from array_asr.core.types import Array
from array_asr.corpus.lexicon import Lexicon
from array_asr.frontend.features import FeatureSettings
from array_asr.frontend.stream import Stream
from array_asr.hmm.decoders import Decoder
from array_asr.recognizers.schema import Schema

type State = dict[str, Any]
"""Nested dicts and lists whose leaves are JSON values or numeric arrays."""
type RejectionReason = Literal["low-confidence", "other-speaker", "multiple-words", "incomplete"]


class Example(NamedTuple):
    """One stream of a training take, and its label."""

    word: str
    take: int
    """Equal for all streams of one recording, which must be held out together."""
    stream: Stream


@dataclass(frozen=True)
class Options:
    """The parameters of a recognizer. None selects the recognizer's default."""

    features: FeatureSettings
    decoder: Decoder | None = None
    plain: bool = False
    states: int | None = None
    mixtures: int | None = None
    frames: int | None = None
    lexicon: Lexicon | None = None
    seed: int = 0


@dataclass(frozen=True, eq=False)
class Scores:
    """The result of scoring one stream."""

    values: Array
    """(words,) unnormalised log probabilities, in the order of `Recognizer.words`."""
    known: float = 30.0
    """The log odds that the stream contains one complete in-vocabulary word and no other."""
    warps: Callable[[int], tuple[Array, Array, Array]] | None = None
    """Maps a word index to frame indices of the stream, and the frequency warp and time scale of each."""
    notes: tuple[str, ...] = ()
    reason: RejectionReason = "low-confidence"
    """The reason to report if the confidence is below the threshold."""


class Ranking(NamedTuple):
    """The word scores of one stream, without the verdict on whether it contains a word."""

    values: Array
    """`Scores.values`, or a cheaper estimate if one word is far ahead."""
    compute_scores: Callable[[], Scores]
    """Returns the result of `Recognizer.score`."""


class Recognizer(Protocol):
    """A recognizer is constructed from `Options`, then either fitted or restored.

    It may also implement any of the `Supports...` protocols of this module.
    """

    accepts: ClassVar[frozenset[str]]
    """The applicable options among "decoder", "states", "mixtures", "frames" and "lexicon"."""
    words: list[str]
    notes: list[str]
    """Diagnostics from training, for the user."""

    def __init__(self, options: Options) -> None: ...

    @classmethod
    def defaults(cls, plain: bool) -> tuple[FeatureSettings, str | None, float]:
        """Return the default settings.

        Parameters
        ----------
        plain : bool
            Select the papers' variant.

        Returns
        -------
        features : FeatureSettings
        decoder : str or None
        threshold : float
            The minimum confidence of an accepted word.
        """

    def fit(self, examples: Sequence[Example]) -> None:
        """Train the model.

        Parameters
        ----------
        examples : sequence of Example
        """

    def use(self, decoder: Decoder | None, words: Sequence[str] | None) -> None:
        """Set the decoder and the active vocabulary.

        Parameters
        ----------
        decoder : Decoder or None
        words : sequence of str or None
            None selects the trained words. An unknown word raises `ChoiceError`.
        """

    def score(self, stream: Stream) -> Scores:
        """Score each active word. This must not modify the recognizer, since threads share it.

        Parameters
        ----------
        stream : Stream

        Returns
        -------
        Scores
        """

    def state(self) -> State:
        """Return the trained parameters for the model file.

        Returns
        -------
        State
        """

    def restore(self, state: State) -> None:
        """Load the result of `state`. The caller then calls `use`.

        Parameters
        ----------
        state : State
        """


@runtime_checkable
class SupportsBackgroundTraining(Protocol):
    """A recognizer that can be trained to reject given sounds."""

    def fit_background_models(self, streams: Sequence[Stream]) -> None:
        """Model the sound in each stream as a competitor of the words.

        Parameters
        ----------
        streams : sequence of Stream
        """


@runtime_checkable
class SupportsRanking(Protocol):
    """A recognizer whose verdict costs more than its word scores, so that only one stream receives it."""

    def rank_words(self, stream: Stream) -> Ranking:
        """Score each active word. This must not modify the recognizer, since threads share it.

        Parameters
        ----------
        stream : Stream

        Returns
        -------
        Ranking
        """


@runtime_checkable
class SupportsStateValidation(Protocol):
    """A recognizer whose state is validated before `restore`. Every registered recognizer is one."""

    def build_state_schema(self) -> Schema:
        """Return the schema of `state` for the recognizer's options.

        Returns
        -------
        Schema
        """


@runtime_checkable
class SupportsDependencyCheck(Protocol):
    """A recognizer whose training requires an optional package."""

    @staticmethod
    def check_training_dependencies() -> None:
        """Raise `ChoiceError` if a required package is not installed."""


@runtime_checkable
class SupportsBandMasking(Protocol):
    """A recognizer that ignores the bands above `Stream.max_frequency`."""

    masks_missing_bands: ClassVar[bool]
