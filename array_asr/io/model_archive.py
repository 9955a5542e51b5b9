"""The model file: a zip archive of one JSON document and the arrays that it references. It holds no code."""

import io
import json
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from array_asr.core.errors import InputError
from array_asr.core.version import __version__
from array_asr.io.atomic_write import write_atomically
from array_asr.io.overwrite_protection import check_model_replaceable

FORMAT_VERSION = 2
MAX_UNPACKED_BYTES = 500_000_000
_DOCUMENT_NAME = "model.json"
_ARRAY_KEY = "$array"
_DECODING_ERRORS = (
    ArithmeticError, AttributeError, EOFError, LookupError, MemoryError, OSError, RuntimeError, SyntaxError,
    TypeError, ValueError, tokenize.TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


class ModelFileError(InputError):
    """A model file is unusable. The message names the file."""


def write_model_archive(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    """Write a model archive atomically.

    Parameters
    ----------
    path : path-like
    content : dict
        Nested dicts and lists whose leaves are JSON values or finite numeric arrays.
    """
    members: dict[str, bytes] = {}

    def encode_array(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"a model cannot store a {type(value).__name__}")
        if not np.isfinite(value).all():
            raise ValueError("some of its parameters are not finite")
        name, buffer = f"{len(members)}.npy", io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        members[name] = buffer.getvalue()
        return {_ARRAY_KEY: name}

    header = {"format": "array-asr model", "format_version": FORMAT_VERSION, "written_by": __version__}
    try:
        members[_DOCUMENT_NAME] = json.dumps(header | content, default=encode_array, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: the model was not saved: {error}") from error
    _check_size(path, sum(map(len, members.values())))
    check_model_replaceable(path)
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for name, data in members.items():
            archive.writestr(
                zipfile.ZipInfo(name), data
            )  # without a timestamp, equal models give equal files


def read_model_archive(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a model archive.

    Parameters
    ----------
    path : path-like

    Returns
    -------
    dict
        The document, with each array reference replaced by its array. It is not yet validated.
    """
    with report_corruption(path):
        try:
            archive = zipfile.ZipFile(path)
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise ModelFileError(f"{path}: cannot be read ({error.strerror})") from error
        with archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
            document = archive.read(_DOCUMENT_NAME)
            version = json.loads(document).get("format_version")
            if not isinstance(version, int) or version < 1:
                raise ValueError(f"format_version must be a positive integer, got {version!r:.40}")
            if version > FORMAT_VERSION:
                raise ModelFileError(
                    f"{path}: has model format {version}, newer than the format {FORMAT_VERSION} that "
                    f"array-asr {__version__} reads; upgrade array-asr"
                )
            # Each member is read once, so repeated references cannot exceed the size limit.
            unread_names = set(archive.namelist())

            def decode_array(entry: dict[str, Any]) -> object:
                if entry.keys() != {_ARRAY_KEY}:
                    return entry
                with report_corruption(path, f"array {entry[_ARRAY_KEY]!r:.40}"):
                    if (name := entry[_ARRAY_KEY]) not in unread_names:
                        raise ValueError("is missing, or is referenced twice")
                    unread_names.remove(name)
                    return np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)

            return json.loads(document, object_hook=decode_array)


@contextmanager
def report_corruption(path: str | os.PathLike[str], key: str = "") -> Iterator[None]:
    """Convert the exceptions that decoding a corrupt model can raise to `ModelFileError`.

    Parameters
    ----------
    path : path-like
    key : str
        The part of the file that is being decoded, if the exception does not name it.
    """
    try:
        yield
    except ModelFileError:
        raise
    except _DECODING_ERRORS as error:
        # contextlib's frame refers to `error`, so its traceback would form a cycle that retains the arrays.
        error.__traceback__ = None
        cause = f"{key}: {error}" if key else error
        raise ModelFileError(f"{path}: is damaged or is not an array-asr model ({cause})") from error


def _check_size(path: str | os.PathLike[str], size: int) -> None:
    """Raise InputError if the unpacked `size`, in bytes, exceeds the limit."""
    if size > MAX_UNPACKED_BYTES:
        raise ModelFileError(
            f"{path}: takes {size / 1e6:.0f} MB unpacked; the limit is {MAX_UNPACKED_BYTES // 10**6} MB"
        )
