"""Limits on audio input, and their checks."""

from collections.abc import Sequence

import numpy as np

from array_asr.core.errors import InputError
from array_asr.core.types import Array, Seconds

MAX_CHANNEL_COUNT = 32
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 8_000, 384_000
MAX_SAMPLE_COUNT = 250_000_000
"""Total over the channels of one recording in memory: 1 GB of float32."""
MAX_TAKE_SECONDS: Seconds = 60.0

MAX_SAMPLE_MAGNITUDE = 2.0**32


def check_audio_format(name: str, channel_count: int, rate: float) -> None:
    """Raise InputError if the channel count or sample rate is unsupported.

    Parameters
    ----------
    name : str
        Source name for the message.
    channel_count : int
    rate : float
        Sample rate in Hz.
    """
    if not 1 <= channel_count <= MAX_CHANNEL_COUNT:
        raise InputError(f"{name}: has {channel_count} channels; 1 to {MAX_CHANNEL_COUNT} are supported")
    if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE:
        raise InputError(
            f"{name}: its sample rate of {rate} Hz is outside {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz"
        )


def check_take_duration(name: str, duration: Seconds) -> None:
    """Raise InputError if a take is longer than `MAX_TAKE_SECONDS`.

    Parameters
    ----------
    name : str
        Source name for the message.
    duration : float
        In seconds.
    """
    if duration > MAX_TAKE_SECONDS:
        raise InputError(
            f"{name}: lasts {duration:.1f} s, and the limit for one take is {MAX_TAKE_SECONDS:.0f} s; "
            "segment it with `array-asr split`, or use `array-asr listen`"
        )


def check_finite_samples(
    name: str, samples: Array, rate: float, microphones: Sequence[int], offset: Seconds
) -> None:
    """Raise InputError if a sample is NaN, infinite or large enough to overflow when squared.

    Parameters
    ----------
    name : str
        Source name for the message.
    samples : ndarray of shape (channels, samples)
    rate : float
        Sample rate in Hz.
    microphones : sequence of int
        Microphone number of each channel.
    offset : float
        Time of the first sample in the source, in seconds.
    """
    if np.vdot(samples, samples) < MAX_SAMPLE_MAGNITUDE**2:  # fast path: one BLAS call
        return
    invalid = ~(np.abs(samples) <= MAX_SAMPLE_MAGNITUDE)
    if invalid.any():
        channel_list = ", ".join(map(str, np.array(microphones)[invalid.any(axis=1)]))
        raise InputError(
            f"{name}: has NaN or infinite samples in channel {channel_list} "
            f"({invalid.sum()} in all, the first at {offset + invalid.any(axis=0).argmax() / rate:.3f} s)"
        )
