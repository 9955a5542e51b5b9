"""Playback on the default output device, through the optional sounddevice package."""

import numpy as np
lazy import sounddevice

from array_asr.audio.recording import Recording
from array_asr.audio.resampling import resample_audio
from array_asr.core.errors import InputError

_PEAK_AMPLITUDE = 0.5


def play_recording(recording: Recording) -> None:
    """Start to play one channel at a fixed peak level. This stops any earlier playback, and does not block.

    Parameters
    ----------
    recording : Recording

    Raises
    ------
    InputError
        If there is no usable output device.
    """
    try:
        query_devices = sounddevice.query_devices
    except (ImportError, OSError) as error:
        raise InputError(f"playback requires sounddevice and the PortAudio library ({error})") from error
    # The channel with the median level is neither a dead microphone nor a noisy one.
    samples = recording.samples[np.argsort(recording.samples.std(axis=1))[len(recording.samples) // 2]]
    try:
        rate = round(query_devices(kind="output")["default_samplerate"])
        samples = resample_audio(samples, recording.rate, rate)
        sounddevice.play(samples * (_PEAK_AMPLITUDE / max(np.abs(samples).max(initial=0), 1e-4)), rate)
    except (ValueError, sounddevice.PortAudioError) as error:
        raise InputError(f"there is no usable audio output device ({error})") from error
