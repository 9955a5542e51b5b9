"""A table of a report, which the page and the LaTeX files both render."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple


class ReportTable(NamedTuple):
    """Rows, headings and a caption. A float cell is shown with one decimal."""

    rows: Sequence[Mapping[Any, Any]]
    columns: Mapping[Any, str]
    """The heading of each row key to show. The first column identifies the row."""
    caption: str
    right_aligned_keys: Collection[Any] = ()
    """The columns of numbers that are already formatted."""
    group_key: str | None = None
    """The key of a subheading, which is shown above each run of rows that share it."""
