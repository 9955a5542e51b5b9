"""Random-access reading of audio files, with detection of truncation and corruption."""

import os
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
lazy import soundfile

from array_asr.audio import wav
from array_asr.audio.limits import MAX_CHANNEL_COUNT, check_audio_format
from array_asr.core.errors import InputError
from array_asr.core.types import Array, Seconds

MICROPHONE_PLACEHOLDER = "{mic}"
# The suffixes after `.opus` are unreadable. They are listed so that such files get a conversion hint.
AUDIO_SUFFIXES = frozenset(
    (".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac", ".sph", ".nist", ".aif", ".aiff", ".aifc", ".au")
) | {".caf", ".ogg", ".oga", ".mp3", ".opus", ".m4a", ".mp4", ".aac", ".wma", ".amr", ".3gp", ".webm"}

_MAX_PADDING_SECONDS: Seconds = 0.25
_UNKNOWN_LENGTH = 2**62


class EmptyFileError(InputError):
    """The file contains no samples."""


class AudioFile(ABC):
    """An open audio file.

    `missing_duration` is the duration that the header declares beyond the stored samples, in seconds.
    """

    name: str
    rate: int
    frame_count: int
    microphones: tuple[int, ...]
    notes: tuple[str, ...] = ()
    missing_duration: Seconds = 0.0

    @abstractmethod
    def read_frames(self, start_frame: int, stop_frame: int) -> Array:
        """Read a range of frames.

        Parameters
        ----------
        start_frame, stop_frame : int
            Half-open range of frame indices.

        Returns
        -------
        ndarray of shape (channels, stop_frame - start_frame), float32
        """

    def iter_blocks(self, frames_per_block: int) -> Iterator[Array]:
        """Read the whole file in consecutive blocks.

        Parameters
        ----------
        frames_per_block : int

        Yields
        ------
        ndarray of shape (channels, samples), float32
        """
        for start_frame in range(0, self.frame_count, frames_per_block):
            yield self.read_frames(start_frame, min(start_frame + frames_per_block, self.frame_count))

    @property
    def duration(self) -> Seconds:
        """Duration of the stored samples, in seconds."""
        return self.frame_count / self.rate

    @property
    def truncation_message(self) -> str:
        """The message that gives the stored and the declared duration."""
        declared_duration = self.duration + self.missing_duration
        return (
            f"{self.name}: is damaged; it was cut short at {self.duration:.2f} s of {declared_duration:.2f} s"
        )

    def _set_format(
        self, name: str, rate: int, channel_count: int, frame_count: int, declared_frame_count: int
    ) -> None:
        """Validate and store the format, and record truncation in `missing_duration` and `notes`."""
        check_audio_format(name, channel_count, rate)
        self.name, self.rate, self.frame_count = name, rate, frame_count
        self.microphones = tuple(range(1, channel_count + 1))
        if frame_count == 0:
            raise EmptyFileError(f"{name}: is empty or damaged; it has a header but no samples")
        if declared_frame_count > frame_count:
            self.missing_duration = (declared_frame_count - frame_count) / rate
            self.notes = (self.truncation_message,)


class _WavFile(AudioFile):
    """A PCM or float WAV file, decoded by `wav`."""

    def __init__(self, stream: IO[bytes], name: str, header: wav.WavHeader) -> None:
        self._stream, self._header, self._data_offset = stream, header, stream.tell()
        stored_size = os.fstat(stream.fileno()).st_size - self._data_offset
        declared_size = header.data_byte_count or 0
        if declared_size < stored_size:
            stream.seek(declared_size + declared_size % 2, os.SEEK_CUR)
            if wav.is_chunk_header(stream.read(8), stored_size - declared_size, header.byte_order):
                stored_size = declared_size
        frame_counts = stored_size // header.bytes_per_frame, declared_size // header.bytes_per_frame
        self._set_format(name, header.rate, header.channel_count, *frame_counts)
        if declared_size < stored_size:
            self.notes = (
                f"{name}: its header declares an incorrect length; recovered {self.duration:.2f} s",
            )

    def read_frames(self, start_frame: int, stop_frame: int) -> Array:
        self._stream.seek(self._data_offset + start_frame * self._header.bytes_per_frame)
        return self._header.decode_samples(
            self._stream.read((stop_frame - start_frame) * self._header.bytes_per_frame)
        )


