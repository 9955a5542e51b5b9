import numpy as np
import pytest
import soundfile

from array_asr import InputError, Recording
from array_asr.audio.channel_selection import select_microphones
from array_asr.audio.excerpts import FileExcerpt
from array_asr.audio.files import open_audio
from array_asr.audio.geometry import MicrophoneArray

ARRAY = MicrophoneArray("ring", [[np.cos(n), np.sin(n)] for n in range(6)], device_channels=8)


@pytest.fixture
def path(tmp_path):
    """Six microphones and a silent loopback pair, in rotated order."""
    samples = np.random.default_rng(0).uniform(-1, 1, (8000, 8))
    samples[:, 2:4] = 0
    soundfile.write(tmp_path / "input.wav", samples, 8000, "FLOAT")
    return tmp_path / "input.wav"


@pytest.mark.parametrize("interval", [{}, {"start": 0.25, "end": 0.5}, {"start": 0.999, "end": 2}])
@pytest.mark.parametrize(("channels", "array"), [(None, None), ([5, 9, 1], None), (None, ARRAY)])
def test_excerpt_equals_loaded_recording(path, interval, channels, array):
    expected = select_microphones(Recording.load(path, **interval), channels, array)
    with open_audio(path) as file:
        excerpt = FileExcerpt(file, **interval, channels=channels, array=array)
        np.testing.assert_equal(vars(excerpt.read_recording(0, excerpt.frame_count)), vars(expected))


@pytest.mark.parametrize("interval", [{"start": -1}, {"start": 2}, {"start": 0.5, "end": 0.2}])
def test_excerpt_rejects_empty_interval(path, interval):
    with open_audio(path) as file, pytest.raises(InputError, match="has no samples"):
        FileExcerpt(file, **interval)


def test_excerpt_reports_time_of_nonfinite_sample(tmp_path):
    samples = np.where(np.arange(8000) == 4000, np.nan, 0)
    soundfile.write(tmp_path / "input.wav", samples, 8000, "FLOAT")
    with open_audio(tmp_path / "input.wav") as file, pytest.raises(InputError, match=r"at 0\.500 s"):
        FileExcerpt(file, start=0.25).read_frames(1000, 3000)
