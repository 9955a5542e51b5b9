"""The `convert` command."""

from pathlib import Path

import click

from array_asr.cli import options
from array_asr.cli.corpus_input import load_corpus
from array_asr.cli.output import format_value, print_diagnostics
lazy from array_asr.corpus.conversion import convert_corpus


@click.command("convert")
@click.argument("data", type=options.PATH_TYPE)
@click.option(
    "-o",
    "--output",
    required=True,
    type=options.PATH_TYPE,
    metavar="OUT",
    help="Output directory, or a new .csv or .TextGrid file.",
)
@click.option(
    "--to",
    required=True,
    type=click.Choice(["manifest", "kaldi", "lhotse", "textgrid"], case_sensitive=False),
    help="Output format.",
)
@options.speakers
def convert_data(data: Path, output: Path, to: str, speakers: tuple[str, ...] | None) -> None:
    """Convert labels for Kaldi, Lhotse or Praat.

    DATA is a manifest, a directory of words, a UA-Speech tree, a Kaldi data directory, Lhotse manifests,
    or the CSV output of recognize or listen. The new files are listed. No audio is copied and no file is
    overwritten.
    """
    conversion = convert_corpus(load_corpus(data, speakers=speakers), output, to=to)
    print_diagnostics(*conversion.notes)
    for path in conversion.paths:
        click.echo(format_value(path))
