"""Listing and selection of PortAudio's input devices, through the optional sounddevice package."""

import re
import sys
from collections import Counter
from typing import Any, NamedTuple

lazy import sounddevice

from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.limits import MAX_CHANNEL_COUNT
from array_asr.core.errors import ChoiceError, InputError

# A lower-case part of the name that each shipped array reports. MME truncates names to 31 characters.
_ARRAYS_BY_DEVICE_NAME = {
    "respeaker 4 mic arr": "respeaker-4",
    "xvf3800": "respeaker-xvf3800",
    "seeed-8mic-voicecard": "respeaker-6",
    "micarray raw": "uma-8",
}
# The parts of a name that depend on the order of connection: ALSA's card number, and Windows' "2- ".
_CONNECTION_NUMBER = re.compile(r"(?<=hw:)\d+|(?<=\()\d+- ")


class InputDevice(NamedTuple):
    """An input device under one host API."""

    device_index: int
    name: str
    channel_count: int | None
    """None for a sound server or ALSA plug-in, which accepts any count."""
    rate: int
    """The default sample rate, in Hz."""
    host_api: str
    is_default: bool
    array: str | None
    """The shipped array that `name` indicates."""

    @property
    def note(self) -> str:
        """Why the device cannot deliver the raw microphones of `array`; empty if it can."""
        if self.array is None or self.channel_count is None:
            return ""
        required_count = MicrophoneArray.load(self.array).device_channels
        if self.channel_count >= required_count:
            return ""
        return f"{self.array} requires {required_count} channels; load its raw (multichannel) firmware"


def list_devices() -> list[InputDevice]:
    """List the input devices, and identify the shipped arrays among them by name.

    Returns
    -------
    list of InputDevice
    """
    _load_portaudio()
    return [
        InputDevice(
            info["index"],
            info["name"],
            info["max_input_channels"] if info["max_input_channels"] < MAX_CHANNEL_COUNT else None,
            round(info["default_samplerate"]),
            sounddevice.query_hostapis(info["hostapi"])["name"],
            info["index"] == sounddevice.default.device[0],
            next(
                (array for part, array in _ARRAYS_BY_DEVICE_NAME.items() if part in info["name"].lower()),
                None,
            ),
        )
        for info in _list_inputs()
    ]


def find_device(device: str | int | None) -> dict[str, Any]:
    """Return PortAudio's description of an input device.

    Parameters
    ----------
    device : str, int or None
        Its index or a substring of its name. None selects the default device.

    Returns
    -------
    dict
    """
    _load_portaudio()
    query = int(device) if isinstance(device, str) and device.isdecimal() else device
    try:
        return dict(sounddevice.query_devices(query, "input"))
    except (ValueError, OverflowError, sounddevice.PortAudioError) as error:
        if isinstance(query, str) and (info := _select_host_api_entry(query)):
            return info
        cause = "there is no default input device"
        if device is not None:
            cause = f"{device}: names no single input device"
        raise InputError(f"{cause}. {format_device_list()}") from error


def rescan_for_device(previous: dict[str, Any]) -> int | None:
    """Enumerate the devices again, and find one that was disconnected. This closes all open streams.

    Parameters
    ----------
    previous : dict
        The earlier result of `find_device`.

    Returns
    -------
    int or None
        The current index of the input with the same name and host API, or None if it is absent.
    """
    # PortAudio enumerates devices only when it is initialized, and sounddevice has no public call for that.
    if sounddevice._initialized:
        sounddevice._terminate()
    try:
        sounddevice._initialize()
    except sounddevice.PortAudioError:
        return None
    name = _CONNECTION_NUMBER.sub("", previous["name"])
    matches = [
        info
        for info in _list_inputs()
        if (_CONNECTION_NUMBER.sub("", info["name"]), info["hostapi"]) == (name, previous["hostapi"])
    ]
    return min(matches, key=lambda info: info["name"] != previous["name"])["index"] if matches else None


def format_device_list() -> str:
    """List the index, name, channel count and host API of each input device."""
    lines = [
        f"  {info['index']}  {info['name']} ({info['max_input_channels']} channels), "
        f"{sounddevice.query_hostapis(info['hostapi'])['name']}"
        for info in _list_inputs()
    ]
    return "\n".join(["The input devices are:", *lines]) if lines else "No input device is connected."


def _load_portaudio() -> None:
    """Resolve the lazy import of `sounddevice`, and raise ChoiceError if it or its library is missing."""
    try:
        _ = sounddevice.query_devices
    except ImportError as error:
        install_command = f"{sys.executable} -m pip install sounddevice"
        raise ChoiceError(f"device capture requires sounddevice: {install_command}") from error
    except OSError as error:
        raise ChoiceError(
            "device capture requires the PortAudio library (on Debian, libportaudio2)"
        ) from error


def _select_host_api_entry(query: str) -> dict[str, Any] | None:
    """Return the entry with most channels of a device that several host APIs list; None if ambiguous."""
    pattern = re.compile(".*".join(map(re.escape, query.split())), re.IGNORECASE)
    matches = [info for info in _list_inputs() if pattern.search(info["name"])]
    matches = [info for info in matches if info["name"].lower() == query.lower()] or matches
    # Names cannot identify a device across host APIs: MME truncates them, and WDM-KS lists each pin.
    match_counts = Counter(info["hostapi"] for info in matches)
    if not matches or match_counts[matches[0]["hostapi"]] > 1:
        return None
    entries = (info for info in matches if match_counts[info["hostapi"]] == 1)
    return max(entries, key=lambda info: info["max_input_channels"])


def _list_inputs() -> list[dict[str, Any]]:
    """Return PortAudio's description of each input device, once per host API."""
    return [info for info in sounddevice.query_devices() if info["max_input_channels"]]
