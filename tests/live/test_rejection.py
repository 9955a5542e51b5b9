from dataclasses import replace

import numpy as np
import pytest

from array_asr import Recording, Result
from array_asr.beamforming.noise_tracking import SpatialSignature
from array_asr.live.rejection import EvidenceCollector, apply_stream_confidence
from array_asr.pipeline.result import Candidate
from array_asr.streaming.detected_utterance import DetectedUtterance

THRESHOLD = 0.65


def make_result(confidence, start=0.0, duration=0.5, reason="low-confidence", odds=1e6):
    """`odds` are those of the best word against the other."""
    candidates = (Candidate("oi", confidence), Candidate("aia", confidence / odds))
    status = "accepted" if confidence >= THRESHOLD else "rejected"
    result = Result(status, "oi", confidence, start, start + duration, candidates, rejection_reason=reason)
    return replace(result, word_scores=(np.log(odds), 0.0))


def create_collector():
    return EvidenceCollector({"oi": 0.5, "aia": 0.6}, pause=0.5)


def calibrate_results(results, novelty=10.0, collector=None, position=None):
    """Return the calibrated results of one utterance with a constant `novelty`."""
    recording, signature = Recording(np.zeros(100), 16_000), None
    if position is not None:  # the steering vectors of different positions are orthogonal
        signature = SpatialSignature(np.eye(3)[None, :, [position]], np.ones(1), np.eye(3)[None])
    utterance = DetectedUtterance(
        recording, results[0].start, results[-1].end, np.full(50, novelty), signature=signature
    )
    evidence = (collector or create_collector()).collect_evidence(utterance, results)
    return [apply_stream_confidence(*pair, THRESHOLD) for pair in zip(results, evidence, strict=True)]


def test_confidence_is_monotonic_and_agrees_with_status_and_candidates():
    results = [calibrate_results([make_result(value)])[0] for value in (0.0, 0.1, 0.5, 0.7, 0.99, 1.0)]
    assert (np.diff([result.confidence for result in results]) > 0).all()
    assert (results[1].status, results[-2].status) == ("rejected", "accepted")
    for result in results:
        best, other = result.candidates
        assert (result.status == "accepted") == (result.confidence >= THRESHOLD)
        assert best == ("oi", result.confidence)
        assert other.probability <= min(best.probability, 1 - best.probability + 1e-12)


def test_context_does_not_resolve_a_confusion_of_two_words():
    (result,) = calibrate_results([make_result(0.595, odds=1.5)], novelty=3.0)
    assert result.confidence <= 0.6
    assert result.candidates[1].probability == pytest.approx(result.confidence / 1.5)


def test_other_speech_lowers_the_confidence_for_a_limited_time():
    def get_confidence_after_speech(delay):
        collector = create_collector()
        calibrate_results([make_result(0.0, duration=1.5)], collector=collector)
        return calibrate_results([make_result(0.8, 1.5 + delay)], collector=collector)[0].confidence

    expected = calibrate_results([make_result(0.8)])[0].confidence
    assert get_confidence_after_speech(1.0) < expected - 0.02
    assert get_confidence_after_speech(120.0) == pytest.approx(expected, abs=1e-3)


def test_confidence_depends_on_earlier_results_from_the_same_position():
    def get_confidence(position):
        collector = create_collector()
        for start in range(4):
            calibrate_results([make_result(0.99, start)], collector=collector, position=0)
            calibrate_results(
                [make_result(0.3, start, reason="other-speaker")], collector=collector, position=1
            )
        return calibrate_results([make_result(0.7, 5.0)], collector=collector, position=position)[
            0
        ].confidence

    talker, bystander, new_position = map(get_confidence, range(3))
    assert bystander < THRESHOLD < talker
    assert bystander < new_position < talker
    assert new_position == calibrate_results([make_result(0.7)])[0].confidence


@pytest.mark.parametrize(("novelty", "is_reported"), [(1.5, False), (2.5, True)])
def test_rejected_weak_detection_is_not_reported(novelty, is_reported):
    assert (calibrate_results([make_result(0.1)], novelty)[0] is not None) == is_reported


@pytest.mark.parametrize(("duration", "expected"), [(2.0, ""), (2.2, "multiple-words")])
def test_result_over_the_duration_limit_is_rejected(duration, expected):
    """The limit is 3.2 times the word's 0.5 s, plus the pause of 0.5 s."""
    assert calibrate_results([make_result(0.999, duration=duration)])[0].reason == expected


@pytest.mark.parametrize(("duration", "expected"), [(0.25, "incomplete"), (0.3, "")])
def test_short_result_before_another_is_a_false_start(duration, expected):
    """The limit is 0.55 times the word's 0.5 s."""
    results = calibrate_results([make_result(0.999, start, duration) for start in (0.0, 0.5)])
    assert [result.reason for result in results] == [expected, ""]


def test_talker_who_is_often_mistaken_for_another_voice_is_not_locked_out():
    collector = create_collector()
    for start in range(12):
        result = make_result(0.99, start) if start % 3 else make_result(0.3, start, reason="other-speaker")
        calibrate_results([result], collector=collector, position=0)
    assert calibrate_results([make_result(0.8, 13.0)], collector=collector, position=0)[0].word == "oi"


def test_other_speaker_stays_rejected():
    (result,) = calibrate_results([make_result(0.64, reason="other-speaker")], novelty=3.0)
    assert (result.status, result.reason) == ("rejected", "other-speaker")


@pytest.mark.parametrize(
    ("confidences", "expected"), [([], False), ([0.01], False), ([0.3], True), ([0.9, 0.0, 0.0], False)]
)
def test_utterance_contains_commands_if_most_of_it_may_be_words(confidences, expected):
    results = [make_result(value, 0.5 * index) for index, value in enumerate(confidences)]
    assert create_collector().contains_commands(results) == expected
