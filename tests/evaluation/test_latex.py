import re

import pytest

from array_asr.report.latex import escape_latex, render_latex_table
from array_asr.report.table import ReportTable


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("5% & $a_1 #2", r"5\% \& \$a\_1 \#2"),
        ("^^5c~", r"\textasciicircum{}\textasciicircum{}5c\textasciitilde{}"),
        ("[1]--*", "{[}1{]}-{}-{*}"),
        ("Martín nin\u0303o Łø", r"Mart\'{\i}n ni\~{n}o \L{}\o{}"),
        ("я", r"\unicodetext{я}{044F}"),
        ("a\n\nb", "a b"),
    ],
)
def test_escape_latex(text, expected):
    assert escape_latex(text) == expected


def test_large_table_is_split_without_losing_cells():
    rows = [
        {"name": f"row{row}"} | {column: 100.0 * row + column for column in range(20)} for row in range(50)
    ]
    columns = {"name": "Name"} | {column: f"system{column}" for column in range(20)}
    text = render_latex_table(ReportTable(rows, columns, "Caption."), "test")
    assert sorted(map(float, re.findall(r"& (\d+\.0)", text))) == [row[c] for row in rows for c in range(20)]
    assert text.count(r"\toprule") == text.count("Name &") == 2 * text.count("row0 &") > 2
    assert text.count(r"\label{tab:test}") == 1
