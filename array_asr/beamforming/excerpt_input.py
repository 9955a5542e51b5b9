"""Block-wise access to a take or a recording."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from array_asr.audio.channel_selection import select_microphones
from array_asr.audio.excerpts import AudioExcerpt, FileExcerpt, MemoryExcerpt
from array_asr.audio.files import open_audio
from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.recording import Recording
from array_asr.core.errors import InputError
from array_asr.core.types import Seconds
from array_asr.corpus.take import Take

_PROBE_SECONDS: Seconds = 0.001


@contextmanager
def open_excerpt(
    source: Recording | Take, channels: Sequence[int] | None, array: MicrophoneArray | None
) -> Iterator[AudioExcerpt]:
    """Open the selected microphones of a recording, or of a take of any length.

    Parameters
    ----------
    source : Recording or Take
        A take has the name, samples and channels that `Take.load` gives, in any working directory.
    channels, array
        As in `select_microphones`.

    Yields
    ------
    AudioExcerpt
    """
    if isinstance(source, Recording):
        yield MemoryExcerpt(select_microphones(source, channels, array))
        return
    # The probe's errors name the path as it was specified.
    probe = replace(source, start=None, end=_PROBE_SECONDS).load()
    with open_audio(Path(source.base_directory, source.path), source.mic_files) as file:
        file.name, file.notes = probe.name, probe.notes
        yield FileExcerpt(
            file,
            start=source.start,
            end=source.end,
            microphones=probe.microphones,
            channels=channels,
            array=array,
        )


def find_position_indices(source: Recording | AudioExcerpt, array: MicrophoneArray) -> list[int]:
    """Map each channel to its index in `array.positions`.

    Parameters
    ----------
    source : Recording or AudioExcerpt
    array : MicrophoneArray

    Returns
    -------
    list of int
    """
    available = source.source_microphones or source.microphones
    # A file with one channel per position is numbered from 1, whichever channels the device uses.
    is_extracted = len(available) == len(array) and set(available) != set(array.microphones)
    numbers = available if is_extracted else array.microphones
    if not set(source.microphones) <= set(numbers):
        raise InputError(f"{source.name}: channels {source.microphones} do not match the array {array.name}")
    return [numbers.index(number) for number in source.microphones]
