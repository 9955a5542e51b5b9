"""The delay-and-sum combiner."""

from dataclasses import dataclass

from array_asr.audio.geometry import MicrophoneArray
from array_asr.beamforming.beamformer import apply_weights, estimate_delay_and_sum_weights
from array_asr.beamforming.delays import compute_steering_delays
from array_asr.combiners.protocol import Combiner
from array_asr.frontend.scan import ScanResult
from array_asr.frontend.spectra import WORKING_SAMPLE_RATE, compute_power
from array_asr.frontend.stream import Stream, compute_noise_mask, extract_streams


@dataclass(eq=False)
class DelayAndSum(Combiner):
    """Time-align and average the usable channels."""

    array: MicrophoneArray | None = None
    direction: float | None = None
    """Steering azimuth in degrees, used with `array`. If None, delays are estimated per recording."""

    def prepare(self, scan: ScanResult) -> list[Stream]:
        if scan.span is None:
            return []
        spectra = scan.spectra[scan.health.usable_channels].transpose(2, 0, 1).copy()
        noise_mask = compute_noise_mask(scan.span, spectra.shape[-1], scan.framing)
        delays = compute_steering_delays(scan, self.array, self.direction)
        weights, _ = estimate_delay_and_sum_weights(
            spectra, scan.span, noise_mask, WORKING_SAMPLE_RATE, delays
        )
        power = compute_power(apply_weights(weights, spectra)).transpose(1, 2, 0)
        return extract_streams(
            power, scan.span, scan.framing, {0: ("delay-and-sum", None)}, scan.find_secondary_spans(scan.span)
        )
