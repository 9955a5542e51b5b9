"""Estimation of `SpeakerParameters` and of the embeddings' discriminant from rendered takes."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from sklearn.linear_model import LogisticRegression

from array_asr.pipeline.speaker_embedding import apply_discriminant
from array_asr.pipeline.speaker_model import SpeakerModel, SpeakerParameters, evaluate_regression
from array_asr.pipeline.speaker_verification import DECISIVE_LOG_ODDS
from array_asr.pipeline.voice_tracks import AlignedTracks, VoiceTrack
from array_asr.recognizers.rejection_model import Features
from calibration.speaker_trials import ENROLMENT_SCENES, RenderedTake, Talker, is_matched_scene

type Tracks = Mapping[Talker, Sequence[tuple[RenderedTake, VoiceTrack]]]
"""The embeddings are the output of the convolutions, before the discriminant."""
type Regressions = dict[str, dict[str, list[float]]]

_FOLD_COUNT = 5
# The (word count, take count) of the models that each enrolment yields.
_MODEL_SIZES = ((14, 2), (14, 1), (6, 2), (3, 2), (3, 1))
_MISMATCHED_TRIAL_FRACTION = 0.3
_DAILY_PITCH_DEVIATION = 0.06
"""Each talker was recorded on one day, so the test takes' log pitch gets a random offset."""
# The cost of rejecting the enrolled speaker, relative to that of accepting another. It sets the operating
# point, and is highest in noise and for the unsteady speech that the package is for.
_REJECTION_COST = 15.0
_SCENE_COST_FACTORS = {"drift": 6.0, "impaired": 4.0, "far": 4.0, "narrowband": 2.0}
_REGULARIZATION = 0.003
_RANGE_PERCENTILES = (8, 99.9)
"""The lower limit stops a very small distance from offsetting a large one."""
_DISCRIMINANT_DIMENSION_COUNT = 48
_SHRINKAGE = 0.15
_RESIDUAL_COUNT_PER_PAIR = 6


class Observation(NamedTuple):
    """One take, compared with one model."""

    talker: Talker
    """The enrolled one."""
    fold: int
    kind: str
    """See `SpeakerModel.kind`."""
    enrolment_scene: str
    test_scene: str
    is_target: bool
    features: Features


class FrameResiduals(NamedTuple):
    """Differences between the embeddings of two aligned takes."""

    talkers: set[Talker]
    """One for a target trial, otherwise two."""
    residuals: np.ndarray
    """(frames, channels)"""


def estimate_statistics(tracks: Tracks) -> SpeakerParameters:
    """Estimate the within-speaker statistics of the cepstra. The result has no regressions."""
    enrolment_pairs, test_pairs = [], []
    for talker, _, enrolment in _iter_enrolments(tracks):
        enrolment_pairs += [AlignedTracks.from_tracks(*pair) for pair in enrolment.values() if len(pair) == 2]
        test_pairs += [
            AlignedTracks.from_tracks(track, enrolment[take.word][0])
            for take, track in tracks[talker][::5]
            if take.split == "test" and take.word in enrolment and take.scene != "narrowband"
        ]
    return SpeakerParameters(
        np.mean([pair.compute_residual_covariance() for pair in enrolment_pairs], axis=0, dtype=float),
        np.var([pair.mean_difference for pair in test_pairs], axis=0, dtype=float),
        {},
    )


def sample_residuals(tracks: Tracks, rng: np.random.Generator) -> Iterator[FrameResiduals]:
    """Align the takes of each trial, and sample frames in proportion to their weights."""
    for talker, scene, enrolment in _iter_enrolments(tracks):
        for other, take, track in _draw_trials(tracks, talker, scene, enrolment, rng):
            reference = enrolment[take.word][rng.integers(len(enrolment[take.word]))]
            pair = AlignedTracks.from_tracks(track, reference)
            steps = rng.choice(len(pair.weights), _RESIDUAL_COUNT_PER_PAIR, p=pair.weights)
            residuals = track.embeddings[pair.rows[steps]] - reference.embeddings[pair.columns[steps]]
            yield FrameResiduals({talker, other}, residuals)


def fit_discriminant(tracks: Tracks, samples: Sequence[FrameResiduals]) -> np.ndarray:
    """Return the directions in which two talkers differ most, relative to two takes of one talker.

    The samples of talkers that are not in `tracks` are ignored.
    """
    frames = np.vstack([track.embeddings for takes in tracks.values() for _, track in takes[::10]])
    deviations = frames.std(axis=0, dtype=float)
    scale = 1 / (deviations + 0.1 * deviations.mean())
    included = [one for one in samples if one.talkers <= tracks.keys()]
    groups = (np.vstack([one.residuals for one in included if len(one.talkers) == count]) for count in (1, 2))
    within, between = (group.T @ group / len(group) * np.outer(scale, scale) for group in groups)
    regularized = within + _SHRINKAGE * within.diagonal().mean() * np.eye(len(within))
    matrix = scale[:, None] * eigh(between - within, regularized)[1][:, -_DISCRIMINANT_DIMENSION_COUNT:]
    return np.vstack([matrix, -frames.mean(axis=0, dtype=float) @ matrix]).astype(np.float32)


