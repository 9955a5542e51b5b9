"""Detection of a session's tones and speech segments, in one pass over its audio."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from array_asr.audio.recording import find_channel_indices
from array_asr.audio.streams import AudioStream, NoteCallback
from array_asr.core.errors import InputError
from array_asr.core.messages import format_truncated_list
from array_asr.core.types import Array, Decibels, ProgressCallback, Seconds
from array_asr.corpus.textgrids import Interval
from array_asr.frontend.tones import PEAK_COLUMN_COUNT, Tone, find_spectral_peaks, find_tones
from array_asr.streaming.level_meter import (
    SILENCE_LEVEL_DB,
    LevelMeter,
    compute_median_levels,
    compute_total_level,
    estimate_noise_levels,
)
from array_asr.streaming.segmentation import LOW_SNR_DB, MIN_DETECTION_SNR_DB, AudioSegment, SegmentDetector

MIN_GAP_SECONDS: Seconds = 0.3
"""Segments separated by less than this are merged, and so are tones separated by less than half of it."""

_MAX_LEVEL_DROP_DB: Decibels = 16.0
_TONE_CHANNEL_MARGIN_DB: Decibels = 15.0
_CHUNK_FRAME_COUNT = 10_000


@dataclass(frozen=True)
class SessionSegmentation:
    """The tones and speech segments of a session."""

    tones: list[Interval]
    speech_segments: list[AudioSegment]
    """Detected with the tones masked."""
    microphones: tuple[int, ...]
    """The channels that contain the speech, counted from 1."""


def segment_session(
    stream: AudioStream, microphones: Sequence[int] | None, notify: NoteCallback, progress: ProgressCallback
) -> SessionSegmentation:
    """Detect the tones and the speech in a session.

    Parameters
    ----------
    stream : AudioStream
        Its duration must be known.
    microphones : sequence of int or None
        The channels to search for speech, counted from 1; None for all. Tones are searched on all channels.
    notify : callable
        Receives each diagnostic message.
    progress : callable
        Receives the number of processed frames and the total.

    Returns
    -------
    SessionSegmentation
    """
    channels, notes = find_channel_indices(stream.name, stream.microphones, microphones)
    for note in notes:
        notify(note)
    meter = LevelMeter(stream.rate)
    levels, peaks = _measure_stream(stream, meter, notify, progress)
    total_levels = np.array([compute_total_level(channel_levels) for channel_levels in levels])
    segment_count = len(_detect_segments(_combine_channels(levels, channels), meter.frame_shift))
    *tones_by_channel, summed_tones = (find_tones(item, meter.frame_shift, segment_count) for item in peaks)
    tone_channels = [
        channel
        for channel, tones in enumerate(tones_by_channel)
        if _is_tone_channel(channel, tones, total_levels, segment_count)
    ]
    channels = [channel for channel in channels if channel not in tone_channels]
    if not channels:
        raise InputError(f"{stream.name}: the selected channels contain only tones")
    for channel in tone_channels:
        notify(f"{stream.name}: channel {stream.microphones[channel]} contains the tones, and is excluded")
    tones = max((tones_by_channel[channel] for channel in tone_channels or range(len(levels))), key=len)
    if tone_channels:
        tones = _extend_tones(tones, tones_by_channel[channels[len(channels) // 2]])
    elif len(summed_tones) >= 0.95 * len(tones):
        # The channel sum averages out the room's spectral notches, but one faulty microphone can dominate it.
        tones = summed_tones
    speech_levels = _combine_channels(levels, channels)
    for tone in tones:
        context = speech_levels[max(0, tone.start_frame - 250) : tone.stop_frame + 250]
        speech_levels[tone.start_frame : tone.stop_frame] = estimate_noise_levels(context)
    if segments := _detect_segments(speech_levels, meter.frame_shift):
        min_peak = np.quantile([segment.peak for segment in segments], 0.75) - _MAX_LEVEL_DROP_DB
        if times := [segment.start for segment in segments if segment.peak < min_peak]:
            notify(
                f"ignored segments over {_MAX_LEVEL_DROP_DB:g} dB below the words, at {format_times(times)}"
            )
        segments = [segment for segment in segments if segment.peak >= min_peak]
    speech_microphones = tuple(stream.microphones[channel] for channel in channels)
    return SessionSegmentation(_merge_tones(tones, meter.frame_shift), segments, speech_microphones)


def format_times(times: Sequence[Seconds]) -> str:
    """Format the first ten times for a message.

    Parameters
    ----------
    times : sequence of float
        Times in seconds.

    Returns
    -------
    str
    """
    return format_truncated_list([f"{time:.1f} s" for time in times], 10)


def _measure_stream(
    stream: AudioStream, meter: LevelMeter, notify: NoteCallback, progress: ProgressCallback
) -> tuple[Array, Array]:
    """Return each channel's band levels, and the spectral peaks of each channel followed by the sum's."""
    assert stream.duration is not None
    frame_count = round(stream.duration * stream.rate) // meter.hop_length - 1
    if frame_count < 2:
        raise InputError(f"{stream.name}: lasts only {1000 * stream.duration:.0f} ms")
    levels = np.empty((len(stream.microphones), frame_count, meter.band_count), np.float32)
    peaks = np.empty((len(levels) + 1, frame_count, PEAK_COLUMN_COUNT), np.float32)
    frames = slice(0, 0)
    for block in stream.replace_nonfinite_samples(notify):
        power = meter.compute_power_spectra(block)
        frames = slice(frames.stop, frames.stop + power.shape[1])
        levels[:, frames] = meter.compute_band_levels(power)
        peaks[:-1, frames] = find_spectral_peaks(power, meter.frequencies[1])
        peaks[-1, frames] = find_spectral_peaks(power.sum(axis=0), meter.frequencies[1])
        progress(frames.stop, frame_count)
    return levels, peaks


def _combine_channels(levels: Array, channels: list[int]) -> Array:
    """Return the median levels over `channels`, computed in chunks to limit memory use."""
    chunks = np.split(levels, range(_CHUNK_FRAME_COUNT, levels.shape[1], _CHUNK_FRAME_COUNT), axis=1)
    return np.vstack([compute_median_levels(chunk[channels]) for chunk in chunks])


def _detect_segments(levels: Array, frame_shift: Seconds) -> list[AudioSegment]:
    """Detect segments with the default threshold, and again with the minimum one if their SNR is low."""
    detector = SegmentDetector(frame_shift, MIN_GAP_SECONDS)
    segments = detector.process_levels(levels) + detector.flush_segments()
    if not segments or np.median([segment.snr_db for segment in segments]) > LOW_SNR_DB:
        return segments
    detector = SegmentDetector(frame_shift, MIN_GAP_SECONDS, MIN_DETECTION_SNR_DB)
    return detector.process_levels(levels) + detector.flush_segments()


def _is_tone_channel(channel: int, tones: list[Tone], total_levels: Array, segment_count: int) -> bool:
    """Return whether the tone-to-speech ratio is much higher on `channel` than on the other channels."""
    if len(total_levels) == 1 or len(tones) < max(1, segment_count / 10):
        return False
    tone_mask = np.zeros(total_levels.shape[1], bool)
    for tone in tones:
        tone_mask[tone.start_frame : tone.stop_frame] = True
    if tone_mask.all():
        return False
    noise_levels, speech_levels = np.quantile(total_levels[:, ~tone_mask], [0.1, 0.97], axis=1)
    ratios = np.quantile(total_levels[:, tone_mask], 0.8, axis=1) - speech_levels
    is_reference = (speech_levels > noise_levels + 6) & (speech_levels > SILENCE_LEVEL_DB / 2)
    is_reference[channel] = False
    return bool(
        is_reference.any()
        and ratios[channel] > max(0, np.quantile(ratios[is_reference], 0.25)) + _TONE_CHANNEL_MARGIN_DB
    )


def _extend_tones(tones: list[Tone], acoustic_tones: list[Tone]) -> list[Tone]:
    """Extend each tone to the end of its delayed, reverberant copy in a microphone's `acoustic_tones`."""
    starts = np.array([tone.start_frame for tone in acoustic_tones])
    stops = np.array([tone.stop_frame for tone in acoustic_tones], int)
    overlaps = ((starts < tone.stop_frame + 10) & (stops > tone.start_frame) for tone in tones)
    return [
        tone._replace(stop_frame=int(stops[overlap].max(initial=tone.stop_frame)))
        for tone, overlap in zip(tones, overlaps, strict=True)
    ]


def _merge_tones(tones: list[Tone], frame_shift: Seconds) -> list[Interval]:
    """Convert tones to intervals, merging the parts of a double beep or a DTMF sequence."""
    intervals: list[Interval] = []
    for tone in tones:
        start, end = (tone.start_frame + 0.5) * frame_shift, (tone.stop_frame + 0.5) * frame_shift
        if intervals and start - intervals[-1].end < MIN_GAP_SECONDS / 2:
            start = intervals.pop().start
        intervals.append(Interval(start, end, "tone"))
    return intervals
