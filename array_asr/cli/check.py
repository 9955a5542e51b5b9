"""The `check` command."""

import sys
from pathlib import Path
from typing import Any

import click

from array_asr.cli import options
from array_asr.cli.corpus_input import load_corpus
from array_asr.cli.meter_display import show_level_meters
from array_asr.cli.output import (
    RowPrinter,
    compute_path_column_width,
    print_diagnostics,
    print_rows,
    track_progress,
)
lazy from array_asr.audio.capture import open_device
lazy from array_asr.frontend.inspection import Inspection, count_faults, inspect_takes
lazy from array_asr.live.level_check import measure_levels

_DEFAULT_DEVICE_SECONDS = 5.0
_RECORDING_COLUMNS = ("path", "status", "channels", "rate", "duration", "faults")
_CHANNEL_COLUMNS = ("path", "channel", "status", "peak_db", "snr_db")


@click.command("check")
@click.argument("inputs", metavar="[INPUT]...", nargs=-1, type=options.PATH_TYPE)
@options.device
@click.option(
    "--duration",
    type=float,
    metavar="SECONDS",
    help="Time to measure --device.  [default: until Ctrl-C on a terminal, otherwise 5]",
)
@click.option("--per-channel", is_flag=True, help="Print one row per channel, with its levels.")
@options.speakers
@options.channels
@options.array
@options.output_format
@options.jobs
def check_channels(
    inputs: tuple[Path, ...],
    device: str | None,
    duration: float | None,
    per_channel: bool,
    speakers: tuple[str, ...] | None,
    output_format: str,
    **params: Any,
) -> None:
    """Detect the faulty channels of recordings or a device.

    A channel may be dead, clipped, overflowing, intermittent, humming, hissing, crackling or duplicate.
    An INPUT is an audio file, a manifest or a data directory. With --device, a terminal shows
    a level meter for each channel, and one row per channel describes the last 5 s.
    """
    if bool(inputs) == (device is not None):
        raise click.UsageError(f"give INPUT or --device, got {'both' if inputs else 'neither'}")
    if device is not None:
        _check_device(device, duration, params["channels"], params["array"], output_format)
        return
    if duration is not None:
        raise click.UsageError("--duration requires --device")
    corpus = load_corpus(*inputs, speakers=speakers)
    inspections, usable = inspect_takes(corpus.takes, refine=False, **params), []
    columns = _CHANNEL_COLUMNS if per_channel else _RECORDING_COLUMNS
    printer = RowPrinter(columns, output_format, path=compute_path_column_width(corpus), status=9)
    for inspection in track_progress(inspections, "Checking", len(corpus)):
        print_diagnostics(*inspection.notes)
        for row in _build_channel_rows(inspection) if per_channel else [_build_recording_row(inspection)]:
            printer.print_row({"path": inspection.name, "status": inspection.status} | row)
        if inspection.status != "error":
            usable.append(inspection)
    if len(usable) > 1:
        for (microphone, fault), count in count_faults(usable).items():
            print_diagnostics(f"channel {microphone}: {fault} in {count} of {len(usable)} recordings")
    sys.exit(int(len(usable) < len(corpus)))


def _check_device(
    device: str,
    duration: float | None,
    channels: tuple[int, ...] | None,
    array: str | None,
    output_format: str,
) -> None:
    """Show the level meters of `device`, and then print one row per channel."""
    if duration is None and not sys.stderr.isatty():
        duration = _DEFAULT_DEVICE_SECONDS
    channel_count = max(channels) if channels else None
    with open_device(device, array=array, channel_count=channel_count, notify=print_diagnostics) as stream:
        inspection = show_level_meters(
            measure_levels(
                stream, duration=duration, channels=channels, array=array, notify=print_diagnostics
            )
        ).inspection
    rows = [{"path": inspection.name} | row for row in _build_channel_rows(inspection)]
    print_rows(rows, _CHANNEL_COLUMNS, output_format)


def _build_recording_row(inspection: Inspection) -> dict[str, Any]:
    """Return the columns that describe a whole recording."""
    return {
        "channels": len(inspection.channels) or None,
        "rate": inspection.rate,
        "duration": inspection.duration,
        "faults": " ".join(f"{microphone}:{fault}" for microphone, fault in inspection.faults.items()),
    }


def _build_channel_rows(inspection: Inspection) -> list[dict[str, Any]]:
    """Return one row per channel, or one empty row for an unreadable recording."""
    return [
        {
            "channel": channel.microphone,
            "status": channel.fault or "ok",
            "peak_db": channel.peak_db and round(channel.peak_db, 1),
            "snr_db": channel.snr_db and round(channel.snr_db, 1),
        }
        for channel in inspection.channels
    ] or [{}]
