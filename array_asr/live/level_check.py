"""Continuous levels and faults of a stream's microphones, for setting up an array."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from array_asr.audio.channel_selection import resolve_microphones
from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.recording import Recording, find_channel_indices
from array_asr.audio.streams import AudioSource, NoteCallback, WindowBuffer, ignore_note, open_stream
from array_asr.core.errors import ChoiceError
from array_asr.core.types import Array, Decibels, Seconds
from array_asr.frontend.inspection import Inspection
from array_asr.frontend.scan import scan

MIN_LEVEL_DB: Decibels = -120.0
_READINGS_PER_SECOND = 10
_INSPECTION_SECONDS = 5


@dataclass(frozen=True)
class LevelReading:
    """The state of the selected microphones at one time."""

    time: Seconds
    levels: Array
    """(channels,) RMS levels of the last 0.1 s, in dB relative to full scale, at least `MIN_LEVEL_DB`."""
    inspection: Inspection
    """The faults, peaks and SNRs of the last 5 s. It is renewed every second."""


def measure_levels(
    source: AudioSource,
    *,
    duration: Seconds | None = None,
    channels: Sequence[int] | None = None,
    array: str | MicrophoneArray | None = None,
    notify: NoteCallback = ignore_note,
) -> Iterator[LevelReading]:
    """Measure a stream ten times a second, in constant memory.

    Parameters
    ----------
    source : path-like, "-", binary file, Recording or AudioStream
    duration : float, optional
        The seconds after which to stop, at least 1. The default is the whole stream.
    channels : sequence of int, optional
        The microphones to measure, counted from 1.
    array : str or MicrophoneArray, optional
        Selects the array's raw microphones.
    notify : callable
        Receives each diagnostic message.

    Yields
    ------
    LevelReading
        From the end of the first second, because fault detection needs that much audio.
    """
    if duration is not None and not duration >= 1:
        raise ChoiceError(f"duration must be at least 1 second, got {duration:g}")
    geometry = None if array is None else MicrophoneArray.load(array)
    with open_stream(source, notify) as stream:
        microphones = resolve_microphones(stream, channels, geometry)
        indices, notes = find_channel_indices(stream.name, stream.microphones, microphones)
        for note in notes:
            notify(note)
        numbers = tuple(stream.microphones[index] for index in indices)
        history: deque[Array] = deque(maxlen=_INSPECTION_SECONDS * _READINGS_PER_SECOND)
        blocks = (block[indices] for block in stream.replace_nonfinite_samples(notify))
        buffer, inspection = WindowBuffer(stream.rate // _READINGS_PER_SECOND), None
        for count, window in enumerate(chain.from_iterable(map(buffer.append_block, blocks)), 1):
            history.append(window)
            is_last = count >= (duration or math.inf) * _READINGS_PER_SECOND
            if count % _READINGS_PER_SECOND == 0 or is_last:
                recording = Recording(np.hstack(history), stream.rate, stream.name, numbers)
                inspection = Inspection.from_scan(scan(recording))
            if inspection:
                levels = 20 * np.log10(np.maximum(window.std(axis=1), 10 ** (MIN_LEVEL_DB / 20)))
                yield LevelReading(count / _READINGS_PER_SECOND, levels, inspection)
            if is_last:
                return