class _SndfileFile(AudioFile):
    """A file decoded by libsndfile."""

    def __init__(self, sound_file: soundfile.SoundFile, name: str, leading_bytes: bytes) -> None:
        self._sound_file = sound_file
        if sound_file.frames >= _UNKNOWN_LENGTH:
            hint = _format_conversion_hint(name)
            raise InputError(f"{name}: declares no length; it is damaged or was written to a pipe; {hint}")
        # libsndfile clamps the length of a truncated file, and reports that only in its log, if at all.
        declared_frame_count = sound_file.frames
        if count_match := re.search(rb"\nsample_count -i (\d+)", leading_bytes):
            declared_frame_count = int(count_match[1])
        elif size_match := re.search(
            r"(?:SSND|data|Data Size) *: (\d+) \(should be ([1-9]\d*)\)", sound_file.extra_info
        ):
            declared_frame_count = declared_frame_count * int(size_match[1]) // int(size_match[2])
        self._set_format(
            name, sound_file.samplerate, sound_file.channels, sound_file.frames, declared_frame_count
        )

    def read_frames(self, start_frame: int, stop_frame: int) -> Array:
        try:
            if self._sound_file.tell() != start_frame:
                self._sound_file.seek(start_frame)
            samples = self._sound_file.read(stop_frame - start_frame, dtype="float32", always_2d=True)
        except RuntimeError as error:
            raise InputError(f"{self.name}: is damaged or cut short ({error})") from error
        missing_count = stop_frame - start_frame - len(samples)
        if missing_count > _MAX_PADDING_SECONDS * self.rate:  # an MP3 file's length is only an estimate
            raise InputError(f"{self.name}: is damaged; it was cut short")
        return (
            np.pad(samples.T, ((0, 0), (0, missing_count)))
            if missing_count
            else np.ascontiguousarray(samples.T)
        )


