"""Beamforming of an array recording to a mono waveform at the input sample rate."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite

import numpy as np

from array_asr.audio.excerpts import AudioExcerpt, MemoryExcerpt
from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.limits import MAX_SAMPLE_COUNT
from array_asr.audio.recording import Recording
from array_asr.beamforming.block_enhancement import EnhancementSummary, enhance_blocks
from array_asr.core.errors import ChoiceError, InputError
from array_asr.core.types import Array, ProgressCallback, Seconds
from array_asr.plugins.discovery import is_plugin_name
from array_asr.plugins.waveform_enhancer import WaveformEnhancer

METHODS = ("delay-and-sum", "mvdr", "wpe-mvdr")
_MAX_PEAK = 0.99


@dataclass(frozen=True)
class EnhancedRecording:
    """A beamformed mono recording, with the delays and faults of the input channels."""

    recording: Recording
    delays: dict[int, Seconds]
    """Arrival delay relative to the reference, by microphone number, for the usable channels.

    Like `faults`, it is empty for a plug-in."""
    reference: int
    """Number of the microphone to which the output is time-aligned; the first one for a plug-in."""
    faults: dict[int, str]


def resolve_method(method: str | None, array: MicrophoneArray | None, direction: float | None) -> str:
    """Validate the beamforming options and apply the default method.

    Parameters
    ----------
    method, array, direction
        As in `enhance`.

    Returns
    -------
    str
        One of `METHODS`, or a `Plugin`.
    """
    if is_plugin_name(method):
        if direction is not None:
            raise ChoiceError(f"direction does not apply to plug-in {method}, which receives only samples")
        return WaveformEnhancer.from_name(method).plugin
    if method not in (None, *METHODS):
        raise ChoiceError(f"unknown method {method!r}; choose from {', '.join(METHODS)} or MODULE:NAME")
    if direction is None:
        return method or "mvdr"
    if array is None:
        raise ChoiceError("direction requires an array")
    if not isfinite(direction):
        raise ChoiceError(f"direction must be a finite angle in degrees, got {direction}")
    return method or "delay-and-sum"


def enhance_excerpt(
    source: AudioExcerpt,
    write_block: Callable[[Array], None],
    method: str,
    array: MicrophoneArray | None = None,
    direction: float | None = None,
    progress: ProgressCallback | None = None,
) -> EnhancementSummary:
    """Run a built-in method in blocks, or a plug-in on the whole excerpt.

    Parameters
    ----------
    source, write_block, array, direction, progress
        As in `enhance_blocks`.
    method : str
        The result of `resolve_method`.

    Returns
    -------
    EnhancementSummary
    """
    if not is_plugin_name(method):
        return enhance_blocks(source, write_block, method, array, direction, progress)
    if (sample_count := source.frame_count * len(source.microphones)) > MAX_SAMPLE_COUNT:
        raise InputError(
            f"{source.name}: has {sample_count:,} samples, but plug-in {method} receives the whole "
            f"recording, for which the limit is {MAX_SAMPLE_COUNT:,}"
        )
    recording = source.read_recording(0, source.frame_count)
    write_block(WaveformEnhancer.from_name(method).enhance_recording(recording).samples)
    return EnhancementSummary(source.microphones[0], notes=source.notes)


def enhance(
    recording: Recording,
    method: str | None = None,
    *,
    array: MicrophoneArray | None = None,
    direction: float | None = None,
) -> EnhancedRecording:
    """Beamform the usable channels of a recording of any length.

    Parameters
    ----------
    recording : Recording
    method : {"delay-and-sum", "mvdr", "wpe-mvdr"} or str, optional
        The default is "mvdr", or "delay-and-sum" if `direction` is given. MODULE:NAME names a function
        `(samples, rate) -> mono samples`, which receives all channels.
    array : MicrophoneArray, optional
        The geometry, required with `direction`.
    direction : float, optional
        Steering azimuth in degrees. By default the talker is found blindly, and followed.

    Returns
    -------
    EnhancedRecording
        Its recording has the length and sample rate of the input.
    """
    method = resolve_method(method, array, direction)
    blocks: list[Array] = []
    summary = enhance_excerpt(MemoryExcerpt(recording), blocks.append, method, array, direction)
    signal = np.hstack(blocks)
    signal *= _MAX_PEAK / max(_MAX_PEAK, np.abs(signal).max())
    output = Recording(signal, recording.rate, recording.name, offset=recording.offset, notes=summary.notes)
    return EnhancedRecording(output, summary.delays, summary.reference, summary.faults)
