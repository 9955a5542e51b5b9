"""WAV header parsing and sample decoding, for files and pipes.

libsndfile does not report an incorrect declared length, misreads arecord's 24-bit samples, and is several
times slower on a short take.
"""

import struct
from dataclasses import dataclass
from typing import IO, Literal

import numpy as np

from array_asr.core.errors import InputError
from array_asr.core.types import Array

SIGNATURES = (b"RIFF", b"RIFX", b"RF64", b"BW64")

PCM, FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_MAX_CHUNK_BYTES = 1 << 26
# Writers that cannot seek declare a placeholder length just under 2 or 4 GiB.
_PLACEHOLDER_LENGTH_MARGIN = 1 << 16


@dataclass(frozen=True)
class WavHeader:
    """The sample format and data size of a WAV file."""

    rate: int
    channel_count: int
    encoding: int
    bytes_per_sample: int
    bits_per_sample: int
    is_extensible: bool
    byte_order: Literal["<", ">"]
    data_byte_count: int | None
    """Declared size of the sample data, or None if the header has a placeholder."""

    @property
    def bytes_per_frame(self) -> int:
        """Size of one sample of every channel."""
        return self.channel_count * self.bytes_per_sample

    @property
    def is_linear(self) -> bool:
        """Whether the encoding is PCM or float, which `decode_samples` supports."""
        return self.bytes_per_sample in {PCM: range(1, 9), FLOAT: (4, 8)}.get(self.encoding, ())

    def decode_samples(self, data: bytes) -> Array:
        """Decode the complete frames in a buffer.

        Parameters
        ----------
        data : bytes
            Interleaved samples. A trailing partial frame is ignored.

        Returns
        -------
        ndarray of shape (channels, samples), float32
            Full scale is 1.
        """
        sample_count = len(data) // self.bytes_per_frame * self.channel_count
        if self.encoding == FLOAT:
            dtype = f"{self.byte_order}f{self.bytes_per_sample}"
            values, full_scale = np.frombuffer(data, dtype, sample_count), 1
        elif self.bytes_per_sample == 1:
            values, full_scale = (np.frombuffer(data, np.uint8, sample_count) ^ 0x80).view(np.int8), 2**7
        elif self.bytes_per_sample == 2:
            values, full_scale = np.frombuffer(data, f"{self.byte_order}i2", sample_count), 2**15
        else:
            values, full_scale = self._decode_int32(data, sample_count), 2**31
        samples = values.reshape(-1, self.channel_count).T.astype(np.float32, order="C")
        samples *= 1 / full_scale
        return samples

    def _decode_int32(self, data: bytes, sample_count: int) -> Array:
        """Return the four most significant bytes of each sample as int32."""
        if self.bytes_per_sample == 4:
            values = np.frombuffer(data, f"{self.byte_order}i4", sample_count)
            return values << 8 if self.bits_per_sample == 24 and self._has_high_padding(values) else values
        offset = self.bytes_per_sample - 3 if self.byte_order == "<" else 1
        padded = b"".join((b"\0", data, bytes(8)))
        values = np.ndarray(sample_count, f"{self.byte_order}i4", padded, offset, (self.bytes_per_sample,))
        return values & ~0xFF if self.bytes_per_sample == 3 else values

    def _has_high_padding(self, values: Array) -> bool:
        """Detect ALSA's S24_LE, which pads the high byte; a valid extensible file zeroes the low byte."""
        if not self.is_extensible:
            return True
        return bool((values & 0xFF).any() and np.isin(values >> 24, (0, -1)).all())


def read_header(stream: IO[bytes], name: str) -> WavHeader:
    """Parse a WAV header without seeking.

    Parameters
    ----------
    stream : binary file
        On return it is positioned at the first sample.
    name : str
        Source name for messages.

    Returns
    -------
    WavHeader
    """
    riff_header = stream.read(12)
    if not riff_header:
        raise InputError(f"{name}: is empty")
    if not riff_header.startswith(SIGNATURES) or not b"WAVE".startswith(riff_header[8:]):
        raise InputError(f"{name}: is not WAV audio")
    order: Literal["<", ">"] = ">" if riff_header.startswith(b"RIFX") else "<"
    chunks = {}
    try:
        while True:
            chunk_id, size = struct.unpack(f"{order}4sI", stream.read(8))
            if chunk_id == b"data" or size > _MAX_CHUNK_BYTES:
                break
            body = stream.read(size + size % 2)
            if chunk_id in (b"fmt ", b"ds64"):
                chunks[chunk_id] = body
        encoding, channel_count, rate, _, block_align, bit_depth = struct.unpack_from(
            f"{order}HHIIHH", chunks[b"fmt "]
        )
        is_extensible = encoding == _EXTENSIBLE
        if is_extensible:
            bit_depth, _, encoding = struct.unpack_from(f"{order}HII", chunks[b"fmt "], 18)
        if size == 0xFFFFFFFF and b"ds64" in chunks:
            (size,) = struct.unpack_from("<Q", chunks[b"ds64"], 8)
        # For S24_LE, arecord 1.2.15 swaps the container size and the bit depth.
        if (encoding, is_extensible, block_align, bit_depth) == (PCM, False, 3 * channel_count, 32):
            block_align, bit_depth = 4 * channel_count, 24
        sample_width = block_align // channel_count
    except (struct.error, KeyError, ZeroDivisionError) as error:
        raise InputError(f"{name}: is damaged; its WAV header is cut short or incomplete") from error
    if chunk_id != b"data" or (
        encoding in (PCM, FLOAT) and (block_align % channel_count or bit_depth > 8 * sample_width)
    ):
        raise InputError(f"{name}: is damaged; its WAV header is inconsistent")
    is_size_known = -size % 2**31 > _PLACEHOLDER_LENGTH_MARGIN and size < 2**62
    data_size = size if is_size_known else None
    return WavHeader(rate, channel_count, encoding, sample_width, bit_depth, is_extensible, order, data_size)


def is_chunk_header(data: bytes, remaining_bytes: int, order: str) -> bool:
    """Test whether bytes start a metadata chunk or tag rather than further samples.

    Parameters
    ----------
    data : bytes
        The 8 bytes after the declared end of the samples. Fewer count as metadata.
    remaining_bytes : int
        Upper bound on the chunk size.
    order : {"<", ">"}
        Byte order.

    Returns
    -------
    bool
    """
    if data.startswith((b"ID3", b"TAG")) or len(data) < 8:
        return True
    chunk_id, size = struct.unpack_from(f"{order}4sI", data)
    return bool(chunk_id.replace(b" ", b"").replace(b"_", b"").isalnum() and size <= remaining_bytes)
