"""The `score` command."""

import sys
from pathlib import Path
from typing import Any

import click

from array_asr.cli import options
from array_asr.cli.output import RowPrinter, compute_path_column_width, print_diagnostics, track_progress
lazy from array_asr.evaluation.signal_scoring import pair_signals, score_pairs

_COLUMNS = ("path", "si_sdr", "sdr", "stoi", "estoi")


@click.command("score")
@click.argument("estimate", type=options.PATH_TYPE)
@click.option(
    "--reference",
    required=True,
    type=options.PATH_TYPE,
    metavar="REFERENCE",
    help="The clean audio file, or a manifest.",
)
@click.option("--align", is_flag=True, help="Remove a delay of up to 1 s before measuring.")
@options.channels
@options.output_format
def score_signals(estimate: Path, reference: Path, output_format: str, **params: Any) -> None:
    """Measure SI-SDR, SDR, STOI and ESTOI against a clean reference.

    ESTIMATE and REFERENCE are two audio files or two manifests, such as those of `enhance` and of
    `simulate --references`. The first channel of an estimate is compared with the reference's most
    similar channel. The ratios are in dB, and higher values are better.
    """
    signals, failed = pair_signals(estimate, reference), False
    print_diagnostics(*signals.notes)
    path_width = compute_path_column_width(take for take, _ in signals.pairs)
    printer = RowPrinter(_COLUMNS, output_format, path=path_width)
    for score in track_progress(score_pairs(signals, **params), "Scoring", len(signals.pairs)):
        print_diagnostics(*score.notes)
        printer.print_row({"path": score.estimate.name} | (vars(score.quality) if score.quality else {}))
        failed |= score.quality is None
    sys.exit(int(failed))
