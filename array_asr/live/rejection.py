"""Confidence from a stream's context, which an isolated recording does not have.

A logistic regression adjusts the recognizer's log odds that a sound is a command.
tools/fit_stream_confidence.py writes its weights.
"""

import json
import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from array_asr.beamforming.noise_tracking import SpatialSignature
from array_asr.core.types import Seconds
from array_asr.pipeline.result import Candidate, Result
from array_asr.recognizers.confidence import compute_word_probabilities
from array_asr.recognizers.protocol import RejectionReason
from array_asr.streaming.detected_utterance import DetectedUtterance

WEIGHTS_PATH = Path(__file__).with_name("stream_weights.json")

_MIN_COMMAND_CONFIDENCE = 0.05
_MAX_LOG_ODDS = 12.0
# Relative to the word's longest training take, which is long if the talker stutters.
_MIN_DURATION_RATIO, _MAX_DURATION_RATIO = 0.55, 3.2
_CLEAR_NOVELTY = 3.0
_UNMASKED_NOVELTY = 12.0
_OTHER_SPEECH_TIME_CONSTANT: Seconds = 8.0
_OTHER_SPEECH_SCALE: Seconds = 1.0
_POSITION_HISTORY_LENGTH = 24
_SIMILARITY_RANGE = (0.6, 0.8)
"""Two signatures are from different positions below this range, and from the same position above it."""
_MAX_SIMILARITY_DEFICIT = 0.18  # to the most similar signature, since a high SNR raises all similarities
_OTHER_VOICE_RATE_RANGE = (0.05, 0.25)
_CERTAIN_CONFIDENCE, _ELSEWHERE_COMMAND_COUNT = 0.9, 2


class StreamEvidence(NamedTuple):
    """The context of one result."""

    features: dict[str, float]
    """The inputs of the regression."""
    word_share: float
    """The probability of the best word if the sound is a command. The context does not change it."""
    duration_fault: RejectionReason | None
    """The reason for a rejection at any threshold."""
    is_weak: bool
    """Whether the detection may be a fluctuation of the background."""


