"""Recognition of the words in a stream, each as soon as it ends."""

import copy
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

import numpy as np

from array_asr.audio.pipes import RawFormat
from array_asr.audio.recording import Recording
from array_asr.audio.streams import AudioSource, AudioStream, NoteCallback, ignore_note, open_stream
from array_asr.core.errors import ChoiceError
from array_asr.core.types import Array, Seconds
from array_asr.live.rejection import apply_stream_confidence
from array_asr.live.stream_recognition import recognize_stream
from array_asr.live.wake_gate import WakeGate
from array_asr.pipeline.estimator import ArrayRecognizer
from array_asr.pipeline.result import Result
from array_asr.streaming.utterances import validate_pause
lazy from array_asr.audio.reconnection import capture_with_reconnection


class ListeningEvent(NamedTuple):
    """One reported command. All times are seconds from the start of listening."""

    result: Result
    recording: Recording
    """The unprocessed audio of the run of speech that contains it, on all the stream's channels."""
    run_results: Sequence[Result]
    """All the commands of that run, reported or not."""
    time: datetime | None
    """For a device, the local time at which the command started."""


def listen(
    estimator: ArrayRecognizer,
    source: AudioSource | None = None,
    *,
    device: str | int | None = None,
    raw: RawFormat | None = None,
    pause: Seconds | None = None,
    wake: str | None = None,
    wake_timeout: Seconds | None = None,
    sleep: str | None = None,
    notify: NoteCallback = ignore_note,
    audio_callback: Callable[[Result, Recording], None] | None = None,
) -> Iterator[Result]:
    """Recognise each command in a stream.

    Parameters
    ----------
    estimator : ArrayRecognizer
        A fitted estimator.
    source : path-like, "-", binary file, Recording or AudioStream, optional
        The audio. The default is to capture from `device`.
    device : str or int, optional
        The input device's number or part of its name. The default is the system's default device. If it
        is lost, listening resumes when it returns.
    raw : RawFormat, optional
        The layout of a file or pipe that has no header.
    pause : float, optional
        The duration of inactivity that ends a word, in seconds. The default is learned in training.
    wake : str, optional
        A wake word: any active or trained word. By default only results within 10 s after it are yielded,
        up to the first accepted word.
    wake_timeout : float, optional
        Stay awake until no word has been accepted for this many seconds.
    sleep : str, optional
        Stay awake until this word, or until `wake_timeout` expires.
    notify : callable
        Receives each diagnostic message.
    audio_callback : callable, optional
        Receives each result before it is yielded, with the unprocessed audio of its run of speech: all the
        stream's channels, with margins. Commands in one run share that recording.

    Returns
    -------
    iterator of Result
        Accepted and rejected results. Times are seconds from the start of the stream.
    """
    listener = Listener(source, device, raw, pause, WakeGate(wake, wake_timeout, sleep, notify), notify)
    prepared = listener.prepare_estimator(estimator)
    return _iter_results(listener.iter_events(lambda: prepared), audio_callback)


