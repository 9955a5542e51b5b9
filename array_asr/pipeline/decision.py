"""Scoring of an utterance's streams, and their combination into a result."""

from collections.abc import Sequence
from dataclasses import replace
from math import exp
from statistics import mode

import numpy as np

from array_asr.core.blas import limit_blas_threads
from array_asr.core.errors import InputError
from array_asr.core.types import Array, Seconds
from array_asr.frontend.stream import Stream
from array_asr.parallel import map_in_order
from array_asr.pipeline.config import PipelineConfig
from array_asr.pipeline.preprocessing import PreparedUtterance
from array_asr.pipeline.result import Candidate, ChannelResult, Result, WarpPath
from array_asr.pipeline.trained_model import TrainedModel
from array_asr.recognizers.confidence import compute_word_probabilities
from array_asr.recognizers.protocol import Ranking, Recognizer, Scores, SupportsRanking

MAX_CANDIDATE_COUNT = 10
_MIN_COMMAND_CONFIDENCE = 0.2
"""Below it the sound may be no command at all, which the verifier cannot tell from another voice."""


@limit_blas_threads()
def recognize_utterance(
    utterance: PreparedUtterance, model: TrainedModel, config: PipelineConfig, n_jobs: int | None
) -> Result:
    """Score each stream of an utterance, combine the scores and verify the speaker.

    Parameters
    ----------
    utterance : PreparedUtterance
    model : TrainedModel
    config : PipelineConfig
        Provides the combiner, the threshold and `any_speaker`.
    n_jobs : int or None
        The number of threads over the streams.

    Returns
    -------
    Result
    """
    return decide_word(utterance, rank_streams(utterance, model, n_jobs), model, config)


@limit_blas_threads()
def rank_streams(utterance: PreparedUtterance, model: TrainedModel, n_jobs: int | None) -> list[Ranking]:
    """Score each stream on its own. The result does not depend on how the combiner merges scores.

    Parameters
    ----------
    utterance : PreparedUtterance
    model : TrainedModel
    n_jobs : int or None
        Number of threads over the streams.

    Returns
    -------
    list of Ranking
        One for each stream.
    """
    recognizer = model.recognizer

    def rank_words(stream: Stream) -> Ranking:
        scores = recognizer.score(stream)
        return Ranking(scores.values, lambda: scores)

    function = recognizer.rank_words if isinstance(recognizer, SupportsRanking) else rank_words
    return list(map_in_order(function, _limit_bandwidth(utterance, model), n_jobs=n_jobs, threads=True))


@limit_blas_threads()
def decide_word(
    utterance: PreparedUtterance, rankings: Sequence[Ranking], model: TrainedModel, config: PipelineConfig
) -> Result:
    """Combine the streams' scores, apply the threshold and verify the speaker.

    Parameters
    ----------
    utterance : PreparedUtterance
    rankings : sequence of Ranking
        From `rank_streams`.
    model : TrainedModel
    config : PipelineConfig

    Returns
    -------
    Result
    """
    if not (streams := _limit_bandwidth(utterance, model)):
        return Result("no-speech", notes=utterance.notes)
    result = _build_result(utterance, rankings, model.recognizer, config)
    if model.speaker_verifier is None or config.any_speaker:
        return result
    assert result.best is not None
    stream = max(streams, key=lambda stream: stream.quality)
    log_odds = model.speaker_verifier.compute_log_odds(stream, result.best)
    # A voice that is more probably the speaker's than not leaves the result unchanged.
    return result if log_odds >= 0 else _scale_confidence(result, exp(log_odds), config.threshold)


