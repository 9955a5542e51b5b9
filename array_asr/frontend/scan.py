"""The analysis that all later stages share: spectra, channel faults and endpoints."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from math import inf, log

import numpy as np

from array_asr.audio.recording import Recording
from array_asr.audio.resampling import resample_audio
from array_asr.core.errors import InputError
from array_asr.core.heap import raise_heap_thresholds
from array_asr.core.types import Array, Decibels, Hertz, Seconds
from array_asr.frontend import channel_faults, vad
from array_asr.frontend.bandwidth import detect_frequency_range
from array_asr.frontend.extraneous_sounds import find_extraneous_frames
from array_asr.frontend.gain_control import estimate_gain_track
from array_asr.frontend.max_snr_beam import compute_max_snr_power
from array_asr.frontend.noise_gate import restore_gated_background
from array_asr.frontend.overload import repair_clipping, repair_overflow
from array_asr.frontend.secondary_sounds import find_secondary_spans
from array_asr.frontend.spectra import WORKING_SAMPLE_RATE, Framing, compute_power_spectra, sum_bands
from array_asr.frontend.stream import Stream, compute_noise_mask, extract_streams

_RELATIVE_POWER_FLOOR = 1e-9
_MAX_EDGE_EXCESS: Decibels = 15


@dataclass(frozen=True, eq=False)
class ScanResult:
    """The spectra, channel faults and voice activity of one recording."""

    recording: Recording
    framing: Framing
    samples: Array
    """(channels, samples) at `WORKING_SAMPLE_RATE`, with the DC offset removed."""
    kept_spectra: Array | None
    """`split_spectra`, if `scan` kept them."""
    power: Array
    """Squared magnitude of `spectra`."""
    health: channel_faults.ChannelHealth
    speech_mask: Array
    """Per-channel voice activity, of shape (channels, frames)."""
    span: slice | None
    """Speech frames from the majority vote of the usable channels; None if there is no speech."""
    plain: bool = False
    """Whether the repairs were omitted."""
    frequency_range: tuple[Hertz, Hertz] = (0.0, inf)
    """The cutoffs of a band-limited recording."""
    mean_power: Array | None = None
    """(frames, bins) the mean of `power` over the usable channels; None if `plain` or if there are none."""

    @cached_property
    def split_spectra(self) -> Array:
        """The real and imaginary parts of `spectra`, of shape (frames, channels, 2, bins)."""
        if self.kept_spectra is None:
            return scan(self.recording, self.framing, plain=self.plain).split_spectra
        return self.kept_spectra

    @cached_property
    def spectra(self) -> Array:
        """Complex STFT of shape (channels, frames, bins)."""
        spectra = np.empty(self.power.shape, np.complex64)
        spectra.real, spectra.imag = self.split_spectra.transpose(2, 1, 0, 3)
        return spectra

    def select_usable_spectra(self) -> Array:
        """Return the `split_spectra` of the usable channels, without a copy if those are all."""
        usable = self.health.usable_channels
        return (
            self.split_spectra if len(usable) == len(self.power) else self.split_spectra.take(usable, axis=1)
        )

    def convert_span_to_seconds(self, span: slice) -> tuple[Seconds, Seconds]:
        """Convert a frame range to times in the source file.

        Parameters
        ----------
        span : slice

        Returns
        -------
        start, end : float
            In seconds.
        """
        offset, shift = self.recording.offset, self.framing.hop_length / WORKING_SAMPLE_RATE
        return offset + span.start * shift, offset + min(span.stop * shift, self.recording.duration)

    def extract_channel_streams(
        self, channels: list[int], span: slice | None, secondary_spans: tuple[slice, ...] | None = None
    ) -> list[Stream]:
        """Extract one stream per channel.

        Parameters
        ----------
        channels : list of int
            Channel indices, counted from 0.
        span : slice or None
            Speech frames.
        secondary_spans : tuple of slice, optional
            The frames of other loud sounds. By default they are detected outside `span`.

        Returns
        -------
        list of Stream
            Empty if `span` is None.
        """
        if span is None:
            return []
        if secondary_spans is None:
            secondary_spans = self.find_secondary_spans(span)
        sources = {channel: (str(self.recording.microphones[channel]), channel) for channel in channels}
        return extract_streams(self.power, span, self.framing, sources, secondary_spans)

    def find_secondary_spans(self, span: slice | None) -> tuple[slice, ...]:
        """Find the loud sounds outside a word, in the mean power of the usable channels.

        Parameters
        ----------
        span : slice or None
            The frames of the word.

        Returns
        -------
        tuple of slice
            In descending order of energy. Empty if `span` is None or `plain` is true.
        """
        if span is None or self.mean_power is None:
            return ()
        return find_secondary_spans(self.mean_power, span, self.framing)

    @cached_property
    def channel_endpoints(self) -> tuple[tuple[Seconds, Seconds] | None, ...]:
        """Start and end in seconds from each channel's detector; None where it found no speech."""
        spans = map(vad.find_speech_span, self.speech_mask)
        return tuple(span and self.convert_span_to_seconds(span) for span in spans)

    @cached_property
    def endpoints(self) -> vad.Endpoints | None:
        """The start and end of `span` in seconds, refined on a beam unless `plain`; None without speech."""
        return self.span and vad.Endpoints(*self.convert_span_to_seconds(self._refine_span(self.span)))

    def _refine_span(self, span: slice) -> slice:
        """Rerun the detector on a beam of the usable channels that is estimated from the voted `span`."""
        usable, framing = self.health.usable_channels, self.framing
        if self.plain or len(usable) < 2:
            return span
        noise_mask = compute_noise_mask(span, self.power.shape[1], framing, self.find_secondary_spans(span))
        if not noise_mask.any():
            return span
        power = compute_max_snr_power(self.select_usable_spectra(), span, noise_mask)
        speech = vad.detect_speech(compute_band_levels(power[None], framing)[1], framing.shift)[0]
        refined = vad.find_speech_span(speech)
        return refined if refined and speech[span].any() else span


