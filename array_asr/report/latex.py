"""Tables as LaTeX. They require only the package booktabs, and contain users' text only in escaped form."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import ceil
from typing import Any

from array_asr.core.messages import escape_control_characters
from array_asr.report.page import find_numeric_keys, format_cell
from array_asr.report.table import ReportTable

# A float must fit the text block of the class article, in \footnotesize. Widths are in characters.
_MAX_LINE_COUNT, _MAX_TABLE_WIDTH, _MAX_TEXT_WIDTH, _COLUMN_GAP = 44, 80, 36, 2
_MAX_HEADING_WIDTH = 6
_MAX_PENDING_FLOAT_COUNT = 16
# pdfLaTeX stops at a character that its fonts lack, so it receives the code point instead.
_PREAMBLE = r"""% Requires \usepackage{booktabs}.
\providecommand{\unicodetext}[2]{\ifdefined\Umathcode#1\else{[U+#2]}\fi}
"""
_REPLACEMENTS = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "|": r"\textbar{}",
    "<": r"\textless{}", ">": r"\textgreater{}", '"': r"\texttt{\char34}", "`": r"\texttt{\char18}",
    "[": "{[}", "]": "{]}", "*": "{*}",  # at the start of a row, these would be options of \\
    "\N{EN DASH}": r"\textendash{}", "\N{EM DASH}": r"\textemdash{}", "±": r"$\pm$",
    "“": r"\textquotedblleft{}", "”": r"\textquotedblright{}",
    "\N{RIGHT SINGLE QUOTATION MARK}": r"\textquoteright{}",
    "¡": r"\textexclamdown{}", "¿": r"\textquestiondown{}", "ß": r"\ss{}", "æ": r"\ae{}", "Æ": r"\AE{}",
    "œ": r"\oe{}", "Œ": r"\OE{}", "ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}", "Ł": r"\L{}",
    "\N{LATIN SMALL LETTER DOTLESS I}": r"\i{}",
}  # fmt: skip
_ACCENT_COMMANDS = {
    "\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u", "\u0307": ".",
    "\u0308": '"', "\u030a": "r", "\u030b": "H", "\u030c": "v", "\u0323": "d", "\u0327": "c",
}  # fmt: skip


def escape_latex(text: str) -> str:
    """Convert text to LaTeX that typesets it literally.

    Parameters
    ----------
    text : str

    Returns
    -------
    str
        An accented Latin letter becomes an accent command. Another non-ASCII character is typeset by
        XeLaTeX and LuaLaTeX, and replaced with its code point by pdfLaTeX.
    """
    characters = unicodedata.normalize("NFC", escape_control_characters(" ".join(text.split())))
    return re.sub("-(?=-)", "-{}", "".join(map(_escape_character, characters)))


def render_latex_table(table: ReportTable, label: str) -> str:
    """Render a table as one float, or as several if it is too wide or too long for a page.

    Parameters
    ----------
    table : ReportTable
    label : str
        The first float has the label "tab:" followed by this.

    Returns
    -------
    str
    """
    numeric_keys = find_numeric_keys(table.rows).union(table.right_aligned_keys)
    rows = [{key: str(format_cell(row.get(key))) for key in table.columns} for row in table.rows]
    subheadings = [row[table.group_key] if table.group_key else "" for row in table.rows]
    widths = {
        key: max(
            min(len(heading), _MAX_HEADING_WIDTH),
            *map(_estimate_width, ["", *heading.split(), *(row[key] for row in rows)]),
        )
        for key, heading in table.columns.items()
    }
    lines = [_PREAMBLE]
    for index, (row_indices, keys) in enumerate(
        product(_group_rows(rows, subheadings), _group_columns(widths))
    ):
        alignments = ["r" if key in numeric_keys else "l" for key in keys]
        headings = [
            _format_heading(table.columns[key], min(widths[key], _MAX_TEXT_WIDTH), alignment)
            for key, alignment in zip(keys, alignments, strict=True)
        ]
        body, previous_subheading = [], ""
        for row_index in row_indices:
            if (subheading := subheadings[row_index]) != previous_subheading:
                text = rf"\emph{{{escape_latex(subheading)}}}"
                body.append(rf"\addlinespace\multicolumn{{{len(keys)}}}{{l}}{{{text}}} \\")
                previous_subheading = subheading
            body.append(
                " & ".join(_format_text(rows[row_index][k], k in numeric_keys) for k in keys) + r" \\"
            )
        caption = escape_latex(table.caption + " Continued." * bool(index))
        lines += [
            *[r"\clearpage"] * (index > 0 and index % _MAX_PENDING_FLOAT_COUNT == 0),
            r"\begin{table}[htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{caption}}}" + rf"\label{{tab:{label}}}" * (index == 0),
            rf"\smallskip\begin{{tabular}}{{{''.join(alignments)}}}",
            r"\toprule",
            " & ".join(headings) + r" \\",
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
            "\\end{table}\n",
        ]
    return "\n".join(lines)


def _escape_character(character: str) -> str:
    """Return the LaTeX for one printable character."""
    if character in _REPLACEMENTS or character.isascii():
        return _REPLACEMENTS.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENT_COMMANDS:
        is_dotless = base in "ij" and unicodedata.combining(marks[0]) == 230  # a mark above the letter
        return f"\\{_ACCENT_COMMANDS[marks[0]]}{{{'\\' * is_dotless}{base}}}"
    return rf"\unicodetext{{{character}}}{{{ord(character):04X}}}"


def _format_text(text: str, is_number: bool) -> str:
    """Escape a cell, with a minus sign for a negative number and with line breaks in long text."""
    if _estimate_width(text) > _MAX_TEXT_WIDTH:
        return rf"\parbox[t]{{{_MAX_TEXT_WIDTH / 2:g}em}}{{\raggedright {escape_latex(text)}\strut}}"
    return f"$-${escape_latex(text[1:])}" if is_number and text.startswith("-") else escape_latex(text)


def _format_heading(heading: str, width: int, alignment: str) -> str:
    """Escape a heading, and break it into lines of `width` characters."""
    lines = textwrap.wrap(heading, max(1, width), break_long_words=False, break_on_hyphens=False)
    text = r" \\ ".join(map(escape_latex, lines))
    return text if len(lines) < 2 else rf"\begin{{tabular}}[b]{{@{{}}{alignment}@{{}}}}{text}\end{{tabular}}"


def _estimate_width(text: str) -> int:
    """Return the number of characters that pdfLaTeX prints for `text`."""
    return len(text) + (len("[U+0000]") - 1) * escape_latex(text).count(r"\unicodetext")


def _group_rows(rows: Sequence[Mapping[Any, str]], subheadings: Sequence[str]) -> Iterator[range]:
    """Partition the row indices into ranges that fit a page."""
    start = line_count = 0
    for index, row in enumerate(rows):
        height = ceil(max(1, *map(_estimate_width, row.values())) / _MAX_TEXT_WIDTH)
        height += 2 * (index > 0 and subheadings[index] != subheadings[index - 1])
        if index > start and line_count + height > _MAX_LINE_COUNT:
            yield range(start, index)
            start, line_count = index, 0
        line_count += height
    yield range(start, len(rows))


def _group_columns(widths: Mapping[Any, int]) -> list[list[Any]]:
    """Partition the column keys into groups that fit a page. Each starts with the first column."""
    first_key, *other_keys = widths
    groups = [[first_key]]
    for key in other_keys:
        width = sum(min(widths[name], _MAX_TEXT_WIDTH) + _COLUMN_GAP for name in [*groups[-1], key])
        if width > _MAX_TABLE_WIDTH and len(groups[-1]) > 1:
            groups.append([first_key])
        groups[-1].append(key)
    return groups
