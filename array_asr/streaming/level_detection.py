"""Detection of utterances in one channel, which has no spatial cues."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from array_asr.audio.streams import AudioStream, NoteCallback
from array_asr.core.types import Seconds
from array_asr.streaming.detected_utterance import WEAK_NOVELTY, DetectedUtterance
from array_asr.streaming.segmentation import DEFAULT_DETECTION_SNR_DB, MIN_DETECTION_SNR_DB
from array_asr.streaming.utterances import extract_utterances

_NOVELTY_INTERVAL: Seconds = 0.03


@dataclass
class LevelDetector:
    """Detects utterances by their level above the noise, with the interface of `SpatialDetector`.

    Parameters
    ----------
    stream : AudioStream
    channel_index : int
    pause : float
        The duration of inactivity that ends an utterance, in seconds.
    notify : callable
        Receives each diagnostic message.
    """

    stream: AudioStream
    channel_index: int
    pause: Seconds
    notify: NoteCallback

    def detect_utterances(self) -> Iterator[DetectedUtterance]:
        """Read the stream to its end.

        Yields
        ------
        DetectedUtterance
            Its novelty is constant, and proportional to the peak SNR in dB.
        """
        microphones = [self.stream.microphones[self.channel_index]]
        utterances = extract_utterances(
            self.stream, self.pause, microphones, self.notify, MIN_DETECTION_SNR_DB
        )
        for recording, segment in utterances:
            frame_count = math.ceil((segment.end - segment.start) / _NOVELTY_INTERVAL)
            novelty = np.full(frame_count, WEAK_NOVELTY * segment.snr_db / DEFAULT_DETECTION_SNR_DB)
            yield DetectedUtterance(recording, segment.start, segment.end, novelty)

    def report_interference(self, utterance: DetectedUtterance) -> None:
        """Do nothing: the noise level is a quantile over all frames, which needs no classification."""
