"""Recognition of an utterance that may contain several connected commands."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, starmap
from math import prod
from typing import NamedTuple

from array_asr.core.blas import limit_blas_threads
from array_asr.core.types import Seconds
from array_asr.frontend.stream import Stream, average_streams
from array_asr.pipeline.config import PipelineConfig
from array_asr.pipeline.decision import recognize_utterance
from array_asr.pipeline.preprocessing import PreparedUtterance
from array_asr.pipeline.result import Result
from array_asr.pipeline.trained_model import TrainedModel
from array_asr.recognizers.word_segmentation import find_word_spans

_MARGIN: Seconds = 0.3
_ONSET_DURATION: Seconds = 0.03  # the part of a gap that belongs to the next word; the rest is reverberation
_MIN_MEAN_CONFIDENCE = 0.5
_MIN_CONFIDENCE_SUM = 1.4  # one command beside another word, as in "don't stop", is not a sequence
_MAX_SPANS_PER_COMMAND = 3
# A false start is shorter than the word that follows it, or matches the word less well.
_MIN_REPETITION_CONFIDENCE, _MIN_REPETITION_DURATION_RATIO = 0.8, 0.7
# Scoring stops early unless the confidences sum to this for each segment after the first two.
_EARLY_STOP_CONFIDENCE = 0.25


class _Segment(NamedTuple):
    """Consecutive word spans, recognized as one command."""

    span_indices: range
    frame_count: int
    result: Result


@limit_blas_threads()
def recognize_sequence(
    utterance: PreparedUtterance, model: TrainedModel, config: PipelineConfig
) -> list[Result]:
    """Recognize each command of an utterance.

    A word loop proposes the boundaries, and each word is recognized as an utterance of its own. The
    boundaries are kept only if the confidences show that the utterance as a whole consists of commands.

    Parameters
    ----------
    utterance : PreparedUtterance
        The span of its streams covers all the commands.
    model : TrainedModel
    config : PipelineConfig
        Its threshold determines the status of each result, and has no effect on the boundaries.

    Returns
    -------
    list of Result
        One for each command, in order; the utterance's notes are in the first. The only element is the
        result of `recognize_utterance` if the utterance contains one command, no speech or other speech, or
        if the recognizer has no HMM.
    """
    streams = utterance.streams
    stream = streams[0] if len(streams) == 1 else average_streams(streams)
    spans = find_word_spans(model.recognizer, stream) if stream else []
    scorer = _SegmentScorer(utterance, spans, model, config)
    segments = scorer.build_segments() if len(spans) > 1 else []
    if not _is_command_sequence(segments):
        return [recognize_utterance(utterance, model, config, None)]
    if len(spans) <= _MAX_SPANS_PER_COMMAND and scorer.may_be_one_command(segments):
        whole = recognize_utterance(utterance, model, config, None)
        if whole.confidence > max(scorer.default_threshold, _multiply_confidences(segments)):
            return [whole]
    return [segment.result for segment in segments]


@dataclass
class _SegmentScorer:
    """Recognizes groups of an utterance's word spans."""

    utterance: PreparedUtterance
    spans: Sequence[slice]
    model: TrainedModel
    config: PipelineConfig
    default_threshold: float = field(init=False)
    """Zero for a recognizer without rejection, whose confidences cannot compare segmentations."""

    def __post_init__(self) -> None:
        self.default_threshold = self.config.recognizer_class.defaults(self.config.options.plain)[2]

    def build_segments(self) -> list[_Segment]:
        """Recognize each span, merged with its predecessor if that is more probable. Empty: stopped early."""
        segments = [self._recognize_spans(range(1))]
        for index in range(1, len(self.spans)):
            segment = self._recognize_spans(range(index, index + 1))
            while segments and (merged := self._merge_segments(segments[-1], segment)):
                segment = merged
                segments.pop()
            segments.append(segment)
            if _sum_confidences(segments) < _EARLY_STOP_CONFIDENCE * (len(segments) - 2):
                return []
        return segments

    def may_be_one_command(self, segments: Sequence[_Segment]) -> bool:
        """Return whether consecutive segments could be parts of one word, or its false starts."""
        if self.default_threshold == 0 or any(starmap(_is_repetition, pairwise(segments))):
            return False
        results = (segment.result for segment in segments)
        return len({result.best for result in results if result.confidence >= self.default_threshold}) < 2

    def _merge_segments(self, first: _Segment, second: _Segment) -> _Segment | None:
        """Return two adjacent segments as one, or None if they are more probable as two."""
        span_indices = range(first.span_indices.start, second.span_indices.stop)
        parts = first, second
        if len(span_indices) > _MAX_SPANS_PER_COMMAND or not self.may_be_one_command(parts):
            return None
        merged = self._recognize_spans(span_indices)
        # A merge must not turn an accepted part into a rejected whole.
        min_confidence = min(self.default_threshold, max(part.result.confidence for part in parts))
        return (
            merged if merged.result.confidence > max(min_confidence, _multiply_confidences(parts)) else None
        )

    def _recognize_spans(self, span_indices: range) -> _Segment:
        """Recognize consecutive spans as one command, with the other spans replaced by background."""
        utterance, spans, stream = self.utterance, self.spans, self.utterance.streams[0]
        assert utterance.start is not None and utterance.end is not None
        span = slice(spans[span_indices[0]].start, spans[span_indices[-1]].stop)
        onset, shift = stream.framing.count_frames(_ONSET_DURATION), stream.framing.shift
        start, stop = 0, len(stream.power)
        if span_indices.start > 0:
            start = max(spans[span_indices.start - 1].stop, span.start - onset)
        if span_indices.stop < len(spans):
            stop = max(span.stop, spans[span_indices.stop].start - onset)
        command = replace(
            utterance,
            streams=[_isolate_word(source, span, slice(start, stop)) for source in utterance.streams],
            start=utterance.start + (span.start - stream.span.start) * shift,
            end=min(utterance.end, utterance.start + (span.stop - stream.span.start) * shift),
            notes=() if span_indices.start else utterance.notes,
        )
        result = recognize_utterance(command, self.model, self.config, None)
        return _Segment(span_indices, span.stop - span.start, result)


