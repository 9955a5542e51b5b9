"""Writing a recording to an audio file."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
lazy import soundfile

from array_asr.audio.files import encode_native_path
from array_asr.audio.recording import Recording
from array_asr.core.errors import ChoiceError, InputError
from array_asr.core.types import Array
from array_asr.io.atomic_write import write_atomically

_CONTAINERS = {".wav": "WAV", ".flac": "FLAC", ".aif": "AIFF", ".aiff": "AIFF"}
_QUANTIZATION_TOLERANCE = 2**-22
"""Two steps of a 24-bit sample."""
_FRAMES_PER_BLOCK = 1 << 18
_MAX_CHUNK_BYTES = 2**32 - 2**12
"""WAV and AIFF store sizes in 32 bits, which must also cover the header."""


def write_audio(path: str | os.PathLike[str], recording: Recording) -> None:
    """Write a recording atomically. An existing audio file is never overwritten.

    Parameters
    ----------
    path : path-like
        The suffix selects the format: .wav, .flac, .aif or .aiff.
    recording : Recording
        Scaled down if its peak exceeds 1. Stored with 16 bits if that is lossless, otherwise with 24.
    """
    container = _select_container(path, len(recording.samples))
    with write_atomically(path) as temporary_path:
        _encode_blocks(path, temporary_path, container, recording.rate, lambda: [recording.samples])


@contextmanager
def open_audio_writer(
    path: str | os.PathLike[str], rate: int, channel_count: int = 1
) -> Iterator[Callable[[Array], None]]:
    """Write audio of any length in blocks, with the result of `write_audio`.

    The gain that prevents clipping depends on all samples, so they are first stored in a temporary file
    beside `path`, at 4 bytes each. `path` is created only if the `with` block succeeds.

    Parameters
    ----------
    path : path-like
        As in `write_audio`.
    rate : int
        In Hz.
    channel_count : int

    Yields
    ------
    callable
        Appends an array of shape (channel_count, samples).
    """
    container = _select_container(path, channel_count)
    with write_atomically(path) as temporary_path, TemporaryFile(dir=temporary_path.parent) as spool:

        def append_block(samples: Array) -> None:
            spool.write(np.asarray(samples, np.float32).T.tobytes())

        def read_blocks() -> Iterator[Array]:
            spool.seek(0)
            while data := spool.read(4 * channel_count * _FRAMES_PER_BLOCK):
                yield np.frombuffer(data, np.float32).reshape(-1, channel_count).T

        yield append_block
        _encode_blocks(path, temporary_path, container, rate, read_blocks)


def contains_recording(path: Path, recording: Recording) -> bool:
    """Return whether a file is what `write_audio` writes for a recording.

    Parameters
    ----------
    path : Path
        Need not exist or be audio.
    recording : Recording

    Returns
    -------
    bool
    """
    try:
        stored = Recording.load(path)
    except InputError:
        return False
    has_equal_format = (stored.rate, stored.samples.shape) == (recording.rate, recording.samples.shape)
    return has_equal_format and np.allclose(
        stored.samples, recording.samples, rtol=0, atol=_QUANTIZATION_TOLERANCE
    )


def _select_container(path: str | os.PathLike[str], channel_count: int) -> str:
    """Return libsndfile's format name for the suffix of `path`."""
    container = _CONTAINERS.get(Path(path).suffix.lower())
    if container is None:
        raise ChoiceError(f"{path}: the suffix of an audio file must be .wav, .flac or .aiff")
    if container == "FLAC" and channel_count > 8:
        raise ChoiceError(f"{path}: FLAC supports at most 8 channels, got {channel_count}; use .wav")
    return container


def _encode_blocks(
    path: str | os.PathLike[str],
    temporary_path: Path,
    container: str,
    rate: int,
    read_blocks: Callable[[], Iterable[Array]],
) -> None:
    """Choose the gain and the bit depth in one pass over the blocks, and write them in a second."""
    peak, is_16_bit, sample_count, channel_count = 0.0, True, 0, 1
    for samples in read_blocks():
        peak = max(peak, samples.max(), -samples.min())
        is_16_bit = is_16_bit and peak <= 1 and np.array_equal(_quantize_samples(samples), samples * 2**15)
        sample_count, channel_count = sample_count + samples.size, len(samples)
    if sample_count * (2 if is_16_bit else 3) > _MAX_CHUNK_BYTES:
        if container == "AIFF":
            raise InputError(f"{path}: AIFF holds at most 4 GB; use .wav or .flac")
        container = "RF64" if container == "WAV" else container
    gain, subtype = 0.99 / peak if peak > 1 else 1, "PCM_16" if is_16_bit else "PCM_24"
    try:
        with soundfile.SoundFile(
            encode_native_path(temporary_path), "w", rate, channel_count, subtype, format=container
        ) as file:
            for samples in read_blocks():
                file.write((_quantize_samples(samples) if is_16_bit else samples * gain).T)
    except RuntimeError as error:
        raise InputError(f"{path}: cannot be written ({error})") from error
    finally:
        _check_free_space(temporary_path)


def _quantize_samples(samples: Array) -> Array:
    """Convert samples with full scale at 1 to int16."""
    return (samples * 2**15).astype(np.int16)


def _check_free_space(path: Path) -> None:
    """Raise the OSError that prevents `path` from growing; libsndfile omits it, or for FLAC may ignore it."""
    with path.open("ab") as file:
        size = file.tell()
        file.write(bytes(4096))
        file.truncate(size)
