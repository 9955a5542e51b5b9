"""The `record` command."""

from pathlib import Path
from typing import Any

import click

from array_asr.cli import options
from array_asr.cli.output import print_diagnostics
from array_asr.cli.prompt_display import show_prompt
lazy from array_asr.audio.capture import open_device
lazy from array_asr.corpus.word_lists import read_word_list
lazy from array_asr.live.enrolment import Enrolment


@click.command("record")
@click.argument("words")
@options.output_directory
@options.device
@click.option(
    "--takes", type=click.IntRange(1, 100), default=2, show_default=True, metavar="N", help="Takes per word."
)
@click.option("--redo", multiple=True, metavar="WORD", help="Replace this word's takes; may be repeated.")
@click.option("--pause", default=1.0, show_default=True, metavar="SECONDS", help="Pause that ends a take.")
@options.speaker
@options.channels
@options.array
@options.seed
def record_takes(
    words: str,
    output_directory: Path,
    device: str | None,
    pause: float,
    channels: tuple[int, ...] | None,
    array: str | None,
    **params: Any,
) -> None:
    """Enrol a speaker from an input device.

    Each of WORDS is prompted and recorded in turn, without keyboard input. WORDS is a file with one word
    per line, or a shipped vocabulary. Repeat the command to resume, or to record words added to the list.
    The takes that are worth recording again are named at the end.
    """
    enrolment = Enrolment(read_word_list(words), output_directory, **params)
    notes: list[str] = []

    def log_note(message: str) -> None:
        notes.append(message)
        print_diagnostics(message)

    if enrolment.remaining_words:
        channel_count = max(channels) if channels else None
        with open_device(device, array=array, channel_count=channel_count, notify=log_note) as stream:
            for prompt in enrolment.run(stream, pause=pause, channels=channels, array=array, notify=log_note):
                show_prompt(prompt, notes)
    print_diagnostics(
        f"Enrolment is complete: {enrolment.manifest_path} lists {len(enrolment.takes)} takes "
        "for `array-asr train`."
    )
    if messages := enrolment.diagnose_takes():
        print_diagnostics(
            "Worth recording again; delete a take's file and repeat the command, or give --redo WORD:",
            *(f"  {message}" for message in messages),
        )
