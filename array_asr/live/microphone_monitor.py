"""Notes on microphones that die or recover during a stream."""

from collections.abc import Iterator, Sequence

import numpy as np

from array_asr.audio.streams import AudioStream, NoteCallback, WindowBuffer
from array_asr.core.types import Array, Decibels, Seconds

_WINDOW_SECONDS: Seconds = 1.0
_CONFIRMATION_COUNT = 3
_DEAD_DROP_DB: Decibels = 40.0
_ALIVE_DROP_DB: Decibels = 25.0
_RECOVERY_RISE_DB: Decibels = 10.0
_POWER_FLOOR = 1e-20


def monitor_microphones(
    stream: AudioStream, channel_indices: Sequence[int], notify: NoteCallback
) -> Iterator[Array]:
    """Pass a stream's blocks through, and report each change of a microphone's state once.

    Parameters
    ----------
    stream : AudioStream
    channel_indices : sequence of int
        The channels that are microphones. Each is compared with the others.
    notify : callable
        Receives a note after three seconds of evidence.

    Yields
    ------
    ndarray of shape (channels, samples), float32
        With non-finite samples set to zero.
    """
    buffer, states = (
        WindowBuffer(round(_WINDOW_SECONDS * stream.rate)),
        _MicrophoneStates(len(channel_indices)),
    )
    for block in stream.replace_nonfinite_samples(notify):
        for window in buffer.append_block(block[list(channel_indices)]):
            # Without the first sample's offset, the variance of a constant is exactly zero.
            power = (window - window[:, :1]).var(axis=1)
            for index in states.update_states(10 * np.log10(np.maximum(power, _POWER_FLOOR))):
                state = "is dead" if states.is_dead[index] else "has recovered"
                notify(f"{stream.name}: channel {stream.microphones[channel_indices[index]]} {state}")
        yield block


class _MicrophoneStates:
    """Whether each microphone is dead, with hysteresis."""

    def __init__(self, channel_count: int) -> None:
        self.is_dead = np.zeros(channel_count, bool)
        self._evidence_counts = np.zeros(channel_count, int)
        self._dead_levels = np.full(channel_count, -np.inf)

    def update_states(self, levels: Array) -> Array:
        """Add one window's (channels,) levels in dB, and return the indices whose state has changed."""
        # One crackling microphone must not make the others look dead, so the loudest is no reference.
        is_silent = levels < 10 * np.log10(_POWER_FLOOR) + 1
        audible_levels = np.sort(levels[~is_silent])
        if not len(audible_levels):
            return np.empty(0, int)
        drops = audible_levels[-2 if len(audible_levels) > 2 else -1] - levels
        looks_dead = is_silent | (drops > _DEAD_DROP_DB)
        # In a quiet room a dead channel's converter noise is near the others' level, which is no recovery.
        looks_alive = (
            ~looks_dead & (drops < _ALIVE_DROP_DB) & (levels > self._dead_levels + _RECOVERY_RISE_DB)
        )
        self._dead_levels[looks_dead] = levels[looks_dead]
        self._evidence_counts += np.where(self.is_dead, looks_alive, looks_dead)
        self._evidence_counts[np.where(self.is_dead, looks_dead, looks_alive)] = 0
        changed = np.flatnonzero(self._evidence_counts >= _CONFIRMATION_COUNT)
        self.is_dead[changed], self._evidence_counts[changed] = ~self.is_dead[changed], 0
        return changed