def scan(
    recording: Recording, framing: Framing | None = None, *, plain: bool = False, keep_spectra: bool = True
) -> ScanResult:
    """Resample a recording, compute its spectra, and detect channel faults and speech.

    Parameters
    ----------
    recording : Recording
    framing : Framing, optional
        The default is a 25 ms window with a 10 ms shift.
    plain : bool
        Omit the repairs, which the papers lack: of overflow, clipping, gain changes and extraneous sounds.
    keep_spectra : bool
        False saves time if only the powers are read. The complex spectra are then recomputed on demand.

    Returns
    -------
    ScanResult
    """
    framing = framing or Framing()
    samples, split_spectra, power, vad_levels, health = _analyze_channels(
        recording, framing, plain, keep_spectra
    )
    frequency_range, mean_power = (0.0, inf), None
    if not plain and (usable := health.usable_channels):
        weights = np.zeros(len(power), np.float32)
        weights[usable] = 1 / len(usable)
        mean_power = (weights @ power.reshape(len(power), -1)).reshape(power.shape[1:])
        if _repair_spectra(power, split_spectra, mean_power, samples[usable[0]], framing):
            vad_levels = compute_band_levels(power, framing)[1]
        frequency_range = detect_frequency_range(mean_power, framing, recording.rate)
    speech_mask = vad.detect_speech(vad_levels, framing.shift)
    span = vad.find_speech_span(vad.compute_majority_vote(speech_mask[health.usable_channels]))
    return ScanResult(
        recording, framing, samples, split_spectra, power, health, speech_mask, span, plain, frequency_range,
        mean_power,
    )  # fmt: skip


def check_channel_health(
    recording: Recording, framing: Framing | None = None, *, plain: bool = False
) -> channel_faults.ChannelHealth:
    """Compute only the `health` of `scan`.

    Parameters
    ----------
    recording, framing, plain
        As for `scan`.

    Returns
    -------
    ChannelHealth
    """
    return _analyze_channels(recording, framing or Framing(), plain, keep_spectra=False)[-1]


