"""The `endpoints` command."""

import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from array_asr.cli import options
from array_asr.cli.corpus_input import load_corpus
from array_asr.cli.output import (
    RowPrinter,
    compute_path_column_width,
    print_diagnostics,
    print_rows,
    track_progress,
)
from array_asr.core.errors import ChoiceError
lazy from array_asr.evaluation.endpoints import SUMMARY_COLUMNS, match_marks, summarise
lazy from array_asr.frontend.inspection import inspect_takes

_SUMMARY_TEMPLATE = (
    "{channel}: {words} words, {missed} missed; starts within 10 ms {start_10ms}%, within 30 ms "
    "{start_30ms}%; ends within 10 ms {end_10ms}%, from 50 ms early to 150 ms late {end_usable}%"
)


@click.command("endpoints")
@options.inputs
@click.option("--per-channel", is_flag=True, help="Add a row for each channel's detector.")
@click.option(
    "--reference",
    type=options.PATH_TYPE,
    metavar="LABELS",
    help="Reference endpoints: a CSV file, a TextGrid, Audacity labels, or a directory of the last two.",
)
@click.option("--summary", is_flag=True, help="With --reference, print only each detector's totals.")
@options.speakers
@options.channels
@options.array
@options.output_format
@options.jobs
def detect_endpoints(
    inputs: tuple[Path, ...],
    per_channel: bool,
    reference: Path | None,
    summary: bool,
    speakers: tuple[str, ...] | None,
    output_format: str,
    **params: Any,
) -> None:
    """Detect the start and end of the word in each recording.

    Times are in seconds, from a vote of the usable channels' detectors, refined on their beam.
    An INPUT is an audio file, a manifest or a data directory.
    """
    if summary and reference is None:
        raise ChoiceError("--summary requires --reference")
    corpus = load_corpus(*inputs, speakers=speakers)
    pairs = match_marks(corpus.takes, reference) if reference else [(take, None) for take in corpus]
    inspections = zip(pairs, inspect_takes([take for take, _ in pairs], **params), strict=True)
    columns = ["path", *["channel"] * per_channel, "start", "end"]
    columns += ["start_error_ms", "end_error_ms"] * bool(reference) + ["fault"] * per_channel
    printer = None if summary else RowPrinter(columns, output_format, path=compute_path_column_width(corpus))
    errors, failed = defaultdict(list), False
    for (take, mark), inspection in track_progress(inspections, "Detecting", len(pairs)):
        print_diagnostics(*inspection.notes)
        failed |= inspection.status == "error"
        if reference and not mark:
            print_diagnostics(f"{take.name}: has no endpoints in {reference}; excluded from the totals")
        detections = [("vote", inspection.span, "")]
        if per_channel:
            detections += [
                (str(channel.microphone), channel.span, channel.fault or "")
                for channel in inspection.channels
            ]
        for detector, span, fault in detections:
            row: dict[str, object] = {"path": take.name, "channel": detector, "fault": fault}
            row["start"], row["end"] = span or (None, None)
            if mark and inspection.status != "error":
                errors[detector].append(mark.errors(span))
                row["start_error_ms"], row["end_error_ms"] = errors[detector][-1] or (None, None)
            if printer:
                printer.print_row(row)
    totals = [{"channel": detector, **summarise(errors[detector])} for detector in errors]
    if summary:
        print_rows(totals, ("channel", *SUMMARY_COLUMNS), output_format)
    else:
        print_diagnostics(*map(_SUMMARY_TEMPLATE.format_map, totals))
    sys.exit(int(failed))
