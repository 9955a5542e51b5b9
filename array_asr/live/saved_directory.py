"""Updates of a directory of saved takes, by several processes and beside a spreadsheet."""

import csv
import io
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

lazy import filelock

from array_asr.audio.recording import Recording
from array_asr.audio.writer import write_audio
from array_asr.core.errors import InputError
from array_asr.core.types import Seconds
from array_asr.corpus.manifest import MANIFEST_FILENAME
from array_asr.corpus.saved_takes import (
    JOURNAL_COLUMNS,
    JOURNAL_FILENAME,
    REVIEWED,
    SAVED_COLUMNS,
    SAVED_FILENAME_PATTERN,
    read_journal,
    read_saved_table,
)
from array_asr.corpus.tables import Row, read_table
from array_asr.io.atomic_write import TEMPORARY_FILE_PATTERN, before_replace, translate_write_errors
from array_asr.io.csv_writer import escape_cell, write_csv

_LOCK_FILENAME, _STATE_FILENAME = ".lock", ".state"
_LOCK_TIMEOUT: Seconds = 10.0
_WRITE_SETTLING_TIME: Seconds = 0.3  # a manifest that is newer than this may be incomplete
_FILE_MODE = 0o600

type _Signature = tuple[int, int, int] | None


class SavedDirectory:
    """The files of `listen --save`. Except for `contains_log`, call the methods inside `lock`.

    A take is written to the journal, to its audio file and to the manifest, in this order. The state file
    caches the audio's total size and the manifest's signature, so that an append reads neither. It is empty
    during an update, so the next process repairs an interrupted one.

    Parameters
    ----------
    path : path-like

    Attributes
    ----------
    byte_count : int
        The total size of the saved audio files.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.manifest_path = self.path / MANIFEST_FILENAME
        self.journal_path = self.path / JOURNAL_FILENAME
        self.byte_count = 0
        self._signature: _Signature = None
        self._is_synchronized = False

    def contains_log(self) -> bool:
        """Return whether there is a journal or, as in a copy without hidden files, a matching manifest."""
        return self.journal_path.exists() or (
            self.manifest_path.exists()
            and set(SAVED_COLUMNS) <= set(read_table(self.manifest_path, ("path",)).columns)
        )

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other processes, and convert an OSError in the block to an InputError."""
        state_path = self.path / _STATE_FILENAME
        with (
            translate_write_errors(self.path),
            filelock.FileLock(self.path / _LOCK_FILENAME, _LOCK_TIMEOUT, mode=_FILE_MODE),
            open(state_path, "a+", encoding="ascii", errors="replace", opener=_open_private) as state_file,
            before_replace.set(lambda _, temporary_path: temporary_path.chmod(_FILE_MODE)),
        ):
            state_file.seek(0)
            try:
                self.byte_count, signature, self._is_synchronized = json.loads(state_file.read())
                self._signature = signature and tuple(signature)
            except ValueError, TypeError:
                self._recover_interrupted_update()
            state_file.truncate(0)
            os.fsync(state_file.fileno())
            yield
            json.dump([self.byte_count, self._signature, self._is_synchronized], state_file)

    @property
    def is_modified(self) -> bool:
        """Whether another program has written the manifest since this package last read or wrote it."""
        return self._signature is None or self._signature != _get_signature(self.manifest_path)

    def synchronize_manifest(self, reviewed_words: Mapping[str, str] | None = None) -> list[Row]:
        """Merge the manifest and the journal, and rewrite both. The time is linear in their size.

        Parameters
        ----------
        reviewed_words : mapping of str to str, optional
            The new word of each of these paths, which are marked as reviewed.

        Returns
        -------
        list of Row
            The manifest's rows.

        Raises
        ------
        InputError
            If the manifest cannot be parsed or replaced. It is then unchanged.
        """
        self._is_synchronized = False
        if self.is_modified and (signature := _get_signature(self.manifest_path)):
            time.sleep(max(0, _WRITE_SETTLING_TIME - abs(time.time() - signature[2] / 1e9)))
        self._signature = _get_signature(self.manifest_path)
        table, journal = read_saved_table(self.manifest_path), read_journal(self.path)
        rows = [
            Row(row.source, row.line_number, {**row.cells, "word": word, "reviewed": REVIEWED})
            if (word := (reviewed_words or {}).get(row["path"])) is not None
            else row
            for row in table
        ]
        self._write_journal(rows, journal)
        with before_replace.set(self._check_manifest_unmodified):
            columns = list(dict.fromkeys((*SAVED_COLUMNS, *table.columns)))
            write_csv(self.manifest_path, [row.cells for row in rows], columns)
        self._is_synchronized = True
        self.byte_count = sum(self.list_audio_files().values())
        return rows

    def add_take(self, cells: Mapping[str, str], recording: Recording) -> None:
        """Write a take to the journal and to its audio file. Call `append_manifest_row` next.

        Parameters
        ----------
        cells : mapping of str to str
            The value of each of `JOURNAL_COLUMNS`.
        recording : Recording
        """
        with open(self.journal_path, "ab", opener=_open_private) as file:
            header = b"" if file.tell() else _format_csv_line(JOURNAL_COLUMNS)
            file.write(header + _format_csv_line([cells[name] for name in JOURNAL_COLUMNS]))
            file.flush()
            os.fsync(file.fileno())
        write_audio(path := self.path / cells["path"], recording)
        self.byte_count += path.stat().st_size

    def append_manifest_row(self, cells: Mapping[str, str]) -> None:
        """Append a row in constant time, or synchronize the manifest if another program wrote it.

        Parameters
        ----------
        cells : mapping of str to str
            The argument of `add_take`.

        Raises
        ------
        InputError
            As for `synchronize_manifest`. The row is added by a later call.
        """
        was_synchronized, self._is_synchronized = self._is_synchronized, False
        line = _format_csv_line([cells[name] for name in SAVED_COLUMNS])
        with (
            translate_write_errors(self.manifest_path),
            open(self.manifest_path, "ab", buffering=0, opener=_open_private) as file,
        ):
            # The descriptor identifies the file that is written, even if a spreadsheet replaces the path.
            before = _get_signature(file.fileno())
            if before and before == self._signature:
                if not was_synchronized:  # parsing it again would fail again
                    raise InputError(f"{self.manifest_path}: lacks the latest rows until it is saved again")
                file.write(line)
                os.fsync(file.fileno())
                after = _get_signature(file.fileno())
                if after and after[1] == before[1] + len(line):
                    self._signature, self._is_synchronized = after, True
                    return
        self.synchronize_manifest()

    def list_audio_files(self) -> dict[str, int]:
        """Return the size in bytes of each saved audio file, by name. Other files are omitted.

        Returns
        -------
        dict of str to int
        """
        with os.scandir(self.path) as entries:
            return {
                entry.name: entry.stat().st_size
                for entry in entries
                if SAVED_FILENAME_PATTERN.fullmatch(entry.name)
            }

    def _recover_interrupted_update(self) -> None:
        """Recompute the state, and delete temporary files and an incomplete last line of the journal."""
        self._signature, self._is_synchronized = None, False
        self.byte_count = sum(self.list_audio_files().values())
        for path in self.path.glob(TEMPORARY_FILE_PATTERN):
            path.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            os.truncate(self.journal_path, self.journal_path.read_bytes().rfind(b"\n") + 1)

    def _write_journal(self, rows: Sequence[Row], journal: Mapping[str, Row]) -> None:
        """Replace the journal with `rows`, in the order of saving."""
        entries = {row["path"]: {**row.cells, "original_word": row["word"]} for row in rows}
        for name in entries.keys() & journal.keys():
            entries[name] |= {column: journal[name][column] for column in ("original_word", "candidates")}
        # Rows that the journal lacks come first, so they never hide that its last rows are missing.
        names = [*(name for name in entries if name not in journal), *filter(entries.__contains__, journal)]
        write_csv(self.journal_path, map(entries.__getitem__, names), JOURNAL_COLUMNS)

    def _check_manifest_unmodified(self, path: Path, temporary_path: Path) -> None:
        """Cancel the replacement of a manifest that was saved since it was read; else store the signature."""
        if self._signature != _get_signature(path):
            raise InputError(f"{path}: was saved by another program during an update")
        temporary_path.chmod(_FILE_MODE)
        self._signature = _get_signature(temporary_path)


def _get_signature(file: Path | int) -> _Signature:
    """Return the inode, size and modification time of a path or descriptor, or None if it does not exist."""
    try:
        status = os.stat(file)  # noqa: PTH116 (it may be a descriptor)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _open_private(path: str, flags: int) -> int:
    """Open a file that, if it is created, only its owner can read."""
    return os.open(path, flags, _FILE_MODE)


def _format_csv_line(cells: Sequence[str]) -> bytes:
    """Encode one row as `write_csv` does."""
    csv.writer(line := io.StringIO(), lineterminator="\n").writerow(map(escape_cell, cells))
    return line.getvalue().encode(errors="backslashreplace")
