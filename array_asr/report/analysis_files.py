"""Output of an analysis to a directory, without overwriting files that a user created or edited."""

import os
from collections.abc import Iterable
from pathlib import Path

from array_asr.analysis.result import AnalysisResult
from array_asr.corpus.textgrids import Interval, write_textgrid
from array_asr.io.atomic_write import write_atomically
from array_asr.io.csv_writer import write_csv
from array_asr.io.overwrite_protection import OutputDirectory
from array_asr.report.analysis_page import build_analysis_plots, write_analysis_page
from array_asr.report.style import render_svg

_CHECKSUM_FILENAME = ".analysis-checksums"
_LOCK_TIMEOUT_SECONDS = 600


def write_analysis(
    result: AnalysisResult, output_directory: str | os.PathLike[str], *, source_paths: Iterable[Path] = ()
) -> Path:
    """Write the tables, plots, TextGrids and HTML page of an analysis.

    Parameters
    ----------
    result : AnalysisResult
    output_directory : path-like
    source_paths : iterable of Path
        The token files that `result` was read from, which are not rewritten.

    Returns
    -------
    Path
        The HTML page.
    """
    directory, kind, plots = Path(output_directory), result.kind, build_analysis_plots(result)
    tables = {
        directory / ("tokens.csv" if name == "tokens" else f"{kind}-{name}.csv"): rows
        for name, rows in result.tables.items()
    }
    input_paths = {path.resolve() for path in source_paths}
    tables = {path: rows for path, rows in tables.items() if path.resolve() not in input_paths}
    figures = {directory / f"{kind}-{name}.svg": figure for name, figure in plots.items()}
    textgrids = {directory / "textgrids" / name: tiers for name, tiers in result.alignments.items()}
    page_path = directory / f"{kind}.html"
    with (
        OutputDirectory(directory, _CHECKSUM_FILENAME).lock(_LOCK_TIMEOUT_SECONDS) as output,
        output.track_writes(),
    ):
        output.check_replaceable(*tables, *figures, *textgrids, page_path)
        for path, rows in tables.items():
            if rows:
                write_csv(path, map(_round_floats, rows), list(rows[0]))
            else:
                path.unlink(missing_ok=True)  # a table from an earlier run would be stale
        for path, figure in figures.items():
            with write_atomically(path) as temporary_path:
                temporary_path.write_text(render_svg(figure), encoding="utf-8", errors="replace")
        for path, tiers in textgrids.items():
            end = max(interval.end for intervals in tiers.values() for interval in intervals)
            write_textgrid(
                path, {name: _remove_overlaps(intervals) for name, intervals in tiers.items()}, end
            )
        write_analysis_page(page_path, result, plots)
    return page_path


def check_files_unmodified(output_directory: Path, paths: Iterable[Path]) -> None:
    """Check that files can be overwritten.

    Parameters
    ----------
    output_directory : Path
        The directory that stores the checksums of earlier output.
    paths : iterable of Path

    Raises
    ------
    InputError
        If one of `paths` exists and its checksum is not stored.
    """
    OutputDirectory(output_directory, _CHECKSUM_FILENAME).check_replaceable(*paths)


def _round_floats(row: dict[str, object]) -> dict[str, object]:
    """Round the floats of a row to four decimals."""
    return {key: round(value, 4) if isinstance(value, float) else value for key, value in row.items()}


def _remove_overlaps(intervals: list[Interval]) -> list[Interval]:
    """Drop overlapping intervals, which a manifest's segments allow and a TextGrid tier does not."""
    disjoint: list[Interval] = []
    for interval in sorted(intervals):
        if not disjoint or interval.start >= disjoint[-1].end - 1e-6:
            disjoint.append(interval)
    return disjoint
