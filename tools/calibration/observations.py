"""Training of each session's model, and measurement of its trials."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import joblib
import numpy as np
from scenes.signals import SAMPLE_RATE
from scipy.special import softmax

from array_asr import ArrayRecognizer, Recording
from array_asr.frontend.stream import Stream
from array_asr.recognizers.ensemble import Ensemble
from array_asr.recognizers.rejection_model import Features, RejectionModel, Verdict
from calibration.trials import Session, Trial, render_session


class Observation(NamedTuple):
    """One recognizer's best word for one trial."""

    session: Session
    kind: str
    is_correct: bool
    share: float
    """The word's share of the softmax over the vocabulary."""
    features: Features


def load_trials(data_directory: Path, cache_directory: Path, session: Session) -> list[Trial]:
    """Return a session's audio, which is rendered unless `cache_directory` has it."""
    path = _get_cache_path(cache_directory, session)
    if not path.exists():
        joblib.dump(render_session(data_directory, session), path)
    return joblib.load(path)


def load_observations(
    cache_directory: Path, session: Session, *, reuse: bool
) -> list[tuple[str, Observation]]:
    """Return the result of `observe_trials`, which is recomputed unless it is cached and `reuse` is true."""
    path = _get_cache_path(cache_directory / "observations", session)
    if not (reuse and path.exists()):
        trials = load_trials(cache_directory / "data", cache_directory / "audio", session)
        joblib.dump(list(observe_trials(session, *prepare_session(trials))), path)
    return joblib.load(path)


def _get_cache_path(cache_directory: Path, session: Session) -> Path:
    """Create `cache_directory`, and return the path of a session's file in it."""
    cache_directory.mkdir(parents=True, exist_ok=True)
    return cache_directory / f"{'_'.join(map(str, session))}.pkl"


def prepare_session(trials: Sequence[Trial]) -> tuple[Ensemble, list[tuple[str, str, Stream]]]:
    """Train on the enrolment. Also return the kind, label and first stream of each trial with speech."""
    estimator, takes, streams = ArrayRecognizer("ensemble"), [], []
    for kind, label, samples in trials:
        utterance = estimator.prepare_utterance(Recording(samples / 32768, SAMPLE_RATE))
        if kind == "enrolment":
            takes.append((label, utterance))
        elif utterance.streams:
            streams.append((kind, label, utterance.streams[0]))
    return estimator.fit_prepared(takes).model_.recognizer, streams


def observe_trials(
    session: Session, ensemble: Ensemble, streams: Sequence[tuple[str, str, Stream]]
) -> Iterator[tuple[str, Observation]]:
    """Yield the name and the observation of `ensemble` and of its two parts, for each trial."""
    for kind, label, stream in streams:
        # The stored weights may name features that have been removed since they were fitted.
        with patch.object(RejectionModel, "classify_features", return_value=Verdict(0.0, "low-confidence")):
            evidence = ensemble.collect_evidence(stream, np.inf)
        match, templates = evidence.template_match, ensemble.template_dtw
        for name, recognizer, own_evidence, values in (
            ("word-hmm", ensemble.hmm, evidence.hmm_evidence, evidence.hmm_scores.values),
            ("encoder", templates, match, templates.compute_word_scores(match)),
            ("ensemble", ensemble, evidence, ensemble.fuse_evidence(evidence)),
        ):
            best = int(values.argmax())
            features = recognizer.compute_rejection_features(own_evidence, best)
            is_correct = ensemble.words[best] == label
            yield name, Observation(session, kind, is_correct, float(softmax(values)[best]), features)
