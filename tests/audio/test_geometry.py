import subprocess
import sys

import numpy as np
import pytest

from array_asr.audio.geometry import SPEED_OF_SOUND, MicrophoneArray
from array_asr.core.errors import ChoiceError, InputError
from array_asr.io.specs import list_spec_names


@pytest.mark.parametrize("name", list_spec_names("arrays"))
def test_delays_match_far_field_source(name):
    array = MicrophoneArray.load(name)
    source = 1e4 * np.array([np.cos(np.radians(70)), np.sin(np.radians(70)), 0])
    times = np.linalg.norm(array.positions - source, axis=1) / SPEED_OF_SOUND
    assert array.compute_delays(70) == pytest.approx(times - times.mean(), abs=1e-8)


def test_shipped_array_lists_raw_channels():
    array = MicrophoneArray.load("respeaker-4")
    assert (array.name, array.device_channels, array.microphones) == ("respeaker-4", 6, (2, 3, 4, 5))


def test_farthest_microphones_preserve_aperture():
    line = MicrophoneArray.load("monitor-line")
    assert [line.select_farthest_microphones(count) for count in (1, 2, 3)] == [[3], [0, 6], [0, 3, 6]]
    with pytest.raises(ChoiceError):
        line.select_farthest_microphones(8)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("positions = [[0, 0], [43, 0]]", "in metres"),
        ("positions = [[0, 0], [0, 0]]", "same position"),
        ("positions = [[0], [1]]", "x, y"),
        ("note = 'empty'", "x, y"),
        ("position = [[0, 0]]", "unknown key 'position'"),
        ("positions = [[0, 0], [0, 0.1]]\nmicrophones = [0, 1]", "counted from 1"),
        ("positions = [[0, 0], [0, 0.1]]\ndevice_channels = 1", "at least 2"),
        ("positions = [[0, 0], [0, 0.1]]\ndevice_channels = '4'", "device_channels must be.*integer"),
        ("positions = [[0, 0], [0, 0.1]]\nmicrophones = [1, 2.5]", r"microphones\[1\] must be.*integer"),
    ],
)
def test_load_error_names_file_and_cause(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=f"mine.toml.*{cause}"):
        MicrophoneArray.load(tmp_path / "mine.toml")


def test_pydantic_is_imported_only_to_read_a_file():
    script = """
import sys
from array_asr.audio.geometry import MicrophoneArray
MicrophoneArray.load(MicrophoneArray("pair", [[0, 0], [0, 0.1]]))
assert "pydantic" not in sys.modules
MicrophoneArray.load("uma-8")
assert "pydantic" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
