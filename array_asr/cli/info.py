"""The `info` command."""

from pathlib import Path

import click

from array_asr.cli import options
from array_asr.cli.output import print_rows
lazy from array_asr.pipeline.estimator import ArrayRecognizer
lazy from array_asr.pipeline.model_description import describe_model


@click.command("info")
@click.argument("model", type=options.PATH_TYPE)
@options.output_format
def show_model(model: Path, output_format: str) -> None:
    """Show a model's settings, words and notes.

    Each row has a kind: `setting`, `word` with its number of takes as the value, or `note` from training.
    """
    description = describe_model(ArrayRecognizer.load(model))
    items = [
        *(("setting", name, value) for name, value in description.settings.items()),
        *(("word", word, count) for word, count in description.take_counts.items()),
        *(("note", None, note) for note in description.notes),
    ]
    columns = "kind", "name", "value"
    print_rows([dict(zip(columns, item, strict=True)) for item in items], columns, output_format)
