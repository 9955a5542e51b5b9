"""Causal detection of utterances by how their sound differs from the tracked background."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.ndimage import grey_opening

from array_asr.audio.streams import AudioStream, NoteCallback
from array_asr.core.types import Array, Seconds
from array_asr.streaming.background_tracker import BackgroundTracker
from array_asr.streaming.detected_utterance import BackgroundCovariance, DetectedUtterance
from array_asr.streaming.frame_history import HOPS_PER_WINDOW, FrameHistory
from array_asr.streaming.utterances import build_recording

MAX_RUN_SECONDS: Seconds = 15.0
"""Longer activity is divided into several utterances."""

_HISTORY_SECONDS: Seconds = 20.0
_MAX_BATCH_SIZE = 8
_WORD_DURATION_MARGIN = 1.5
_PEAK_FRACTION = 0.2
_PLATEAU_SECONDS: Seconds = 1.0
_PLATEAU_MARGIN, _MAX_PLATEAU_RATIO = 1.6, 2.5
_ONSET_GUARD_SECONDS: Seconds = 0.15
_REVERBERATION_SECONDS: Seconds = 0.3
_IDLE_DELAY_SECONDS: Seconds = 0.3
_PROVISIONAL_DELAY_SECONDS: Seconds = 2.0
_CUT_SEARCH_SECONDS: Seconds = 2.0
_LEADING_MARGIN: Seconds = 0.55
_MIN_LEADING_MARGIN: Seconds = 0.2
_MAX_TRAILING_MARGIN: Seconds = 0.6
_MIN_COVARIANCE_SECONDS: Seconds = 0.75
# A source that is no command and is active for this long within twice that time becomes background.
_INTERFERENCE_SECONDS: Seconds = 4.0


class SpatialDetector:
    """Reports each utterance as soon as `pause` has elapsed after it.

    Utterances are kept out of the background. The detector cannot tell a series of commands from a
    television that has been switched on, so the caller must pass each utterance without commands to
    `report_interference` before it requests the next.

    Parameters
    ----------
    stream : AudioStream
    channel_indices : sequence of int
        The channels that are microphones.
    pause : float
        The duration of inactivity that ends an utterance, in seconds.
    max_word_duration : float
        The longest enrolled take, in seconds. A run is not previewed while it may be one word.
    notify : callable
        Receives each diagnostic message.
    """

    def __init__(
        self,
        stream: AudioStream,
        channel_indices: Sequence[int],
        pause: Seconds,
        max_word_duration: Seconds,
        notify: NoteCallback,
    ) -> None:
        self._history = history = FrameHistory(stream, channel_indices, _HISTORY_SECONDS + pause, notify)
        self._stream, self._tracker = stream, BackgroundTracker(history)
        # The end of a frame's window is later than its centre, and that delay is a part of the pause.
        self._pause_length = max(2, history.count_frames(pause) - 1)
        self._preview_interval = history.count_frames(
            max(_INTERFERENCE_SECONDS, _WORD_DURATION_MARGIN * max_word_duration)
        )
        self._pending_start = self._reverberation_stop = self._last_preview_frame = self._active_stop = 0
        self._last_frames = range(0)
        self._interference: deque[range] = deque()

    def detect_utterances(self) -> Iterator[DetectedUtterance]:
        """Read the stream to its end.

        Yields
        ------
        DetectedUtterance
        """
        is_stream_end = False
        while not is_stream_end:
            # Frames are processed in batches, which is faster. A batch ends where a pause would.
            remaining_pause = self._active_stop + self._pause_length - self._history.frame_count
            count = min(_MAX_BATCH_SIZE, remaining_pause if remaining_pause > 0 else self._pause_length)
            spectra = self._history.read_frames(count)
            is_stream_end = len(spectra) < count
            if len(spectra):
                self._tracker.append_frames(spectra, self._pending_start)
            while utterance := self._find_utterance(is_stream_end=is_stream_end):
                yield utterance

    def report_interference(self, utterance: DetectedUtterance) -> None:
        """Declare that the last utterance contains no command, so that its source may become background.

        Parameters
        ----------
        utterance : DetectedUtterance
        """
        history, frames = self._history, self._last_frames
        if utterance.is_final and utterance.is_weak:
            self._tracker.mark_background(np.array(self._add_guards(frames)))
        min_count = history.count_frames(_INTERFERENCE_SECONDS)
        while self._interference and self._interference[0].stop < frames.stop - 2 * min_count:
            self._interference.popleft()
        runs = [*self._interference, frames]
        if not utterance.is_final or sum(map(len, runs)) >= min_count:
            indices = np.concatenate([*runs[:-1], range(frames.start, history.frame_count)])
            self._tracker.replace_background(indices[indices >= history.frame_count - history.capacity])
            self._interference.clear()
        elif not utterance.is_weak:
            self._interference.append(frames)

    def _find_utterance(self, *, is_stream_end: bool) -> DetectedUtterance | None:
        """Return the first pending run if it has ended or is due for a preview."""
        history, offset, now = self._history, self._pending_start, self._history.frame_count
        novelty, thresholds = self._measure_pending_frames()
        active = np.flatnonzero(novelty > thresholds)
        delay = _PROVISIONAL_DELAY_SECONDS if self._tracker.is_provisional else _IDLE_DELAY_SECONDS
        if not len(active):
            self._advance_pending_start(now - history.count_frames(delay))
            return None
        gaps = np.flatnonzero(np.diff(active) > self._pause_length)
        active = active[: gaps[0] + 1] if len(gaps) else active
        active = active[novelty[active] > _PEAK_FRACTION * novelty[active].max()]
        frames = range(offset + int(active[0]), offset + int(active[-1]) + 1)
        self._active_stop = frames.stop
        self._advance_pending_start(min(self._add_guards(frames).start, now - history.count_frames(delay)))
        if now - frames.stop >= self._pause_length or is_stream_end:
            return self._finalize_run(frames, min(now, frames.stop + self._pause_length))
        if len(frames) >= history.count_frames(MAX_RUN_SECONDS):
            search_count = history.count_frames(_CUT_SEARCH_SECONDS)
            stop = now - search_count + int(novelty[-search_count:].argmin()) + 1
            return self._finalize_run(range(frames.start, stop), stop)
        if frames.stop - max(frames.start, self._last_preview_frame) >= self._preview_interval:
            self._last_preview_frame = now
            return self._build_utterance(frames, now, is_final=False)
        return None

    def _measure_pending_frames(self) -> tuple[Array, Array]:
        """Return the novelty of each pending frame, and the threshold above which it is active."""
        length, threshold = self._history.count_frames(_PLATEAU_SECONDS), self._tracker.threshold
        novelty = self._tracker.get_novelty(self._pending_start - length)
        # A step in the noise raises the novelty to a plateau, whereas speech is modulated.
        plateau = grey_opening(novelty, length, mode="constant")[length:]
        thresholds = np.clip(_PLATEAU_MARGIN * plateau, threshold, _MAX_PLATEAU_RATIO * threshold)
        # Reverberation and weak interference after a loud word do not prolong it.
        novelty = novelty[length:]
        return novelty, np.maximum(thresholds, _PEAK_FRACTION * np.maximum.accumulate(novelty))

    def _advance_pending_start(self, stop: int) -> None:
        """Classify the pending frames before `stop` as background, except for reverberation."""
        if stop > self._pending_start:
            self._tracker.mark_background(np.arange(max(self._pending_start, self._reverberation_stop), stop))
            self._pending_start = stop

    def _add_guards(self, frames: range) -> range:
        """Extend active frames by the weak onset and the reverberation."""
        history = self._history
        start = max(self._reverberation_stop, frames.start - history.count_frames(_ONSET_GUARD_SECONDS))
        stop = min(history.frame_count, frames.stop + history.count_frames(_REVERBERATION_SECONDS))
        return range(min(start, frames.start), stop)

    def _finalize_run(self, frames: range, stop: int) -> DetectedUtterance:
        """Build the utterance of a run, and classify the pending frames before `stop`."""
        utterance = self._build_utterance(frames, stop, is_final=True)
        self._reverberation_stop = self._add_guards(frames).stop
        self._advance_pending_start(stop)
        return utterance

    def _build_utterance(self, frames: range, stop: int, *, is_final: bool) -> DetectedUtterance:
        """Copy the audio of a run, up to frame `stop`, and estimate the covariance of its background."""
        history, stream, guarded = self._history, self._stream, self._add_guards(frames)
        self._advance_pending_start(guarded.start)
        if is_final:
            self._tracker.mark_speech(np.array(guarded))
        start, end = history.get_frame_start(frames.start), history.get_frame_start(frames.stop)
        earliest = history.get_frame_start(self._reverberation_stop) if self._reverberation_stop else 0
        first_time = max(0, start - _LEADING_MARGIN, min(earliest, start - _MIN_LEADING_MARGIN))
        first_sample = round(first_time * stream.rate)
        stop_sample = min(
            round((end + _MAX_TRAILING_MARGIN) * stream.rate),
            (stop + HOPS_PER_WINDOW) * history.hop_length,
            history.sample_count,
        )
        recording = build_recording(
            stream, history.get_samples(first_sample, stop_sample), first_sample, end - start
        )
        noise_frames, background = self._tracker.get_background_frames(), None
        if len(noise_frames) >= history.count_frames(_MIN_COVARIANCE_SECONDS):
            background = BackgroundCovariance(
                history.estimate_covariance(noise_frames), history.window_length
            )
        ratios = self._tracker.get_novelty(frames.start)[: len(frames)] / self._tracker.threshold
        self._last_frames = frames
        signature = self._tracker.estimate_signature(np.array(frames))
        return DetectedUtterance(recording, start, end, ratios, is_final, background, signature)