def compute_band_levels(power: Array, framing: Framing) -> tuple[Array, Array]:
    """Compute the band levels for fault detection and voice activity detection.

    Parameters
    ----------
    power : ndarray of shape (channels, frames, bins)
    framing : Framing

    Returns
    -------
    fault_levels, vad_levels : ndarray of shape (channels, frames, bands)
        In dB, in the bands of `channel_faults.BAND_EDGES` and `vad.BAND_EDGES`.
    """
    edges, bands = _find_band_edges(framing)
    band_powers = (sum_bands(power.reshape(-1, power.shape[2]), edges) @ bands).reshape(*power.shape[:2], -1)
    # A floor for each channel keeps the level of digital silence finite.
    band_powers += _RELATIVE_POWER_FLOOR * band_powers.max(axis=(1, 2), keepdims=True) + 1e-30
    levels = np.log(band_powers, out=band_powers)  # unlike log10, it is vectorised for every CPU
    levels *= 10 / log(10)
    fault_band_count = len(channel_faults.BAND_EDGES) - 1
    vad_levels = levels[..., fault_band_count:].copy()
    interior_frames = framing.get_interior_frames(levels.shape[1])
    (edge_frames,) = (interior_frames != np.arange(len(interior_frames))).nonzero()
    edge_levels, interior_levels = vad_levels[:, edge_frames], vad_levels[:, interior_frames[edge_frames]]
    is_artifact = (edge_levels - interior_levels).max(axis=2, keepdims=True) > _MAX_EDGE_EXCESS
    vad_levels[:, edge_frames] = np.where(is_artifact, interior_levels, edge_levels)
    return levels[..., :fault_band_count], vad_levels


def _analyze_channels(
    recording: Recording, framing: Framing, plain: bool, keep_spectra: bool
) -> tuple[Array, Array | None, Array, Array, channel_faults.ChannelHealth]:
    """Return the resampled signals, their split spectra, power and detector levels, and their health."""
    raise_heap_thresholds()
    rate = recording.rate
    unwrapped, unwrapped_channels = (
        (recording.samples, []) if plain else repair_overflow(recording.samples, rate)
    )
    samples = resample_audio(
        unwrapped if plain else repair_clipping(unwrapped, rate), rate, WORKING_SAMPLE_RATE
    )
    if samples.shape[1] < framing.window_length:
        raise InputError(f"{recording.name}: lasts {1000 * recording.duration:.0f} ms, less than one frame")
    samples = samples - samples.sum(axis=1, keepdims=True) / np.float32(samples.shape[1])
    shape = -(-samples.shape[1] // framing.hop_length), len(samples), 2, len(framing.frequencies)
    split_spectra = np.empty(shape, np.float32) if keep_spectra else None
    power = compute_power_spectra(samples, framing, split_spectra)
    fault_levels, vad_levels = compute_band_levels(power, framing)
    health = channel_faults.detect_channel_faults(unwrapped, rate, fault_levels, unwrapped_channels)
    return samples, split_spectra, power, vad_levels, health


def _repair_spectra(
    power: Array, split_spectra: Array | None, mean_power: Array, signal: Array, framing: Framing
) -> bool:
    """Repair a noise gate, automatic gain and extraneous sounds, in place. Return whether changed."""
    powers = [power, mean_power[None]]
    amplitudes = []
    if split_spectra is not None:
        amplitudes.append(split_spectra.reshape(len(split_spectra), -1, power.shape[2]).swapaxes(0, 1))
    is_gated = restore_gated_background([*powers, *amplitudes], mean_power, signal, framing)
    if (gain := estimate_gain_track(mean_power, framing)) is not None:
        for values in powers:
            values *= 10 ** (-gain[:, None] / 10)
        for values in amplitudes:
            values *= 10 ** (-gain[:, None] / 20)
    is_extraneous, is_background = find_extraneous_frames(signal, mean_power, framing)
    if count := np.count_nonzero(is_extraneous):
        sources = np.resize(np.flatnonzero(is_background), count)
        for values in (*powers, *amplitudes):
            values[:, is_extraneous] = values[:, sources]
    return is_gated or gain is not None or bool(count)


@cache
def _find_band_edges(framing: Framing) -> tuple[Array, Array]:
    """Return the bins at all band edges, and the matrix that sums the ranges between them to the bands."""
    bands = np.array([*pairwise(channel_faults.BAND_EDGES), *pairwise(vad.BAND_EDGES)])
    edges = np.unique(bands)
    is_in_band = (bands[:, 0] <= edges[:-1, None]) & (edges[:-1, None] < bands[:, 1])
    return framing.frequencies.searchsorted(edges), is_in_band.astype(np.float32)
