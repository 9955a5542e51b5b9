"""The `split` command."""

from pathlib import Path
from typing import Any

import click

from array_asr.cli import options
from array_asr.cli.output import print_diagnostics, print_rows, show_progress_bar
from array_asr.core.errors import InputError
lazy from array_asr.corpus.textgrids import is_label_file
lazy from array_asr.corpus.word_lists import read_word_list
lazy from array_asr.sessions.splitting import split_session


@click.command("split")
@click.argument("session", type=options.PATH_TYPE)
@options.output_directory
@click.option("--prompts", metavar="FILE", help="The words in presentation order, one per line.")
@click.option(
    "--labels",
    type=options.PATH_TYPE,
    metavar="FILE",
    help="Split by a corrected TextGrid or Audacity labels.",
)
@click.option(
    "--tones",
    type=click.Choice(["before", "after", "ignore"]),
    help="Position of each tone relative to its word.  [default: detected]",
)
@click.option(
    "--pause", type=float, metavar="SECONDS", help="Pause that separates words.  [default: estimated]"
)
@options.speaker
@options.channels
@options.array
@options.output_format
def split_recording(
    session: Path,
    output_directory: Path,
    prompts: str | None,
    labels: Path | None,
    output_format: str,
    **params: Any,
) -> None:
    """Split a long session into words.

    SESSION is split at its synchronisation tones, or else at pauses. The output is one audio file per word,
    manifest.csv, and a TextGrid and Audacity labels for review and correction.
    """
    if prompts is not None and labels is None and is_label_file(prompts):
        labels, prompts = Path(prompts), None
    words = None if prompts is None else read_word_list(prompts, keep_duplicates=True)
    with show_progress_bar("Reading the session") as progress:
        result = split_session(
            session, output_directory, prompts=words, labels=labels, progress=progress, **params
        )
    rows = [
        {"path": take.name, "word": take.word}
        | {endpoint: float(take.extra[f"session_{endpoint}"]) for endpoint in ("start", "end")}
        for take in result.takes
    ]
    print_rows(rows, ("path", "word", "start", "end"), output_format)
    print_diagnostics(
        *result.notes,
        f"wrote {len(result.takes)} words to {result.manifest_path}; review them in {result.textgrid_path}",
    )
    if result.problem:
        raise InputError(
            f"{result.problem}\nCorrect the prompts and run again; or correct the intervals in Praat, "
            f"and add --labels {result.textgrid_path}"
        )
