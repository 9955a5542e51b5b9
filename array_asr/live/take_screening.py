"""The decision whether a sound during enrolment is the speaker's take of the prompted word."""

from collections import deque
from typing import NamedTuple

import numpy as np

from array_asr.audio.recording import Recording
from array_asr.audio.streams import WindowBuffer
from array_asr.beamforming.noise_tracking import SpatialSignature
from array_asr.core.types import Decibels, Seconds
from array_asr.frontend.stream import Stream
from array_asr.pipeline.speaker_verification import SpeakerVerifier
from array_asr.pipeline.voice_tracks import AlignedTracks, VoiceTrack
from array_asr.streaming.detected_utterance import DetectedUtterance
from array_asr.streaming.segmentation import MAX_UTTERANCE_SECONDS

MAX_PITCH_OFFSET = 0.4
"""The difference in log pitch from the speaker's median beyond which a voice may be another person's."""

_CLIPPING_AMPLITUDE = 0.999
_MIN_CLIPPED_SAMPLE_COUNT = 3
_MIN_SINGLE_CHANNEL_NOVELTY = 2.75  # an SNR of 11 dB
_MIN_MARGIN_DROP_DB: Decibels = 10.0
_MARGIN_GUARD_SECONDS: Seconds = 0.25
_MAX_LEVEL_DROP_DB: Decibels = 16.0
_LEVEL_WINDOW_SECONDS: Seconds = 0.05
_MIN_TAKE_SECONDS: Seconds = 0.1
_LOUD_RANGE_DB: Decibels = 20.0
_MAX_USUAL_SECONDS: Seconds = 3.0
_MAX_DURATION_RATIO = 3.0
_MIN_VOICE_LOG_ODDS = -2.0
_MIN_POSITION_SIMILARITY = 0.78
_MAX_REPETITION_DECORRELATION = -1.2  # a cepstral correlation of 0.7
_HISTORY_LENGTH = 3


class Attempt(NamedTuple):
    """A sound that may be a take."""

    utterance: DetectedUtterance
    recording: Recording
    """The microphones that would be saved."""
    stream: Stream | None
    """The talker's beam, or the one channel. None if it contains no speech."""


class _Source(NamedTuple):
    """The voice and position of an attempt."""

    track: VoiceTrack
    signature: SpatialSignature | None


class TakeScreen:
    """Compares each attempt with the takes so far.

    An attempt is suspect if it has another voice or position, is much longer, or is surrounded by other
    sound. It is then admitted only if it repeats an earlier attempt at the same prompt. A speaker who has
    moved does that on request, and a television or a conversation does not.
    """

    def __init__(self) -> None:
        self._tracks: dict[str, list[VoiceTrack]] = {}
        self._peak_levels: list[Decibels] = []
        self._durations: list[Seconds] = []
        self._signatures: deque[SpatialSignature] = deque(maxlen=_HISTORY_LENGTH)
        self._refused_sources: deque[_Source] = deque(maxlen=_HISTORY_LENGTH)

    def add_reference(self, word: str, track: VoiceTrack) -> None:
        """Add a take of `word` to the speaker's voice. Only the last few of each word are kept."""
        self._tracks[word] = [*self._tracks.get(word, []), track][-_HISTORY_LENGTH:]

    def screen_attempt(self, word: str, attempt: Attempt) -> str | None:
        """Return why an attempt is to be repeated, or else add it to the takes and return None.

        Parameters
        ----------
        word : str
            The prompt.
        attempt : Attempt

        Returns
        -------
        str or None
        """
        utterance, recording, stream = attempt
        if not utterance.is_final or utterance.end - utterance.start > MAX_UTTERANCE_SECONDS - 1:
            return "the utterance was too long for one word"
        if _is_clipped(recording):
            return "the signal clipped; lower the input gain if this recurs"
        if stream is None or _measure_loud_duration(stream) < _MIN_TAKE_SECONDS:
            return "no word was detected"
        level, margin_level = _measure_peak_levels(attempt)
        if (utterance.signature is None and utterance.novelty.max() < _MIN_SINGLE_CHANNEL_NOVELTY) or (
            len(self._peak_levels) > 2 and level < np.median(self._peak_levels) - _MAX_LEVEL_DROP_DB
        ):
            return "the speech level was too low"
        source = _Source(VoiceTrack.from_stream(stream), utterance.signature)
        if retry_reason := self._find_retry_reason(word, stream, source, level - margin_level):
            if not any(_is_repetition(source, earlier) for earlier in self._refused_sources):
                self._refused_sources.append(source)
                return retry_reason
            self._signatures.clear()
        self._refused_sources.clear()
        self.add_reference(word, source.track)
        self._peak_levels.append(level)
        self._durations.append(_get_speech_duration(stream))
        if source.signature:
            self._signatures.append(source.signature)
        return None

    def _find_retry_reason(
        self, word: str, stream: Stream, source: _Source, margin_drop: Decibels
    ) -> str | None:
        """Return how an attempt differs from the speaker's takes, if it does."""
        usual_duration = float(np.median(self._durations or [0]))
        if _get_speech_duration(stream) > max(_MAX_USUAL_SECONDS, _MAX_DURATION_RATIO * usual_duration):
            return "that was long for one word"
        # Without a known position, a piece of continuous speech cannot be told from a word.
        if not self._signatures and margin_drop < _MIN_MARGIN_DROP_DB:
            return "other sound was nearly as loud; switch it off if you can"
        if self._signatures and not any(_is_same_position(source.signature, s) for s in self._signatures):
            return "that came from another position"
        if pitches := [
            track.compute_median_log_pitch() for takes in self._tracks.values() for track in takes
        ]:
            offset = abs(source.track.compute_median_log_pitch() - np.median(pitches))
            log_odds = SpeakerVerifier(self._tracks).compute_log_odds(stream, word)
            if offset > MAX_PITCH_OFFSET or log_odds < _MIN_VOICE_LOG_ODDS:
                return "that sounded like another voice"
        return None