@dataclass
class EvidenceCollector:
    """Measures the context of each result in a stream.

    Parameters
    ----------
    word_durations : mapping of str to float
        The duration of each word's longest training take, in seconds.
    pause : float
        The duration of inactivity that ends an utterance, in seconds.
    """

    word_durations: Mapping[str, Seconds]
    pause: Seconds
    _other_speech: Seconds = field(default=0.0, init=False)
    """The duration of the recent sounds that were no commands, with exponential decay, at `_time`."""
    _time: Seconds = field(default=0.0, init=False)
    _positions: deque[tuple[SpatialSignature, Result]] = field(
        default_factory=lambda: deque(maxlen=_POSITION_HISTORY_LENGTH), init=False
    )
    """The signature and the most confident result of each recent utterance."""

    def contains_commands(self, results: Sequence[Result]) -> bool:
        """Test whether most of an utterance may be commands, accepted or not.

        Parameters
        ----------
        results : sequence of Result
            The results of one utterance.

        Returns
        -------
        bool
        """
        return 2 * self._measure_other_speech(results) < sum(map(_get_duration, results))

    def collect_evidence(
        self, utterance: DetectedUtterance, results: Sequence[Result]
    ) -> list[StreamEvidence]:
        """Measure the context of an utterance's results. Call it for each utterance, in order.

        Parameters
        ----------
        utterance : DetectedUtterance
        results : sequence of Result
            Each has a best word and times.

        Returns
        -------
        list of StreamEvidence
            One for each result.
        """
        earlier = self._other_speech * math.exp(
            min(0, self._time - utterance.start) / _OTHER_SPEECH_TIME_CONSTANT
        )
        evidence = []
        position_features = self._measure_position(utterance.signature)
        for result in results:
            times = utterance.frame_times
            peak = float(utterance.novelty[(result.start <= times) & (times <= result.end)].max(initial=1))
            word_share = float(compute_word_probabilities(np.array(result.word_scores), math.inf).max())
            features = {
                "log_odds": _compute_log_odds(result.confidence / word_share),
                "weakness": max(0.0, math.log(_CLEAR_NOVELTY / peak)),
                "masking": math.log(_UNMASKED_NOVELTY / min(max(peak, _CLEAR_NOVELTY), _UNMASKED_NOVELTY)),
                "earlier_speech": math.log1p(earlier / _OTHER_SPEECH_SCALE),
                **position_features,
            }
            fault: RejectionReason | None = "multiple-words" if self._is_too_long(result) else None
            if result is not results[-1] and self._is_false_start(result):
                fault = "incomplete"
            evidence.append(StreamEvidence(features, word_share, fault, utterance.is_weak))
        if not utterance.is_weak:
            self._other_speech, self._time = earlier + self._measure_other_speech(results), utterance.end
        if utterance.signature and utterance.is_final and results:
            self._positions.append((utterance.signature, max(results, key=attrgetter("confidence"))))
        return evidence

    def _measure_position(self, signature: SpatialSignature | None) -> dict[str, float]:
        """Summarize the recent results from a signature's position. All features are 0 for a new position."""
        similarities = np.array(
            [signature.compute_similarity(one) if signature else 0 for one, _ in self._positions]
        )
        weights = np.interp(similarities, _SIMILARITY_RANGE, (0, 1))
        weights *= similarities > similarities.max(initial=0) - _MAX_SIMILARITY_DEFICIT
        confidences = np.array([result.confidence for _, result in self._positions])
        is_other_voice = np.array([result.reason == "other-speaker" for _, result in self._positions], bool)
        vote = float(weights @ np.where(is_other_voice, -1, 2 * confidences - 1) / (1 + weights.sum()))
        other_voice_rate = weights @ is_other_voice / (1 + weights.sum())
        # On a bad day the talker's own voice is rejected too, so that counts only if the talker is elsewhere.
        elsewhere_count = np.count_nonzero((weights == 0) & (confidences > _CERTAIN_CONFIDENCE))
        return {
            "command_position": max(0.0, vote),
            "other_position": max(0.0, -vote),
            "bystander_position": float(np.interp(other_voice_rate, _OTHER_VOICE_RATE_RANGE, (0, 1)))
            * min(1.0, elsewhere_count / _ELSEWHERE_COMMAND_COUNT),
        }

    def _is_false_start(self, result: Result) -> bool:
        """Test whether a result is much shorter than its word, given that another one follows it."""
        return _get_duration(result) < _MIN_DURATION_RATIO * self.word_durations.get(result.best or "", 0)

    def _is_too_long(self, result: Result) -> bool:
        """Test whether a result lasts longer than its word can, which not every recognizer measures."""
        duration = self.word_durations.get(result.best or "") or max(self.word_durations.values())
        return _get_duration(result) > _MAX_DURATION_RATIO * duration + self.pause

    def _measure_other_speech(self, results: Sequence[Result]) -> Seconds:
        """Return the total duration of the results that are clearly no commands."""
        return sum(
            _get_duration(result)
            for result in results
            if result.confidence < _MIN_COMMAND_CONFIDENCE or self._is_too_long(result)
        )


def apply_stream_confidence(
    result: Result, evidence: StreamEvidence, threshold: float, weights: Mapping[str, float] | None = None
) -> Result | None:
    """Replace a result's confidence and status by those that its context gives.

    Parameters
    ----------
    result : Result
    evidence : StreamEvidence
    threshold : float
        The minimum confidence of an accepted word.
    weights : mapping of str to float, optional
        The weight of each feature. The default is the weights that the package ships.

    Returns
    -------
    Result or None
        None for a fluctuation of the background, which is not reported.
    """
    weights = weights or _load_weights()
    log_odds = sum(weights[name] * value for name, value in evidence.features.items())
    confidence = evidence.word_share / (1 + math.exp(-log_odds))
    if result.reason == "other-speaker":
        confidence = min(confidence, result.confidence)
    if evidence.is_weak and confidence < max(threshold, _MIN_COMMAND_CONFIDENCE):
        return None
    if evidence.duration_fault:
        return replace(result, status="rejected", rejection_reason=evidence.duration_fault)
    scale = confidence / max(result.confidence, np.finfo(float).tiny)
    others = (Candidate(word, scale * probability) for word, probability in result.candidates[1:])
    return replace(
        result,
        status="accepted" if confidence >= threshold else "rejected",
        confidence=confidence,
        candidates=(Candidate(result.best or "", confidence), *others),
    )


def _get_duration(result: Result) -> Seconds:
    """Return the duration of a result that has times."""
    assert result.start is not None and result.end is not None
    return result.end - result.start


def _compute_log_odds(probability: float) -> float:
    """Return the logit, limited to plus or minus `_MAX_LOG_ODDS`."""
    floor = math.exp(-_MAX_LOG_ODDS)
    return math.log(max(probability, floor) / max(1 - probability, floor))


@cache
def _load_weights() -> dict[str, float]:
    """Read the weights that the package ships."""
    weights: dict[str, float] = json.loads(WEIGHTS_PATH.read_text(encoding="utf-8"))
    return weights
