"""The result of recognising one recording."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from array_asr.core.types import Array, Seconds
from array_asr.recognizers.protocol import RejectionReason

type Status = Literal["accepted", "rejected", "no-speech", "error"]


class Candidate(NamedTuple):
    """A word and the estimated probability that it was said."""

    word: str
    probability: float


@dataclass(frozen=True)
class ChannelResult:
    """The best word of one decoded stream."""

    name: str
    """The microphone's number, counted from 1, or the beamformer's name."""
    channel: int | None
    """Index into the recording's samples; None for a beam."""
    word: str
    score: float


@dataclass(frozen=True)
class WarpPath:
    """The warps that the decoder selected for the best word. Each field has the shape (frames,)."""

    times: Array
    frequency: Array
    """Factor by which the speaker's formant frequencies exceed the model's."""
    time_scale: Array
    """Factor by which the dynamic features were stretched in time."""


@dataclass(frozen=True)
class Result:
    """The decision for one recording. Times are seconds from the start of the file."""

    status: Status
    best: str | None = None
    """The top candidate, accepted or not."""
    confidence: float = 0.0
    """The estimated probability that `best` was said, complete and without another word. It is reduced
    if the voice is probably not the enrolled speaker's."""
    start: Seconds | None = None
    end: Seconds | None = None
    candidates: tuple[Candidate, ...] = ()
    channels: tuple[ChannelResult, ...] = ()
    warp_path: WarpPath | None = None
    notes: tuple[str, ...] = ()
    """Repairs and omissions during processing, or the cause if `status` is "error"."""
    word_scores: tuple[float, ...] = field(default=(), repr=False)
    """The combined log score of each of the estimator's `words_`; empty without speech."""
    rejection_reason: RejectionReason = field(default="low-confidence", repr=False)
    """The value of `reason` unless `status` is "accepted"."""

    @property
    def reason(self) -> RejectionReason | Literal[""]:
        """Why `best` was not accepted; empty when it was."""
        return "" if self.status == "accepted" else self.rejection_reason

    @property
    def word(self) -> str | None:
        """`best` when it was accepted, otherwise None."""
        return self.best if self.status == "accepted" else None
