"""The MVDR combiner."""

from array_asr.beamforming.beamformer import compute_mvdr_power
from array_asr.combiners.protocol import Combiner
from array_asr.core.types import Array
from array_asr.frontend.scan import ScanResult
from array_asr.frontend.stream import Stream, compute_noise_mask, extract_streams


class Mvdr(Combiner):
    """Blind MVDR, with the noise covariance estimated from the recording's non-speech frames."""

    name = "mvdr"
    is_low_rank = False

    def prepare(self, scan: ScanResult) -> list[Stream]:
        if not scan.speech_mask[scan.health.usable_channels].any():
            return []
        split_spectra = self.compute_split_spectra(scan)
        span, secondary_spans = self.find_spans(scan, split_spectra)
        if span is None:
            return []
        # A second word among the noise frames would make the beam cancel the talker.
        noise_mask = compute_noise_mask(span, len(split_spectra), scan.framing, secondary_spans)
        power = compute_mvdr_power(
            split_spectra, span, noise_mask, is_low_rank=self.is_low_rank and not scan.plain
        )
        return extract_streams(power[None], span, scan.framing, {0: (self.name, None)}, secondary_spans)

    def compute_split_spectra(self, scan: ScanResult) -> Array:
        """Compute the beamformer input from the usable channels.

        Parameters
        ----------
        scan : ScanResult

        Returns
        -------
        ndarray of shape (frames, channels, 2, bins), float32
        """
        return scan.select_usable_spectra()

    def find_spans(self, scan: ScanResult, split_spectra: Array) -> tuple[slice | None, tuple[slice, ...]]:
        """Find the frames of the word, and those of other loud sounds.

        Parameters
        ----------
        scan : ScanResult
        split_spectra : ndarray of shape (frames, channels, 2, bins)

        Returns
        -------
        span : slice or None
            None if there is no speech.
        secondary_spans : tuple of slice
        """
        return scan.span, scan.find_secondary_spans(scan.span)
