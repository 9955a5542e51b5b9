"""The stages before the recognizer: channel selection, spectra, faults, endpoints and the combiner."""

from dataclasses import dataclass, replace

from array_asr.audio.channel_selection import select_microphones
from array_asr.audio.limits import check_take_duration
from array_asr.audio.recording import Recording
from array_asr.combiners.vote import Vote
from array_asr.core.blas import limit_blas_threads
from array_asr.core.errors import ChoiceError
from array_asr.core.types import Seconds
from array_asr.corpus.take import Take
from array_asr.frontend.scan import ScanResult, scan
from array_asr.frontend.stream import Stream
from array_asr.frontend.vad import compute_majority_vote, measure_longest_pause
from array_asr.pipeline.config import PreprocessingConfig

type Source = Recording | Take


@dataclass(frozen=True, eq=False)
class PreparedUtterance:
    """The part of a recording that training and scoring read."""

    name: str
    rate: int
    offset: Seconds
    channel_count: int
    """Before channel selection."""
    streams: list[Stream]
    """Empty if the recording contains no speech; `start` and `end` are then None."""
    start: Seconds | None
    end: Seconds | None
    longest_pause: Seconds
    notes: tuple[str, ...]


@limit_blas_threads()
def prepare_utterance(source: Source | ScanResult, config: PreprocessingConfig) -> PreparedUtterance:
    """Reduce a recording to the streams that a recognizer scores.

    Parameters
    ----------
    source : Recording, Take or ScanResult
        A scan result is reused if its channels, framing and `plain` match `config`.
    config : PreprocessingConfig

    Returns
    -------
    PreparedUtterance
    """
    source = source.load() if isinstance(source, Take) else source
    recording = source.recording if isinstance(source, ScanResult) else source
    if not isinstance(recording, Recording):
        raise ChoiceError(
            f"source must be a Recording or a Take, got {type(source).__name__}; use Recording.load(path)"
        )
    check_take_duration(recording.name, recording.duration)
    selected = select_microphones(recording, config.channels, config.array)
    if not (
        isinstance(source, ScanResult)
        and selected is recording
        and (source.framing, source.plain) == (config.framing, config.plain)
    ):
        keep_spectra = not isinstance(config.combiner, Vote)
        source = scan(selected, config.framing, plain=config.plain, keep_spectra=keep_spectra)
    min_frequency, max_frequency = source.frequency_range
    streams = [
        stream
        if (stream.min_frequency, stream.max_frequency) == source.frequency_range
        else replace(stream, min_frequency=min_frequency, max_frequency=max_frequency)
        for stream in config.combiner.prepare(source)
    ]
    start = end = None
    if streams:
        first_frame, span = streams[0].first_frame, streams[0].span
        start, end = source.convert_span_to_seconds(slice(first_frame + span.start, first_frame + span.stop))
    speech_mask = compute_majority_vote(source.speech_mask[source.health.usable_channels])
    pause = measure_longest_pause(speech_mask) * config.framing.shift
    return PreparedUtterance(
        selected.name, selected.rate, selected.offset, len(recording.microphones), streams, start, end, pause,
        selected.notes,
    )  # fmt: skip
