"""The output directory of `compare`: report.html, the CSV files, run.json, tables/ and figures/."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from itertools import chain, count
from pathlib import Path

from array_asr.core.errors import InputError
from array_asr.corpus.take import Take
from array_asr.evaluation import tables
from array_asr.evaluation.comparison import Comparison
from array_asr.evaluation.experiment import Experiment
from array_asr.evaluation.journal import TrialJournal, get_package_versions
from array_asr.evaluation.paper_tables import ComparisonsByPart, build_paper_tables
from array_asr.evaluation.protocols import ExperimentProtocol
from array_asr.io.atomic_write import translate_write_errors, write_atomically
from array_asr.io.csv_writer import write_csv
from array_asr.io.overwrite_protection import OutputDirectory
from array_asr.io.relative_names import RelativeNames
from array_asr.report.comparison_identity import ComparisonIdentity, describe_condition
from array_asr.report.comparison_page import ComparisonPage
from array_asr.report.comparison_plots import plot_best_system_sweeps
from array_asr.report.page import write_page
from array_asr.report.publication_files import list_publication_files, write_publication_files
from array_asr.report.style import RenderedFigure
from array_asr.report.table import ReportTable

REPORT_FILENAME = "report.html"
_JOURNAL_FILENAME = ".trials"
_CHECKSUM_FILENAME = ".comparison-checksums"
_IDENTITY_FILENAME = ".comparison.json"
_METADATA_FILENAME = "run.json"
_ROW_GENERATORS = {
    "summary.csv": tables.summary,
    "predictions.csv": tables.iter_prediction_rows,
    "speakers.csv": tables.iter_speaker_rows,
    "channels.csv": tables.iter_channel_rows,
    "pairs.csv": tables.iter_pairwise_test_rows,
}
_RESULT_FILENAMES = (REPORT_FILENAME, _METADATA_FILENAME, *_ROW_GENERATORS)

type DirectoryPath = str | os.PathLike[str]


@contextmanager
def open_journal(
    output_directory: DirectoryPath, experiments: Mapping[str, Experiment]
) -> Iterator[TrialJournal]:
    """Lock a comparison's output directory, and check that its report may be written there.

    Parameters
    ----------
    output_directory : path-like
    experiments : mapping of str to Experiment
        By part name, which is empty unless they belong to a protocol.

    Yields
    ------
    TrialJournal

    Raises
    ------
    InputError
        If the report would overwrite an edited file, or the results of a different comparison.
    """
    with OutputDirectory(output_directory, _CHECKSUM_FILENAME).lock() as output:
        _check_results_replaceable(output, experiments)
        yield TrialJournal(output.path / _JOURNAL_FILENAME)


def write_report(
    comparison: Comparison,
    output_directory: DirectoryPath,
    *,
    include_audio: bool = False,
    for_publication: bool = True,
) -> Path:
    """Write report.html, the CSV files, run.json, the tables as LaTeX, and the figures as PDF and SVG.

    Parameters
    ----------
    comparison : Comparison
    output_directory : path-like
    include_audio : bool
        Whether to embed the audio of the example recordings in the page.
    for_publication : bool
        Whether to write the LaTeX, PDF and SVG files.

    Returns
    -------
    Path
        The path of report.html.
    """
    metadata = _build_metadata(comparison) | {"include_audio": include_audio}
    page_path = Path(output_directory, REPORT_FILENAME)
    with _replace_results(output_directory, {"": comparison}):
        _write_data_files(Path(output_directory), {"": comparison}, metadata)
        page = ComparisonPage(comparison, include_audio)
        write_page(page_path, "comparison.html", page=page, for_publication=for_publication)
        if for_publication:
            write_publication_files(Path(output_directory), page.tables, page.figures)
    return page_path


def write_protocol_report(
    protocol: ExperimentProtocol, comparisons: ComparisonsByPart, output_directory: DirectoryPath
) -> Path:
    """Write a report that opens with the paper's tables. The CSV files have an additional column `part`.

    Parameters
    ----------
    protocol : ExperimentProtocol
    comparisons : mapping of str to Comparison
        The result of each part that was run, by name.
    output_directory : path-like

    Returns
    -------
    Path
        The path of report.html.
    """
    paper_tables = build_paper_tables(protocol, comparisons)
    metadata = {
        "protocol": protocol.name,
        "departures": protocol.deviations,
        "tables": [{"caption": t.caption, "headings": t.headings, "rows": t.rows} for t in paper_tables],
        "parts": {name: _build_metadata(comparison) for name, comparison in comparisons.items()},
    }
    report_tables = {
        f"paper-{number}": ReportTable(
            [dict(enumerate(row)) for row in table.rows], dict(enumerate(table.headings)), table.caption
        )
        for number, table in enumerate(paper_tables, 1)
    }
    pages = {name: ComparisonPage(comparison) for name, comparison in comparisons.items()}
    rankings = {
        f"ranking-{number}": (table := page.tables["ranking"])._replace(caption=f"{name}. {table.caption}")
        for number, (name, page) in enumerate(pages.items(), 1)
    }
    figures = {}
    if protocol.layout == "curve":
        figures["sweep-states"] = RenderedFigure.from_figure(plot_best_system_sweeps(comparisons, "states"))
    with _replace_results(output_directory, comparisons):
        _write_data_files(Path(output_directory), comparisons, metadata)
        write_page(
            page_path := Path(output_directory, REPORT_FILENAME),
            "protocol.html",
            protocol=protocol,
            tables=report_tables.values(),
            sweep_plot=figures.get("sweep-states"),
            pages=pages,
        )
        write_publication_files(Path(output_directory), report_tables | rankings, figures)
    return page_path


def has_unverifiable_results(directory: Path) -> bool:
    """Return whether `directory` has results and a journal but no checksums, as written by version 0.1.

    Parameters
    ----------
    directory : Path

    Returns
    -------
    bool
        If True, writing a report moves the results to a backup subdirectory.
    """
    return (
        (directory / _JOURNAL_FILENAME).is_file()
        and not (directory / _CHECKSUM_FILENAME).exists()
        and any((directory / name).exists() for name in _RESULT_FILENAMES)
    )


def _check_results_replaceable(output: OutputDirectory, experiments: Mapping[str, Experiment]) -> None:
    """Raise InputError if a result file is edited, or belongs to a comparison that is not being resumed."""
    paths = [path for name in _RESULT_FILENAMES if (path := output.path / name).exists()]
    paths += list_publication_files(output.path)
    if not paths or has_unverifiable_results(output.path):
        return
    output.check_replaceable(*paths, identity_path := output.path / _IDENTITY_FILENAME)
    difference: str | None = "inputs"
    if identity_path.exists():
        stored = ComparisonIdentity(**json.loads(identity_path.read_bytes()))
        difference = ComparisonIdentity.from_experiments(experiments).find_difference(stored)
    if difference:
        raise InputError(
            f"{output.path}: has the results of a comparison with other {difference}, which will not be "
            "overwritten; choose another output directory"
        )


@contextmanager
def _replace_results(output_directory: DirectoryPath, comparisons: ComparisonsByPart) -> Iterator[None]:
    """Lock and check the directory, store the comparison's identity, and track the block's writes."""
    experiments = {name: comparison.experiment for name, comparison in comparisons.items()}
    failures = [failure for comparison in comparisons.values() for failure in comparison.failures]
    with OutputDirectory(output_directory, _CHECKSUM_FILENAME).lock() as output:
        _check_results_replaceable(output, experiments)
        with translate_write_errors(output.path):
            if has_unverifiable_results(output.path):
                _move_results_to_backup(output.path)
            (output.path / _JOURNAL_FILENAME).touch()
        with output.track_writes():
            identity = ComparisonIdentity.from_experiments(experiments, failures)
            with write_atomically(output.path / _IDENTITY_FILENAME) as temporary_path:
                temporary_path.write_text(json.dumps(asdict(identity)))
            yield


def _move_results_to_backup(directory: Path) -> None:
    """Move the result files to a new subdirectory."""
    backup = next(path for number in count(1) if not (path := directory / f"backup-{number}").exists())
    backup.mkdir()
    for name in (*_RESULT_FILENAMES, _IDENTITY_FILENAME):
        if (directory / name).exists():
            (directory / name).rename(backup / name)
    for path in list_publication_files(directory):
        (backup / path.parent.name).mkdir(exist_ok=True)
        path.rename(backup / path.relative_to(directory))


def _write_data_files(
    directory: Path, comparisons: ComparisonsByPart, metadata: Mapping[str, object]
) -> None:
    """Write the CSV files and run.json, and delete a stale CSV file whose table is empty."""
    for filename, iter_rows in _ROW_GENERATORS.items():
        rows = (_format_row(row, name) for name, part in comparisons.items() for row in iter_rows(part))
        if first_row := next(rows, None):
            write_csv(directory / filename, chain([first_row], rows), list(first_row))
        else:
            (directory / filename).unlink(missing_ok=True)
    text = json.dumps({"versions": get_package_versions(), **metadata}, indent=1, default=str)
    with write_atomically(directory / _METADATA_FILENAME) as temporary_path:
        temporary_path.write_text(text + "\n")


def _format_row(row: tables.Row, part_name: str) -> tables.Row:
    """Round floats other than segment times to six significant digits, and add the part's name."""
    cells = [
        (key, float(f"{value:.6g}") if isinstance(value, float) and key not in ("start", "end") else value)
        for key, value in row.items()
    ]
    if part_name:
        # In summary.csv, the columns from `system` on are newer than `part`, whose index must not change.
        cells.insert([*row, "system"].index("system"), ("part", part_name))
    return dict(cells)


