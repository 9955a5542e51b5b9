"""CSV output whose cells a spreadsheet never evaluates as formulas."""

import csv
import os
import re
from collections.abc import Iterable, Mapping, Sequence

from array_asr.io.atomic_write import write_atomically

_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def escape_cell(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula.

    Parameters
    ----------
    value : object

    Returns
    -------
    object
    """
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def unescape_cell(text: str) -> str:
    """Invert `escape_cell`.

    Parameters
    ----------
    text : str

    Returns
    -------
    str
    """
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def write_csv(
    path: str | os.PathLike[str], rows: Iterable[Mapping[str, object]], columns: Sequence[str]
) -> None:
    """Write a CSV file atomically.

    Parameters
    ----------
    path : path-like
    rows : iterable of mapping
        Missing values and None become empty cells.
    columns : sequence of str
    """
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(escape_cell, columns))
        writer.writerows([escape_cell(row.get(column)) for column in columns] for row in rows)
