"""The combiner that runs a user's beamformer or denoiser."""

from dataclasses import dataclass, replace

from array_asr.audio.recording import Recording
from array_asr.combiners.protocol import Combiner
from array_asr.frontend.scan import ScanResult
from array_asr.frontend.scan import scan as scan_recording
from array_asr.frontend.stream import Stream
from array_asr.frontend.waveform_stream import WaveformStream
from array_asr.plugins.waveform_enhancer import WaveformEnhancer


@dataclass(frozen=True, eq=False)
class PluginCombiner(Combiner):
    """Decode a plug-in's output, between the endpoints that `vote`, `delay-and-sum` and `mvdr` use."""

    enhancer: WaveformEnhancer

    def prepare(self, scan: ScanResult) -> list[Stream]:
        if not scan.health.usable_channels:
            return []
        output = scan_recording(self.compute_output_signal(scan.recording), scan.framing, plain=scan.plain)
        if not output.samples.any():
            return []
        return [
            WaveformStream.from_stream(
                replace(stream, name=str(self.enhancer.plugin), channel=None), output.samples[0]
            )
            for stream in output.extract_channel_streams([0], scan.span or output.span)
        ]

    def compute_output_signal(self, recording: Recording) -> Recording:
        """Return the plug-in's mono output, as `SupportsOutputSignal` requires."""
        return self.enhancer.enhance_recording(recording)
