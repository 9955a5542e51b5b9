"""The `demo` command."""

from pathlib import Path
from typing import Any

import click

from array_asr.cli import options
from array_asr.cli.output import print_diagnostics
lazy from array_asr.cli.experiment_output import report_experiment
lazy from array_asr.evaluation.demo import make_demo_experiment
lazy from array_asr.evaluation.warm_up import warm_up_workers
lazy from array_asr.report.demo_files import write_array_example


@click.command("demo")
@click.option(
    "-o",
    "--output",
    "output_directory",
    default="array-asr-demo",
    show_default=True,
    type=options.PATH_TYPE,
    metavar="DIR",
    help="Output directory.",
)
@options.output_format
@options.seed
@options.jobs
def run_demo(seed: int, output_directory: Path, **params: Any) -> None:
    """Simulate a room, compare the combiners and write a report.

    The input is synthetic speech, rendered at seven microphones. DIR also receives an array recording, its
    enhanced version and a plot of its sources' directions.
    """
    print_diagnostics(
        "Simulating a room, then training and testing. The first run is slower because it compiles code."
    )
    with warm_up_workers(params["n_jobs"]):
        experiment = make_demo_experiment(seed)
        try:
            report_experiment(experiment, output_directory, include_audio=True, is_demo=True, **params)
        except SystemExit:  # raised only after the report is written, so the directory belongs to the demo
            print_diagnostics(*write_array_example(output_directory))
            raise
