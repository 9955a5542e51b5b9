"""Word lists: one word or phrase per line, or a table with a `word` column."""

import csv
import os
from pathlib import Path

from array_asr.core.errors import InputError
from array_asr.corpus.tables import normalize_label, parse_table
from array_asr.io.csv_writer import unescape_cell
from array_asr.io.specs import find_spec, read_text


def read_word_list(source: str | os.PathLike[str], *, keep_duplicates: bool = False) -> list[str]:
    """Read a word list, skipping empty lines and lines that start with "# ".

    Parameters
    ----------
    source : path-like
        A file, or the name of a shipped vocabulary.
    keep_duplicates : bool
        Return every occurrence of a word, instead of the first.

    Returns
    -------
    list of str
        In file order.
    """
    path = Path(source) if Path(source).suffix else find_spec("vocabularies", source)
    lines = ["" if _is_comment(line) else line for line in read_text(path).split("\n")]
    is_spreadsheet = path.suffix.lower() in (".csv", ".tsv")
    table = parse_table("\n".join(lines).replace('"', '"' * is_spreadsheet), str(path), ("word",))
    # In a plain list, the line "word" is an entry and not a header.
    if table is not None and (is_spreadsheet or len(table.columns) > 1):
        words = [row.get_label("word") for row in table]
    else:
        words = [
            _parse_single_cell(line, f"{path}, line {number}", is_spreadsheet)
            for number, line in enumerate(lines, 1)
        ]
    words = [word for word in words if word]
    if not words:
        raise InputError(f"{path}: contains no words; expected one per line")
    return words if keep_duplicates else list(dict.fromkeys(words))


def _is_comment(line: str) -> bool:
    """Test whether `line` is a comment or a Markdown code fence."""
    return line.lstrip().startswith(("# ", "```")) or line.strip() == "#"


def _parse_single_cell(line: str, location: str, is_spreadsheet: bool) -> str:
    """Return the label on `line`; raise InputError, naming `location`, if it has several cells."""
    line = line.strip().strip(",;").strip()
    max_separator_count = 0 if is_spreadsheet else 1
    if len(line) > 1 and line[0] == line[-1] == '"' and len(cells := next(csv.reader([line]))) == 1:
        line = cells[0]
    elif "\t" in line or line.count(",") + line.count(";") > max_separator_count:
        raise InputError(f"{location}: has several cells; expected one word per line, or a `word` column")
    return normalize_label(unescape_cell(line))
