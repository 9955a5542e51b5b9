"""The `recognize` command."""

import sys
from pathlib import Path
from typing import Any

import click

from array_asr.cli import options
from array_asr.cli.corpus_input import load_corpus
from array_asr.cli.output import RowPrinter, compute_path_column_width, print_diagnostics, track_progress
lazy from array_asr.corpus.word_lists import read_word_list
lazy from array_asr.parallel import cluster
lazy from array_asr.pipeline.estimator import ArrayRecognizer
lazy from array_asr.pipeline.result import Result

RESULT_COLUMNS = ("path", "status", "word", "best", "confidence", "start", "end", "reason")


def build_result_row(path: str, result: Result) -> dict[str, object]:
    """Convert a recognition result to an output row.

    Parameters
    ----------
    path : str
        The name of the recording or stream.
    result : Result

    Returns
    -------
    dict
        A value for each of `RESULT_COLUMNS`.
    """
    row: dict[str, object] = {column: getattr(result, column) for column in RESULT_COLUMNS[1:]}
    return row | {"path": path, "word": result.word or "", "best": result.best or ""}


@click.command("recognize")
@click.argument("model", type=options.PATH_TYPE)
@options.inputs
@options.decoder
@options.combiner
@options.words
@options.threshold
@options.any_speaker
@click.option(
    "--candidates",
    "candidate_count",
    type=click.IntRange(1, 10),
    metavar="N",
    help="Add a column of the N best words.",
)
@options.speakers
@options.channels
@options.array
@options.output_format
@options.jobs
@options.scheduler
def recognize_recordings(
    model: Path,
    inputs: tuple[Path, ...],
    words: str | None,
    candidate_count: int | None,
    speakers: tuple[str, ...] | None,
    output_format: str,
    scheduler: str | None,
    **params: Any,
) -> None:
    """Recognise the word in each recording.

    An INPUT is an audio file, a manifest or a data directory. Unspecified options default to
    the values stored in MODEL.
    """
    overrides = options.drop_unset_options(words=words and read_word_list(words), **params)
    if params["combiner"] not in (None, "delay-and-sum"):
        overrides["direction"] = None
    estimator = ArrayRecognizer.load(model).set_params(**overrides)
    corpus = load_corpus(*inputs, speakers=speakers)
    columns, failed = list(RESULT_COLUMNS), False
    if candidate_count:
        columns.insert(columns.index("reason"), "candidates")
    path_width, word_width = compute_path_column_width(corpus), max(map(len, estimator.words_))
    printer = RowPrinter(columns, output_format, path=path_width, status=9, word=word_width, best=word_width)
    with cluster(scheduler):
        results = zip(corpus, estimator.recognize_all(corpus), strict=True)
        for take, result in track_progress(results, "Recognising", len(corpus)):
            candidates = "; ".join(
                f"{word} {probability:.3f}" for word, probability in result.candidates[:candidate_count]
            )
            print_diagnostics(*result.notes)
            printer.print_row(build_result_row(take.name, result) | {"candidates": candidates})
            failed |= result.status == "error"
    sys.exit(int(failed))
