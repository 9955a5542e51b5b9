"""The `simulate` command."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from array_asr.cli import options
from array_asr.cli.corpus_input import load_corpus
from array_asr.cli.output import print_diagnostics, show_progress_bar
from array_asr.core.errors import ChoiceError, InputError
from array_asr.io.specs import list_spec_names
lazy from array_asr.corpus.manifest import MANIFEST_FILENAME
lazy from array_asr.parallel import cluster
lazy from array_asr.simulation.batch import simulate_corpus
lazy from array_asr.simulation.scene import Scene
lazy from array_asr.simulation.simulator import Simulator


@click.command("simulate")
@click.argument("data", type=options.PATH_TYPE)
@options.output_directory
@click.option(
    "--scene",
    "scene_name",
    default="desk",
    metavar="NAME|FILE",
    help=f"A file, or one of {', '.join(list_spec_names('scenes'))}.  [default: desk]",
)
@click.option(
    "--impairment",
    metavar="NAME|FILE",
    help=f"Simulated impairment: a file, or one of {', '.join(list_spec_names('impairments'))}.",
)
@options.array
@click.option("--snr", type=float, metavar="DB", help="Override the scene's signal-to-noise ratio.")
@click.option("--rt60", type=float, metavar="SECONDS", help="Override the scene's reverberation time.")
@click.option(
    "--references", is_flag=True, help="Also write the clean signals: the direct sound and the first 50 ms."
)
@click.option("--stream", is_flag=True, help="Write one continuous recording for each speaker, for `listen`.")
@options.speakers
@options.channels
@options.seed
@options.jobs
@options.scheduler
def simulate_recordings(
    data: Path,
    output_directory: Path,
    scene_name: str,
    impairment: str | None,
    array: str | None,
    snr: float | None,
    rt60: float | None,
    speakers: tuple[str, ...] | None,
    seed: int,
    scheduler: str | None,
    **params: Any,
) -> None:
    """Render a mono corpus in a simulated room.

    The output is the array's recordings and a manifest with the true endpoints. For an impairment without
    a room, use --scene dry.
    """
    scene = Scene.load(scene_name)
    try:
        scene = replace(scene, **options.drop_unset_options(array=array, snr=snr, rt60=rt60))
    except InputError as error:
        raise ChoiceError(str(error)) from error
    corpus = load_corpus(data, speakers=speakers)
    simulator = Simulator(scene, impairment, seed=seed)
    with cluster(scheduler), show_progress_bar("Simulating") as progress:
        result = simulate_corpus(corpus, output_directory, simulator, progress=progress, **params)
    print_diagnostics(*result.corpus.notes, *result.failures)
    if result.corpus:
        print_diagnostics(
            f"Wrote {len(result.corpus)} of {len(corpus)} takes to {output_directory / MANIFEST_FILENAME}: "
            f"{simulator}."
        )
    sys.exit(1 if result.failures else 0)
