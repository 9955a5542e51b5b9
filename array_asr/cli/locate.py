"""The `locate` command."""

import sys
from pathlib import Path

import click

from array_asr.cli import options
from array_asr.cli.corpus_input import load_corpus
from array_asr.cli.output import RowPrinter, compute_path_column_width, print_diagnostics, show_progress_bar
from array_asr.core.errors import InputError
lazy from array_asr.audio.geometry import MicrophoneArray
lazy from array_asr.beamforming.direction_of_arrival import (
    Localization,
    check_localization_options,
    locate_sources,
)
lazy from array_asr.report.direction_plot import check_plot_output, write_direction_plot

_COLUMNS = ("path", "source", "azimuth", "elevation", "strength")


@click.command("locate")
@options.inputs
@click.option("--array", required=True, metavar="NAME|FILE", help="A shipped array, or a file of positions.")
@click.option(
    "--sources", "source_count", type=int, metavar="N", help="Number of sources.  [default: estimated]"
)
@click.option("--window", type=float, metavar="SECONDS", help="Report each interval of this duration.")
@click.option(
    "--plot", "plot_path", type=options.PATH_TYPE, metavar="FILE", help="New .png, .svg or .pdf file."
)
@options.speakers
@options.channels
@options.output_format
def locate_recordings(
    inputs: tuple[Path, ...],
    array: str,
    source_count: int | None,
    window: float | None,
    plot_path: Path | None,
    speakers: tuple[str, ...] | None,
    channels: tuple[int, ...] | None,
    output_format: str,
) -> None:
    """Find the directions of the sources in each recording.

    Sources are listed strongest first. Azimuths are in degrees, anticlockwise from the array's x axis. The
    plot is polar, or with --window shows azimuth against time. An INPUT is an audio file of any length, a
    manifest or a directory.
    """
    check_localization_options(source_count, window)
    geometry, corpus = MicrophoneArray.load(array), load_corpus(*inputs, speakers=speakers)
    if plot_path:
        check_plot_output(plot_path, len(corpus))
    columns = (*_COLUMNS, "start", "end") if window else _COLUMNS
    printer = RowPrinter(columns, output_format, path=compute_path_column_width(corpus))
    plotted, printed_ambiguities, failed = [], {""}, False
    for take in corpus:
        try:
            with show_progress_bar(take.name) as progress:
                result = locate_sources(
                    take,
                    geometry,
                    source_count=source_count,
                    window=window,
                    channels=channels,
                    progress=progress,
                )
        except InputError as error:
            print_diagnostics(str(error))
            printer.print_row({"path": take.name})
            failed = True
            continue
        print_diagnostics(*{result.grid.ambiguity} - printed_ambiguities, *result.notes)
        printed_ambiguities.add(result.grid.ambiguity)
        _print_sources(printer, take.name, result)
        plotted += [result] if plot_path else []
    if plot_path and plotted:
        write_direction_plot(plot_path, plotted)
    sys.exit(int(failed))


def _print_sources(printer: RowPrinter, name: str, localization: Localization) -> None:
    """Print a row for each source of each window."""
    for window in localization.windows:
        for number, source in enumerate(window.sources, 1):
            row = {"path": name, "source": number, "start": window.start, "end": window.end}
            printer.print_row(row | vars(source))
