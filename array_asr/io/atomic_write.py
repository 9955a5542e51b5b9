"""Atomic file replacement."""

import errno
import os
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path

from array_asr.core.errors import InputError
from array_asr.io.temporary_files import remove_on_exit

TEMPORARY_FILE_PATTERN = ".array-asr-*.tmp"
before_replace: ContextVar[Callable[[Path, Path], None] | None] = ContextVar("before_replace", default=None)
"""A callback that receives each target and its complete temporary file. It may raise to cancel the write."""

_AUDIO_SIGNATURES = (b"RIFF", b"RIFX", b"RF64", b"riff", b"fLaC", b"NIST", b"FORM", b"OggS", b"caff", b"ID3")


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Replace a file with a temporary one if the block succeeds. A recording is never replaced.

    Parameters
    ----------
    path : path-like
        A symbolic link is followed, and an existing file keeps its mode.

    Yields
    ------
    Path
        An empty temporary file in the target's directory.
    """
    with translate_write_errors(path):
        check_not_recording(Path(path))
        target = Path(path).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        prefix = f".array-asr-{zlib.crc32(os.fsencode(target.name)):08x}-"
        for stale_path in _list_stale_files(target.parent):
            if stale_path.name.startswith(prefix):
                stale_path.unlink(missing_ok=True)
        temporary_path = target.with_name(f"{prefix}{uuid.uuid4().hex[:12]}.tmp")
        with remove_on_exit(temporary_path):
            temporary_path.touch(0o600 if target.exists() else 0o666, exist_ok=False)
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary_path)
            if callback := before_replace.get():
                callback(Path(path), temporary_path)
            temporary_path.replace(target)


@contextmanager
def translate_write_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Convert an OSError in the block to an InputError.

    Parameters
    ----------
    path : path-like
        The output that the message names.
    """
    try:
        yield
    except OSError as error:
        cause = "the disk is full: " if error.errno == errno.ENOSPC else ""
        raise InputError(f"{path}: cannot be written ({cause}{error.strerror or error})") from error


def check_not_recording(path: Path) -> None:
    """Raise InputError if an output path is an audio file, a directory or a device.

    Parameters
    ----------
    path : Path
    """
    if path.is_file():
        with path.open("rb") as file:
            if file.read(4).startswith(_AUDIO_SIGNATURES):
                raise InputError(f"{path}: is a recording and will not be overwritten; choose another name")
    elif path.exists():
        raise InputError(
            f"{path}: is a {'directory' if path.is_dir() else 'special file'}; expected a file name"
        )


@lru_cache
def _list_stale_files(directory: Path) -> list[Path]:
    """List the temporary files that other processes left. The cache keeps a batch's cost linear."""
    return list(directory.glob(TEMPORARY_FILE_PATTERN))
