"""The `enhance` command."""

import sys
from pathlib import Path
from typing import Any

import click

from array_asr.cli import options
from array_asr.cli.corpus_input import load_corpus
from array_asr.cli.output import RowPrinter, compute_path_column_width, print_diagnostics, show_progress_bar
lazy from array_asr.beamforming.batch import enhance_takes

_COLUMNS = ("path", "channel", "delay_ms", "fault", "output")


@click.command("enhance")
@options.inputs
@click.option(
    "-o",
    "--output",
    required=True,
    type=options.PATH_TYPE,
    metavar="OUT",
    help="New audio file or directory.",
)
@click.option(
    "--method",
    metavar="M",
    help="One of delay-and-sum, mvdr, wpe-mvdr, or MODULE:NAME of a function.  [default: mvdr]",
)
@options.direction
@options.speakers
@options.channels
@options.array
@options.output_format
@options.jobs
def enhance_recordings(
    inputs: tuple[Path, ...],
    output: Path,
    speakers: tuple[str, ...] | None,
    output_format: str,
    **params: Any,
) -> None:
    """Beamform each recording, of any length, into a mono audio file.

    The file has the input's length and sample rate, and the channels' delays are printed. An INPUT is an
    audio file, a manifest or a data directory. If OUT is a directory, a manifest is also
    written. No file is overwritten.
    """
    corpus = load_corpus(*inputs, speakers=speakers)
    failed = False
    with show_progress_bar("Enhancing") as progress:
        results = enhance_takes(corpus.takes, output, progress=progress, **params)
        printer = RowPrinter(_COLUMNS, output_format, path=compute_path_column_width(corpus), fault=9)
        for result in results:
            print_diagnostics(*result.notes)
            row = {"path": result.source.name, "output": result.output and str(result.output)}
            for channel in sorted(result.delays.keys() | result.faults.keys()):
                delay_ms = 1000 * result.delays[channel] if channel in result.delays else None
                fault = result.faults.get(channel, "")
                printer.print_row(row | {"channel": channel, "delay_ms": delay_ms, "fault": fault})
            if not (result.delays or result.faults):  # a failure, or a plug-in
                printer.print_row(row)
            failed |= result.output is None
    sys.exit(int(failed))
