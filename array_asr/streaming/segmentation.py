"""Block-wise detection of utterances in audio of any length, with noise tracking."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from array_asr.core.types import Array, Decibels, Seconds
from array_asr.streaming.level_meter import compute_total_level, estimate_noise_levels

MAX_UTTERANCE_SECONDS: Seconds = 20.0
DEFAULT_DETECTION_SNR_DB: Decibels = 8.0
"""A detection threshold that fluctuations of the noise seldom exceed."""
MIN_DETECTION_SNR_DB: Decibels = 5.5
"""The detection threshold for a speaker whose SNR is known to be low."""
LOW_SNR_DB: Decibels = 15.0
"""Below this median SNR, some of a speaker's words do not reach `DEFAULT_DETECTION_SNR_DB`."""

_NOISE_HISTORY_SECONDS: Seconds = 8.0
_BAND_SNR_WEIGHT = 0.3
# Hysteresis thresholds on a frame's SNR: (fraction of the peak SNR, maximum dB below the peak SNR).
_UPPER_THRESHOLD = (0.6, 22.0)
_LOWER_THRESHOLD = (0.35, 30.0)
_LOWER_THRESHOLD_FLOOR_RATIO = 0.68
_HYSTERESIS_SECONDS: Seconds = 0.22
_NOISE_WINDOW_SECONDS: Seconds = 0.08
_NOISE_CHANGE_DB: Decibels = 3.5
_MIN_SEGMENT_SECONDS: Seconds = 0.08


class AudioSegment(NamedTuple):
    """The high-energy part of an utterance."""

    start: Seconds
    end: Seconds
    peak: Decibels
    snr_db: Decibels
    """The maximum SNR of its frames."""
    stationary_noise_start: Seconds
    """The time from which the noise before the segment matches the noise after it."""


