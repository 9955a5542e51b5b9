"""Enhancement of a recording of any length, in overlapping blocks of bounded size."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import ceil

import numpy as np
import scipy.fft

from array_asr.audio.excerpts import AudioExcerpt
from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.recording import Recording
from array_asr.beamforming.delays import compute_delay_and_sum_weights, compute_steering_delays
from array_asr.beamforming.postfilter import (
    estimate_noise_evidence,
    restore_clean_bins,
    suppress_residual_noise,
)
from array_asr.beamforming.talker_activity import PADDING_FRAME_COUNT, TalkerActivity, detect_talker
from array_asr.beamforming.tracking_beamformer import (
    apply_tracking_delay_and_sum,
    apply_tracking_mvdr,
    list_bands,
    track_delays,
)
from array_asr.beamforming.wpe import apply_wpe, select_tap_count
from array_asr.core.errors import InputError
from array_asr.core.types import Array, Hertz, ProgressCallback, Seconds
from array_asr.frontend.scan import ScanResult, check_channel_health, scan
from array_asr.frontend.spectra import compute_istft, compute_power, compute_stft

_MAX_BLOCK_SECONDS: Seconds = 32.0
_MAX_BLOCK_SAMPLE_COUNT = 10_000_000  # over all channels; the spectra take 16 bytes per sample
_CROSSFADE_SECONDS: Seconds = 0.5
_FRAME_SHIFTS: tuple[Seconds, ...] = (0.04, 0.016, 0.008)
_SHIFTS_PER_WINDOW = 4
_MIN_FRAMES_PER_CHANNEL = 16
_MIN_FRAME_COUNT = 100
_MIN_NOISE_SECONDS: Seconds = 0.2
# Weak speech inflates a noise estimate from little background, so the microphone is preferred sooner.
_BYPASS_NOISE_SECONDS: tuple[Seconds, Seconds] = (_MIN_NOISE_SECONDS, 0.6)
_BYPASS_POWER_RATIOS = (1.0, 15.0)
_SPEECH_BAND: tuple[Hertz, Hertz] = (100, 4000)
_WPE_TAP_COUNT, _WPE_DELAY = 3, 2
_MAX_WPE_COEFFICIENT_COUNT = 48
_REJECTED_AZIMUTH_OFFSETS = range(20, 341, 10)
_MIN_DELAY_DIFFERENCE_RATIO = 0.25


@dataclass(frozen=True)
class EnhancementSummary:
    """What enhancement found, by microphone number."""

    reference: int = 0
    delays: dict[int, Seconds] = field(default_factory=dict)
    """Arrival delays relative to the reference, where the speech is clearest."""
    faults: dict[int, str] = field(default_factory=dict)
    """The first fault of each channel that has one in any block."""
    notes: tuple[str, ...] = ()
    snr: float = -1.0
    """Power ratio of speech to noise at the reference, in the block that gave the delays."""


def enhance_blocks(
    source: AudioExcerpt,
    write_block: Callable[[Array], None],
    method: str,
    array: MicrophoneArray | None = None,
    direction: float | None = None,
    progress: ProgressCallback | None = None,
) -> EnhancementSummary:
    """Beamform each block from its own statistics, and crossfade between blocks.

    Parameters
    ----------
    source : AudioExcerpt
    write_block : callable
        Receives consecutive arrays of shape (1, samples), whose peak is not limited.
    method : {"delay-and-sum", "mvdr", "wpe-mvdr"}
    array, direction
        As in `enhance`.
    progress : callable, optional
        Receives the number of completed blocks and the total.

    Returns
    -------
    EnhancementSummary
    """
    max_length = min(_MAX_BLOCK_SECONDS * source.rate, _MAX_BLOCK_SAMPLE_COUNT / len(source.microphones))
    block_count = ceil(source.frame_count / max_length)
    boundaries = [index * source.frame_count // block_count for index in range(block_count + 1)]
    overlap = round(min(_CROSSFADE_SECONDS * source.rate, max_length / 8))
    fade_in = np.sin(np.linspace(0, np.pi / 2, overlap, dtype=np.float32)) ** 2
    best, faults, notes = EnhancementSummary(), dict[int, str](), dict.fromkeys(source.notes)
    reference, tail = None, None
    for index, (start, stop) in enumerate(pairwise(boundaries)):
        block = source.read_recording(start, min(stop + overlap, source.frame_count))
        signal, summary = _enhance_block(block, method, array, direction, reference)
        if tail is not None:
            signal[:overlap] = tail + fade_in * (signal[:overlap] - tail)
        write_block(signal[None, : stop - start])
        tail, faults = signal[stop - start :], summary.faults | faults
        notes |= dict.fromkeys(summary.notes)
        if summary.delays:
            reference, best = summary.reference, max(best, summary, key=lambda candidate: candidate.snr)
        if progress:
            progress(index + 1, block_count)
    if reference is None:
        raise InputError(f"{source.name}: every channel is silent")
    return replace(best, faults=faults, notes=tuple(notes))


def _enhance_block(
    block: Recording,
    method: str,
    array: MicrophoneArray | None,
    direction: float | None,
    previous_reference: int | None,
) -> tuple[Array, EnhancementSummary]:
    """Return one block's output samples and summary. The reference changes only if it becomes faulty."""
    scanned = None if direction is None else scan(block, keep_spectra=False)
    health = scanned.health if scanned else check_channel_health(block)
    usable, rate, sample_count = health.usable_channels, block.rate, block.samples.shape[1]
    microphones = [block.microphones[channel] for channel in usable]
    faults = {n: fault for n, fault in zip(block.microphones, health.faults, strict=True) if fault}
    if not usable:  # a muted part of the recording is no fault of a microphone
        return np.zeros(sample_count, np.float32), EnhancementSummary()
    candidate_delays = _compute_candidate_delays(scanned, array, direction)
    del scanned  # its powers are half as large as the spectra below
    samples = block.samples[usable]
    samples -= samples.mean(axis=1, keepdims=True)
    if len(usable) == 1:
        note = f"{block.name}: has only one usable channel, so no beam can be formed"
        return samples[0], EnhancementSummary(microphones[0], {microphones[0]: 0.0}, faults, (note,), 0.0)

    hop_length = _select_hop_length(samples, rate)
    window_length, padding = _SHIFTS_PER_WINDOW * hop_length, PADDING_FRAME_COUNT * hop_length
    spectra = _compute_bin_major_spectra(samples, window_length, hop_length, padding)
    del samples
    frequencies, frame_shift = np.fft.rfftfreq(window_length, 1 / rate), hop_length / rate
    activity = detect_talker(spectra, frequencies, frame_shift, candidate_delays)
    snrs = _estimate_channel_snrs(spectra, frequencies, activity)
    is_kept = previous_reference in microphones
    reference = microphones.index(previous_reference or 0) if is_kept else int(snrs.argmax())
    noise_seconds, noise_weights = activity.noise_mask.sum() * frame_shift, activity.get_noise_weights()
    uses_mvdr = method != "delay-and-sum" and noise_seconds >= _MIN_NOISE_SECONDS
    clearest_frame = np.convolve(activity.speech, np.ones(activity.segment_length), "same").argmax()
    clearest = min(round(clearest_frame / activity.segment_length), len(activity.pooling) - 1)
    pooling = activity.pooling
    if uses_mvdr:  # it needs no delays, so only those of the summary are estimated
        pooling, clearest = pooling[[clearest]], 0
    if candidate_delays is None:
        delays = track_delays(spectra, replace(activity, pooling=pooling), reference, rate)
    else:
        delays = np.tile(candidate_delays[0] - candidate_delays[0, reference], (len(pooling), 1))

    notes: tuple[str, ...] = ()
    # In a tightly cropped word, a "background" that is louder than the speech is a part of the word.
    noise_evidence = float(snrs[reference] > 1 or noise_seconds > _BYPASS_NOISE_SECONDS[1])
    if method == "wpe-mvdr":
        _remove_reverberation(spectra)
    if uses_mvdr:
        steering = None
        if candidate_delays is not None and not activity.speech.any():
            steering = compute_delay_and_sum_weights(delays[0], len(spectra), rate)
        beam = apply_tracking_mvdr(
            spectra, activity, reference, is_convolutional=method == "mvdr", steering=steering
        )
        if not activity.has_pauses:
            noise_evidence *= estimate_noise_evidence(beam, spectra[:, reference], noise_weights)
        beam = suppress_residual_noise(beam, noise_weights, frame_shift)
    else:
        beam = apply_tracking_delay_and_sum(spectra, delays, activity.segment_length, rate)
        if method != "delay-and-sum":
            notes = (f"{block.name}: has too few noise frames for MVDR estimation; delay-and-sum was used",)
    if method != "delay-and-sum" and candidate_delays is None:
        ratio = noise_evidence * np.interp(noise_seconds, _BYPASS_NOISE_SECONDS, _BYPASS_POWER_RATIOS)
        beam = restore_clean_bins(beam, spectra[:, reference], noise_weights, ratio)

    signal = compute_istft(beam.T, window_length, hop_length, padding + sample_count)[padding:]
    delays_by_number = dict(zip(microphones, delays[clearest].tolist(), strict=True))
    return signal, EnhancementSummary(
        microphones[reference], delays_by_number, faults, notes, snrs[reference]
    )