def observe_trials(
    tracks: Tracks, samples: Sequence[FrameResiduals], rng: np.random.Generator
) -> Iterator[Observation]:
    """Compare each model with test takes. The statistics and the discriminant exclude the model's fold."""
    for fold in range(_FOLD_COUNT):
        held_out = list(tracks)[fold::_FOLD_COUNT]
        training = {talker: takes for talker, takes in tracks.items() if talker not in held_out}
        statistics, discriminant = estimate_statistics(training), fit_discriminant(training, samples)
        projected = {
            talker: [
                (take, track._replace(embeddings=apply_discriminant(track.embeddings, discriminant)))
                for take, track in takes
            ]
            for talker, takes in tracks.items()
        }
        for talker, scene, enrolment in _iter_enrolments({talker: projected[talker] for talker in held_out}):
            for word_count, take_count in _MODEL_SIZES:
                words = rng.permutation(list(enrolment))[:word_count].tolist()
                model = SpeakerModel({word: enrolment[word][:take_count] for word in words}, statistics)
                for other, take, track in _draw_trials(projected, talker, scene, words, rng):
                    query = track._replace(log_pitch=track.log_pitch + rng.normal(0, _DAILY_PITCH_DEVIATION))
                    features = model.compute_features(query, take.word)
                    yield Observation(talker, fold, model.kind, scene, take.scene, other == talker, features)


def fit_regressions(observations: Sequence[Observation]) -> Regressions:
    """Fit both stages for each kind of model."""
    regressions = {}
    for kind in ("adapted", "generic"):
        selected = [one for one in observations if one.kind == kind]
        names = list(selected[0].features)
        regressions[kind] = _fit_regression(selected, [name for name in names if "embedding" not in name])
        regressions[f"{kind}_embedding"] = _fit_regression(selected, names)
    return regressions


def cross_validate_log_odds(observations: Sequence[Observation]) -> np.ndarray:
    """Return (observations, 2) log odds after each stage, from regressions that exclude the model's fold."""
    regressions = [
        fit_regressions([one for one in observations if one.fold != fold]) for fold in range(_FOLD_COUNT)
    ]
    first, second = (
        np.array(
            [
                evaluate_regression(regressions[one.fold][one.kind + suffix], one.features)
                for one in observations
            ]
        )
        for suffix in ("", "_embedding")
    )
    return np.column_stack([first, np.where(first >= DECISIVE_LOG_ODDS, first, second)])


def _fit_regression(observations: Sequence[Observation], names: Sequence[str]) -> dict[str, list[float]]:
    """Return the weight and range of each feature, by cost-weighted logistic regression."""
    values = np.array([[one.features[name] for name in names] for one in observations], float)
    lows, highs = np.percentile(values, _RANGE_PERCENTILES, axis=0)
    values = values.clip(lows, highs)
    mean, scale = values.mean(axis=0), values.std(axis=0) + 1e-9
    regression = LogisticRegression(alpha=_REGULARIZATION * len(values), max_iter=1000).fit(
        (values - mean) / scale,
        [one.is_target for one in observations],
        sample_weight=list(map(_compute_error_cost, observations)),
    )
    weights = regression.coef_[0] / scale
    rows = [*zip(weights, lows, highs, strict=True), (regression.intercept_[0] - weights @ mean, 1, 1)]
    return dict(zip([*names, "bias"], np.round(rows, 3).tolist(), strict=True))


def _compute_error_cost(observation: Observation) -> float:
    """Return the cost of deciding a trial wrongly."""
    factor = _SCENE_COST_FACTORS.get(observation.test_scene, 1.0)
    return _REJECTION_COST * factor if observation.is_target else 1.0


def _draw_trials(
    tracks: Tracks, talker: Talker, scene: str, words: Collection[str], rng: np.random.Generator
) -> Iterator[tuple[Talker, RenderedTake, VoiceTrack]]:
    """Yield test takes for an enrolment in `scene`: the talker's own, and equally many of other talkers."""
    talkers = [other for other in tracks if other.corpus == talker.corpus]
    for other in talkers:
        fraction = 1 if other == talker else 1 / (len(talkers) - 1)
        for take, track in tracks[other]:
            if take.split == "test" and take.word in words:
                scene_fraction = 1 if is_matched_scene(scene, take.scene) else _MISMATCHED_TRIAL_FRACTION
                if rng.random() < fraction * scene_fraction:
                    yield other, take, track


def _iter_enrolments(tracks: Tracks) -> Iterator[tuple[Talker, str, dict[str, list[VoiceTrack]]]]:
    """Yield each talker's enrolment takes in each scene, by word."""
    for talker, takes in tracks.items():
        for scene in ENROLMENT_SCENES[talker.corpus]:
            enrolment: dict[str, list[VoiceTrack]] = {}
            for take, track in takes:
                if (take.split, take.scene) == ("train", scene):
                    enrolment.setdefault(take.word, []).append(track)
            yield talker, scene, enrolment
