"""Power spectra of one utterance, as passed from a combiner to a recognizer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import inf, log

import numpy as np

from array_asr.core.types import Array, Decibels, Hertz, Seconds
from array_asr.frontend.spectra import Framing

_MARGIN_SECONDS: Seconds = 0.3
_ONSET_GUARD_SECONDS: Seconds = 0.03
_OFFSET_GUARD_SECONDS: Seconds = 0.12
_MIN_NOISE_SECONDS: Seconds = 0.15


@dataclass(frozen=True, eq=False)
class Stream:
    """The power spectra of one utterance on one channel or beam."""

    power: Array
    """(frames, bins) float32: the speech frames with a margin of up to 0.3 s on each side."""
    span: slice
    """Speech frames, as indices into `power`."""
    noise: Array
    """(bins,) mean noise power; zeros if there are too few noise frames."""
    quality: Decibels
    """Ratio of speech to noise level, averaged over frequency."""
    framing: Framing
    first_frame: int
    """Index of `power[0]` among the frames of the recording."""
    name: str
    channel: int | None = None
    recording_name: str = ""
    """The recording's name, for notes."""
    max_frequency: Hertz = inf
    """Upper limit of the recorded bandwidth."""
    min_frequency: Hertz = 0.0
    """Lower limit of the recorded bandwidth."""
    secondary_sound: Stream | None = None
    """The sound with the most energy elsewhere in the recording, which may be a second word."""

    def get_padded_span(self, before: Seconds, after: Seconds) -> slice:
        """Extend `span` by margins, clamped to the available frames.

        Parameters
        ----------
        before, after : float
            Margins in seconds.

        Returns
        -------
        slice
        """
        start = max(0, self.span.start - round(before / self.framing.shift))
        return slice(start, min(len(self.power), self.span.stop + round(after / self.framing.shift)))

    def get_relative_span(self, window: slice) -> slice:
        """Express `span` relative to the start of a window.

        Parameters
        ----------
        window : slice
            Frame range within `power`.

        Returns
        -------
        slice
        """
        return slice(self.span.start - window.start, self.span.stop - window.start)


def compute_noise_mask(
    span: slice, frame_count: int, framing: Framing, secondary_spans: Sequence[slice] = ()
) -> Array:
    """Select the frames outside the speech and its reverberation tail.

    Parameters
    ----------
    span : slice
        Speech frames.
    frame_count : int
    framing : Framing
    secondary_spans : sequence of slice
        Other sounds. Each is excluded like the speech, provided that 0.15 s remain.

    Returns
    -------
    ndarray of shape (frame_count,), bool
        All false if the selected frames total less than 0.15 s.
    """
    before, after = map(framing.count_frames, (_ONSET_GUARD_SECONDS, _OFFSET_GUARD_SECONDS))
    mask, remaining = np.zeros(frame_count, bool), np.ones(frame_count, bool)
    for excluded in (span, *secondary_spans):
        remaining[max(0, excluded.start - before) : excluded.stop + after] = False
        if np.count_nonzero(remaining) < framing.count_frames(_MIN_NOISE_SECONDS):
            break
        mask[:] = remaining
    return mask


def extract_streams(
    power: Array,
    span: slice,
    framing: Framing,
    sources: Mapping[int, tuple[str, int | None]],
    secondary_spans: Sequence[slice] = (),
) -> list[Stream]:
    """Crop power spectra to the speech, and estimate their noise and SNR.

    Parameters
    ----------
    power : ndarray of shape (rows, frames, bins)
    span : slice
        Speech frames.
    framing : Framing
    sources : mapping of int to (str, int or None)
        Stream name and channel index for each row to extract.
    secondary_spans : sequence of slice
        Other sounds, which are excluded from the noise. The first becomes `Stream.secondary_sound`.

    Returns
    -------
    list of Stream
    """
    frame_count, margin = power.shape[1], framing.count_frames(_MARGIN_SECONDS)
    weights = np.zeros((2, frame_count), np.float32)
    weights[0, span] = 1
    # Exclude digital silence, such as zero padding, from the noise estimate.
    level = power[min(sources), :, 8::32].sum(axis=1)
    weights[1] = compute_noise_mask(span, frame_count, framing, secondary_spans)
    weights[1] *= level > 1e-10 * level.max()
    first_row = min(sources)
    means = weights / np.maximum(1, weights.sum(axis=1, keepdims=True)) @ power[first_row : max(sources) + 1]
    speech, noise = means[:, 0], means[:, 1]
    floor = 1e-6 * speech.max(axis=1, keepdims=True) + np.float32(1e-30)
    low_bin_count = power.shape[2] // 2
    quality = np.log((speech + floor) / (noise + floor))[:, :low_bin_count].sum(axis=1) * (
        10 / log(10) / low_bin_count
    )

    def crop_stream(row: int, frames: slice, secondary_sound: Stream | None = None) -> Stream:
        start = max(0, frames.start - margin)
        return Stream(
            power[row, start : frames.stop + margin].copy(), slice(frames.start - start, frames.stop - start),
            noise[row - first_row], float(quality[row - first_row]), framing, start, *sources[row],
            secondary_sound=secondary_sound,
        )  # fmt: skip

    return [
        crop_stream(row, span, crop_stream(row, secondary_spans[0]) if secondary_spans else None)
        for row in sources
    ]


def average_streams(streams: Sequence[Stream]) -> Stream | None:
    """Average the power and noise of time-aligned streams.

    Parameters
    ----------
    streams : sequence of Stream

    Returns
    -------
    Stream or None
        None if there are fewer than 2 streams, or if their frame ranges differ.
    """
    extents = {(stream.first_frame, len(stream.power), stream.span) for stream in streams}
    if len(streams) < 2 or len(extents) > 1:
        return None
    weight = np.float32(1 / len(streams))
    power = weight * reduce(np.add, (stream.power for stream in streams))
    noise = weight * reduce(np.add, (stream.noise for stream in streams))
    return replace(streams[0], power=power, noise=noise, name="mean", channel=None)


def create_probe_stream(framing: Framing) -> Stream:
    """Create a synthetic stream of 40 frames for validating a recognizer.

    Parameters
    ----------
    framing : Framing

    Returns
    -------
    Stream
    """
    bin_count = len(framing.frequencies)
    power = np.exp(np.sin(np.add.outer(np.arange(40) / 3, np.arange(bin_count) / 9)), dtype=np.float32)
    return Stream(power, slice(5, 35), np.zeros(bin_count, np.float32), 0.0, framing, 0, "probe")