class _MicrophoneFiles(AudioFile):
    """A multichannel recording stored as one mono file per microphone."""

    def __init__(self, name: str, files: dict[int, AudioFile], notes: list[str]) -> None:
        self._files = list(files.values())
        median_file = sorted(self._files, key=lambda file: file.duration)[len(files) // 2]
        frame_count = max(file.frame_count for file in self._files)
        for file in self._files:
            if len(file.microphones) > 1:
                raise InputError(
                    f"{file.name}: has {len(file.microphones)} channels; "
                    f"{MICROPHONE_PLACEHOLDER} requires mono files"
                )
            if file.rate != median_file.rate:
                raise InputError(
                    f"{file.name}: is at {file.rate} Hz, but {median_file.name} is at {median_file.rate} Hz"
                )
            if abs(file.duration - median_file.duration) > _MAX_PADDING_SECONDS:
                raise InputError(
                    f"{file.name}: lasts {file.duration:.2f} s, but {median_file.name} lasts "
                    f"{median_file.duration:.2f} s; the difference may be at most {_MAX_PADDING_SECONDS} s"
                )
            notes += file.notes
            if file.frame_count < frame_count:
                padding_ms = 1000 * (frame_count - file.frame_count) / file.rate
                notes.append(f"{file.name}: is {padding_ms:.3g} ms shorter than the longest channel; padded")
        self._set_format(name, median_file.rate, len(files), frame_count, frame_count)
        self.microphones, self.notes = tuple(files), tuple(notes)
        self.missing_duration = min(file.missing_duration for file in self._files)

    def read_frames(self, start_frame: int, stop_frame: int) -> Array:
        samples = np.zeros((len(self._files), stop_frame - start_frame), np.float32)
        for row, file in zip(samples, self._files, strict=True):
            if start_frame < (file_stop_frame := min(stop_frame, file.frame_count)):
                row[: file_stop_frame - start_frame] = file.read_frames(start_frame, file_stop_frame)[0]
        return samples


@contextmanager
def open_audio(path: str | os.PathLike[str], microphones: Sequence[int] = ()) -> Iterator[AudioFile]:
    """Open an audio file, or one mono file per microphone.

    Parameters
    ----------
    path : path-like
        A file, or a pattern in which `{mic}` stands for the microphone number.
    microphones : sequence of int
        The numbers to substitute for `{mic}`. If empty, all existing files are opened.

    Yields
    ------
    AudioFile
    """
    name = os.fspath(path)
    with ExitStack() as stack:
        if MICROPHONE_PLACEHOLDER not in name:
            yield _open_single_file(name, stack)
            return
        files, notes = {}, []
        for number, file_path in find_microphone_files(name).items():
            if number in microphones or not microphones:
                try:
                    files[number] = _open_single_file(file_path, stack)
                except EmptyFileError as error:
                    notes.append(f"{error}; skipped")
        if not files:
            cause = "all matching files are empty" if notes else "no file matches this pattern"
            raise InputError(f"{name}: {cause}")
        yield _MicrophoneFiles(name, files, notes)


def find_microphone_files(pattern: str) -> dict[int, str]:
    """Find the existing files that match a per-microphone pattern.

    Parameters
    ----------
    pattern : str
        A path in which `{mic}` stands for a number, zero-padded to at most 3 digits.

    Returns
    -------
    dict of int to str
        Paths by microphone number.
    """
    # Probing each name is much faster than listing the corpus directory once per take.
    paths: dict[int, str] = {}
    number = 0
    while number <= MAX_CHANNEL_COUNT or number - 1 in paths:
        for digits in dict.fromkeys((f"{number}", f"{number:02}", f"{number:03}")):
            if os.access(file_path := pattern.replace(MICROPHONE_PLACEHOLDER, digits), os.F_OK):
                paths[number] = file_path
                break
        number += 1
    return paths


def _open_single_file(name: str, stack: ExitStack) -> AudioFile:
    """Open one file with the decoder that its content requires; `stack` closes it."""
    try:
        stream = stack.enter_context(open(name, "rb"))  # noqa: PTH123, SIM115
        leading_bytes = stream.peek(1024)[:1024]
    except FileNotFoundError as error:
        raise InputError(f"{name}: no such file") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: cannot be read ({getattr(error, 'strerror', error)})") from error
    if not leading_bytes:
        raise EmptyFileError(f"{name}: is empty (0 bytes)")
    if not stream.seekable():
        raise InputError(f"{name}: is a pipe; save it as a file, or send it to `array-asr listen MODEL -`")
    if leading_bytes.startswith(b"PK\x03\x04"):
        raise InputError(f"{name}: is a model or another ZIP archive; expected an audio file")
    if leading_bytes.startswith(wav.SIGNATURES):
        header = wav.read_header(stream, name)
        if header.is_linear:
            return _WavFile(stream, name, header)
    try:
        sound_file = stack.enter_context(soundfile.SoundFile(encode_native_path(name)))
    except (soundfile.LibsndfileError, TypeError) as error:
        raise InputError(
            f"{name}: {_diagnose_read_error(leading_bytes)}; {_format_conversion_hint(name)}"
        ) from error
    return _SndfileFile(sound_file, name, leading_bytes)


def encode_native_path(path: str | Path) -> str | bytes:
    """Encode a path for soundfile, which rejects POSIX names that are not valid Unicode.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    str or bytes
        A str on Windows, bytes elsewhere.
    """
    return os.fspath(path) if os.name == "nt" else os.fsencode(path)


def _diagnose_read_error(leading_bytes: bytes) -> str:
    """Return the reason why libsndfile rejected a file that starts with `leading_bytes`."""
    if leading_bytes[4:8] == b"ftyp":
        return "is MPEG-4 audio (.m4a), which is not supported"
    if leading_bytes.startswith(b"fLaC") and len(leading_bytes) > 21:
        bit_depth = (int.from_bytes(leading_bytes[20:22]) >> 4 & 0x1F) + 1
        if bit_depth not in (8, 16, 24):
            return f"is {bit_depth}-bit FLAC, which is not supported"
    if leading_bytes.startswith(b"NIST") and b"shorten" in leading_bytes:
        return "is SPHERE compressed with Shorten, which is not supported"
    return "is damaged, or not in a supported audio format"


def _format_conversion_hint(name: str) -> str:
    """Return a hint with the ffmpeg command that converts the file to WAV."""
    path = Path(name)
    # A leading ./ prevents ffmpeg from parsing the name as an option or a protocol.
    source = name if path.is_absolute() else f"./{path}"
    ending = "-converted.wav" if path.suffix.lower() == ".wav" else ".wav"
    target = source.removesuffix(path.suffix) + ending
    return f"convert it with: ffmpeg -i {shlex.quote(source)} {shlex.quote(target)}"
