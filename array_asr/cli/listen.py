"""The `listen` command."""

from contextlib import closing
from pathlib import Path
from typing import Any

import click

from array_asr.cli import options
from array_asr.cli.output import RowPrinter, print_diagnostics
from array_asr.cli.recognize import RESULT_COLUMNS, build_result_row
from array_asr.cli.shutdown import exit_normally_on_shutdown
lazy from array_asr.audio.pipes import RawFormat
lazy from array_asr.corpus.word_lists import read_word_list
lazy from array_asr.evaluation.stream_scoring import read_reference_commands, score_stream
lazy from array_asr.live.service import ListeningService

_ESTIMATOR_OPTIONS = ("threshold", "any_speaker", "channels", "array")


@click.command("listen")
@click.argument("model", type=options.PATH_TYPE)
@click.argument("source", metavar="[INPUT|-]", required=False, type=click.Path())
@options.device
@click.option(
    "--raw",
    type=click.Choice(["s16le", "s24le", "s32le", "f32le"]),
    help="INPUT is PCM without a header; requires --rate and --channel-count.",
)
@click.option("--rate", type=int, metavar="HZ", help="Sample rate of --raw.")
@click.option("--channel-count", type=int, metavar="N", help="Number of interleaved channels of --raw.")
@click.option("--pause", type=float, metavar="SECONDS", help="Pause that ends a word.  [default: learned]")
@options.threshold
@click.option("--wake", metavar="WORD", help="Print only the word that follows this wake word.")
@click.option(
    "--wake-timeout",
    type=float,
    metavar="SECONDS",
    help="After --wake, stay awake until no word is accepted for this long.",
)
@click.option("--sleep", metavar="WORD", help="After --wake, stay awake until this word.")
@click.option(
    "--actions", type=options.PATH_TYPE, metavar="FILE", help="TOML file with a program for each word."
)
@click.option(
    "--save", type=options.PATH_TYPE, metavar="DIR", help="Keep each row's audio for `review` and `train`."
)
@options.speaker
@click.option(
    "--reference",
    type=options.PATH_TYPE,
    metavar="MANIFEST",
    help="Score the rows against the commands in this manifest, and print a summary at the end.",
)
@options.any_speaker
@options.words
@options.channels
@options.array
@options.output_format
@exit_normally_on_shutdown()
def recognize_stream(
    model: Path,
    source: str | None,
    raw: str | None,
    rate: int | None,
    channel_count: int | None,
    reference: Path | None,
    words: str | None,
    output_format: str,
    **settings: Any,
) -> None:
    """Recognise the words in an audio stream.

    Each word is printed when it ends. The stream is a long audio file, WAV or raw PCM on standard input (-),
    or an input device if INPUT is omitted. A lost device is awaited, and MODEL is reloaded when it changes.
    """
    params = {name: settings.pop(name) for name in _ESTIMATOR_OPTIONS}
    commands = None if reference is None else read_reference_commands(reference, source)
    service = ListeningService(
        model,
        source,
        raw=_build_raw_format(raw, rate, channel_count),
        params=options.drop_unset_options(words=words and read_word_list(words), **params),
        notify=print_diagnostics,
        **settings,
    )
    source_name = source or settings["device"] or "device"
    word_width = max(map(len, service.estimator.words_))
    widths = {"path": len(source_name), "word": word_width, "best": word_width}
    if source is None:
        widths["reason"] = len("low-confidence")  # aligns the time
    printer = RowPrinter(
        (*RESULT_COLUMNS, "time") if source is None else RESULT_COLUMNS, output_format, **widths
    )
    printed = []
    with closing(service.run()) as events:
        for event in events:
            time = event.time and event.time.isoformat(timespec="milliseconds")
            printer.print_row(build_result_row(source_name, event.result) | {"time": time})
            if commands is not None:
                printed.append(event.result)
    if commands is not None:
        print_diagnostics(str(score_stream(printed, commands)))


def _build_raw_format(encoding: str | None, rate: int | None, channel_count: int | None) -> RawFormat | None:
    """Combine the three options that describe raw PCM."""
    if encoding is not None and rate is not None and channel_count is not None:
        return RawFormat(encoding, rate, channel_count)
    values = {"--raw": encoding, "--rate": rate, "--channel-count": channel_count}
    if len(missing := [name for name, value in values.items() if value is None]) < len(values):
        raise click.UsageError(f"raw PCM requires {', '.join(values)}; missing: {', '.join(missing)}")
    return None
