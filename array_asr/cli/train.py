"""The `train` command."""

import sys
import warnings
from pathlib import Path
from typing import Any

import click

from array_asr.cli import options
from array_asr.cli.corpus_input import load_corpus
from array_asr.cli.output import print_diagnostics, show_progress_bar
from array_asr.recognizers import RECOGNIZERS
lazy from array_asr.corpus.corpus import Corpus
lazy from array_asr.io.overwrite_protection import check_model_replaceable
lazy from array_asr.pipeline.estimator import ArrayRecognizer


@click.command("train")
@click.argument("data", nargs=-1, required=True, type=options.PATH_TYPE)
@click.option(
    "-o", "--output", required=True, type=options.PATH_TYPE, metavar="MODEL", help="Output model file."
)
@click.option(
    "--recognizer",
    callback=options.reject_plugin,
    metavar="NAME",
    help=f"One of {', '.join(RECOGNIZERS)}.  [default: ensemble; word-hmm with --decoder, --plain, "
    "--features, --states or --mixtures, or if the encoder is unavailable]",
)
@options.encoder
@options.decoder
@options.combiner
@options.plain
@click.option(
    "--features", metavar="KIND", help="mfcc or plp, with optional settings: mfcc:bands=40:high=4000."
)
@click.option("--states", type=int, metavar="N", help="HMM states per word.")
@click.option("--mixtures", type=int, metavar="N", help="Gaussians per state.")
@click.option("--frames", type=int, metavar="N", help="Input length of word-svm.")
@options.lexicon
@click.option(
    "--background",
    multiple=True,
    type=options.PATH_TYPE,
    metavar="AUDIO",
    help="Audio without commands, which the model is trained to reject.",
)
@options.speakers
@options.channels
@options.array
@options.direction
@options.seed
@options.jobs
def train_model(
    data: tuple[Path, ...],
    output: Path,
    background: tuple[Path, ...],
    speakers: tuple[str, ...] | None,
    **params: Any,
) -> None:
    """Train a model on labelled recordings.

    DATA is manifests, directories with one subdirectory per word, or Kaldi, Lhotse or UA-Speech data. Add
    the directory of `listen --save` to learn from its accepted and reviewed takes.
    """
    estimator = ArrayRecognizer(**params)
    _ = estimator.config  # raises ChoiceError for an invalid option before any data is read
    check_model_replaceable(output)  # `save` checks too, but only after training
    corpus = load_corpus(*data, speakers=speakers)
    if len(corpus.speakers) > 1:
        print_diagnostics(
            f"pooling {len(corpus.speakers)} speakers in one model, which accepts any voice; "
            "--speakers selects a subset"
        )
    background_recordings = [take.load() for take in Corpus.load(*background)]
    with (
        show_progress_bar("Training") as progress,
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        skipped = estimator.fit(corpus, background=background_recordings, progress=progress).model_.skipped
    estimator.save(output)
    components = filter(None, (estimator.recognizer_name, estimator.decoder_name, estimator.combiner_name))
    print_diagnostics(
        *(f"skipped: {cause}" for cause in skipped),
        *estimator.notes_,
        f"{output}: {len(estimator.words_)} words from {sum(estimator.model_.take_counts.values())} takes "
        f"({', '.join(components)})",
    )
    sys.exit(1 if skipped else 0)
