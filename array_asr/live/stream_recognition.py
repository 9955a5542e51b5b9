"""Detection and recognition of the commands in an open stream."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from array_asr.audio.channel_selection import resolve_microphones
from array_asr.audio.recording import Recording, find_channel_indices
from array_asr.audio.streams import AudioStream, NoteCallback
from array_asr.core.types import Seconds
from array_asr.live.microphone_monitor import monitor_microphones
from array_asr.live.rejection import EvidenceCollector, StreamEvidence
from array_asr.live.stream_preprocessing import prepare_detected_utterance
from array_asr.pipeline.estimator import ArrayRecognizer
from array_asr.pipeline.result import Result
from array_asr.pipeline.sequence_decoding import recognize_sequence
from array_asr.streaming.detectors import create_detector


class StreamResult(NamedTuple):
    """The recognizer's result for one command, and its context."""

    result: Result
    evidence: StreamEvidence
    recording: Recording
    """The unprocessed audio of the run of speech that contains the command."""
    run_results: Sequence[Result] = ()
    """All the results of that run."""


def recognize_stream(
    estimator: ArrayRecognizer,
    stream: AudioStream,
    pause: Seconds,
    notify: NoteCallback,
    get_estimator: Callable[[], ArrayRecognizer] | None = None,
) -> Iterator[StreamResult]:
    """Recognise each run of speech as soon as `pause` has elapsed after it.

    Parameters
    ----------
    estimator : ArrayRecognizer
    stream : AudioStream
    pause : float
        The duration of inactivity that ends a run, in seconds.
    notify : callable
        Receives each diagnostic message.
    get_estimator : callable, optional
        Returns the estimator for each run, in place of `estimator`, which still configures the detector.

    Yields
    ------
    StreamResult
        Before `apply_stream_confidence`.
    """
    model, config = estimator.model_, estimator.config
    channel_indices = _select_channel_indices(estimator, stream, notify)
    monitored = replace(stream, blocks=monitor_microphones(stream, channel_indices, notify))
    detector = create_detector(monitored, channel_indices, pause, max(model.durations.values()), notify)
    collector = EvidenceCollector(model.durations, pause)
    for utterance in detector.detect_utterances():
        if get_estimator:
            estimator = get_estimator()
            model, config = estimator.model_, estimator.config
            collector.word_durations = model.durations
        prepared = prepare_detected_utterance(utterance, channel_indices, config.preprocessing)
        results = recognize_sequence(prepared, model, config) if prepared.streams else []
        if not collector.contains_commands(results):
            detector.report_interference(utterance)
        evidence = collector.collect_evidence(utterance, results)
        if utterance.is_final:
            yield from (
                StreamResult(*pair, utterance.recording, results)
                for pair in zip(results, evidence, strict=True)
            )


def _select_channel_indices(
    estimator: ArrayRecognizer, stream: AudioStream, notify: NoteCallback
) -> list[int]:
    """Return the indices of the stream's channels that the estimator uses."""
    config, channel_count = estimator.config.preprocessing, estimator.model_.channel_count
    microphones = resolve_microphones(stream, config.channels, config.array)
    if microphones is None and len(stream.microphones) != channel_count:
        notify(
            f"{stream.name}: has {len(stream.microphones)} channel(s), and the model was trained on "
            f"{channel_count}; if some are not microphones, give --array or --channels"
        )
    channel_indices, notes = find_channel_indices(stream.name, stream.microphones, microphones)
    for note in notes:
        notify(note)
    return channel_indices