def _isolate_word(stream: Stream, span: slice, unmasked: slice) -> Stream:
    """Crop a stream to `span` and its margins, with the mean noise in place of frames outside `unmasked`."""
    margin = stream.framing.count_frames(_MARGIN)
    offset = max(0, span.start - margin)
    power = stream.power[offset : span.stop + margin].copy()
    power[: max(0, unmasked.start - offset)] = power[unmasked.stop - offset :] = stream.noise
    local_span = slice(span.start - offset, span.stop - offset)
    return replace(stream, power=power, span=local_span, first_frame=stream.first_frame + offset)


def _is_repetition(first: _Segment, second: _Segment) -> bool:
    """Return whether a word is said twice in full. A recognizer may accept that as one stuttered word."""
    return (
        first.result.best == second.result.best
        and min(first.result.confidence, second.result.confidence) >= _MIN_REPETITION_CONFIDENCE
        and first.frame_count >= _MIN_REPETITION_DURATION_RATIO * second.frame_count
    )


def _is_command_sequence(segments: Sequence[_Segment]) -> bool:
    """Return whether the segments are several commands. In other speech, a few resemble one by chance."""
    if len(segments) < 2 or _sum_confidences(segments) < _MIN_CONFIDENCE_SUM:
        return False
    command_frame_count = sum(segment.frame_count * segment.result.confidence for segment in segments)
    return command_frame_count >= _MIN_MEAN_CONFIDENCE * sum(segment.frame_count for segment in segments)


def _sum_confidences(segments: Sequence[_Segment]) -> float:
    """Return the expected number of correct commands."""
    return sum(segment.result.confidence for segment in segments)


def _multiply_confidences(segments: Sequence[_Segment]) -> float:
    """Return the probability that every segment is a correct command."""
    return prod(segment.result.confidence for segment in segments)
