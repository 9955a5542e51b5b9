"""Result rows on standard output, and diagnostics and progress on standard error."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import click
lazy from rich.console import Console
lazy from rich.markup import escape as escape_markup
lazy from rich.progress import Progress

from array_asr.core.messages import escape_control_characters
from array_asr.io.csv_writer import escape_cell
lazy from array_asr.core.types import ProgressCallback
lazy from array_asr.corpus.take import Take


class RowPrinter:
    """Prints a header on construction, and then one row at a time.

    Parameters
    ----------
    columns : sequence of str
    output_format : {"table", "csv", "json"}
    **widths : int
        The minimum width of a table column by name, in characters. The default is 8.
    """

    def __init__(self, columns: Sequence[str], output_format: str, /, **widths: int) -> None:
        self._columns, self._format = columns, output_format
        self._is_terminal = sys.stdout.isatty()
        self._widths = [max(len(column), widths.get(column, 8)) for column in columns]
        if output_format != "json":
            self.print_row({column: column for column in columns})

    def print_row(self, row: Mapping[str, object]) -> None:
        """Print and flush one row.

        Parameters
        ----------
        row : mapping
            Values by column. A missing value is empty, and a float is rounded to 3 decimals.
        """
        values = [_round_float(row.get(column)) for column in self._columns]
        if self._format == "json":
            line = json.dumps(dict(zip(self._columns, values, strict=True)), ensure_ascii=False)
            print(escape_control_characters(line))
        elif self._format == "csv":
            if self._is_terminal:
                values = [format_value(value) if isinstance(value, str) else value for value in values]
            csv.writer(sys.stdout, lineterminator="\n").writerow(map(escape_cell, values))
        else:
            print("  ".join(map(str.ljust, map(format_value, values), self._widths, strict=True)).rstrip())
        sys.stdout.flush()


def print_rows(rows: Sequence[Mapping[str, object]], columns: Sequence[str], output_format: str) -> None:
    """Print a complete table, with column widths that fit the values.

    Parameters
    ----------
    rows : sequence of mapping
    columns : sequence of str
    output_format : {"table", "csv", "json"}
    """
    widths = {name: max((len(format_value(row.get(name))) for row in rows), default=0) for name in columns}
    printer = RowPrinter(columns, output_format, **widths)
    for row in rows:
        printer.print_row(row)


def compute_path_column_width(takes: Iterable[Take]) -> int:
    """Compute the length of the longest take name.

    Parameters
    ----------
    takes : iterable of Take

    Returns
    -------
    int
    """
    return max((len(take.name) for take in takes), default=0)


def format_value(value: object) -> str:
    """Convert a value to text that is safe to print on a terminal.

    Parameters
    ----------
    value : object
        None is empty, and a float is rounded to 3 decimals.

    Returns
    -------
    str
        Spaces replace non-printable characters, which a terminal could interpret as escape sequences.
    """
    text = "" if value is None else str(_round_float(value))
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)


def print_diagnostics(*messages: str) -> None:
    """Print messages to standard error, with control characters escaped.

    Parameters
    ----------
    *messages : str
        One line each. A line feed is escaped too, so a word or a file name cannot add a line.
    """
    for message in messages:
        click.echo(escape_control_characters(message).replace("\n", "\\u000a"), file=sys.stderr)


@contextmanager
def show_progress_bar(description: str) -> Iterator[ProgressCallback]:
    """Show a progress bar during a `with` block, if standard error is a terminal.

    Parameters
    ----------
    description : str
        The bar's label.

    Yields
    ------
    callable
        Receives the number of completed steps and the total.
    """
    if not sys.stderr.isatty():
        yield lambda completed_count, total_count: None
        return
    console = Console(stderr=True, soft_wrap=True)
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(escape_markup(format_value(description)), total=None)
        yield lambda completed_count, total_count: bar.update(
            task, completed=completed_count, total=total_count
        )


def track_progress[Item](items: Iterable[Item], description: str, total_count: int) -> Iterator[Item]:
    """Iterate over items with a progress bar.

    Parameters
    ----------
    items : iterable
    description : str
        The bar's label.
    total_count : int
        The number of items.

    Yields
    ------
    object
        Each of `items`.
    """
    with show_progress_bar(description) as progress:
        for completed_count, item in enumerate(items, 1):
            yield item
            progress(completed_count, total_count)


def _round_float(value: object) -> object:
    """Round a float to 3 decimals, and return any other value unchanged."""
    return round(float(value), 3) if isinstance(value, float) else value