def _build_metadata(comparison: Comparison) -> dict[str, object]:
    """Return a comparison's entries in run.json."""
    experiment, names = comparison.experiment, comparison.experiment.relative_names
    return {
        "answer": comparison.verdict,
        "seed": experiment.seed,
        "settings": {
            "systems": {system.name: system.report_params for system in experiment.grid.systems},
            "conditions": list(map(describe_condition, experiment.conditions)),
            "words": experiment.vocabulary,
            "channels": experiment.channels,
            "array": experiment.array and experiment.array.name,
            "resample": comparison.resampling_unit,
            "endpoints": experiment.endpoints,
        },
        "skipped": [*map(names.strip_roots, experiment.skipped_inputs), *comparison.failures],
        "notes": [*comparison.warnings, *comparison.notes],
        "split": experiment.split.description,
        "splits": [
            {
                "fold": fold.name,
                "speaker": fold.speaker,
                "train": [_format_take(take, names) for take in fold.train],
                "test": [_format_take(take, names) for take in fold.test],
            }
            for fold in experiment.split.folds
        ],
    }


def _format_take(take: Take, names: RelativeNames) -> str:
    """Return a take's path and, for a segment, its start time."""
    name = names.get_name(take.path)
    return name if take.start is None else f"{name} from {take.start} s"
