import numpy as np
import pytest

from array_asr import InputError, Recording


def test_recording_rejects_transposed_samples():
    with pytest.raises(InputError, match=r"\(channels, samples\) but got \(16000, 7\)"):
        Recording(np.zeros((16000, 7)), 16000)


@pytest.mark.parametrize(
    "values",
    [
        np.array([-32768, 0, 16384], np.int16),
        np.array([-(2**31), 0, 2**30], np.int32),
        np.array([0, 128, 192], np.uint8),
        [-32768, 0, 16384],
    ],
)
def test_recording_scales_integers_to_full_scale(values):
    assert Recording(values, 16000).samples.tolist() == [[-1, 0, 0.5]]


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 1e30])
def test_recording_reports_channel_and_time_of_nonfinite_samples(invalid_value):
    samples = np.zeros((4, 16000))
    samples[2, 8000:8003] = invalid_value
    with pytest.raises(InputError, match=r"NaN .* channel 3 \(3 in all, the first at 0\.500 s"):
        Recording(samples, 16000)


@pytest.mark.parametrize(
    ("samples", "rate", "cause"),
    [
        (np.zeros((33, 100)), 16000, "33 channels"),
        (np.zeros(100), 48, "48 Hz"),
        (np.zeros((2, 0)), 16000, "empty"),
        ([[0.0, 0.0], [0.0]], 16000, "differ in length"),
        ("take.wav", 16000, "Recording.load"),
    ],
)
def test_recording_rejects_invalid_input(samples, rate, cause):
    with pytest.raises(InputError, match=cause):
        Recording(samples, rate)


def test_select_uses_microphone_numbers_and_reports_missing():
    recording = Recording(np.arange(3.0)[:, None] * np.ones(10), 16000, microphones=(2, 3, 5))
    selected = recording.select([5, 4, 2])
    assert selected.microphones == (5, 2)
    assert selected.samples[:, 0].tolist() == [2, 0]
    assert "no channel 4" in selected.notes[0]
    with pytest.raises(InputError, match=r"no channel 1 \(it has 2, 3, 5\)"):
        recording.select([1])