def _is_clipped(recording: Recording) -> bool:
    """Test whether half of the non-silent channels clip; one faulty microphone must not block enrolment."""
    clipped_counts = np.count_nonzero(np.abs(recording.samples) >= _CLIPPING_AMPLITUDE, axis=1)
    active_count = max(1, recording.samples.any(axis=1).sum())
    return bool(2 * (clipped_counts >= _MIN_CLIPPED_SAMPLE_COUNT).sum() >= active_count)


def _measure_peak_levels(attempt: Attempt) -> tuple[Decibels, Decibels]:
    """Return the highest level within the utterance and in its margins, as medians over the channels."""
    utterance, recording, _ = attempt
    windows = WindowBuffer(round(_LEVEL_WINDOW_SECONDS * recording.rate)).append_block(recording.samples)
    levels = 10 * np.log10(np.median(np.var(windows, axis=2), axis=1) + 1e-20)
    times = recording.offset + (np.arange(len(levels)) + 0.5) * _LEVEL_WINDOW_SECONDS
    is_margin = np.maximum(utterance.start - times, times - utterance.end) > _MARGIN_GUARD_SECONDS
    return float(levels[~is_margin].max()), float(levels[is_margin].max(initial=-np.inf))


def _measure_loud_duration(stream: Stream) -> Seconds:
    """Return the time within `_LOUD_RANGE_DB` of the peak, which excludes the smear that a beam adds."""
    power = stream.power[stream.span].sum(axis=1)
    return np.count_nonzero(power > power.max() / 10 ** (_LOUD_RANGE_DB / 10)) * stream.framing.shift


def _get_speech_duration(stream: Stream) -> Seconds:
    """Return the duration of `stream.span`."""
    return (stream.span.stop - stream.span.start) * stream.framing.shift


def _is_same_position(signature: SpatialSignature | None, earlier: SpatialSignature | None) -> bool:
    """Compare two positions. One channel has none, so that counts as a match."""
    return not (signature and earlier) or signature.compute_similarity(earlier) >= _MIN_POSITION_SIMILARITY


def _is_repetition(source: _Source, earlier: _Source) -> bool:
    """Test whether two attempts are the same word in the same voice from the same position."""
    aligned = AlignedTracks.from_tracks(source.track, earlier.track)
    return (
        aligned.compute_distances(np.eye(aligned.query.shape[1]))[1] < _MAX_REPETITION_DECORRELATION
        and abs(aligned.compute_pitch_shift()) < MAX_PITCH_OFFSET
        and _is_same_position(source.signature, earlier.signature)
    )
