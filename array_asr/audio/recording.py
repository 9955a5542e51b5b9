"""Multichannel audio in memory."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from array_asr.audio.files import AudioFile, open_audio
from array_asr.audio.limits import (
    MAX_CHANNEL_COUNT,
    MAX_SAMPLE_COUNT,
    check_audio_format,
    check_finite_samples,
)
from array_asr.core.errors import InputError
from array_asr.core.types import Array, Seconds

# Truncation by more than this may have removed part of the word.
_TRUNCATION_TOLERANCE_SECONDS: Seconds = 0.02


@dataclass(frozen=True, eq=False)
class Recording:
    """Float32 samples shaped (channels, samples), with full scale at 1.

    A 1-D array is one channel, and integers are scaled from the range of their type.
    """

    samples: Array
    rate: int
    name: str = "recording"
    microphones: tuple[int, ...] = ()
    """Microphone number of each channel: counted from 1, or taken from the name of its file."""
    offset: Seconds = 0.0
    """Time of the first sample in the source file."""
    notes: tuple[str, ...] = ()
    source_microphones: tuple[int, ...] = ()
    """The microphone numbers before any `select`; empty if there was none."""

    def __post_init__(self) -> None:
        samples = _convert_to_float_channels(self.samples, self.name)
        check_audio_format(self.name, len(samples), self.rate)
        microphones = tuple(self.microphones) or tuple(range(1, len(samples) + 1))
        if len(microphones) != len(samples):
            raise InputError(
                f"{self.name}: {len(microphones)} microphone numbers for {len(samples)} channels"
            )
        check_finite_samples(self.name, samples, self.rate, microphones, self.offset)
        object.__setattr__(self, "samples", samples)
        object.__setattr__(self, "rate", round(self.rate))
        object.__setattr__(self, "microphones", microphones)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, start: Seconds | None = None, end: Seconds | None = None
    ) -> Recording:
        """Read an audio file, or one mono file per microphone.

        Parameters
        ----------
        path : path-like
            A file, or a pattern in which `{mic}` stands for the microphone number.
        start, end : float, optional
            The interval to read, in seconds. The default is the whole file.

        Returns
        -------
        Recording
        """
        with open_audio(path) as file:
            return cls.from_audio_file(file, start=start, end=end)

    @classmethod
    def from_audio_file(
        cls, file: AudioFile, *, start: Seconds | None = None, end: Seconds | None = None
    ) -> Recording:
        """Read an interval of an open file.

        Parameters
        ----------
        file : AudioFile
        start, end : float, optional
            In seconds. The default is the whole file.

        Returns
        -------
        Recording
        """
        if file.missing_duration > _TRUNCATION_TOLERANCE_SECONDS and (end is None or end > file.duration):
            raise InputError(file.truncation_message)
        start_frame = round((start or 0) * file.rate)
        stop_frame = file.frame_count if end is None else min(file.frame_count, round(end * file.rate))
        if not 0 <= start_frame < stop_frame:
            interval = f"from {start or 0:g} s to {'its end' if end is None else f'{end:g} s'}"
            raise InputError(f"{file.name}: lasts {file.duration:.3f} s and has no samples {interval}")
        notes = file.notes
        if end is not None and end > file.duration + _TRUNCATION_TOLERANCE_SECONDS:
            notes += (f"{file.name}: ends at {file.duration:.3f} s, before end={end:g} s",)
        if (stop_frame - start_frame) * len(file.microphones) > MAX_SAMPLE_COUNT:
            raise InputError(
                f"{file.name}: exceeds the in-memory limit of {MAX_SAMPLE_COUNT:,} samples; "
                "segment it with `array-asr split`, or use `array-asr listen`"
            )
        samples = file.read_frames(start_frame, stop_frame)
        return cls(samples, file.rate, file.name, file.microphones, start_frame / file.rate, notes)

    @property
    def duration(self) -> Seconds:
        """Duration in seconds."""
        return self.samples.shape[1] / self.rate

    def select(self, microphones: Sequence[int] | None) -> Recording:
        """Select channels by microphone number.

        Parameters
        ----------
        microphones : sequence of int or None
            Numbers in output order; None selects all. Missing numbers are listed in a note, and InputError
            is raised if all are missing.

        Returns
        -------
        Recording
        """
        if microphones is None or tuple(microphones) == self.microphones:
            return self
        indices, notes = find_channel_indices(self.name, self.microphones, microphones)
        selected = tuple(self.microphones[index] for index in indices)
        return replace(
            self, samples=self.samples[indices], microphones=selected, notes=self.notes + notes,
            source_microphones=self.source_microphones or self.microphones,
        )  # fmt: skip


def find_channel_indices(
    name: str, available_microphones: Sequence[int], requested_microphones: Sequence[int] | None
) -> tuple[list[int], tuple[str, ...]]:
    """Map microphone numbers to channel indices.

    Parameters
    ----------
    name : str
        Source name for messages.
    available_microphones : sequence of int
        Microphone number of each channel.
    requested_microphones : sequence of int or None
        None requests all. InputError is raised if none of them is available.

    Returns
    -------
    indices : list of int
    notes : tuple of str
        One note if some requested microphones are missing.
    """
    requested = available_microphones if requested_microphones is None else requested_microphones
    indices = [available_microphones.index(number) for number in requested if number in available_microphones]
    if len(indices) == len(requested):
        return indices, ()
    missing = ", ".join(str(number) for number in requested if number not in available_microphones)
    message = f"{name}: has no channel {missing} (it has {', '.join(map(str, available_microphones))})"
    if not indices:
        raise InputError(message)
    return indices, (message,)


def _convert_to_float_channels(values: Array, name: str) -> Array:
    """Validate `values` and convert them to float32 (channels, samples) with full scale at 1."""
    try:
        samples = np.atleast_2d(values)
    except ValueError as error:
        raise InputError(f"{name}: its channels differ in length") from error
    if samples.dtype.kind not in "fiu":
        raise InputError(f"{name}: samples must be real numbers; to read a file, use Recording.load(path)")
    if samples.ndim > 2 or len(samples) > max(MAX_CHANNEL_COUNT, samples.shape[1]):
        hint = "; pass samples.T" if samples.ndim == 2 else ""
        raise InputError(f"{name}: expected the shape (channels, samples) but got {samples.shape}{hint}")
    if samples.size == 0:
        raise InputError(f"{name}: is empty; it has no samples")
    if samples.dtype.kind == "f":
        return np.ascontiguousarray(samples, np.float32)
    bit_depth = 8 * samples.itemsize
    if bit_depth == 64:  # numpy's default for Python integers, which does not indicate the bit depth
        bit_depth = 16 if np.abs(samples).max() <= 2**15 else 32
    zero_level = 1 if samples.dtype.kind == "u" else 0
    return np.ascontiguousarray(samples / 2 ** (bit_depth - 1) - zero_level, np.float32)
