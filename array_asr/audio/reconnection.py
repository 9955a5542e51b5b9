"""Capture that resumes when a lost device is connected again."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress

from array_asr.audio.capture import DeviceLostError, open_device
from array_asr.audio.devices import find_device, rescan_for_device
from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.streams import AudioStream, NoteCallback, ignore_note
from array_asr.core.errors import InputError
from array_asr.core.types import Seconds

_RETRY_INTERVAL: Seconds = 1.0


def capture_with_reconnection[Item](
    process: Callable[[AudioStream, Seconds], Iterable[Item]],
    device: str | int | None,
    *,
    array: MicrophoneArray | None = None,
    channel_count: int | None = None,
    notify: NoteCallback = ignore_note,
) -> Iterator[Item]:
    """Process the audio of a device, and wait for the device without a timeout whenever it is lost.

    Each connection is a new stream, because the channel order and the array's position may have changed.

    Parameters
    ----------
    process : callable
        Receives each connection's stream, and its start in seconds from the start of the first.
    device, array, channel_count, notify
        As in `open_device`. A failure to open the device the first time raises InputError.

    Yields
    ------
    object
        The items of each call of `process`.
    """
    info, offset, start_time = find_device(device), 0.0, time.monotonic()
    with ExitStack() as stack:

        def open_indexed_device(index: int) -> AudioStream:
            stream = stack.enter_context(
                open_device(index, array=array, channel_count=channel_count, notify=notify)
            )
            # A device that opens but delivers nothing is not reported as connected at every attempt.
            stream.peek_samples(0, 0)
            return stream

        stream = open_indexed_device(info["index"])
        notify(f"listening to {stream.name}: {len(stream.microphones)} channels at {stream.rate} Hz")
        while True:
            try:
                yield from process(stream, offset)
                return
            except DeviceLostError as error:
                notify(f"{error}; waiting for it to return")
            while True:
                stack.close()
                time.sleep(_RETRY_INTERVAL)
                with suppress(InputError):
                    if (index := rescan_for_device(info)) is not None:
                        stream = open_indexed_device(index)
                        break
            offset = time.monotonic() - start_time
            notify(f"{stream.name}: reconnected as device {index}; listening resumes")
