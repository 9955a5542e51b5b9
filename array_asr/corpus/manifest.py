"""Manifests: one CSV row per take, with paths relative to the manifest."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from array_asr.audio.files import AUDIO_SUFFIXES, MICROPHONE_PLACEHOLDER, find_microphone_files
from array_asr.core.errors import InputError
from array_asr.corpus.saved_takes import JOURNAL_FILENAME, read_saved_table
from array_asr.corpus.tables import Row, read_table
from array_asr.corpus.take import Take
from array_asr.corpus.time_columns import TimeColumn, find_time_columns, parse_segment
from array_asr.io.csv_writer import write_csv

MANIFEST_FILENAME = "manifest.csv"

_LABEL_COLUMNS = ("word", "speaker", "group", "take", "split")
_STANDARD_COLUMNS = ("path", *_LABEL_COLUMNS, "start", "end", "mic_files")
# The leading columns of `recognize` and `listen`.
_RESULT_COLUMNS = ("path", "status", "word", "best")
# Python represents each undecodable byte of a file name as this code point plus the byte (PEP 383).
_SURROGATE_BASE = 0xDC00
_PERCENT_ESCAPES = {_SURROGATE_BASE + byte: f"%{byte:X}" for byte in range(0x80, 0x100)}


def read_manifest(path: str | os.PathLike[str]) -> tuple[list[Take], list[str]]:
    """Read the takes of a manifest.

    Parameters
    ----------
    path : path-like

    Returns
    -------
    takes : list of Take
    notes : list of str
        Ignored time columns, and words or speakers that differ only in case.
    """
    directory = Path(path).parent
    is_log = Path(path).name == MANIFEST_FILENAME and (directory / JOURNAL_FILENAME).is_file()
    table = read_saved_table(Path(path)) if is_log else read_table(path, required_columns=("path",))
    if not table.rows and not is_log:
        raise InputError(f"{path}: lists no recordings")
    time_columns, ignored_columns = find_time_columns(table)
    # Results name files as the command received them, relative to the working directory.
    if table.columns[: len(_RESULT_COLUMNS)] == _RESULT_COLUMNS:
        directory = _find_result_directory({row["path"] for row in table}, directory)
    takes = [_parse_take(row, directory, time_columns) for row in table]
    notes = [
        f"{path}: the column {column} is ignored; a segment is specified by start and end, in seconds"
        for column in ignored_columns
    ]
    for column in ("word", "speaker"):
        spellings: dict[str, str] = {}
        for label in dict.fromkeys(getattr(take, column) for take in takes):
            if (first := spellings.setdefault(label.casefold(), label)) != label:
                notes.append(
                    f"{path}: {first!r} and {label!r} differ only in case, and count as two {column}s"
                )
    return takes, notes


def write_manifest(path: str | os.PathLike[str], takes: Iterable[Take]) -> None:
    """Write the columns `path` and `word`, and every other column that a take uses.

    Parameters
    ----------
    path : path-like
    takes : iterable of Take
    """
    directory = Path(path).parent
    rows = [
        {
            **take.extra,
            **_shorten_session_column(take.extra),
            **_relativize_reference_column(take.extra, directory),
            "path": make_relative_path(take.path, directory),
            **{name: getattr(take, name) for name in _LABEL_COLUMNS},
            "start": None if take.start is None else round(take.start, 6),
            "end": None if take.end is None else round(take.end, 6),
            "mic_files": " ".join(map(str, take.mic_files)),
        }
        for take in takes
    ]
    used_columns = [
        name for name in _STANDARD_COLUMNS[2:] if any(row[name] not in ("", None) for row in rows)
    ]
    extra_columns = dict.fromkeys(name for row in rows for name in row if name not in _STANDARD_COLUMNS)
    write_csv(path, rows, ["path", "word", *used_columns, *extra_columns])


def make_relative_path(path: str | os.PathLike[str], directory: str | os.PathLike[str]) -> str:
    """Format a file's path so that it resolves from `directory`.

    Parameters
    ----------
    path : path-like
        Symbolic links are resolved in its parent, but not in its name.
    directory : path-like

    Returns
    -------
    str
        With forward slashes. Absolute only if the two are on different Windows drives.
        Bytes that are not valid UTF-8 are percent-encoded, which `read_manifest` reverses.
    """
    path = Path(path).parent.resolve() / Path(path).name
    with suppress(ValueError):
        path = Path(os.path.relpath(path, Path(directory).resolve()))
    return path.as_posix().translate(_PERCENT_ESCAPES)


def strip_external_directories(path: str) -> str:
    """Reduce a path to its file name if it names a directory outside the manifest's, which can be a patient.

    Parameters
    ----------
    path : str
        A result of `make_relative_path`.

    Returns
    -------
    str
    """
    parsed = PureWindowsPath(path)
    is_external = parsed.anchor or {".."} < set(parsed.parent.parts)
    return parsed.name if is_external else path


def get_reference_path(extra: Mapping[str, str]) -> Path | None:
    """Return the audio file in the column `reference`, which has the take's clean signal.

    Parameters
    ----------
    extra : mapping of str to str
        A take's `extra`. `read_manifest` makes the path absolute, and `write_manifest` relative.

    Returns
    -------
    Path or None
        None if the column is absent or holds other text, such as a transcript.
    """
    path = Path(extra.get("reference", ""))
    return path if path.suffix.lower() in AUDIO_SUFFIXES else None


def _relativize_reference_column(extra: Mapping[str, str], directory: Path) -> dict[str, str]:
    """Return the column `reference` relative to `directory`, if it names an audio file."""
    path = get_reference_path(extra)
    return {"reference": make_relative_path(path, directory)} if path else {}


def _shorten_session_column(extra: Mapping[str, str]) -> dict[str, str]:
    """Return the column `session` without external directories, if `split` wrote it."""
    is_split_row = extra.get("session") and "session_start" in extra
    return {"session": strip_external_directories(extra["session"])} if is_split_row else {}


def _find_result_directory(cells: set[str], table_directory: Path) -> Path:
    """Return the working directory, or `table_directory` if more of the paths exist there."""

    def count_existing(directory: Path) -> int:
        paths = (str(_resolve_audio_path(cell, directory)) for cell in cells)
        return sum(
            bool(find_microphone_files(path)) if MICROPHONE_PLACEHOLDER in path else os.access(path, os.F_OK)
            for path in paths
        )

    return max(Path(), table_directory, key=count_existing)


def _parse_take(row: Row, directory: Path, time_columns: Mapping[str, TimeColumn]) -> Take:
    """Validate a manifest row and convert it to a Take."""
    if not row["path"]:
        raise row.create_error("the path is empty")
    start, end = parse_segment(row, time_columns)
    if not all(number.isdecimal() for number in row["mic_files"].split()):
        raise row.create_error(f"mic_files is {row['mic_files']!r}; expected integers, as in 2 3 4")
    word, speaker, group, take, split = map(row.get_label, _LABEL_COLUMNS)
    extra = {
        name: cell for name, cell in row.cells.items() if name not in (*_STANDARD_COLUMNS, *time_columns)
    }
    if get_reference_path(extra):
        extra["reference"] = str(_resolve_audio_path(extra["reference"], directory).absolute())
    mic_files = tuple(map(int, row["mic_files"].split()))
    path = _resolve_audio_path(row["path"], directory)
    return Take(path, word, speaker, group, take, split, start, end, extra, mic_files)


def _resolve_audio_path(text: str, directory: Path) -> Path:
    """Resolve a path cell against `directory`, in the normalization form or encoding that exists."""
    text = os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111 (Path's own raises on "~take.wav")
    if text.isascii() and "%" not in text:
        return directory / text
    # File names from macOS are in NFD, whereas typed text is in NFC.
    forms = (text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text))
    unescaped = re.sub(r"%([89A-F][0-9A-F])", lambda match: chr(_SURROGATE_BASE + int(match[1], 16)), text)
    paths = [directory / form for form in dict.fromkeys((*forms, unescaped))]
    if MICROPHONE_PLACEHOLDER in text:
        return next((path for path in paths if find_microphone_files(str(path))), paths[0])
    return next((path for path in paths if os.access(path, os.F_OK)), paths[0])
