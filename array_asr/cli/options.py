"""Options that several commands share."""

from pathlib import Path
from typing import Any

import click

from array_asr.combiners import COMBINERS
lazy from array_asr.plugins.discovery import is_plugin_name

PATH_TYPE = click.Path(path_type=Path)


def drop_unset_options(**values: Any) -> dict[str, Any]:
    """Select the options that the user specified.

    Parameters
    ----------
    **values
        Option values, of which None means unset.

    Returns
    -------
    dict
    """
    return {name: value for name, value in values.items() if value is not None}


def parse_comma_list(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[str, ...] | None:
    """Split an option's value at commas, as a click callback.

    Parameters
    ----------
    ctx : click.Context
    param : click.Parameter
    text : str or None

    Returns
    -------
    tuple of str or None
        The stripped, non-empty items; None if the option is unset.
    """
    return None if text is None else tuple(item.strip() for item in text.split(",") if item.strip())


def reject_plugin(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
    """Refuse MODULE:NAME without importing it, as a click callback of a command that uses a model file.

    Parameters
    ----------
    ctx : click.Context
    param : click.Parameter
    name : str or None

    Returns
    -------
    str or None
        `name`, unchanged.
    """
    if is_plugin_name(name):
        raise click.BadParameter(
            f"{name!r} is a plug-in, and a model file never names one, because loading it must not run code; "
            "plug-ins work in compare, enhance and Python"
        )
    return name


def _parse_channels(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    """Expand comma-separated channel numbers and ranges, and remove duplicates."""
    if text is None:
        return None
    numbers: list[int] = []
    for item in text.split(","):
        first, separator, last = map(str.strip, item.partition("-"))
        last = last if separator else first
        if not (first.isdecimal() and last.isdecimal() and 1 <= int(first) <= int(last) < 1000):
            raise click.BadParameter(
                f"must be channels or ascending ranges from 1 to 999, as in 2-8 or 1,3,5, got {item!r}"
            )
        numbers += range(int(first), int(last) + 1)
    return tuple(dict.fromkeys(numbers))


def _validate_job_count(ctx: click.Context, param: click.Parameter, job_count: int) -> int:
    """Reject a worker count of 0."""
    if job_count == 0:
        raise click.BadParameter("must be at least 1, or -1 for all cores, got 0")
    return job_count


inputs = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH_TYPE)
output_directory = click.option(
    "-o",
    "--output",
    "output_directory",
    required=True,
    type=PATH_TYPE,
    metavar="DIR",
    help="Output directory.",
)
output_format = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "csv", "json"]),
    default="table",
    show_default=True,
    help="Output format; json is one object per line.",
)
jobs = click.option(
    "--jobs",
    "n_jobs",
    default=-1,
    callback=_validate_job_count,
    metavar="N",
    help="Number of workers.  [default: all cores]",
)
seed = click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Random seed.")
speakers = click.option(
    "--speakers", callback=parse_comma_list, metavar="A,B", help="Use only these speakers."
)
speaker = click.option("--speaker", default="", metavar="NAME", help="Speaker name for the manifest.")
channels = click.option(
    "--channels", callback=_parse_channels, metavar="2-8", help="Use only these channels, counted from 1."
)
array = click.option("--array", metavar="NAME|FILE", help="Microphone array: a shipped name or a file.")
device = click.option("--device", metavar="D", help="Input device index, or a substring of its name.")
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address.")
threshold = click.option(
    "--threshold", type=click.FloatRange(0, 1), metavar="T", help="Minimum confidence of an accepted word."
)
any_speaker = click.option(
    "--any-speaker",
    is_flag=True,
    default=None,
    help="Accept every voice. By default a model of one speaker rejects other voices.",
)
words = click.option("--words", metavar="FILE", help="Active vocabulary, one word per line.")
lexicon = click.option(
    "--lexicon",
    metavar="NAME|FILE",
    help="Pronunciations: english, spanish, or a file in CMUdict or Kaldi format.  [default: english]",
)
encoder = click.option(
    "--encoder",
    metavar="NAME|DIRECTORY",
    help="Whisper checkpoint of ensemble and encoder: a name on the Hugging Face hub, or a directory.  "
    "[default: openai/whisper-base]",
)
plain = click.option("--plain", is_flag=True, help="Disable every method that the two papers do not use.")
decoder = click.option(
    "--decoder", metavar="NAME", help="One of viterbi, vtln, mate-freq, mate-time, mate (HMM recognizers)."
)
combiner = click.option(
    "--combiner", callback=reject_plugin, metavar="NAME", help=f"One of {', '.join(COMBINERS)}."
)
direction = click.option(
    "--direction", type=float, metavar="DEGREES", help="Steering azimuth of the beam; requires --array."
)
