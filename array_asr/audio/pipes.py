"""Decoding of WAV and raw PCM from a pipe of any length."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO, cast

from array_asr.audio import wav
from array_asr.audio.limits import check_audio_format
from array_asr.core.errors import ChoiceError, InputError
from array_asr.core.types import Array

# The WAV encoding and the bytes per sample of each raw encoding.
_RAW_ENCODINGS = {
    "s16le": (wav.PCM, 2),
    "s24le": (wav.PCM, 3),
    "s32le": (wav.PCM, 4),
    "f32le": (wav.FLOAT, 4),
}
_READ_BYTES = 1 << 18
# Eight fixed bytes: noise matches about once in 10**18 positions.
_WAV_START = re.compile(b"(?:" + b"|".join(wav.SIGNATURES) + b")....WAVE", re.DOTALL)
_WAV_START_LENGTH = 12
_AU_SIGNATURES = (b".snd", b"dns.")


@dataclass(frozen=True)
class RawFormat:
    """The layout of interleaved PCM without a header.

    Parameters
    ----------
    encoding : {"s16le", "s24le", "s32le", "f32le"}
        A sample of "s24le" has three bytes.
    rate : int
        In Hz.
    channel_count : int
    """

    encoding: str
    rate: int
    channel_count: int

    def __post_init__(self) -> None:
        if self.encoding not in _RAW_ENCODINGS:
            raise ChoiceError(f"encoding must be one of {', '.join(_RAW_ENCODINGS)}, got {self.encoding!r}")
        try:
            check_audio_format("raw PCM", self.channel_count, self.rate)
        except InputError as error:
            raise ChoiceError(str(error)) from error


def decode_pipe(
    pipe: IO[bytes], name: str, raw: RawFormat | None, notify: Callable[[str], None]
) -> tuple[wav.WavHeader, Iterator[Array]]:
    """Determine the format of a pipe, and decode its samples as they arrive.

    Parameters
    ----------
    pipe : binary file
    name : str
        Source name for messages.
    raw : RawFormat or None
        None for WAV. Further WAV headers of the same format may follow at any position.
    notify : callable
        Receives a note if the data is shorter than its header declares.

    Returns
    -------
    header : WavHeader
    blocks : iterator of ndarray of shape (channels, samples), float32
    """
    reader = _PipeReader(pipe)
    if raw is None:
        header = reader.read_header(name)
        check_audio_format(name, header.channel_count, header.rate)
        if not header.is_linear:
            raise InputError(f"{name}: is compressed WAV; a pipe must carry PCM or float samples")
        blocks = _decode_wav_files(reader, header, name, notify)
        return header, _require_samples(blocks, f"{name}: ended after its header, with no samples")
    start = reader.peek(_WAV_START_LENGTH)
    # A header that is read as samples would shift the channels.
    if _WAV_START.match(start) or start.startswith(_AU_SIGNATURES):
        raise InputError(
            f"{name}: starts with a WAV or AU header, so it is not raw PCM; "
            "make the recorder write raw samples, or omit --raw for WAV"
        )
    encoding, width = _RAW_ENCODINGS[raw.encoding]
    header = wav.WavHeader(raw.rate, raw.channel_count, encoding, width, 8 * width, False, "<", None)
    return header, _require_samples(_decode_frames(reader.iter_bytes(), header), f"{name}: has no samples")


class _PipeReader:
    """A pipe with look-ahead."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._read_available = getattr(pipe, "read1", pipe.read)
        self._buffer = bytearray()

    def peek(self, size: int) -> bytes:
        """Wait for the next `size` bytes, and return them without consuming them."""
        while len(self._buffer) < size and (data := self._read_available(_READ_BYTES)):
            self._buffer += data
        return bytes(self._buffer[:size])

    def read(self, size: int) -> bytes:
        """Consume `size` bytes, or fewer at the end of the pipe."""
        data = self.peek(size)
        del self._buffer[:size]
        return data

    def read_header(self, name: str) -> wav.WavHeader:
        """Consume a WAV header."""
        return wav.read_header(cast("IO[bytes]", self), name)

    def iter_bytes(self) -> Iterator[bytes]:
        """Yield the remaining bytes as they arrive."""
        while self.peek(1):
            yield self.read(len(self._buffer))

    def iter_until_header(self, max_byte_count: float = math.inf) -> Iterator[bytes]:
        """Yield bytes as they arrive, up to the next WAV header, `max_byte_count` or the end of the pipe."""
        while max_byte_count and (start := self.peek(_WAV_START_LENGTH)) and not _WAV_START.match(start):
            size = len(self._buffer)
            # The search for a literal is much faster than the regular expression.
            if b"WAVE" in self._buffer and (match := _WAV_START.search(self._buffer)):
                size = match.start()
            elif size >= _WAV_START_LENGTH:
                size -= _WAV_START_LENGTH - 1  # a header may be split between two reads
            size = int(min(size, max_byte_count))
            max_byte_count -= size
            yield self.read(size)


def _decode_wav_files(
    reader: _PipeReader, header: wav.WavHeader, name: str, notify: Callable[[str], None]
) -> Iterator[Array]:
    """Yield the samples of consecutive WAV files, of which the first has `header`."""
    sample_format = replace(header, data_byte_count=None)
    while True:
        # A recorder may cut a frame at its size limit, so each file starts a new frame.
        yield from _decode_frames(_iter_sample_bytes(reader, header, name, notify), header)
        if not reader.peek(1):
            return
        header = reader.read_header(name)
        if replace(header, data_byte_count=None) != sample_format:
            raise InputError(
                f"{name}: a second WAV file with another format follows the first "
                f"({header.channel_count} channels, {header.rate} Hz, {header.bits_per_sample} bits)"
            )


def _iter_sample_bytes(
    reader: _PipeReader, header: wav.WavHeader, name: str, notify: Callable[[str], None]
) -> Iterator[bytes]:
    """Yield one file's sample bytes. The declared length ends the data only if metadata follows."""
    if (remaining_bytes := header.data_byte_count) is not None:
        padding = remaining_bytes % 2
        for data in reader.iter_until_header(remaining_bytes):
            remaining_bytes -= len(data)
            yield data
        if remaining_bytes:
            missing_duration = remaining_bytes / header.bytes_per_frame / header.rate
            notify(f"{name}: ended {missing_duration:.2f} s before its declared length")
        elif wav.is_chunk_header(reader.peek(8 + padding)[padding:], _READ_BYTES, header.byte_order):
            for _ in reader.iter_until_header():
                pass
    yield from reader.iter_until_header()


def _decode_frames(chunks: Iterable[bytes], header: wav.WavHeader) -> Iterator[Array]:
    """Yield the complete frames of `chunks`, which may end within a frame."""
    partial_frame = b""
    for chunk in chunks:
        data = partial_frame + chunk
        partial_frame = data[len(data) - len(data) % header.bytes_per_frame :]
        if len(data) >= header.bytes_per_frame:
            yield header.decode_samples(data)


def _require_samples(blocks: Iterator[Array], message: str) -> Iterator[Array]:
    """Yield `blocks`, and raise InputError with `message` if there are none."""
    if (first_block := next(blocks, None)) is None:
        raise InputError(message)
    yield first_block
    yield from blocks
