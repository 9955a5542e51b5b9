"""The `separate` command."""

from pathlib import Path
from typing import Any

import click

from array_asr.cli import options
from array_asr.cli.output import print_diagnostics, print_rows, show_progress_bar
lazy from array_asr.beamforming.separation import write_separated_sources
lazy from array_asr.corpus.take import Take


@click.command("separate")
@click.argument("input_path", metavar="INPUT", type=options.PATH_TYPE)
@options.output_directory
@click.option(
    "--sources", "source_count", default=2, show_default=True, metavar="N", help="Number of sources."
)
@options.channels
@options.array
@options.output_format
def separate_recording(input_path: Path, output_format: str, **params: Any) -> None:
    """Separate overlapping sources into mono files.

    DIR receives source_1.wav, source_2.wav and so on, strongest first, with the input's length and sample
    rate. INPUT is an audio file of any length with at least N channels; the array's geometry is not needed.
    No file is overwritten.
    """
    with show_progress_bar("Separating") as progress:
        output = write_separated_sources(Take(input_path), progress=progress, **params)
    print_diagnostics(*output.notes)
    rows = [
        {"path": str(input_path), "source": number, "output": str(path)}
        for number, path in enumerate(output.paths, 1)
    ]
    print_rows(rows, list(rows[0]), output_format)
