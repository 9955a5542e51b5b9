"""Extraction of one recording per utterance from a stream, in constant memory."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from array_asr.audio.recording import Recording, find_channel_indices
from array_asr.audio.streams import AudioStream, NoteCallback
from array_asr.core.errors import ChoiceError
from array_asr.core.types import Array, Decibels, Seconds
from array_asr.streaming.level_meter import LevelMeter, compute_median_levels
from array_asr.streaming.segmentation import DEFAULT_DETECTION_SNR_DB, AudioSegment, SegmentDetector

MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.1, 10.0

_MAX_LEADING_MARGIN: Seconds = 0.5
_MIN_LEADING_MARGIN: Seconds = 0.12
_MAX_TRAILING_MARGIN: Seconds = 0.6
_REVERBERATION_SECONDS: Seconds = 0.25


class Utterance(NamedTuple):
    """A detected segment and its audio."""

    recording: Recording
    """All channels of the stream, with a margin of noise on each side. `offset` is relative to the stream."""
    segment: AudioSegment


def validate_pause(pause: Seconds) -> None:
    """Raise ChoiceError unless `pause` is within the supported range.

    Parameters
    ----------
    pause : float
        The duration of inactivity that ends an utterance, in seconds.
    """
    if not MIN_PAUSE_SECONDS <= pause <= MAX_PAUSE_SECONDS:
        raise ChoiceError(
            f"pause must be from {MIN_PAUSE_SECONDS:g} to {MAX_PAUSE_SECONDS:g} seconds, got {pause:g}"
        )


def extract_utterances(
    stream: AudioStream,
    pause: Seconds,
    microphones: Sequence[int] | None,
    notify: NoteCallback,
    min_snr_db: Decibels = DEFAULT_DETECTION_SNR_DB,
) -> Iterator[Utterance]:
    """Yield each utterance as soon as `pause` has elapsed after it.

    Parameters
    ----------
    stream : AudioStream
    pause : float
        The duration of inactivity that ends an utterance, in seconds.
    microphones : sequence of int or None
        The microphones used for detection, counted from 1; None for all.
    notify : callable
        Receives each diagnostic message.
    min_snr_db : float
        The detection threshold.

    Yields
    ------
    Utterance
    """
    validate_pause(pause)
    channel_indices, notes = find_channel_indices(stream.name, stream.microphones, microphones)
    for note in notes:
        notify(note)
    meter = LevelMeter(stream.rate)
    detector = SegmentDetector(meter.frame_shift, pause, min_snr_db)
    buffer = _SampleBuffer(stream, trailing_margin=min(pause - meter.frame_shift, _MAX_TRAILING_MARGIN))
    for block in stream.replace_nonfinite_samples(notify):
        buffer.blocks.append(block)
        levels = meter.compute_band_levels(meter.compute_power_spectra(block[channel_indices]))
        yield from map(buffer.extract_utterance, detector.process_levels(compute_median_levels(levels)))
        buffer.discard_samples_before(detector.finalized_time - _MAX_LEADING_MARGIN)
    yield from map(buffer.extract_utterance, detector.flush_segments())


def build_recording(
    stream: AudioStream, samples: Array, first_sample: int, speech_duration: Seconds
) -> Recording:
    """Wrap an utterance's samples, without digital silence at the ends if a margin of noise remains.

    Exact zeros, as from a muted device or between concatenated files, would bias the noise estimate.

    Parameters
    ----------
    stream : AudioStream
    samples : ndarray of shape (channels, samples)
    first_sample : int
        The index of `samples[:, 0]` in the stream.
    speech_duration : float
        In seconds.

    Returns
    -------
    Recording
    """
    nonzero = np.flatnonzero(samples.any(axis=0))
    if len(nonzero) and np.ptp(nonzero) > (speech_duration + MIN_PAUSE_SECONDS * 2) * stream.rate:
        samples, first_sample = samples[:, nonzero[0] : nonzero[-1] + 1], first_sample + int(nonzero[0])
    return Recording(samples, stream.rate, stream.name, stream.microphones, first_sample / stream.rate)


@dataclass
class _SampleBuffer:
    """The most recent blocks of a stream, from the sample index `offset`."""

    stream: AudioStream
    trailing_margin: Seconds
    blocks: deque[Array] = field(default_factory=deque)
    offset: int = 0
    reverberation_end: Seconds = 0.0

    def discard_samples_before(self, time: Seconds) -> None:
        """Drop the blocks that end before `time`."""
        while self.blocks and self.offset + self.blocks[0].shape[1] < time * self.stream.rate - 1:
            self.offset += self.blocks.popleft().shape[1]

    def extract_utterance(self, segment: AudioSegment) -> Utterance:
        """Copy the samples of `segment` with margins, which exclude the previous segment's reverberation."""
        rate = self.stream.rate
        noise_start = max(self.reverberation_end, segment.stationary_noise_start)
        margin_start = min(noise_start, segment.start - _MIN_LEADING_MARGIN)
        start = round(max(segment.start - _MAX_LEADING_MARGIN, margin_start, 0) * rate)
        stop = round((segment.end + self.trailing_margin) * rate)
        self.reverberation_end = segment.end + _REVERBERATION_SECONDS
        samples = np.hstack(self.blocks)[:, start - self.offset : stop - self.offset]
        return Utterance(build_recording(self.stream, samples, start, segment.end - segment.start), segment)
