"""Checks that protect users' files from being overwritten."""

import hashlib
import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

lazy import filelock

from array_asr.core.errors import ChoiceError, InputError
from array_asr.core.types import Seconds
from array_asr.io.atomic_write import (
    TEMPORARY_FILE_PATTERN,
    before_replace,
    check_not_recording,
    translate_write_errors,
    write_atomically,
)
from array_asr.io.temporary_files import remove_on_exit

_LOCK_FILENAME = ".array-asr.lock"
_REPLACED_KEY_SUFFIX = "/replaced"


class OutputDirectory:
    """A directory in which a command replaces only the files that it wrote, and that are unmodified.

    Parameters
    ----------
    path : path-like
    marker_filename : str, optional
        The file that stores the SHA-256 checksums of the command's outputs: by file name if its suffix is
        .json, otherwise one per line. Without it, every existing file is protected.
    """

    def __init__(self, path: str | os.PathLike[str], marker_filename: str | None = None) -> None:
        self.path = Path(path)
        self._marker_path = self.path / marker_filename if marker_filename else None
        self._checksums = self._read_checksums()

    @contextmanager
    def lock(self, timeout: Seconds = 0) -> Iterator[Self]:
        """Create the directory, exclude other runs from it, and delete the temporary files of killed runs.

        Parameters
        ----------
        timeout : float
            The maximum time to wait for another run, in seconds.

        Yields
        ------
        OutputDirectory
        """
        if self.path.is_file():
            raise InputError(f"{self.path}: is a file; the output must be a directory")
        lock_path = self.path.absolute() / _LOCK_FILENAME
        with ExitStack() as stack:
            if not self.path.exists():
                stack.callback(_remove_if_empty, lock_path.parent)
            with translate_write_errors(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(filelock.FileLock(lock_path, timeout, thread_local=False))
                except filelock.Timeout:
                    raise InputError(f"{self.path}: is locked by another run of array-asr") from None
                # The file is unlinked before the release; filelock retries if it locks an unlinked file.
                stack.enter_context(remove_on_exit(lock_path))
                for stale_path in self.path.glob(TEMPORARY_FILE_PATTERN):
                    stale_path.unlink(missing_ok=True)
            self._checksums = self._read_checksums()
            yield self

    def is_protected(self, path: Path) -> bool:
        """Return whether a file exists and has no stored checksum.

        Parameters
        ----------
        path : Path

        Returns
        -------
        bool
        """
        if self._marker_path is None or not path.is_file():
            return path.exists()
        return compute_checksum(path) not in self._checksums.values()

    def check_replaceable(self, *paths: Path, hint: str = "choose another output directory") -> None:
        """Raise InputError if a file is protected.

        Parameters
        ----------
        *paths : Path
        hint : str
            The remedy that the message suggests.
        """
        for path in filter(self.is_protected, paths):
            cause = "was edited or written elsewhere," if self._marker_path else "exists"
            raise InputError(f"{path}: {cause} and will not be overwritten; {hint}")

    @contextmanager
    def track_writes(self) -> Iterator[None]:
        """Check the target of each `write_atomically` in the block, and store its new checksum."""
        replaced_keys = set()

        def register_file(path: Path, temporary_path: Path) -> None:
            # Both versions are stored before the rename, so an interrupted run never looks like an edit.
            self.check_replaceable(path)
            if path.exists():
                replaced_keys.add(key := path.name + _REPLACED_KEY_SUFFIX)
                self._checksums[key] = compute_checksum(path)
            self._checksums[path.name] = checksum = compute_checksum(temporary_path)
            self._store_checksums([checksum])

        with before_replace.set(register_file):
            yield
        self._checksums = {key: value for key, value in self._checksums.items() if key not in replaced_keys}
        self._store_checksums([])

    def _read_checksums(self) -> dict[str, str]:
        """Read the marker file. A missing or corrupt one has no checksums."""
        with suppress(OSError, ValueError, TypeError):
            if self._marker_path:
                text = self._marker_path.read_text(encoding="utf-8")
                is_json = self._marker_path.suffix == ".json"
                return dict(json.loads(text)) if is_json else {line: line for line in text.split()}
        return {}

    def _store_checksums(self, new_checksums: Iterable[str]) -> None:
        """Rewrite a JSON marker file, or append `new_checksums` to a line-based one."""
        assert self._marker_path
        if self._marker_path.suffix == ".json":
            with before_replace.set(None), write_atomically(self._marker_path) as temporary_path:
                temporary_path.write_text(json.dumps(self._checksums), encoding="utf-8")
        else:
            with self._marker_path.open("a", encoding="utf-8") as file:
                file.writelines(f"\n{value}" for value in new_checksums if value not in self._checksums)


def check_model_replaceable(path: str | os.PathLike[str]) -> None:
    """Check that a model's output path is unused, an empty file or an array-asr model.

    Parameters
    ----------
    path : path-like

    Raises
    ------
    InputError
        If it is a recording, a directory or a device.
    ChoiceError
        If it is any other file.
    """
    check_not_recording(target := Path(path))
    if not target.exists() or not target.stat().st_size:
        return
    with (
        suppress(zipfile.BadZipFile, zlib.error, LookupError, RuntimeError, TypeError, ValueError),
        zipfile.ZipFile(target) as archive,
    ):
        if json.loads(archive.read("model.json"))["format"] == "array-asr model":
            return
    raise ChoiceError(f"{path}: is not an array-asr model and will not be overwritten; choose another name")


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal.

    Parameters
    ----------
    path : Path

    Returns
    -------
    str
    """
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _remove_if_empty(directory: Path) -> None:
    """Delete `directory` unless it contains a file."""
    with suppress(OSError):
        directory.rmdir()
