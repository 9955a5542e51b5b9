"""Fit the confidence weights of word-hmm, encoder and ensemble, or report their rejection rates.

`fit` renders its own trials from DATA and overwrites array_asr/recognizers/rejection_weights.json. Run it
after a change to the front end or the scoring. `report` prints the rejection tables of docs/accuracy.md from
the output of render_scenes.py. The first four talkers and half of the sounds are reserved for `report`.
docs/benchmark-data.md describes DATA; `fit` also uses speakers/<speaker>/<digit>_<take>.flac if it exists.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from calibration.observations import Observation, load_observations
from calibration.regression import KINDS, cross_validate_confidences, fit_weights
from calibration.report import format_percentage, print_report, print_table
from calibration.sounds import link_fitting_data
from calibration.trials import plan_sessions
from render_scenes import SCENES, select_talkers

from array_asr import ArrayRecognizer
from array_asr.core.errors import ChoiceError, InputError
from array_asr.recognizers.rejection_model import WEIGHTS_PATH

REPORTING_TALKER_COUNT = 4


def collect_observations(
    data_directory: Path, cache_directory: Path, session_count: int, *, reuse: bool
) -> dict[str, list[Observation]]:
    """Run every session on the fitting talkers. Return the observations by recognizer."""
    reporting_talkers = select_talkers(data_directory, [str(REPORTING_TALKER_COUNT)])
    talkers = {path.stem.partition("_")[0] for path in data_directory.glob("commands/*/*.flac")}
    if not (fitting_talkers := sorted(talkers.difference(reporting_talkers))):
        raise ValueError(f"{data_directory}/commands must have more than {REPORTING_TALKER_COUNT} talkers")
    link_fitting_data(data_directory, cache_directory / "data")
    observations = defaultdict(list)
    for session in plan_sessions(data_directory, fitting_talkers, session_count):
        print(session, file=sys.stderr, flush=True)
        for name, observation in load_observations(cache_directory, session, reuse=reuse):
            observations[name].append(observation)
    return observations


def summarize_cross_validation(name: str, observations: Sequence[Observation]) -> list[str]:
    """Return a table row: the percentage accepted of each kind of trial, on held-out talkers."""
    is_accepted = cross_validate_confidences(observations) >= ArrayRecognizer(name).config.threshold
    outcomes = defaultdict(list)
    for observation, outcome in zip(observations, is_accepted, strict=True):
        outcomes[observation.kind].append(outcome)
    return [name, *(format_percentage(outcomes[kind]) for kind in KINDS)]


def write_weights(observations: dict[str, list[Observation]]) -> None:
    """Fit and store each recognizer's weights, and print the cross-validated acceptance rates."""
    weights = {name: fit_weights(rows) for name, rows in observations.items()}
    WEIGHTS_PATH.write_text(json.dumps(weights, indent=1) + "\n", encoding="utf-8")
    print_table(("Accepted", *KINDS), (summarize_cross_validation(*item) for item in observations.items()))


def main() -> None:
    """Run the mode that the command line selects."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    modes = parser.add_subparsers(dest="mode", required=True)
    fit, report = modes.add_parser("fit"), modes.add_parser("report")
    for mode in (fit, report):
        mode.add_argument("data_directory", type=Path, metavar="DATA")
    fit.add_argument("--sessions", type=int, default=30, help="models of commands to train (default: 30)")
    fit.add_argument("--cache", type=Path, metavar="DIRECTORY", help="keeps the rendered audio between runs")
    fit.add_argument(
        "--reuse-observations",
        action="store_true",
        help="take the features from --cache; valid only if nothing but the regression has changed",
    )
    report.add_argument("scene_directory", type=Path, metavar="SCENES")
    report.add_argument("--scenes", nargs="+", choices=SCENES, default=SCENES)
    report.add_argument(
        "--talkers", nargs="+", default=[str(REPORTING_TALKER_COUNT)], help="names, or a count"
    )
    report.add_argument("--recognizer", default="ensemble")
    arguments = parser.parse_args()
    try:
        if arguments.mode == "report":
            talkers = select_talkers(arguments.data_directory, arguments.talkers)
            directories = arguments.data_directory, arguments.scene_directory
            print_report(*directories, arguments.scenes, talkers, arguments.recognizer)
        else:
            with nullcontext(arguments.cache) if arguments.cache else TemporaryDirectory() as cache:
                observations = collect_observations(
                    arguments.data_directory,
                    Path(cache),
                    arguments.sessions,
                    reuse=arguments.reuse_observations,
                )
            write_weights(observations)
    except (ValueError, OSError, ChoiceError, InputError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
