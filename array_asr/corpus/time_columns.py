"""The manifest columns that select a segment of a file: start, end and duration, in their usual spellings."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from array_asr.core.types import Seconds
from array_asr.corpus.tables import Row, Table, parse_number

_COLUMN_NAME = re.compile(
    r"(?:(?P<start>start|begin|onset|[tx]min)|(?P<end>end|stop|[tx]max)|(?P<duration>dur(?:ation)?)|offset)"
    r"[-_.]?(?:time)?[-_.]?(?P<unit>[(\[].*|m?s|m?secs?|(?:milli)?seconds|samples?|frames?)?"
)
_UNITS_PER_SECOND = dict.fromkeys(("", "s", "sec", "secs", "seconds"), 1) | dict.fromkeys(
    ("ms", "msec", "msecs", "milliseconds"), 1000
)
# Three times that are each rounded to 0.01 s can disagree by 0.015 s.
_ROUNDING_TOLERANCE: Seconds = 0.016


class TimeColumn(NamedTuple):
    """The meaning of a column: `quantity` is "start", "end" or "duration"."""

    quantity: str
    units_per_second: int


def find_time_columns(table: Table) -> tuple[dict[str, TimeColumn], list[str]]:
    """Identify the columns that select a segment.

    Parameters
    ----------
    table : Table

    Returns
    -------
    columns : dict of str to TimeColumn
    ignored_columns : list of str
        Columns with the name of a time but an unknown unit or no number, and a duration without an endpoint.
    """
    matches = {name: match for name in table.columns if (match := _COLUMN_NAME.fullmatch(name))}
    # "offset" is the end in a table with a start or an onset, and otherwise the start.
    offset_quantity = "end" if any(match["start"] for match in matches.values()) else "start"
    columns = {}
    for name, match in matches.items():
        quantity = next((key for key in ("start", "end", "duration") if match[key]), offset_quantity)
        scale = _UNITS_PER_SECOND.get((match["unit"] or "").strip("()[]"))
        is_text = any(row[name] for row in table) and all(parse_number(row[name]) is None for row in table)
        if scale and (name in ("start", "end") or not is_text):
            columns[name] = TimeColumn(quantity, scale)
    if all(column.quantity == "duration" for column in columns.values()):
        columns = {}
    return columns, [name for name in matches if name not in columns]


def is_endpoint_column(name: str) -> bool:
    """Test whether a manifest would read a column as a segment's start or end.

    Parameters
    ----------
    name : str

    Returns
    -------
    bool
    """
    match = _COLUMN_NAME.fullmatch(name.lower())
    return bool(match and not match["duration"] and (match["unit"] or "").strip("()[]") in _UNITS_PER_SECOND)


def parse_segment(row: Row, columns: Mapping[str, TimeColumn]) -> tuple[Seconds | None, Seconds | None]:
    """Read a row's segment, and check that redundant columns agree.

    Parameters
    ----------
    row : Row
    columns : mapping of str to TimeColumn

    Returns
    -------
    start, end : float or None
        In seconds. None is the start or the end of the file.
    """
    times: dict[str, Seconds] = {}
    discrepancies = []
    for name, (quantity, scale) in columns.items():
        if (value := row.get_number(name)) is not None:
            discrepancies.append(times.setdefault(quantity, value / scale) - value / scale)
    start, end = times.get("start"), times.get("end")
    if (duration := times.get("duration")) is not None:
        if end is None:
            end = (start or 0) + duration
        elif start is None:
            start = end - duration
        discrepancies.append(end - (start or 0) - duration)
    if any(abs(discrepancy) > _ROUNDING_TOLERANCE for discrepancy in discrepancies):
        cells = ", ".join(f"{name} is {row[name]}" for name in columns if row[name])
        raise row.create_error(f"the time columns conflict: {cells}; correct or rename one")
    if (start or 0) < 0:
        raise row.create_error(f"start is {start:g}; expected a non-negative time in seconds")
    if end is not None and end <= (start or 0):
        raise row.create_error(f"end ({end:g}) is not after start ({start or 0:g})")
    return start, end
