"""The `compare` command."""

from pathlib import Path
from typing import Any

import click

from array_asr.cli import options
from array_asr.combiners import COMBINERS
from array_asr.core.errors import ChoiceError
from array_asr.io.specs import list_spec_names
from array_asr.recognizers import RECOGNIZERS
lazy from array_asr.audio.geometry import MicrophoneArray
lazy from array_asr.cli.experiment_output import report_experiment, report_protocol
lazy from array_asr.corpus.corpus import Corpus
lazy from array_asr.corpus.word_lists import read_word_list
lazy from array_asr.evaluation.conditions import make_conditions, parse_sweeps
lazy from array_asr.evaluation.corpus_splits import split_corpora
lazy from array_asr.evaluation.experiment import Experiment
lazy from array_asr.evaluation.grid import make_grid
lazy from array_asr.evaluation.protocols import plan_protocol
lazy from array_asr.parallel import cluster


def _create_list_option(name: str, help_text: str, metavar: str = "A,B") -> Any:
    """Return the decorator for an option whose value is a comma-separated list."""
    return click.option(name, callback=options.parse_comma_list, metavar=metavar, help=help_text)


def _parse_integers(ctx: click.Context, param: click.Parameter, text: str | None) -> list[int]:
    """Parse comma-separated integers, as a click callback."""
    return [click.INT(item, param, ctx) for item in options.parse_comma_list(ctx, param, text) or ()]


@click.command("compare")
@click.argument("data", type=options.PATH_TYPE)
@options.output_directory
@_create_list_option(
    "--recognizer",
    f"Any of {', '.join(RECOGNIZERS)}, or MODULE:NAME of a classifier class.  [default: word-hmm]",
    "A,B|all",
)
@options.encoder
@_create_list_option("--decoder", "Any of viterbi, vtln, mate-freq, mate-time, mate.", "A,B|all")
@_create_list_option("--combiner", f"Any of {', '.join(COMBINERS)}, or MODULE:NAME of a function.", "A,B|all")
@options.plain
@_create_list_option("--features", "mfcc or plp, with optional settings.")
@click.option("--states", callback=_parse_integers, metavar="N,N", help="HMM states per word.")
@click.option("--mixtures", callback=_parse_integers, metavar="N,N", help="Gaussians per state.")
@click.option("--frames", callback=_parse_integers, metavar="N,N", help="Input length of word-svm.")
@options.lexicon
@options.words
@click.option("--test", type=options.PATH_TYPE, metavar="DATA", help="Train on all of DATA and test on this.")
@click.option("--split", metavar="S", help="folds[:K], speakers[:K], groups:TRAIN:TEST or column.")
@click.option("--protocol", metavar="P", help=f"One of {', '.join(list_spec_names('protocols'))}.")
@click.option("--control", metavar="GROUP", help="Non-pathological group in the protocols of Saz et al.")
@click.option("--pooled", is_flag=True, help="Train one model for all speakers instead of one per speaker.")
@_create_list_option(
    "--scene",
    f"Render mono takes in these scenes: files, or {', '.join(list_spec_names('scenes'))}.",
    "NAME|FILE,...",
)
@click.option(
    "--train-scene",
    metavar="NAME|FILE",
    help="Render the training takes in this scene; dry is clean training.",
)
@_create_list_option(
    "--impairment",
    f"Simulate these impairments: files, or none, {', '.join(list_spec_names('impairments'))}.",
    "NAME|FILE,...",
)
@click.option(
    "--sweep",
    multiple=True,
    metavar="NAME=VALUES",
    help="Vary snr, rt60, distance, array, microphones, seed, states, mixtures or takes, as in snr=0,10,20.",
)
@click.option(
    "--endpoints",
    type=click.Choice(["vad", "reference"]),
    default="vad",
    show_default=True,
    help="Detect each word's endpoints, or take them from the simulator or the manifest.",
)
@click.option("--resample", type=click.Choice(["takes", "speakers"]), help="Sampling unit of the statistics.")
@click.option("--include-audio", is_flag=True, help="Embed example recordings in the report.")
@options.speakers
@options.channels
@options.array
@options.output_format
@options.seed
@options.jobs
@options.scheduler
def compare_systems(
    data: Path,
    output_directory: Path,
    words: str | None,
    test: Path | None,
    split: str | None,
    protocol: str | None,
    control: str | None,
    pooled: bool,
    scene: tuple[str, ...] | None,
    train_scene: str | None,
    impairment: tuple[str, ...] | None,
    sweep: tuple[str, ...],
    endpoints: str,
    resample: str | None,
    include_audio: bool,
    speakers: tuple[str, ...] | None,
    channels: tuple[int, ...] | None,
    array: str | None,
    output_format: str,
    n_jobs: int,
    scheduler: str | None,
    **grid_params: Any,
) -> None:
    """Compare systems on a corpus and write a report.

    By default, the combiners are compared on DATA. Repeat the command to resume an interrupted run.
    """
    if sum(option is not None for option in (test, split, protocol)) > 1:
        raise ChoiceError("specify only one of --test, --split and --protocol")
    if control and not protocol:
        raise ChoiceError("--control requires --protocol; for other groups use --split groups:TRAIN:TEST")
    geometry = MicrophoneArray.load(array) if array else None
    params = {
        "channels": channels,
        "array": geometry,
        "seed": grid_params["seed"],
        "resample": resample,
        "endpoints": endpoints,
    }
    source_paths = params["source_paths"] = [path for path in (data, test) if path]
    conditions = make_conditions(
        scene or (), impairment or (), parse_sweeps(sweep), array=geometry, train_scene=train_scene
    )
    if protocol:
        if words or pooled or sweep or include_audio or len(conditions) > 1:
            raise ChoiceError(
                "--protocol accepts at most one scene, and no --words, --pooled, --sweep or --include-audio"
            )
        corpus = Corpus.load(data).of_speakers(speakers)
        plan = plan_protocol(
            protocol,
            corpus,
            grid_params=grid_params,
            condition=conditions[0],
            control_group=control,
            **params,
        )
        with cluster(scheduler):
            return report_protocol(plan, output_directory, output_format, n_jobs)

    grid = make_grid(**grid_params)
    corpora = [Corpus.load(path) for path in source_paths]
    folds = split_corpora(corpora, split, speakers, pooled=pooled)
    params["skipped_inputs"] = [note for corpus in corpora for note in corpus.notes]
    experiment = Experiment(folds, grid, conditions, read_word_list(words) if words else None, **params)
    with cluster(scheduler):
        return report_experiment(
            experiment, output_directory, output_format, n_jobs, include_audio=include_audio
        )
