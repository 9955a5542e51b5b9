"""The waveform that stands for a combiner's output, for signal quality and for waveform classifiers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.recording import Recording
from array_asr.audio.resampling import resample_audio
from array_asr.beamforming.enhance import METHODS, enhance, resolve_method
from array_asr.combiners.protocol import Combiner
from array_asr.core.errors import ChoiceError
from array_asr.core.types import Array
from array_asr.frontend.scan import ScanResult
from array_asr.frontend.spectra import WORKING_SAMPLE_RATE
from array_asr.frontend.stream import Stream
from array_asr.frontend.waveform_stream import WaveformStream


@runtime_checkable
class SupportsOutputSignal(Protocol):
    """A combiner that supplies the waveform of its output."""

    def compute_output_signal(self, recording: Recording) -> Recording:
        """Combine the channels of a recording.

        Parameters
        ----------
        recording : Recording
            The microphones that the system selects.

        Returns
        -------
        Recording
            Mono, and time-aligned with one of the microphones.
        """


@dataclass(frozen=True, eq=False)
class BeamSignal:
    """The `enhance` method that corresponds to a registered beamforming combiner."""

    method: str
    array: MicrophoneArray | None
    direction: float | None

    @classmethod
    def from_combiner_name(
        cls, name: str, array: MicrophoneArray | None, direction: float | None
    ) -> Self | None:
        """Select the method of the same name, or the default method for "auto".

        Parameters
        ----------
        name : str
        array, direction
            As in `enhance`.

        Returns
        -------
        BeamSignal or None
            None for any other combiner.
        """
        if name not in (*METHODS, "auto"):
            return None
        return cls(resolve_method(name if name in METHODS else None, None, None), array, direction)

    def compute_output_signal(self, recording: Recording) -> Recording:
        """Beamform a recording, as `SupportsOutputSignal` requires. One channel cannot be steered."""
        if self.direction is None or len(recording.microphones) == 1:
            return enhance(recording, self.method).recording
        return enhance(recording, self.method, array=self.array, direction=self.direction).recording


@dataclass(frozen=True, eq=False)
class WaveformCombiner(Combiner):
    """Attaches samples to the streams of another combiner."""

    combiner: Combiner
    beam_source: SupportsOutputSignal | None
    """Computes the samples of a stream that is not a channel."""

    def prepare(self, scan: ScanResult) -> list[Stream]:
        return [self._attach_samples(stream, scan) for stream in self.combiner.prepare(scan)]

    def decide(self, scores: Array, streams: Sequence[Stream]) -> Array:
        return self.combiner.decide(scores, streams)

    def _attach_samples(self, stream: Stream, scan: ScanResult) -> WaveformStream:
        """Return `stream` with the samples of its channel or beam."""
        if isinstance(stream, WaveformStream):
            return stream
        if stream.channel is not None:
            return WaveformStream.from_stream(stream, scan.samples[stream.channel].copy())
        if self.beam_source is None:
            raise ChoiceError(
                f"a plug-in recognizer requires a waveform, but the stream {stream.name!r} is not a channel "
                "and its combiner has no method compute_output_signal"
            )
        beam = self.beam_source.compute_output_signal(scan.recording)
        return WaveformStream.from_stream(
            stream, resample_audio(beam.samples[0], beam.rate, WORKING_SAMPLE_RATE)
        )
