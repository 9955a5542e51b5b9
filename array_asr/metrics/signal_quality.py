"""All measures of one recording, with the reconciliation of rates, channels, delay and lengths."""

from dataclasses import dataclass

import numpy as np

from array_asr.audio.recording import Recording
from array_asr.audio.resampling import resample_audio
from array_asr.core.errors import InputError
from array_asr.core.types import Array, Decibels, Seconds
from array_asr.metrics.sdr import FILTER_LENGTH, compute_sdr, compute_si_sdr, estimate_delay, shift_signal
from array_asr.metrics.stoi import MIN_SPEECH_SECONDS, compute_stoi

MAX_DELAY_SECONDS: Seconds = 1.0

# The estimate's projection on the filter's taps is at least their share of the samples, even for noise.
_MIN_SAMPLE_COUNT = 4 * FILTER_LENGTH
_LENGTH_TOLERANCE_SECONDS: Seconds = 0.01
# A fractional delay, and a beamformer's filter, also have taps before the correlation peak.
_ALIGNED_FILTER_LEAD = 64
_MIN_REPORTED_ALIGNMENT_GAIN: Decibels = 1.0


@dataclass(frozen=True)
class SignalQuality:
    """The measures of an estimate against a reference."""

    si_sdr: Decibels
    sdr: Decibels
    stoi: float | None
    """None, like `estoi`, if the reference has too little speech."""
    estoi: float | None
    reference_microphone: int
    delay: Seconds
    """The lag of the correlation peak; positive if the estimate is late."""
    notes: tuple[str, ...]


def measure_signal_quality(
    estimate: Recording, reference: Recording, *, align: bool = False
) -> SignalQuality:
    """Measure SI-SDR, SDR, STOI and ESTOI, at the lower sample rate and over the reference's duration.

    Parameters
    ----------
    estimate : Recording
        Its first channel is scored. It is truncated, or padded with zeros.
    reference : Recording
        The clean signal. Of several channels, the one that gives the highest SI-SDR is used, because a
        beamformer estimates the signal at a microphone of its own choice.
    align : bool
        Remove a delay of up to `MAX_DELAY_SECONDS`, and let the SDR's filter start 64 samples early.
        Otherwise the measures follow their definitions, and a delay only adds a note.

    Returns
    -------
    SignalQuality

    Raises
    ------
    InputError
        If either signal is silent or too short.
    """
    rate = min(estimate.rate, reference.rate)
    notes = _describe_mismatches(estimate, reference)
    (signal,) = _select_active_channels(estimate.select(estimate.microphones[:1]), rate).values()
    targets = _select_active_channels(reference, rate)

    def score_channel(number: int, lag: int) -> Decibels:
        return compute_si_sdr(shift_signal(signal, lag, len(targets[number])), targets[number])

    max_lag = round(MAX_DELAY_SECONDS * rate)
    lags = {
        number: estimate_delay(signal, target, max_lag) if align else 0 for number, target in targets.items()
    }
    si_sdr, microphone = max((score_channel(number, lag), number) for number, lag in lags.items())
    target, lag = targets[microphone], lags[microphone]
    shifted = shift_signal(signal, lag, len(target))
    if not align:
        lag = estimate_delay(signal, target, max_lag)
        aligned_si_sdr = score_channel(microphone, lag)
        if aligned_si_sdr > si_sdr + _MIN_REPORTED_ALIGNMENT_GAIN:
            notes.append(
                f"{estimate.name}: is {1000 * abs(lag) / rate:.4g} ms {'later' if lag > 0 else 'earlier'} "
                f"than {reference.name}; with --align, its SI-SDR is {aligned_si_sdr:.1f} dB"
            )
    intelligibility = compute_stoi(shifted, target, rate)
    if intelligibility is None:
        notes.append(f"{reference.name}: has less than the {MIN_SPEECH_SECONDS} s of speech that STOI needs")
    sdr = compute_sdr(shifted, target, lead=_ALIGNED_FILTER_LEAD if align else 0)
    stoi, estoi = intelligibility or (None, None)
    return SignalQuality(si_sdr, sdr, stoi, estoi, microphone, lag / rate, tuple(notes))


def _select_active_channels(recording: Recording, rate: int) -> dict[int, Array]:
    """Return the non-constant channels at `rate`, by microphone number; raise InputError if there is none."""
    if recording.duration < (min_duration := _MIN_SAMPLE_COUNT / rate):
        raise InputError(
            f"{recording.name}: lasts {recording.duration:.3f} s; scoring needs at least {min_duration:.3f} s"
        )
    channels = {
        number: resample_audio(samples, recording.rate, rate)
        for number, samples in zip(recording.microphones, recording.samples, strict=True)
        if np.ptp(samples) > 0
    }
    if not channels:
        raise InputError(f"{recording.name}: is silent, so the measures are undefined")
    return channels


def _describe_mismatches(estimate: Recording, reference: Recording) -> list[str]:
    """Return a note for each of channel count, rate and duration that needs a conversion."""
    notes = []
    if len(estimate.microphones) > 1:
        notes.append(
            f"{estimate.name}: has {len(estimate.microphones)} channels; "
            f"scored channel {estimate.microphones[0]}"
        )
    if estimate.rate != reference.rate:
        notes.append(
            f"{estimate.name}: is at {estimate.rate} Hz and {reference.name} at {reference.rate} Hz; "
            "compared at the lower rate"
        )
    if abs(estimate.duration - reference.duration) > _LENGTH_TOLERANCE_SECONDS:
        action = "truncated" if estimate.duration > reference.duration else "padded with zeros"
        notes.append(
            f"{estimate.name}: lasts {estimate.duration:.2f} s and {reference.name} "
            f"{reference.duration:.2f} s; the estimate was {action}"
        )
    return notes
