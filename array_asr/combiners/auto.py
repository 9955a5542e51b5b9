"""The default combiner."""

from array_asr.beamforming.beamformer import compute_mvdr_power
from array_asr.beamforming.late_reverberation import suppress_late_reverberation
from array_asr.beamforming.spatial_novelty import find_novel_spans
from array_asr.combiners.mvdr import Mvdr
from array_asr.core.types import Array, Seconds
from array_asr.frontend.covariance import select_even_bins
from array_asr.frontend.scan import ScanResult, compute_band_levels
from array_asr.frontend.secondary_sounds import find_secondary_spans, merge_adjacent_spans
from array_asr.frontend.stream import Stream, compute_noise_mask
from array_asr.frontend.vad import detect_speech, find_speech_span

_MAX_SPEECH_FRACTION = 0.85
_SYLLABLE_MARGINS: tuple[Seconds, Seconds] = (0.2, 0.15)


class Auto(Mvdr):
    """MVDR with endpoints detected on a first-pass beam, whose SNR is higher than that of a channel."""

    name = "auto"
    is_low_rank = True

    def prepare(self, scan: ScanResult) -> list[Stream]:
        usable = scan.health.usable_channels
        if len(usable) > 1:
            streams = super().prepare(scan)
        elif scan.span:
            spans = merge_adjacent_spans(scan.span, scan.find_secondary_spans(scan.span), scan.framing)
            streams = scan.extract_channel_streams(usable, *spans)
        else:
            streams = []
        return streams if scan.plain else [suppress_late_reverberation(stream) for stream in streams]

    def find_spans(self, scan: ScanResult, split_spectra: Array) -> tuple[slice | None, tuple[slice, ...]]:
        """Detect speech on a first-pass beam, even if only a minority of the channels detect it."""
        framing, frame_count = scan.framing, len(split_spectra)
        if scan.span and scan.span.stop - scan.span.start > _MAX_SPEECH_FRACTION * frame_count:
            return scan.span, ()  # too few noise frames: the first pass would treat speech as noise
        even_bins = select_even_bins(split_spectra)
        initial_span, novel_runs = find_novel_spans(even_bins, framing)
        # The beam cancels whatever the noise frames contain, including a weak syllable or a second word.
        before, after = map(framing.count_frames, _SYLLABLE_MARGINS)
        excluded = [*novel_runs, slice(initial_span.start - before, initial_span.stop + after)]
        if scan.span:
            excluded.append(merge_adjacent_spans(scan.span, scan.find_secondary_spans(scan.span), framing)[0])
        noise_mask = compute_noise_mask(initial_span, frame_count, framing, () if scan.plain else excluded)
        power = compute_mvdr_power(even_bins, initial_span, noise_mask)
        power = power.repeat(2, axis=1)[:, : split_spectra.shape[3]]
        speech = detect_speech(compute_band_levels(power[None], framing)[1], framing.shift)
        span = find_speech_span(speech[0]) or scan.span
        if scan.plain or span is None:
            return span, ()
        return merge_adjacent_spans(span, find_secondary_spans(power, span, framing), framing)
