import numpy as np
import pytest
from scipy.signal import fftconvolve

from array_asr import ChoiceError, InputError, Recording
from array_asr.audio.geometry import SPEED_OF_SOUND, MicrophoneArray
from array_asr.beamforming import direction_votes
from array_asr.beamforming.direction_of_arrival import locate_sources
from array_asr.simulation.diffuse import DiffuseField
from array_asr.simulation.room import simulate_room_responses
from tests.plane_waves import generate_bursts, render_plane_waves

TETRAHEDRON = MicrophoneArray(
    "tetrahedron", 0.02 * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
)
VERTICAL_PLANE = MicrophoneArray("panel", 0.025 * np.array([[0, 1, 1], [0, -1, 1], [0, -1, -1], [0, 1, -1]]))


def get_azimuths(localization):
    return sorted(source.azimuth for source in localization.windows[0].sources)


@pytest.mark.parametrize("rate", [8000, 44_100])
@pytest.mark.parametrize("azimuths", [[358.6], [40, 200], [10, 100, 250]])
def test_count_and_azimuths_of_plane_waves(rng, azimuths, rate):
    recording = render_plane_waves("respeaker-4", [(azimuth, 0) for azimuth in azimuths], rng, rate=rate)
    localization = locate_sources(recording, "respeaker-4")
    assert get_azimuths(localization) == pytest.approx(azimuths, abs=2)
    strengths = [source.strength for source in localization.windows[0].sources]
    assert strengths == sorted(strengths, reverse=True) and 0.5 < sum(strengths) < 1.001


@pytest.mark.parametrize(
    ("array", "direction", "expected", "ambiguity"),
    [
        ("uma-8", (120, -40), (120, 40), "above from below"),
        ("monitor-line", (210, 0), (330, None), "front from back"),
        (VERTICAL_PLANE, (150, -27), (30, -27), "the side of [1.00, 0.00, 0.00]"),
        (TETRAHEDRON, (210, -40), (210, -40), ""),
    ],
)
def test_mirror_directions_are_folded_and_described(rng, array, direction, expected, ambiguity):
    localization = locate_sources(render_plane_waves(array, [direction], rng), array)
    (source,) = localization.windows[0].sources
    assert (source.azimuth, source.elevation) == pytest.approx(expected, abs=4)
    assert ambiguity in localization.grid.ambiguity and bool(ambiguity) == bool(localization.grid.ambiguity)


def test_spatial_alias_is_not_a_source(rng):
    """Noise in a band around half a wavelength per spacing fits 270 degrees as well as 90."""
    array = MicrophoneArray.load("respeaker-xvf3800")
    recording = render_plane_waves(array, [(90, 20)], rng, duration=6)
    spectrum, frequencies = np.fft.rfft(recording.samples), np.fft.rfftfreq(96_000, 1 / 16_000)
    spectrum[:, (frequencies > 1200) & (frequencies < SPEED_OF_SOUND / 2 / 0.066)] = 0
    samples = np.fft.irfft(spectrum) + 1e-3 * rng.standard_normal(recording.samples.shape)
    assert get_azimuths(locate_sources(Recording(samples, 16_000), array)) == pytest.approx([90], abs=3)


def test_two_sources_in_a_reverberant_room(rng):
    positions = MicrophoneArray.load("respeaker-6").positions + np.array([2.5, 2, 1])
    responses = simulate_room_responses((5, 4, 2.7), 0.5, [(3.7, 3.2, 1.3), (1, 2, 1.4)], positions)
    samples = sum(
        fftconvolve(generate_bursts(rng, 48_000)[None], each.taps, axes=1)[:, :48_000] for each in responses
    )
    assert get_azimuths(locate_sources(Recording(samples, 16_000), "respeaker-6")) == pytest.approx(
        [45, 180], abs=5
    )


def test_windows_follow_a_source_across_blocks_and_skip_noise(rng, monkeypatch):
    monkeypatch.setattr(direction_votes, "_MAX_BLOCK_FRAME_COUNT", 170)
    parts = [render_plane_waves("uma-8", waves, rng, duration=2) for waves in ([(30, 0)], [], [(290, 0)])]
    recording = Recording(np.hstack([part.samples for part in parts])[:, :88_000], 16_000, offset=10)
    windows = locate_sources(recording, "uma-8", source_count=1, window=1).windows
    assert [(window.start, window.end) for window in windows[-2:]] == [(14, 15), (15, 15.5)]
    azimuths = [[round(source.azimuth, -1) for source in window.sources] for window in windows]
    assert azimuths == [[30], [30], [], [], [290], [290]]


def test_device_channels_selection_and_a_dead_microphone(rng):
    samples = np.pad(render_plane_waves("respeaker-4", [(70, 0)], rng).samples, ((1, 1), (0, 0)))
    selected = locate_sources(Recording(samples, 16_000), "respeaker-4", channels=(5, 2, 3))
    samples[1] = 0
    for localization in (selected, locate_sources(Recording(samples, 16_000), "respeaker-4")):
        assert get_azimuths(localization) == pytest.approx([70], abs=3)


def test_diffuse_noise_silence_and_one_sample_have_no_source(rng):
    diffuse = np.fft.irfft(
        DiffuseField(MicrophoneArray.load("uma-8").positions).generate_spectrum(2**16, rng)
    )
    for samples in (diffuse, np.zeros((7, 8000)), np.ones((7, 1))):
        localization = locate_sources(Recording(samples, 16_000), "uma-8")
        assert get_azimuths(localization) == [] and "no sound with a distinct" in localization.notes[0]


def test_unusable_geometry_and_options_are_refused():
    recording = Recording(np.zeros((2, 8000)), 16_000)
    with pytest.raises(InputError, match="different horizontal positions"):
        locate_sources(recording, MicrophoneArray("pole", [[0, 0, 0], [0, 0, 0.1]]))
    with pytest.raises(InputError, match="has 2 channels"):
        locate_sources(recording, "respeaker-4")
    for params in ({"source_count": 0}, {"window": 0}, {"window": np.nan}):
        with pytest.raises(ChoiceError, match=next(iter(params))):
            locate_sources(recording, "uma-8", **params)
