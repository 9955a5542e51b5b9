"""Fit the speaker verifier's parameters, or report how often it rejects the enrolled speaker and others.

`fit` overwrites speaker_weights.json and speaker_discriminant.npz in array_asr/pipeline, and prints
leave-talkers-out error rates. Run it after a change to the front end. `report` uses talkers that `fit` does
not. Both render their own takes from commands/ and speakers/ in DATA, which docs/benchmark-data.md describes.
"""

import argparse
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from calibration.report import format_percentage, print_table
from calibration.speaker_regression import (
    Observation,
    cross_validate_log_odds,
    estimate_statistics,
    fit_discriminant,
    fit_regressions,
    observe_trials,
    sample_residuals,
)
from calibration.speaker_trials import RenderedTake, Talker, load_takes, split_talkers

from array_asr import ArrayRecognizer
from array_asr.core.errors import ChoiceError, InputError
from array_asr.encoders.checkpoint import load_encoder
from array_asr.frontend.features import FeatureSettings
from array_asr.pipeline.speaker_embedding import DISCRIMINANT_PATH, SpeakerEmbedder, compute_encoder_checksum
from array_asr.pipeline.speaker_model import PARAMETERS_PATH
from array_asr.pipeline.voice_tracks import VoiceTrack

# For each corpus, enrolment scene and take count, the test scenes.
REPORT_ROWS = {
    ("commands", "desk", 2): ("desk", "moved", "narrowband", "drift"),
    ("commands", "far", 2): ("far",),
    ("commands", "impaired", 2): ("impaired",),
    ("commands", "drift", 2): ("drift",),
    ("speakers", "close", 2): ("close",),
    ("speakers", "close", 1): ("close",),
}
REPORT_COLUMNS = (
    "Corpus", "Enrolment", "Takes", "Test", "Speaker accepted, any voice", "Speaker accepted",
    "Others accepted, any voice", "Others accepted",
)  # fmt: skip
VALIDATION_COLUMNS = (
    "Corpus", "Enrolment", "Model", "Test", "Speaker rejected, first stage", "Speaker rejected",
    "Others passed, first stage", "Others passed",
)  # fmt: skip

type Takes = Mapping[Talker, Sequence[RenderedTake]]


def fit_parameters(takes: Takes) -> list[Observation]:
    """Store the fitted parameters in the package, and return the regressions' trials."""
    rng, encoder = np.random.default_rng(0), load_encoder()
    embedder = SpeakerEmbedder(encoder, FeatureSettings().high, None)
    tracks = {
        talker: [
            (take, embedder.add_embeddings(VoiceTrack.from_stream(stream), stream))
            for take in talker_takes
            for stream in take.utterance.streams[:1]
        ]
        for talker, talker_takes in takes.items()
    }
    samples = list(sample_residuals(tracks, rng))
    observations = list(observe_trials(tracks, samples, rng))
    parameters = estimate_statistics(tracks)
    np.savez(
        DISCRIMINANT_PATH,
        discriminant=fit_discriminant(tracks, samples).astype(np.float16),
        encoder_checksum=compute_encoder_checksum(encoder),
    )
    content = {
        "regressions": fit_regressions(observations),
        "mean_variances": parameters.mean_variances.round(3).tolist(),
        "residual_covariance": parameters.residual_covariance.round(3).tolist(),
    }
    PARAMETERS_PATH.write_text(json.dumps(content) + "\n", encoding="utf-8")
    return observations


def measure_validation_errors(observations: Sequence[Observation]) -> Iterator[list[object]]:
    """Yield each condition's cross-validated error rates. They are those of the verifier alone."""
    is_passed = cross_validate_log_odds(observations) >= 0
    is_target = np.array([one.is_target for one in observations])
    conditions = [(one.talker.corpus, one.enrolment_scene, one.kind, one.test_scene) for one in observations]
    for (corpus, enrolment_scene, take_count), test_scenes in REPORT_ROWS.items():
        kind = "adapted" if take_count > 1 else "generic"
        for scene in test_scenes:
            is_selected = np.array([one == (corpus, enrolment_scene, kind, scene) for one in conditions])
            errors = *~is_passed[is_selected & is_target].T, *is_passed[is_selected & ~is_target].T
            yield [corpus, enrolment_scene, kind, scene, *(format_percentage(one.tolist()) for one in errors)]


def measure_acceptance(takes: Takes, recognizer: str) -> Iterator[list[object]]:
    """Yield the report's rows. Each model is tested on its talker, and on as many takes of the others."""
    rng = np.random.default_rng(0)
    for (corpus, enrolment_scene, take_count), test_scenes in REPORT_ROWS.items():
        talkers = [talker for talker in takes if talker.corpus == corpus]
        outcomes: dict[str, list[list[bool]]] = {scene: [[], [], [], []] for scene in test_scenes}
        for talker in talkers:
            enrolment = [
                (take.word, take.utterance)
                for take in takes[talker]
                if (take.split, take.scene) == ("train", enrolment_scene) and take.take_index < take_count
            ]
            estimator = ArrayRecognizer(recognizer).fit_prepared(enrolment, speakers=[talker.name])
            for other in talkers:
                is_target = other == talker
                for take in takes[other]:
                    is_tested = take.split == "test" and take.scene in test_scenes
                    if is_tested and (is_target or rng.random() < 1 / (len(talkers) - 1)):
                        for index, is_accepted in enumerate(check_acceptance(estimator, take, is_target)):
                            outcomes[take.scene][index + 2 * (not is_target)].append(is_accepted)
        for scene, columns in outcomes.items() if talkers else ():
            yield [corpus, enrolment_scene, take_count, scene, *map(format_percentage, columns)]


def check_acceptance(estimator: ArrayRecognizer, take: RenderedTake, is_target: bool) -> list[bool]:
    """Return whether a take is accepted with and without `any_speaker`. A target's word must be right."""
    results = [
        estimator.set_params(any_speaker=any_speaker).recognize_prepared(take.utterance)
        for any_speaker in (True, False)
    ]
    return [result.word == take.word if is_target else result.word is not None for result in results]


def main() -> None:
    """Run the mode that the command line selects."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=("fit", "report"))
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument("--cache", type=Path, metavar="DIRECTORY", help="keeps the takes between runs")
    parser.add_argument("--recognizer", default="ensemble", help="of `report` (default: ensemble)")
    arguments = parser.parse_args()
    try:
        fitting_talkers, reporting_talkers = split_talkers(arguments.data_directory)
        talkers = fitting_talkers if arguments.mode == "fit" else reporting_talkers
        with nullcontext(arguments.cache) if arguments.cache else TemporaryDirectory() as cache:
            takes = {talker: load_takes(arguments.data_directory, Path(cache), talker) for talker in talkers}
        if arguments.mode == "fit":
            print_table(VALIDATION_COLUMNS, measure_validation_errors(fit_parameters(takes)))
        else:
            print_table(REPORT_COLUMNS, measure_acceptance(takes, arguments.recognizer))
    except (ValueError, OSError, ChoiceError, InputError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
