import json
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from click.testing import CliRunner

from array_asr import InputError
from array_asr.audio import capture, devices
from array_asr.cli.main import cli

HOST_APIS = ("MME", "Windows WASAPI", "Windows WDM-KS")
DEVICES = [
    {"index": index, "name": name, "hostapi": host_api, "max_input_channels": channel_count}
    | {"default_samplerate": 44100.0}
    for index, (name, host_api, channel_count) in enumerate(
        [
            ("Microphone (ReSpeaker 4 Mic Arr", 0, 2),
            ("Microphone (Webcam)", 0, 1),
            ("Speakers (ReSpeaker 4 Mic Array", 0, 0),
            ("Microphone (ReSpeaker 4 Mic Array)", 1, 6),
            ("Microphone (Webcam)", 1, 1),
            ("Input 1 (ReSpeaker 4 Mic Array)", 2, 6),
            ("Input 2 (ReSpeaker 4 Mic Array)", 2, 6),
        ]
    )
]


@pytest.fixture(autouse=True)
def mock_sounddevice(monkeypatch):
    def query_devices(device=None, kind=None):
        if device is None:
            return DEVICES
        raise ValueError("sounddevice raises this unless exactly one entry matches")

    module = SimpleNamespace(
        query_devices=query_devices,
        query_hostapis=lambda index: {"name": HOST_APIS[index]},
        PortAudioError=RuntimeError,
        check_input_settings=Mock(),
        InputStream=Mock(),
        default=SimpleNamespace(device=(1, 2)),
        _initialized=1,
        _terminate=Mock(),
        _initialize=Mock(),
    )
    monkeypatch.setitem(vars(capture), "sounddevice", module)
    monkeypatch.setitem(vars(devices), "sounddevice", module)
    return module


@pytest.mark.parametrize(("name", "index"), [("respeaker", 3), ("Microphone (Webcam)", 1)])
def test_device_under_several_host_apis_opens_entry_with_most_channels(mock_sounddevice, name, index):
    with capture.open_device(name) as stream:
        assert len(stream.microphones) == DEVICES[index]["max_input_channels"]
    assert mock_sounddevice.InputStream.call_args.args[2] == index


@pytest.mark.parametrize("name", ["microphone", "headset"])
def test_ambiguous_or_unknown_device_lists_inputs(name):
    with pytest.raises(InputError, match=r"(?s)no single input device.*WASAPI"), capture.open_device(name):
        pass


def replace_devices(module, names):
    entries = [DEVICES[0] | {"index": index, "name": name} for index, name in enumerate(names)]
    module.query_devices = lambda: entries
    return entries


def test_devices_command_lists_inputs_and_reports_processed_firmware():
    result = CliRunner().invoke(cli, ["devices", "--format", "json"])
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(row["index"], row["array"], row["default"]) for row in rows[:3]] == [
        (0, "respeaker-4", False),
        (1, None, True),
        (3, "respeaker-4", False),
    ]
    (note,) = result.stderr.splitlines()
    assert note.startswith(DEVICES[0]["name"]) and "requires 6 channels" in note


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("ReSpeaker 4 Mic Array (UAC1.0): USB Audio (hw:1,0)", "respeaker-4"),
        ("reSpeaker XVF3800 4-Mic Array: USB Audio (hw:2,0)", "respeaker-xvf3800"),
        ("seeed-8mic-voicecard: - (hw:1,0)", "respeaker-6"),
        ("micArray RAW SPK: USB Audio (hw:3,0)", "uma-8"),
        ("Microphone Array (Realtek Audio)", None),
    ],
)
def test_array_is_identified_by_device_name(mock_sounddevice, name, array):
    replace_devices(mock_sounddevice, [name])
    (device,) = devices.list_devices()
    assert device.array == array and bool(device.note) == bool(array)


@pytest.mark.parametrize(
    ("previous_name", "names", "expected_index"),
    [
        ("UMA (hw:1,0)", ["Webcam (hw:1,0)", "UMA (hw:2,1)", "UMA (hw:2,0)"], 2),
        ("UMA (hw:2,0)", ["UMA (hw:1,0)", "UMA (hw:2,0)"], 1),
        ("Line (UMA)", ["Line (Webcam)", "Line (2- UMA)"], 1),
        ("UMA (hw:1,0)", ["Webcam (hw:1,0)"], None),
    ],
)
def test_rescan_finds_device_by_name_and_not_by_index(mock_sounddevice, previous_name, names, expected_index):
    replace_devices(mock_sounddevice, names)
    assert devices.rescan_for_device(DEVICES[0] | {"name": previous_name}) == expected_index


def test_clock_follows_arrival_time_after_dropped_audio(mock_sounddevice, monkeypatch):
    with capture.open_device("respeaker") as stream:
        callback, blocks = mock_sounddevice.InputStream.call_args.kwargs["callback"], iter(stream.blocks)
        for timestamp in (1e9, 1e9 + 60):
            monkeypatch.setattr(capture, "time", SimpleNamespace(time=Mock(return_value=timestamp)))
            callback(np.ones((16_000, 6)), 16_000, None, SimpleNamespace(input_overflow=False))
            next(blocks)
        assert stream.clock(1.5).timestamp() == 1e9 + 59.5


def test_mute_and_its_end_are_reported_once(mock_sounddevice):
    notes = []
    with capture.open_device("respeaker", notify=notes.append) as stream:
        callback, blocks = mock_sounddevice.InputStream.call_args.kwargs["callback"], iter(stream.blocks)
        for value in [0] * 10 + [1] + [0] * 600 + [1] * 10:
            callback(np.full((320, 6), value), 320, None, SimpleNamespace(input_overflow=False))
            next(blocks)
    assert len(notes) == 2 and "all samples are zero" in notes[0] and "returned" in notes[1]