def _compute_candidate_delays(
    scanned: ScanResult | None, array: MicrophoneArray | None, direction: float | None
) -> Array | None:
    """Return the delays of `direction`, then of the azimuths that the array can tell apart from it."""
    if scanned is None or direction is None:
        return None
    offsets = (0, *_REJECTED_AZIMUTH_OFFSETS)
    delays = np.array([compute_steering_delays(scanned, array, direction + offset) for offset in offsets])
    differences = np.ptp(delays - delays[0], axis=1)
    is_distinct = differences > _MIN_DELAY_DIFFERENCE_RATIO * np.ptp(delays, axis=1).max()
    return np.vstack([delays[0], delays[is_distinct]])


def _select_hop_length(samples: Array, rate: int) -> int:
    """Choose the longest window that leaves enough frames: a long one covers more of a room's response."""
    min_frame_count = max(_MIN_FRAME_COUNT, _MIN_FRAMES_PER_CHANNEL * len(samples))
    shifts = (shift for shift in _FRAME_SHIFTS if samples.shape[1] / rate / shift >= min_frame_count)
    return scipy.fft.next_fast_len(round(next(shifts, _FRAME_SHIFTS[-1]) * rate), real=True)


def _compute_bin_major_spectra(samples: Array, window_length: int, hop_length: int, padding: int) -> Array:
    """Return the (bins, channels, frames) STFT of zero-padded samples, without a second copy in memory."""
    frame_count = ceil((samples.shape[1] + 2 * padding) / hop_length)
    spectra = np.empty((window_length // 2 + 1, len(samples), frame_count), np.complex64)
    for channel, signal in enumerate(samples):
        padded = np.pad(signal, padding)[None]
        spectra[:, channel] = compute_stft(padded, window_length, hop_length, window_length)[0].T
    return spectra


def _estimate_channel_snrs(spectra: Array, frequencies: Array, activity: TalkerActivity) -> Array:
    """Return each channel's power ratio of speech frames to background, within the speech band."""
    bins = slice(*np.searchsorted(frequencies, _SPEECH_BAND))
    power = compute_power(spectra[bins])
    speech = power.sum(axis=0) @ activity.speech / (activity.speech.sum() + 1e-6)
    return speech / (np.vecdot(power, activity.get_noise_weights(bins)[:, None]).sum(axis=0) + 1e-20)


def _remove_reverberation(spectra: Array) -> None:
    """Apply WPE in place, band by band."""
    _, channel_count, frame_count = spectra.shape
    max_taps = min(_WPE_TAP_COUNT, _MAX_WPE_COEFFICIENT_COUNT // channel_count)
    taps = select_tap_count(channel_count, frame_count, max_taps)
    for bins in list_bands(spectra):
        spectra[bins] = apply_wpe(spectra[bins], taps=taps, delay=_WPE_DELAY)
