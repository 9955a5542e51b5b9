"""Selection of the microphone channels of a recording or stream."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.recording import Recording
from array_asr.core.errors import InputError
from array_asr.core.types import Array, Seconds
lazy from array_asr.audio.streams import AudioStream

# With no playback, a loopback channel has only converter noise: at least 20 dB below the microphones.
_MAX_LOOPBACK_AMPLITUDE_RATIO = 0.1
_ROTATION_PROBE_SECONDS: Seconds = 0.2
_LIVE_PROBE_TIMEOUT: Seconds = 1.0
_FILE_PROBE_TIMEOUT: Seconds = 60.0


def resolve_microphones(
    stream: AudioStream, channels: Sequence[int] | None, array: MicrophoneArray | None
) -> Sequence[int] | None:
    """Determine which channels of a stream to use, following a rotated channel order.

    Parameters
    ----------
    stream : AudioStream
    channels : sequence of int or None
        An explicit selection, counted from 1, which takes precedence over `array`.
    array : MicrophoneArray or None
        Selects its raw microphones, unless the stream has exactly as many channels.

    Returns
    -------
    sequence of int or None
        The stream's channel number for each selected microphone, or None for all.
    """
    numbers = _resolve_unrotated_numbers(stream, channels, array)
    if numbers is None or array is None or not _can_rotate(stream.microphones, array):
        return numbers
    timeout = _LIVE_PROBE_TIMEOUT if stream.duration is None else _FILE_PROBE_TIMEOUT
    shift = _estimate_rotation(stream.peek_samples(_ROTATION_PROBE_SECONDS, timeout), array)
    rotated = dict(zip(stream.microphones, np.roll(stream.microphones, -shift).tolist(), strict=True))
    return [rotated.get(number, number) for number in numbers]


def select_microphones(
    recording: Recording, channels: Sequence[int] | None, array: MicrophoneArray | None
) -> Recording:
    """Reduce a recording to the microphones that `channels` or `array` selects, in unrotated order.

    Parameters
    ----------
    recording : Recording
    channels, array
        As in `resolve_microphones`.

    Returns
    -------
    Recording
    """
    return _undo_rotation(recording, array).select(_resolve_unrotated_numbers(recording, channels, array))


def extract_raw_microphones(recording: Recording, array: MicrophoneArray) -> Recording:
    """Extract an array's raw microphones from device channels, and check that they are distinct signals.

    Parameters
    ----------
    recording : Recording
        All channels of the device, or only its microphones.
    array : MicrophoneArray

    Returns
    -------
    Recording
        One channel per position of `array`.
    """
    samples = _undo_rotation(recording, array).samples
    hint = f"Load the array's raw (multichannel) firmware. {array.note}"
    if len(samples) == len(array) < array.device_channels:  # the microphones are already selected
        return recording
    if len(samples) < array.device_channels:
        raise InputError(
            f"{recording.name}: has {len(samples)} channels, but the raw microphones of {array.name} "
            f"require {array.device_channels}. {hint}"
        )
    is_active = np.ptp(samples, axis=1) > 0
    indices = np.array(array.microphones) - 1
    distinct_signals = {samples[index].tobytes() for index in indices if is_active[index]}
    if 2 * len(distinct_signals) <= len(array) and len(array) > 1:
        raise InputError(
            f"{recording.name}: has only {len(distinct_signals)} different signal(s) on the "
            f"{len(array)} channels of {array.name}'s raw microphones; the others are silent or duplicates. "
            f"Choose the hardware device itself rather than a mixer or sound server. {hint}"
        )
    return replace(recording, samples=samples[indices], microphones=array.microphones)


def _resolve_unrotated_numbers(
    source: Recording | AudioStream, channels: Sequence[int] | None, array: MicrophoneArray | None
) -> Sequence[int] | None:
    """Return the microphone numbers that `channels` or `array` selects, or None for all."""
    channel_count = len(source.microphones)
    if channels is not None or array is None or channel_count == len(array):
        return channels
    if channel_count != array.device_channels and not set(source.microphones) <= set(array.microphones):
        expected = " or ".join(map(str, sorted({len(array), array.device_channels})))
        raise InputError(
            f"{source.name}: has {channel_count} channels, but {array.name} gives {expected} "
            f"with its raw (multichannel) firmware. {array.note}"
        )
    return array.microphones


def _can_rotate(microphones: tuple[int, ...], array: MicrophoneArray) -> bool:
    """Test whether `microphones` are all channels of a device whose microphones precede a loopback pair."""
    # A processed channel is indistinguishable from a microphone, and one silent channel from a dead one.
    has_trailing_pair = max(array.microphones) == len(array) <= array.device_channels - 2
    return has_trailing_pair and microphones == tuple(range(1, array.device_channels + 1))


def _estimate_rotation(samples: Array, array: MicrophoneArray) -> int:
    """Return the smallest shift that puts all loopback channels on quiet ones, or 0 if there is none."""
    if not samples.size:
        return 0
    amplitudes = np.nan_to_num(samples, posinf=0, neginf=0).std(axis=1, dtype=float)
    is_quiet = amplitudes <= _MAX_LOOPBACK_AMPLITUDE_RATIO * np.median(amplitudes)
    return next((shift for shift in range(len(samples)) if np.roll(is_quiet, -shift)[len(array) :].all()), 0)


def _undo_rotation(recording: Recording, array: MicrophoneArray | None) -> Recording:
    """Restore the channel order, which the ReSpeaker 6-mic's driver rotates when capture starts."""
    if array is None or not _can_rotate(recording.microphones, array):
        return recording
    shift = _estimate_rotation(recording.samples, array)
    return replace(recording, samples=np.roll(recording.samples, -shift, axis=0)) if shift else recording
