"""The `analyze` command group."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from array_asr.cli import options
from array_asr.cli.output import print_diagnostics, print_rows, show_progress_bar
lazy from array_asr.analysis.alignment import ForcedAligner
lazy from array_asr.analysis.durations import analyze_durations
lazy from array_asr.analysis.listeners import analyze_listeners
lazy from array_asr.analysis.result import AnalysisResult
lazy from array_asr.analysis.tokens import is_token_file, read_tokens
lazy from array_asr.analysis.vowel_space import summarize_vowels
lazy from array_asr.analysis.vowels import analyze_vowels
lazy from array_asr.corpus.corpus import Corpus
lazy from array_asr.report.analysis_files import check_files_unmodified, write_analysis


@click.group("analyze")
def analyze_speech() -> None:
    """Measure durations, vowels or listener errors."""


def _register_analysis(name: str, *tables: str) -> Callable[[Callable[..., None]], click.Command]:
    """Return a decorator that adds a subcommand with the parameters that all analyses share."""
    shared_parameters = [
        click.Argument(["data"], nargs=-1, required=True, type=options.PATH_TYPE),
        click.Option(
            ["-o", "--output", "output_directory"],
            type=options.PATH_TYPE,
            metavar="DIR",
            help="Output directory for tables, plots and an HTML page.",
        ),
        click.Option(
            ["--table"],
            type=click.Choice(tables),
            default=tables[0],
            show_default=True,
            help="Table to print.",
        ),
    ]
    return analyze_speech.command(name, params=shared_parameters)


@_register_analysis("durations", "groups", "speakers", "words", "takes")
@options.output_format
@options.lexicon
@options.speakers
@options.channels
@options.jobs
def report_durations(
    data: tuple[Path, ...],
    speakers: tuple[str, ...] | None,
    output_directory: Path | None,
    table: str,
    output_format: str,
    **params: Any,
) -> None:
    """Mean and deviation of word durations, by syllable count."""
    corpus = Corpus.load(*data).of_speakers(speakers)
    with show_progress_bar("Measuring") as progress:
        result = analyze_durations(corpus, source_paths=data, progress=progress, **params)
    _report_result(result, output_directory, table, output_format)


@_register_analysis("vowels", "groups", "speakers", "distances", "speaker-distances", "changes", "tokens")
@options.output_format
@click.option(
    "--model", type=options.PATH_TYPE, help="Locate vowels by forced alignment with this phone model."
)
@click.option(
    "--textgrids", type=options.PATH_TYPE, metavar="DIR", help="Locate vowels in this directory's TextGrids."
)
@click.option("--tier", metavar="NAME", help="Name of the TextGrids' vowel or phone tier.")
@click.option("--reference", metavar="GROUP", help="Group that the others are compared with.")
@click.option("--order", type=int, metavar="N", help="LPC order; Saz et al. use 12.  [default: several]")
@click.option("--ceiling", type=float, metavar="HZ", help="Upper edge of the LPC band.  [default: several]")
@options.speakers
@options.channels
@options.jobs
def report_vowels(
    data: tuple[Path, ...],
    model: Path | None,
    reference: str | None,
    speakers: tuple[str, ...] | None,
    n_jobs: int,
    output_directory: Path | None,
    table: str,
    output_format: str,
    **measurement_params: Any,
) -> None:
    """F1 and F2 of vowels, and the distances between vowels.

    DATA is a corpus, or a corrected tokens.csv.
    """
    if token_paths := tuple(filter(is_token_file, data)):
        if token_paths != data or model or any(measurement_params.values()):
            raise click.UsageError(
                f"{token_paths[0]} contains measured tokens, so it cannot be combined with recordings, "
                "--model, --textgrids, --tier, --order, --ceiling or --channels"
            )
        result = summarize_vowels(read_tokens(*data, speakers=speakers), reference_group=reference)
    else:
        corpus = Corpus.load(*data)
        if output_directory:
            check_files_unmodified(output_directory, [output_directory / "tokens.csv"])
        measurement_params |= {"aligner": model and ForcedAligner.load(model), "n_jobs": n_jobs}
        with show_progress_bar("Measuring") as progress:
            result = analyze_vowels(
                corpus,
                source_paths=data,
                reference=reference,
                speakers=speakers,
                progress=progress,
                **measurement_params,
            )
    _report_result(result, output_directory, table, output_format, token_paths)


@_register_analysis("listeners", "intelligibility", "errors", "groups", "answers")
@options.output_format
@options.lexicon
@options.speakers
def report_listeners(
    data: tuple[Path, ...], output_directory: Path | None, table: str, output_format: str, **params: Any
) -> None:
    """Intelligibility and error types.

    DATA is a CSV file with the columns speaker,listener,word,heard, or compare's predictions.csv.
    """
    _report_result(analyze_listeners(*data, **params), output_directory, table, output_format)


def _report_result(
    result: AnalysisResult,
    output_directory: Path | None,
    table: str,
    output_format: str,
    source_paths: tuple[Path, ...] = (),
) -> None:
    """Write the output files, print one table, and exit with status 1 if an input was unusable."""
    print_diagnostics(*result.notes, *result.failures)
    if output_directory:
        print_diagnostics(f"Wrote {write_analysis(result, output_directory, source_paths=source_paths)}")
    if rows := result.tables[table]:
        print_rows(rows, list(rows[0]), output_format)
    else:
        print_diagnostics(f"The table {table} is empty for this data.")
    sys.exit(1 if result.failures else 0)
