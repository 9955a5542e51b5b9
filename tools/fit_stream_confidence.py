"""Fit the weights by which `listen` adjusts a confidence, and overwrite array_asr/live/stream_weights.json.

Run it after fit_confidence.py, and after a change to the streaming front end. It renders its own streams from
DATA, which docs/benchmark-data.md describes, and also uses speakers/<speaker>/<digit>_<take>.flac. The first
four talkers, the first four digit speakers and half of the sentences and sounds are reserved for reporting.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import joblib
import numpy as np
from calibration.report import format_percentage, print_table
from calibration.stream_trials import Observation, Session, observe_session
from fit_confidence import REPORTING_TALKER_COUNT
from scipy.optimize import minimize
from scipy.special import expit

from array_asr import ArrayRecognizer
from array_asr.live.rejection import WEIGHTS_PATH, apply_stream_confidence

# Each has the fields of a `Session` after the talker.
COMMAND_SETUPS = (
    ("bystander", 7, "ensemble"),
    ("far", 7, "ensemble"),
    ("impaired", 7, "ensemble"),
    ("tv", 4, "ensemble"),
    ("tv-near", 7, "ensemble"),
    ("desk", 1, "ensemble"),
    ("sequence", 7, "ensemble"),
    ("bystander", 4, "ensemble"),
    ("impaired", 7, "word-hmm"),
    ("far", 2, "ensemble"),
    ("desk", 7, "ensemble", True),
    ("impaired", 1, "ensemble"),
)
DIGIT_SETUPS = (
    ("desk", 7, "ensemble"),
    ("desk", 1, "ensemble"),
    ("far", 7, "word-hmm"),
    ("desk", 4, "ensemble", True),
)
# A home has far more conversation than these streams.
KIND_WEIGHTS = {"sentence": 3.0}
POSITION_FEATURES = ("command_position", "other_position", "bystander_position")
_L2_PENALTY = 0.1


def plan_sessions(data_directory: Path, session_count: int) -> list[Session]:
    """Assign the fitting talkers to the setups in turn. A quarter of the sessions are digit sessions."""
    talkers = sorted({path.stem.partition("_")[0] for path in data_directory.glob("commands/*/*.flac")})
    speakers = sorted(path.name for path in data_directory.glob("speakers/*/"))
    if min(len(talkers), len(speakers)) <= REPORTING_TALKER_COUNT:
        raise ValueError(
            f"{data_directory}: commands and speakers must each have over {REPORTING_TALKER_COUNT} talkers"
        )
    command_plan, digit_plan = (
        zip(cycle(names[REPORTING_TALKER_COUNT:]), cycle(setups))
        for names, setups in ((talkers, COMMAND_SETUPS), (speakers, DIGIT_SETUPS))
    )
    pairs = (next(digit_plan if index % 4 == 3 else command_plan) for index in range(session_count))
    return [Session(talker, *setup) for talker, setup in pairs]


def fit_weights(observations: Sequence[Observation]) -> dict[str, float]:
    """Maximise the likelihood of the correct results, with a penalty towards an unchanged confidence."""
    # There is no bias term, so that a clear word without context keeps about the recognizer's confidence.
    names = list(observations[0].item.evidence.features)
    inputs = np.array([list(one.item.evidence.features.values()) for one in observations])
    targets = np.array([one.is_correct for one in observations])
    priors = np.array([KIND_WEIGHTS.get(one.kind, 1.0) for one in observations])
    # The rendered talkers never move, so each observation is repeated as if it came from a new position.
    inputs = np.vstack([inputs, inputs * ~np.isin(names, POSITION_FEATURES)])
    shares = np.tile([min(one.item.evidence.word_share, 1 - 1e-6) for one in observations], 2)
    targets, priors = np.tile(targets, 2), np.tile(priors, 2) / 2
    identity = np.array([name == "log_odds" for name in names], float)

    def compute_loss(weights: np.ndarray) -> float:
        confidences, deviation = shares * expit(inputs @ weights), weights - identity
        likelihoods = np.where(targets, confidences, 1 - confidences)
        return float(_L2_PENALTY * deviation @ deviation - priors @ np.log(likelihoods + 1e-300))

    solution = minimize(compute_loss, identity).x
    return dict(zip(names, solution.round(2).tolist(), strict=True))


def cross_validate(sessions: dict[Session, list[Observation]]) -> list[tuple[Session, Observation, float]]:
    """Return each observation's confidence under weights fitted without its talker; 0 if it gives no row."""
    outcomes, threshold = [], ArrayRecognizer("ensemble").config.threshold
    for session, observations in sessions.items():
        weights = fit_weights(
            [one for key in sessions if key.talker != session.talker for one in sessions[key]]
        )
        for one in observations:
            result = apply_stream_confidence(one.item.result, one.item.evidence, threshold, weights)
            outcomes.append((session, one, result.confidence if result else 0.0))
    return outcomes


def print_report(outcomes: Sequence[tuple[Session, Observation, float]]) -> None:
    """Print the acceptance of each kind of result, and the accuracy in ranges of confidence."""
    threshold, by_kind, by_range = (
        ArrayRecognizer("ensemble").config.threshold,
        defaultdict(list),
        defaultdict(list),
    )
    for session, one, confidence in outcomes:
        kind = f"correct, {session.scene}" if one.is_correct else f"incorrect, {one.kind}"
        by_kind[kind].append((one.item.result.confidence >= threshold, confidence >= threshold))
        by_range[min(int(5 * confidence), 4) / 5].append(one.is_correct)
    print_table(
        ["Result", "Count", "Accepted by the recognizer", "Accepted by listen"],
        [
            [kind, str(len(rows)), *map(format_percentage, zip(*rows, strict=True))]
            for kind, rows in sorted(by_kind.items())
        ],
    )
    print_table(
        ["Confidence from", "Count", "Correct"],
        [[str(lower), str(len(rows)), format_percentage(rows)] for lower, rows in sorted(by_range.items())],
    )


def main() -> None:
    """Parse the command line, fit and store the weights, and print the cross-validated results."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument("--sessions", type=int, default=28, help="each takes about 10 s")
    parser.add_argument("--cache", type=Path, help="a directory that keeps the observations between runs")
    arguments = parser.parse_args()
    observe, sessions = joblib.Memory(arguments.cache, verbose=0).cache(observe_session), {}
    try:
        plan = plan_sessions(arguments.data_directory, arguments.sessions)
    except ValueError as error:
        parser.error(str(error))
    for seed, session in enumerate(plan):
        print(session, file=sys.stderr, flush=True)
        sessions.setdefault(session, []).extend(observe(arguments.data_directory, session, seed))
    weights = fit_weights([one for observations in sessions.values() for one in observations])
    WEIGHTS_PATH.write_text(json.dumps(weights, indent=2) + "\n", encoding="utf-8")
    print_report(cross_validate(sessions))


if __name__ == "__main__":
    main()