@dataclass(frozen=True)
class Listener:
    """The input and the settings of `listen`, apart from the estimator, which may change while it runs."""

    source: AudioSource | None
    device: str | int | None
    raw: RawFormat | None
    pause: Seconds | None
    gate: WakeGate
    notify: NoteCallback

    def __post_init__(self) -> None:
        if self.source is not None and self.device is not None:
            raise ChoiceError(f"give an input or a device, not both; got an input and device {self.device!r}")
        if self.raw and self.source is None:
            raise ChoiceError("raw describes a file or a pipe, so an input is required")
        if self.pause is not None:
            validate_pause(self.pause)

    def prepare_estimator(self, estimator: ArrayRecognizer) -> ArrayRecognizer:
        """Activate the wake and sleep words, and load the compiled code that would delay the first word.

        Parameters
        ----------
        estimator : ArrayRecognizer

        Returns
        -------
        ArrayRecognizer
            A copy if a word had to be activated.
        """
        vocabulary = get_available_words(estimator)
        for name, word in self.gate.control_words.items():
            if word not in vocabulary:
                words = ", ".join(vocabulary)
                raise ChoiceError(f"{name} must be one of the model's words ({words}), got {word!r}")
        if inactive := [word for word in self.gate.control_words.values() if word not in estimator.words_]:
            # Activating a word modifies the recognizer, which belongs to the caller.
            estimator = copy.deepcopy(estimator).set_params(words=[*estimator.words_, *inactive])
        _load_kernels(estimator)
        return estimator

    def iter_events(self, get_estimator: Callable[[], ArrayRecognizer]) -> Generator[ListeningEvent]:
        """Open the input, and yield the commands that the gate admits.

        Parameters
        ----------
        get_estimator : callable
            Returns the current result of `prepare_estimator`. It is called for each block of audio. All its
            estimators must select the same channels.

        Yields
        ------
        ListeningEvent
        """
        if self.source is None:
            estimator = get_estimator()
            yield from capture_with_reconnection(
                lambda stream, offset: self._process_stream(get_estimator, stream, offset),
                self.device,
                array=estimator.config.preprocessing.array,
                channel_count=_get_channel_count(estimator),
                notify=self.notify,
            )
        else:
            with open_stream(self.source, self.notify, raw=self.raw) as stream:
                yield from self._process_stream(get_estimator, stream, 0.0)

    def _process_stream(
        self, get_estimator: Callable[[], ArrayRecognizer], stream: AudioStream, offset: Seconds
    ) -> Iterator[ListeningEvent]:
        """Yield the events of one stream, which starts `offset` seconds after listening did."""
        estimator = get_estimator()
        pause = self.pause or estimator.model_.pause

        def iter_blocks() -> Iterator[Array]:
            nonlocal estimator
            for block in stream.blocks:
                previous, estimator = estimator, get_estimator()
                if not self.pause and estimator.model_.pause not in (pause, previous.model_.pause):
                    self.notify(
                        f"the new model's pause of {estimator.model_.pause:g} s takes effect after a "
                        f"restart; until then it stays {pause:g} s"
                    )
                yield block

        polled_stream = replace(stream, blocks=iter_blocks())
        for item in recognize_stream(estimator, polled_stream, pause, self.notify, lambda: estimator):
            result = apply_stream_confidence(item.result, item.evidence, estimator.config.threshold)
            if result and self.gate.admit_result(shifted := _shift_result(result, offset)):
                yield ListeningEvent(
                    shifted,
                    replace(item.recording, offset=item.recording.offset + offset),
                    [_shift_result(other, offset) for other in item.run_results],
                    stream.clock(result.start or 0.0) if stream.clock else None,
                )


def get_available_words(estimator: ArrayRecognizer) -> list[str]:
    """List the words that are active, or trained and can be activated.

    Parameters
    ----------
    estimator : ArrayRecognizer

    Returns
    -------
    list of str
    """
    return list(dict.fromkeys([*estimator.words_, *estimator.model_.durations]))


def _shift_result(result: Result, offset: Seconds) -> Result:
    """Add `offset` to the times of a result."""
    assert result.start is not None and result.end is not None
    warp_path = result.warp_path and replace(result.warp_path, times=result.warp_path.times + offset)
    return replace(result, start=result.start + offset, end=result.end + offset, warp_path=warp_path)


def _iter_results(
    events: Generator[ListeningEvent], audio_callback: Callable[[Result, Recording], None] | None
) -> Iterator[Result]:
    """Yield the results, after passing each to `audio_callback`."""
    with closing(events):
        for event in events:
            if audio_callback:
                audio_callback(event.result, event.recording)
            yield event.result


def _get_channel_count(estimator: ArrayRecognizer) -> int:
    """Return the number of input channels that the estimator expects."""
    config = estimator.config.preprocessing
    if config.array is not None:
        return config.array.device_channels
    return max(estimator.model_.channel_count, *(config.channels or [1]))


def _load_kernels(estimator: ArrayRecognizer) -> None:
    """Recognise a synthetic signal, so that loading compiled code does not delay the first word."""
    rate, rng = 16_000, np.random.default_rng(0)
    sawtooth = np.pad(np.hanning(rate // 2) * (np.arange(rate // 2) % 130 / 130 - 0.5), (2 * rate, rate // 2))
    samples = 0.1 * sawtooth + 0.001 * rng.standard_normal((_get_channel_count(estimator), len(sawtooth)))
    with open_stream(Recording(samples, rate)) as stream:
        list(recognize_stream(estimator, stream, estimator.model_.pause, ignore_note))
