"""Execution and printing of the experiments of `compare` and `demo`."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from array_asr.cli.output import format_value, print_diagnostics, print_rows, show_progress_bar
from array_asr.core.errors import InputError
from array_asr.evaluation.comparison import Comparison
from array_asr.evaluation.experiment import Experiment
from array_asr.evaluation.paper_tables import build_paper_tables
from array_asr.evaluation.protocols import ExperimentProtocol
from array_asr.evaluation.ranking import format_p_value
from array_asr.evaluation.runner import run
from array_asr.evaluation.tables import SIGNAL_COLUMNS, Row, format_signal_cells, summary
from array_asr.report.comparison_files import (
    has_unverifiable_results,
    open_journal,
    write_protocol_report,
    write_report,
)

_METRIC_COLUMNS = ("wer", "low", "high", "errors", "tested", "improvement", "p", "ms_per_word")
_REFERENCE_COLUMNS = ("improvement_over", "p_against")
_MAX_NOTE_COUNT = 12


def report_experiment(
    experiment: Experiment,
    output_directory: Path,
    output_format: str,
    n_jobs: int,
    *,
    include_audio: bool,
    is_demo: bool = False,
) -> None:
    """Run an experiment, write its report, print its summary and exit.

    Parameters
    ----------
    experiment : Experiment
    output_directory : Path
    output_format : {"table", "csv", "json"}
    n_jobs : int
        The number of workers, as in joblib.
    include_audio : bool
        Embed example recordings in the report.
    is_demo : bool
        Omit the files for publication, and leave the notes on the takes to the report and run.json.
    """
    (comparison,) = _run_experiments({"": experiment}, output_directory, n_jobs).values()
    if not is_demo:
        _print_notes(comparison.notes)
    report_path = write_report(
        comparison, output_directory, include_audio=include_audio, for_publication=not is_demo
    )
    _print_summary({"": comparison}, output_format)
    print_diagnostics("", comparison.verdict, *comparison.warnings, f"Report: {report_path}")
    sys.exit(1 if comparison.failures else 0)


def report_protocol(
    protocol: ExperimentProtocol, output_directory: Path, output_format: str, n_jobs: int
) -> None:
    """Run a protocol's experiments, write their report, print their results and exit.

    Parameters
    ----------
    protocol : ExperimentProtocol
    output_directory : Path
    output_format : {"table", "csv", "json"}
        "table" prints the paper's tables, and the others print the summary rows.
    n_jobs : int
        The number of workers, as in joblib.
    """
    results = _run_experiments(
        {part.name: part.experiment for part in protocol.parts}, output_directory, n_jobs
    )
    _print_notes(note for part in results.values() for note in part.notes if note not in protocol.deviations)
    report_path = write_protocol_report(protocol, results, output_directory)
    if output_format == "table":
        print(protocol.title)
        for caption, columns, rows in build_paper_tables(protocol, results):
            print(f"\n{format_value(caption)}")
            formatted_rows = [dict(zip(columns, map(_format_metric, row), strict=True)) for row in rows]
            print_rows(formatted_rows, columns, "table")
        print(
            "\nDepartures from the protocol:",
            *map(format_value, protocol.deviations or ["None."]),
            sep="\n- ",
        )
    else:
        _print_summary(results, output_format)
        print_diagnostics(*(f"Departure: {deviation}" for deviation in protocol.deviations))
    print_diagnostics(*protocol.parts[-1].experiment.warnings, f"Report: {report_path}")
    sys.exit(int(len(results) < len(protocol.parts) or any(result.failures for result in results.values())))


def _run_experiments(
    experiments: Mapping[str, Experiment], output_directory: Path, n_jobs: int
) -> dict[str, Comparison]:
    """Run each experiment and print its failures. Raise InputError only if all of them fail."""
    results, failures = {}, []
    with open_journal(output_directory, experiments) as journal:
        for name, experiment in experiments.items():
            try:
                with show_progress_bar(name or "Comparing") as progress:
                    results[name] = run(experiment, n_jobs=n_jobs, journal=journal, progress=progress)
            except InputError as error:
                failures.append(f"{name}: {error}" if len(experiments) > 1 else str(error))
        if not results:
            raise InputError(failures[0])
        journal.prune_entries()
    messages = dict.fromkeys(
        [*(message for part in results.values() for message in part.failures), *failures]
    )
    print_diagnostics(*(message.replace("\n", "; ") for message in messages))
    if has_unverifiable_results(output_directory):
        print_diagnostics(
            f"{output_directory}: moving the results of version 0.1 to a backup subdirectory; "
            "they can contain absolute paths, so remove it before sharing the report"
        )
    if journal.resumed_trial_count:
        print_diagnostics(f"Resumed: {journal.resumed_trial_count} trials were already complete.")
    return results


def _print_notes(notes: Iterable[str]) -> None:
    """Print the first `_MAX_NOTE_COUNT` distinct notes, and the count of the rest."""
    distinct_notes = list(dict.fromkeys(notes))
    print_diagnostics(*distinct_notes[:_MAX_NOTE_COUNT])
    if len(distinct_notes) > _MAX_NOTE_COUNT:
        print_diagnostics(f"run.json lists {len(distinct_notes) - _MAX_NOTE_COUNT} more notes.")


def _print_summary(results: Mapping[str, Comparison], output_format: str) -> None:
    """Print the summary rows. A table has fewer columns, and the signal quality is a second table."""
    rows: list[Row] = [
        ({"part": name} if name else {}) | row for name in results for row in summary(results[name])
    ]
    columns = list(rows[0])
    if output_format != "table":
        print_rows(rows, columns, output_format)
        return
    label_columns = [key for key in columns[: columns.index("wer")] if any(row[key] != "" for row in rows)]
    for row in rows:
        row["p"] = format_p_value(row["p_against_best"])
        row |= {column: _format_metric(row[column]) for column in _METRIC_COLUMNS} | format_signal_cells(row)
    print_rows(rows, [*label_columns, *_METRIC_COLUMNS, *_REFERENCE_COLUMNS], "table")
    if any(row["signal"] for row in rows):
        varying_columns = [key for key in label_columns if len({row[key] for row in rows}) > 1]
        print()
        print_rows(rows, [*(varying_columns or ["combiner"]), "wer", *SIGNAL_COLUMNS], "table")


def _format_metric(value: object) -> object:
    """Format a float with one decimal, and return any other value unchanged."""
    return f"{value:z.1f}" if isinstance(value, float) else value
