"""The manifest that `listen --save` writes, and its recovery from a journal.

A spreadsheet saves the rows that it read when it opened the manifest, which reverts every later change.
The journal has the same rows, but only this package writes it, so those changes can be restored.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from array_asr.corpus.tables import Row, Table, parse_number, parse_table, read_table
from array_asr.io.specs import read_text

SAVED_COLUMNS = ("path", "word", "speaker", "best", "confidence", "recorded", "reviewed")
JOURNAL_COLUMNS = (*SAVED_COLUMNS, "original_word", "candidates")
JOURNAL_FILENAME = ".journal"
REVIEWED = "yes"
CANDIDATE_SEPARATOR = "\t"
"""Of the journal's column `candidates`. A normalized label never contains it."""
SAVED_FILENAME_PATTERN = re.compile(r"\d{8}T\d{12}Z-[0-9a-f]{4}\.wav")
"""The UTC time to the microsecond, so that the names sort chronologically, and a random suffix."""

# Spreadsheets write a Boolean cell in the user's language.
_FALSE_VALUES = {"", "-", "n", "no", "nein", "non", "false", "falsch", "falso", "faux", "onwaar"}
# Spreadsheets reformat these, and users have no reason to edit them.
_RECOGNIZER_COLUMNS = ("best", "confidence", "recorded")


def is_reviewed(cells: Mapping[str, str]) -> bool:
    """Return whether the column `reviewed` has any value other than a negation or zero.

    Parameters
    ----------
    cells : mapping of str to str
        A manifest row, or a take's `extra`.

    Returns
    -------
    bool
    """
    text = cells.get("reviewed", "")
    return text.casefold() not in _FALSE_VALUES and parse_number(text) != 0


def read_journal(directory: Path) -> dict[str, Row]:
    """Read the last journal row of each take.

    Parameters
    ----------
    directory : Path

    Returns
    -------
    dict of str to Row
        By file name, in the order of saving. Empty if there is no journal.
    """
    path = directory / JOURNAL_FILENAME
    # An interrupted append leaves a line without its terminator.
    text = read_text(path, errors="replace").rpartition("\n")[0] if path.exists() else ""
    return {row["path"]: row for row in parse_table(text, str(path), JOURNAL_COLUMNS) or ()}


def read_saved_table(manifest_path: Path) -> Table:
    """Read a manifest of saved takes, with the changes that it lacks because of a crash or a stale copy.

    Parameters
    ----------
    manifest_path : Path
        A missing or empty file has no rows.

    Returns
    -------
    Table
        The manifest's rows, except those whose saved file was deleted, and then the takes that were saved
        after its latest one. An edited word counts as reviewed. A deleted earlier row is not restored.
    """
    has_content = manifest_path.exists() and manifest_path.stat().st_size
    table = read_table(manifest_path, ("path", "word")) if has_content else Table(SAVED_COLUMNS, [])
    journal = read_journal(manifest_path.parent)
    rows = [_merge_row(row, journal.get(row["path"])) for row in table if not _is_truncated(row, journal)]
    listed_names = {row["path"] for row in rows}
    names = list(journal)
    stop = max((index + 1 for index, name in enumerate(names) if name in listed_names), default=0)
    rows += [
        replace(journal[name], cells={column: journal[name][column] for column in SAVED_COLUMNS})
        for name in names[stop:]
    ]
    existing_names = set(os.listdir(manifest_path.parent))  # noqa: PTH208 (Path objects are slower)
    return Table(
        tuple(dict.fromkeys((*table.columns, *SAVED_COLUMNS))),
        [
            row
            for row in rows
            if row["path"] in existing_names or not SAVED_FILENAME_PATTERN.match(row["path"])
        ],
    )


def _is_truncated(row: Row, journal: dict[str, Row]) -> bool:
    """Return whether `row` is a prefix of the last saved row, as after a power failure."""
    if row.cells.get("recorded") != "" or not journal:
        return False
    last_row = next(reversed(journal.values()))
    prefix = ",".join(row[column] for column in SAVED_COLUMNS).rstrip(",")
    return ",".join(last_row[column] for column in SAVED_COLUMNS).startswith(prefix)


def _merge_row(row: Row, journal_row: Row | None) -> Row:
    """Combine a manifest row with the journal's version of it."""
    if journal_row is None:
        return row
    word, reviewed = row["word"], is_reviewed(row.cells)
    for column in ("best", "word"):
        if _parse_as_spreadsheet(word) == _parse_as_spreadsheet(journal_row[column]):
            word = journal_row[column]
    if not reviewed and word == journal_row["original_word"]:
        word, reviewed = journal_row["word"], is_reviewed(journal_row.cells)
    else:
        reviewed = True
    cells = {
        "speaker": journal_row["speaker"],
        **row.cells,
        **{column: journal_row[column] for column in _RECOGNIZER_COLUMNS},
        "word": word,
        "reviewed": REVIEWED if reviewed else "",
    }
    return replace(row, cells=cells)


def _parse_as_spreadsheet(text: str) -> float | str:
    """Return the value that a spreadsheet stores, which it saves as 7 for 007 and TRUE for true."""
    if (number := parse_number(text)) is not None:
        return number
    return text.upper() if text.upper() in ("TRUE", "FALSE") else text
