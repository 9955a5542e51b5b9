from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import soundfile

from array_asr import InputError
from array_asr.audio.channel_selection import select_microphones
from array_asr.audio.geometry import MicrophoneArray
from array_asr.beamforming.direction_of_arrival import locate_sources
from array_asr.beamforming.excerpt_input import find_position_indices, open_excerpt
from array_asr.beamforming.separation import write_separated_sources
from array_asr.corpus.take import Take
from array_asr.evaluation.signal_scoring import SignalPairs, score_pairs
from tests.beamforming.test_enhance import simulate_scene
from tests.factories import SAMPLE_RATE

ARRAY = MicrophoneArray.load("uma-8")


@pytest.fixture
def create_take(tmp_path):
    """Return a factory of takes whose relative paths do not exist in the working directory."""
    samples = np.pad(simulate_scene(ARRAY.compute_delays(70))[1].samples, ((0, 1), (0, 0)))
    soundfile.write(tmp_path / "array.wav", samples.T, SAMPLE_RATE)
    for number, channel in enumerate(samples, 1):
        soundfile.write(tmp_path / f"M{number}.wav", channel, SAMPLE_RATE)

    def create(name="array.wav", **fields):
        with chdir(tmp_path):
            return Take(Path(name), **fields)

    return create


@pytest.mark.parametrize("name", ["array.wav", "M{mic}.wav"])
@pytest.mark.parametrize("mic_files", [(), (2, 3, 5), (5, 2, 9)])
@pytest.mark.parametrize("channels", [None, (5, 1, 2)])
def test_excerpt_equals_loaded_take(create_take, name, mic_files, channels):
    take = create_take(name, mic_files=mic_files, start=0.5, end=1.5)
    expected = select_microphones(take.load(), channels, None)
    with open_excerpt(take, channels, None) as excerpt:
        recording = excerpt.read_recording(0, excerpt.frame_count)
    np.testing.assert_array_equal(recording.samples, expected.samples)
    for attribute in ("name", "microphones", "source_microphones", "offset", "notes"):
        assert getattr(recording, attribute) == getattr(expected, attribute)


def test_listed_channels_keep_array_positions(create_take):
    take = create_take(mic_files=(7, 2, 3, 5))
    with open_excerpt(take, None, ARRAY) as excerpt:
        assert find_position_indices(excerpt, ARRAY) == [1, 2, 4, 6]
    assert locate_sources(take, ARRAY).windows[0].sources[0].azimuth == pytest.approx(70, abs=3)


def test_separation_uses_only_listed_channels(create_take, tmp_path):
    with pytest.raises(InputError, match=r"^array\.wav: .*2 "):
        write_separated_sources(create_take(mic_files=(2, 3)), tmp_path / "output", 3)


def test_scoring_uses_only_listed_channels(create_take):
    estimate = create_take(mic_files=(3,))
    pairs = SignalPairs([(estimate, create_take(name)) for name in ("M3.wav", "M1.wav")], ())
    same, different = score_pairs(pairs)
    assert same.quality.si_sdr > 90 > 30 > different.quality.si_sdr


def test_missing_file_is_named_as_specified(create_take):
    with (
        pytest.raises(InputError, match=r"^missing\.wav: "),
        open_excerpt(create_take("missing.wav"), None, None),
    ):
        pass
