"""Parsing CSV files that are written by hand or exported from spreadsheets."""

import csv
import io
import math
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

from array_asr.core.errors import InputError
from array_asr.io.csv_writer import unescape_cell
from array_asr.io.specs import read_text

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_ROW_COUNT = 30
_SENTINEL = "\x1a"
_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\0\ufeff\u200b\x1a"))


@dataclass(frozen=True)
class Row:
    """One table row. `row[column]` is the cell's text, or "" if the table lacks `column`."""

    source: str
    line_number: int
    cells: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def get_label(self, column: str) -> str:
        """Return a cell as a normalized label.

        Parameters
        ----------
        column : str

        Returns
        -------
        str
        """
        return normalize_label(self[column])

    def get_number(self, column: str) -> float | None:
        """Return a cell as a finite number, with a decimal point or comma.

        Parameters
        ----------
        column : str

        Returns
        -------
        float or None
            None if the cell is empty.
        """
        if not self[column]:
            return None
        value = parse_number(self[column])
        if value is None:
            raise self.create_error(f"{column} is {self[column]!r}, which is not a number")
        return value

    def create_error(self, cause: str) -> InputError:
        """Create an error that names the file and the row.

        Parameters
        ----------
        cause : str

        Returns
        -------
        InputError
        """
        return InputError(f"{self.source}, row {self.line_number}: {cause}")


@dataclass(frozen=True)
class Table:
    """The column names and data rows of a CSV file."""

    columns: tuple[str, ...]
    """Normalized names: lower case, with underscores for spaces."""
    rows: Sequence[Row]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)


def read_table(path: str | os.PathLike[str], required_columns: Sequence[str]) -> Table:
    """Read a CSV file.

    Parameters
    ----------
    path : path-like
    required_columns : sequence of str
        The header is the first row that contains all of these.

    Returns
    -------
    Table
    """
    if Path(path).suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path}: is a workbook; save the sheet as CSV UTF-8")
    table = parse_table(read_text(path), str(path), required_columns)
    if table is None:
        noun = "columns" if len(required_columns) > 1 else "column"
        raise InputError(f"{path}: has no header row with the {noun} {', '.join(required_columns)}")
    return table


def parse_table(text: str, source: str, required_columns: Sequence[str]) -> Table | None:
    """Parse CSV text, detecting the delimiter and the header row.

    Parameters
    ----------
    text : str
    source : str
        File name for error messages.
    required_columns : sequence of str
        The header is the first row that contains all of these.

    Returns
    -------
    Table or None
        None if none of the first 30 rows is a header.
    """
    text = text.translate(_INVISIBLE_CHARACTERS)
    headers = [
        (-len(cells), line_number, delimiter, [_normalize_column_name(cell) for cell in cells])
        for delimiter in _DELIMITERS
        for line_number, cells in islice(_iter_records(text, delimiter, source), _HEADER_SEARCH_ROW_COUNT)
        if set(required_columns) <= set(map(_normalize_column_name, cells))
    ]
    if not headers:
        return None
    _, header_line, delimiter, names = min(headers, key=lambda header: (header[1], header[0]))
    columns = tuple(filter(None, names))
    if duplicates := {name for name in columns if columns.count(name) > 1}:
        raise Row(source, header_line, {}).create_error(f"there are two columns named {min(duplicates)}")
    rows = []
    for line_number, cells in _iter_records(text, delimiter, source):
        if line_number <= header_line or _is_repeated_header(cells, names):
            continue
        named_cells = {name: cell for name, cell in zip_longest(names, cells, fillvalue="") if name}
        row = Row(source, line_number, named_cells)
        if any(cells[len(names) :]):
            raise row.create_error(
                f"has {len(cells)} cells for {len(names)} columns; quote text that contains {delimiter!r}"
            )
        if any("\n" in row[name] for name in (*required_columns, "word")):
            raise row.create_error("a quotation mark is unclosed, or a cell contains a line break")
        rows.append(row)
    return Table(columns, rows)


def parse_number(text: str) -> float | None:
    """Parse a number with a decimal point or comma.

    Parameters
    ----------
    text : str

    Returns
    -------
    float or None
        None unless `text` is one finite number.
    """
    try:
        value = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def normalize_label(text: str) -> str:
    """Normalize a label: NFC, single ASCII spaces and no invisible characters.

    Parameters
    ----------
    text : str

    Returns
    -------
    str
    """
    return " ".join(unicodedata.normalize("NFC", text.translate(_INVISIBLE_CHARACTERS)).split())


def _iter_records(text: str, delimiter: str, source: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each non-empty row."""
    # The sentinel line becomes part of a cell only after an unclosed quotation mark.
    reader = csv.reader(io.StringIO(f"{text}\n{_SENTINEL}"), delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    try:
        for raw_cells in reader:
            cells = [unescape_cell(cell.strip()) for cell in raw_cells]
            if raw_cells == [_SENTINEL]:
                return
            if raw_cells and raw_cells[-1].endswith(_SENTINEL):
                raise csv.Error
            if any(cells) and not cells[0].startswith("```"):
                yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise Row(source, line_number, {}).create_error("a quotation mark is unclosed") from error


def _normalize_column_name(cell: str) -> str:
    """Convert a header cell to lower case with underscores, without its unit."""
    # Only the expected units are stripped, so "start (ms)" is never parsed as seconds.
    name = re.sub(r"\s*[(\[](s|sec|seconds|hz)[)\]]$", "", normalize_label(cell).casefold().lstrip("# "))
    return name.replace(" ", "_")


def _is_repeated_header(cells: list[str], names: list[str]) -> bool:
    """Test whether `cells` repeats the header `names`, as in concatenated files."""
    return (
        len(names) > 1
        and cells[0].casefold() == names[0]
        and list(map(_normalize_column_name, cells)) == names
    )