class SegmentDetector:
    """Reports each utterance as soon as `pause` has elapsed after it.

    A frame is active if its level is above the noise and near the utterance's peak. Both are re-estimated
    at each detection pass, so an utterance may begin the stream and the noise may change during it. The
    result does not depend on how the frames are divided into blocks.

    Parameters
    ----------
    frame_shift : float
        Seconds between frames.
    pause : float
        The duration of inactivity that ends an utterance, in seconds.
    min_snr_db : float
        The detection threshold.
    """

    def __init__(
        self, frame_shift: Seconds, pause: Seconds, min_snr_db: Decibels = DEFAULT_DETECTION_SNR_DB
    ) -> None:
        self._frame_shift, self._min_snr_db = frame_shift, min_snr_db
        self._pause_length = self._next_pass_frame = max(1, round(pause / frame_shift))
        self._history_length = round(_NOISE_HISTORY_SECONDS / frame_shift)
        # `_levels` holds the stream's frames from `_buffer_start` to `_frame_count`.
        self._levels: Array = np.empty(0)
        self._buffer_start = self._frame_count = self._finalized_count = 0

    @property
    def finalized_time(self) -> Seconds:
        """No later segment starts before this time."""
        return self._finalized_count * self._frame_shift

    def process_levels(self, levels: Array) -> list[AudioSegment]:
        """Append frames to the stream.

        Parameters
        ----------
        levels : ndarray of shape (frames, bands)
            Levels in dB.

        Returns
        -------
        list of AudioSegment
            The segments that these frames complete.
        """
        self._levels = np.vstack([self._levels, levels]) if len(self._levels) else levels
        self._frame_count += len(levels)
        segments: list[AudioSegment] = []
        while self._next_pass_frame <= self._frame_count:
            segments += self._detect_segments(self._next_pass_frame, final=False)
        start = max(self._buffer_start, min(self._finalized_count, self._frame_count - self._history_length))
        self._levels, self._buffer_start = self._get_levels(start, self._frame_count), start
        return segments

    def flush_segments(self) -> list[AudioSegment]:
        """End the stream.

        Returns
        -------
        list of AudioSegment
            The segments that less than `pause` has followed.
        """
        is_pending = self._frame_count > self._finalized_count
        return list(self._detect_segments(self._frame_count, final=True)) if is_pending else []

    def _get_levels(self, start: int, stop: int) -> Array:
        """Return the buffered levels between two frame indices of the stream."""
        return self._levels[start - self._buffer_start : stop - self._buffer_start]

    def _detect_segments(self, stop: int, *, final: bool) -> Iterator[AudioSegment]:
        """Yield the segments that are complete at frame `stop`, and schedule the next pass."""
        offset, pause, shift = self._finalized_count, self._pause_length, self._frame_shift
        history = self._get_levels(max(self._buffer_start, min(offset, stop - self._history_length)), stop)
        levels = history[offset - stop :]
        snr = _compute_frame_snr(levels, estimate_noise_levels(history))
        active = np.flatnonzero(_apply_hysteresis(snr, self._min_snr_db, round(_HYSTERESIS_SECONDS / shift)))
        groups = np.split(active, np.flatnonzero(np.diff(active) > pause) + 1) if len(active) else []
        # While the noise history is short, a word at the start of the stream may still be detected later.
        pending_start = stop - pause if stop > self._history_length // 4 else 0
        self._next_pass_frame = stop + pause
        for group in groups:
            start, end = offset + int(group[0]), offset + int(group[-1]) + 1
            if stop - end < pause and not final and (stop - start) * shift < MAX_UTTERANCE_SECONDS:
                pending_start, self._next_pass_frame = min(pending_start, start - pause), end + pause
                break
            self._finalized_count = min(stop, end + pause)
            if len(group) * shift >= _MIN_SEGMENT_SECONDS:
                yield AudioSegment(
                    (start + 0.5) * shift,
                    (end + 0.5) * shift,
                    float(compute_total_level(levels[group]).max()),
                    float(snr[group].max()),
                    self._find_last_noise_change(start, end, stop) * shift,
                )
        self._finalized_count = max(self._finalized_count, pending_start)

    def _find_last_noise_change(self, start: int, end: int, stop: int) -> int:
        """Return the frame from which the noise before `start` matches the noise after `end`, or 0."""
        width = round(_NOISE_WINDOW_SECONDS / self._frame_shift)
        first = max(self._buffer_start, start - 8 * width, stop - self._history_length)
        last = min(stop, end + self._pause_length)
        trailing = self._get_levels(max(end, last - 2 * width), last)
        if len(trailing) < width:
            return 0
        frames = np.arange(start - 2 * width + 1, first - 1, -2)
        leading = np.median(self._levels[frames[:, None] - self._buffer_start + np.arange(width)], axis=1)
        changed = frames[np.abs(leading - np.median(trailing, axis=0)).mean(axis=1) > _NOISE_CHANGE_DB]
        return int(changed[0]) + width if len(changed) else 0


def _compute_frame_snr(levels: Array, noise_levels: Array) -> Array:
    """Return each frame's SNR in dB, averaged over three frames."""
    # The total SNR is insensitive to changes in the noise spectrum; the band SNR detects weak fricatives.
    band_snr = np.maximum(levels - noise_levels, 0).mean(axis=1)
    total_snr = compute_total_level(levels) - compute_total_level(noise_levels)
    snr = _BAND_SNR_WEIGHT * band_snr + (1 - _BAND_SNR_WEIGHT) * total_snr
    padded = np.concatenate([snr[:1], snr, snr[-1:]])
    return (padded[:-2] + snr + padded[2:]) / 3


def _apply_hysteresis(snr: Array, min_snr_db: Decibels, radius: int) -> Array:
    """Mark the frames above the lower threshold that are within `radius` frames of one above the upper."""
    peak_snr = snr.max()
    above_upper, above_lower = (
        snr > max(floor, fraction * peak_snr, peak_snr - max_drop)
        for floor, (fraction, max_drop) in (
            (min_snr_db, _UPPER_THRESHOLD),
            (_LOWER_THRESHOLD_FLOOR_RATIO * min_snr_db, _LOWER_THRESHOLD),
        )
    )
    return above_lower & (np.convolve(above_upper, np.ones(2 * radius + 1))[radius:-radius] > 0)