def _limit_bandwidth(utterance: PreparedUtterance, model: TrainedModel) -> list[Stream]:
    """Return the streams, with the bands above their Nyquist frequency marked as missing."""
    features, nyquist = model.features, utterance.rate / 2
    if features.high <= nyquist:
        return utterance.streams
    if not model.supports_band_masking:
        raise InputError(
            f"{utterance.name}: its sample rate of {utterance.rate} Hz is too low for a model with "
            f"features up to {features.high:.0f} Hz; train with --features "
            f"{features.kind}:high={features.limit_bandwidth(utterance.rate).high:.0f}"
        )
    return [replace(stream, max_frequency=min(stream.max_frequency, nyquist)) for stream in utterance.streams]


def _scale_confidence(result: Result, speaker_odds: float, threshold: float) -> Result:
    """Multiply the confidence by the odds of the enrolled speaker, and apply the threshold again."""
    confidence = speaker_odds * result.confidence
    is_other_speaker = result.status == "accepted" or (
        result.rejection_reason == "low-confidence"
        and result.confidence >= max(speaker_odds, _MIN_COMMAND_CONFIDENCE)
    )
    return replace(
        result,
        status="accepted" if confidence >= threshold else "rejected",
        confidence=confidence,
        candidates=tuple(Candidate(word, speaker_odds * share) for word, share in result.candidates),
        rejection_reason="other-speaker" if is_other_speaker else result.rejection_reason,
    )


def _build_result(
    utterance: PreparedUtterance, rankings: Sequence[Ranking], recognizer: Recognizer, config: PipelineConfig
) -> Result:
    """Combine the streams' scores, rank the words and apply the threshold."""
    words, values = recognizer.words, np.array([one.values for one in rankings], float)
    combined = config.preprocessing.combiner.decide(values, utterance.streams)
    ranking = np.argsort(-combined, kind="stable")[:MAX_CANDIDATE_COUNT].tolist()
    best = ranking[0]
    scores = _compute_verdicts(utterance.streams, rankings, values.argmax(axis=1) == best, recognizer)
    # The streams are not independent observations, so their log odds are averaged and not summed.
    in_vocabulary_log_odds = sum(stream_scores.known for stream_scores in scores.values()) / len(scores)
    probabilities = compute_word_probabilities(combined, in_vocabulary_log_odds).tolist()
    channels = tuple(
        ChannelResult(stream.name, stream.channel, words[index], score)
        for stream, index, score in zip(
            utterance.streams, values.argmax(axis=1).tolist(), values.max(axis=1).tolist(), strict=True
        )
    )
    best_word_margins = values[:, best] - values.max(axis=1) + 1e-3 * values[:, best]
    best_stream_index = max(scores, key=best_word_margins.item)
    return Result(
        "accepted" if probabilities[best] >= config.threshold else "rejected",
        words[best],
        probabilities[best],
        utterance.start,
        utterance.end,
        tuple(Candidate(words[index], probabilities[index]) for index in ranking),
        channels,
        _build_warp_path(
            utterance.offset, utterance.streams[best_stream_index], scores[best_stream_index], best
        ),
        tuple(dict.fromkeys([*utterance.notes, *(note for part in scores.values() for note in part.notes)])),
        tuple(combined.tolist()),
        mode(stream_scores.reason for stream_scores in scores.values()),
    )


def _compute_verdicts(
    streams: Sequence[Stream], rankings: Sequence[Ranking], is_supporting: Array, recognizer: Recognizer
) -> dict[int, Scores]:
    """Return the scores by stream index. If deferred, only the highest-SNR supporting stream has them."""
    indices: Sequence[int] = range(len(streams))
    if isinstance(recognizer, SupportsRanking):
        indices = [max(indices, key=lambda index: (is_supporting[index], streams[index].quality))]
    return {index: rankings[index].compute_scores() for index in indices}


def _build_warp_path(offset: Seconds, stream: Stream, scores: Scores, word_index: int) -> WarpPath | None:
    """Return the warps along a word's best path, with times in the file."""
    if scores.warps is None:
        return None
    frames, frequency, time_scale = scores.warps(word_index)
    return WarpPath(
        offset + (stream.first_frame + frames + 0.5) * stream.framing.shift, frequency, time_scale
    )
