"""What a detector reports about one run of activity in a stream."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from array_asr.audio.recording import Recording
from array_asr.beamforming.noise_tracking import SpatialSignature
from array_asr.core.types import Array, Seconds

WEAK_NOVELTY = 2.0
"""Fluctuations of the background seldom reach this multiple of the detection threshold."""
_CORE_FRACTION = 0.4


class BackgroundCovariance(NamedTuple):
    """The spatial covariance of the background before an utterance."""

    matrices: Array
    """(bins, channels, channels) for the selected channels, and the bins up to 8 kHz."""
    window_length: int
    """Of the STFT, in samples at the stream's rate."""


@dataclass(frozen=True, eq=False)
class DetectedUtterance:
    """A run of activity and its audio. Times are seconds from the start of the stream."""

    recording: Recording
    """The unprocessed samples of all the stream's channels, with a margin on each side."""
    start: Seconds
    end: Seconds
    novelty: Array
    """(frames,) from `start` to `end`: the difference from the background, in detection thresholds."""
    is_final: bool = True
    """False for a preview of a long run. The run is reported again."""
    background: BackgroundCovariance | None = None
    """None for one channel, or if too little background is known."""
    signature: SpatialSignature | None = None
    """None for one channel."""

    @property
    def is_weak(self) -> bool:
        """Whether a fluctuation of the background may have caused the detection."""
        return bool(self.novelty.max() < WEAK_NOVELTY)

    @property
    def frame_times(self) -> Array:
        """The time of each value of `novelty`."""
        return self.start + (np.arange(len(self.novelty)) + 0.5) * (self.end - self.start) / len(self.novelty)

    @property
    def core_times(self) -> Array:
        """The times of the frames whose novelty is comparable with the peak."""
        return self.frame_times[self.novelty > max(WEAK_NOVELTY, _CORE_FRACTION * self.novelty.max())]
