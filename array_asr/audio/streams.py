"""Block-wise audio input from a file, a pipe or a recording in memory."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from array_asr.audio.files import open_audio
from array_asr.audio.limits import MAX_SAMPLE_MAGNITUDE, check_finite_samples
from array_asr.audio.pipes import RawFormat, decode_pipe
from array_asr.audio.recording import Recording
from array_asr.core.errors import ChoiceError, InputError
from array_asr.core.types import Array, Seconds

type NoteCallback = Callable[[str], None]
"""Receives each user-facing note when it occurs."""


@dataclass(frozen=True)
class AudioStream:
    """An audio source whose `blocks` are float arrays of shape (channels, samples), of any length."""

    name: str
    rate: int
    microphones: tuple[int, ...]
    blocks: Iterable[Array]
    duration: Seconds | None = None
    clock: Callable[[Seconds], datetime] | None = None
    """For a device: converts a recent time in the stream to the wall-clock time."""

    def peek_samples(self, duration: Seconds, timeout: Seconds) -> Array:
        """Return the first samples that are not digital silence, without removing them from `blocks`.

        Parameters
        ----------
        duration : float
            The minimum duration to return, in seconds.
        timeout : float
            The stream time at which to stop reading, in seconds.

        Returns
        -------
        ndarray of shape (channels, samples)
            Shorter than `duration` if the stream ends or the timeout expires.
        """
        remaining_blocks, blocks = iter(self.blocks), []
        samples, sample_count = np.empty((len(self.microphones), 0)), 0
        for block in remaining_blocks:
            blocks.append(block)
            if block.shape[:-1] != samples.shape[:-1]:  # `replace_nonfinite_samples` reports the shape
                break
            samples, sample_count = (
                np.hstack([samples, block[:, block.any(axis=0)]]),
                sample_count + block.shape[1],
            )
            if samples.shape[1] >= duration * self.rate or sample_count >= timeout * self.rate:
                break
        object.__setattr__(self, "blocks", chain(blocks, remaining_blocks))
        return samples

    def replace_nonfinite_samples(self, notify: NoteCallback) -> Iterator[Array]:
        """Iterate over the blocks with non-finite samples set to zero, so that processing can continue.

        Parameters
        ----------
        notify : callable
            Receives one note, for the first affected block.

        Yields
        ------
        ndarray of shape (channels, samples), float32
        """
        sample_index, warning_emitted = 0, False
        for block in self.blocks:
            if block.ndim != 2 or len(block) != len(self.microphones):
                shape = f"({len(self.microphones)}, samples)"
                raise InputError(f"{self.name}: expected blocks shaped {shape} but got {block.shape}")
            try:
                check_finite_samples(self.name, block, self.rate, self.microphones, sample_index / self.rate)
            except InputError as error:
                block = np.where(np.abs(block) <= MAX_SAMPLE_MAGNITUDE, block, 0)
                if not warning_emitted:
                    notify(f"{error}; these and any later ones are replaced by zeros")
                warning_emitted = True
            sample_index += block.shape[1]
            yield block.astype(np.float32, copy=False)


class WindowBuffer:
    """Regroups blocks of any length into consecutive windows.

    Parameters
    ----------
    window_length : int
        In samples.
    """

    def __init__(self, window_length: int) -> None:
        self._window_length, self._sample_count = window_length, 0
        self._blocks: list[Array] = []

    def append_block(self, block: Array) -> list[Array]:
        """Append a (channels, samples) block, and return the windows that it completes."""
        self._blocks.append(block)
        window_count, self._sample_count = divmod(self._sample_count + block.shape[1], self._window_length)
        if not window_count:
            return []
        boundaries = self._window_length * np.arange(1, window_count + 1)
        *windows, remainder = np.split(np.hstack(self._blocks), boundaries, axis=1)
        self._blocks = [remainder]
        return windows


type AudioSource = str | os.PathLike[str] | IO[bytes] | Recording | AudioStream
"""A path, "-" for standard input, an open WAV pipe, a Recording or an AudioStream."""


def ignore_note(note: str) -> None:
    """Discard `note`. This is the default `NoteCallback`."""


@contextmanager
def open_stream(
    source: AudioSource, notify: NoteCallback = ignore_note, *, raw: RawFormat | None = None
) -> Iterator[AudioStream]:
    """Open an audio source for block-wise reading.

    Parameters
    ----------
    source : AudioSource
    notify : callable
        Receives notes on truncated or recovered input.
    raw : RawFormat, optional
        The layout of a file or pipe that has no header.

    Yields
    ------
    AudioStream
    """
    if raw and isinstance(source, AudioStream | Recording):
        raise ChoiceError(f"raw requires a file or a pipe as the source, got {type(source).__name__}")
    if isinstance(source, AudioStream):
        yield source
    elif isinstance(source, Recording):
        samples, rate = source.samples, source.rate
        blocks = (samples[:, start : start + rate] for start in range(0, samples.shape[1], rate))
        yield AudioStream(source.name, rate, source.microphones, blocks, source.duration)
    elif not isinstance(source, str | os.PathLike):
        yield _open_pipe(source, "stream", raw, notify)
    elif os.fspath(source) == "-":
        if sys.stdin.isatty():
            raise ChoiceError("- reads WAV from a pipe, as in: arecord -f S16_LE -r 16000 | array-asr ...")
        yield _open_pipe(sys.stdin.buffer, "-", raw, notify)
    elif raw or Path(source).is_fifo():
        with Path(source).open("rb") as pipe:
            yield _open_pipe(pipe, os.fspath(source), raw, notify)
    else:
        with open_audio(source) as file:
            for note in file.notes:
                notify(note)
            yield AudioStream(
                file.name, file.rate, file.microphones, file.iter_blocks(file.rate), file.duration
            )


def _open_pipe(pipe: IO[bytes], name: str, raw: RawFormat | None, notify: NoteCallback) -> AudioStream:
    """Return a stream of the samples in `pipe`."""
    header, blocks = decode_pipe(pipe, "standard input" if name == "-" else name, raw, notify)
    return AudioStream(name, header.rate, tuple(range(1, header.channel_count + 1)), blocks)
