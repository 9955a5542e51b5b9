"""Live audio from a PortAudio device, through the optional sounddevice package."""

import atexit
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
lazy import sounddevice

from array_asr.audio.devices import find_device, format_device_list
from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.limits import MAX_CHANNEL_COUNT
from array_asr.audio.streams import AudioStream, NoteCallback, ignore_note
from array_asr.core.errors import InputError
from array_asr.core.types import Array, Seconds

_PREFERRED_SAMPLE_RATE = 16_000
_BLOCK_SECONDS: Seconds = 0.02
_DEVICE_BUFFER_SECONDS: Seconds = 0.2
_QUEUE_SECONDS: Seconds = 10.0
_DEVICE_TIMEOUT_SECONDS: Seconds = 3.0
_CLOSE_TIMEOUT_SECONDS: Seconds = 1.0
_MUTE_WARNING_SECONDS: Seconds = 5.0


class DeviceLostError(InputError):
    """An open device has stopped delivering audio."""


@contextmanager
def open_device(
    device: str | int | None = None,
    *,
    array: str | MicrophoneArray | None = None,
    channel_count: int | None = None,
    notify: NoteCallback = ignore_note,
) -> Iterator[AudioStream]:
    """Capture all channels of an input device.

    Parameters
    ----------
    device : str or int, optional
        Device index or a substring of its name. None selects the default device.
    array : str or MicrophoneArray, optional
        The array whose raw channels the device must deliver.
    channel_count : int, optional
        Used only for a sound server or ALSA plug-in, which reports an arbitrary channel count. Such a
        device is opened with the channel count of `array`, else this one, else 1.
    notify : callable
        Receives each warning.

    Yields
    ------
    AudioStream
        Reading its blocks raises DeviceLostError if the device stops delivering audio.
    """
    info = find_device(device)
    name, input_count = info["name"], info["max_input_channels"]
    geometry = None if array is None else MicrophoneArray.load(array)
    if geometry is not None and input_count < geometry.device_channels:
        raise InputError(
            f"{name}: has {input_count} channel(s), but the raw microphones of {geometry.name} "
            f"require {geometry.device_channels}. Load its raw (multichannel) firmware, and choose "
            f"the hardware device itself with --device.\n{geometry.note}\n{format_device_list()}"
        )
    if input_count >= MAX_CHANNEL_COUNT:
        input_count = min(MAX_CHANNEL_COUNT, geometry.device_channels if geometry else channel_count or 1)
        if geometry is None and channel_count is None:
            notify(f"{name}: does not report its channel count, so 1 channel is used; see --channels")
    try:
        rate = _PREFERRED_SAMPLE_RATE
        try:
            sounddevice.check_input_settings(info["index"], input_count, "float32", samplerate=rate)
        except sounddevice.PortAudioError:
            rate = round(info["default_samplerate"])
        capture = _Capture(info, input_count, rate)
    except sounddevice.PortAudioError as error:
        raise InputError(
            f"{name}: cannot be opened with {input_count} channels; is it in use? ({error})"
        ) from error
    try:
        yield AudioStream(
            name,
            rate,
            tuple(range(1, input_count + 1)),
            capture.iter_blocks(notify),
            clock=capture.convert_to_datetime,
        )
    finally:
        capture.close()


class _Capture:
    """A bounded queue of blocks from the PortAudio callback thread to the consumer."""

    def __init__(self, info: dict[str, Any], channel_count: int, rate: int) -> None:
        self._name, self._rate = info["name"], rate
        self._queue: queue.Queue[tuple[Array, bool, float]] = queue.Queue(
            round(_QUEUE_SECONDS / _BLOCK_SECONDS)
        )
        self._is_closing = False
        self._start_timestamp = time.time()
        self._exit_handler = getattr(sounddevice, "_exit_handler", None)
        self._stream = sounddevice.InputStream(
            rate,
            round(_BLOCK_SECONDS * rate),
            info["index"],
            channel_count,
            "float32",
            _DEVICE_BUFFER_SECONDS,
            callback=self._enqueue_block,
        )
        try:
            self._stream.start()
        except sounddevice.PortAudioError:
            self.close()
            raise

    def _enqueue_block(self, frames: Array, frame_count: int, time_info: object, status: Any) -> None:
        """Copy a block from the PortAudio callback into the queue."""
        item = frames.T.copy(), bool(status.input_overflow), time.time()
        # Blocking on a full queue makes the device overflow, which PortAudio then reports.
        while not self._is_closing:
            with suppress(queue.Full):
                return self._queue.put(item, timeout=0.1)
        return None

    def iter_blocks(self, notify: NoteCallback) -> Iterator[Array]:
        """Yield (channels, samples) blocks, and pass overflow and mute warnings to `notify`."""
        sample_index = zero_block_count = 0
        mute_block_count = round(_MUTE_WARNING_SECONDS / _BLOCK_SECONDS)
        while True:
            try:
                block, overflowed, timestamp = self._queue.get(timeout=_DEVICE_TIMEOUT_SECONDS)
            except queue.Empty:
                raise DeviceLostError(
                    f"{self._name}: the device was lost; no audio for {_DEVICE_TIMEOUT_SECONDS:g} s"
                ) from None
            if overflowed:
                notify(
                    f"{self._name}: input overflow; audio was dropped near {sample_index / self._rate:.1f} s"
                )
            sample_index += block.shape[1]
            # The converter's clock drifts and audio may be dropped, so each block renews the origin.
            self._start_timestamp = timestamp - sample_index / self._rate
            if zero_block_count >= mute_block_count and np.any(block):
                notify(f"{self._name}: the signal has returned")
            zero_block_count = 0 if np.any(block) else zero_block_count + 1
            if zero_block_count == mute_block_count:
                notify(f"{self._name}: all samples are zero; check mute and microphone permissions")
            yield block

    def convert_to_datetime(self, stream_time: Seconds) -> datetime:
        """Convert a recent time in the stream to the local wall-clock time."""
        return datetime.fromtimestamp(self._start_timestamp + stream_time, UTC).astimezone()

    def close(self) -> None:
        """Close the stream, waiting at most `_CLOSE_TIMEOUT_SECONDS`."""
        self._is_closing = True
        close_thread = threading.Thread(target=self._stream.close, daemon=True)
        close_thread.start()
        close_thread.join(_CLOSE_TIMEOUT_SECONDS)
        # PortAudio blocks indefinitely on an unresponsive device, and would block again at exit.
        if close_thread.is_alive() and self._exit_handler:
            atexit.unregister(self._exit_handler)
