import re

import numpy as np
import pyroomacoustics
import pytest
import scipy.fft
from scipy.signal import butter, csd, sosfiltfilt, welch

from array_asr.core.errors import InputError
from array_asr.simulation.diffuse import SAMPLE_RATE, DiffuseField
from array_asr.simulation.room import measure_rt60, simulate_room_responses

ROOM, SOURCE = (4.0, 7.0, 2.8), (1.7, 3.0, 1.5)
MICROPHONES = np.array([[2.1, 5.0, 1.2], [2.2, 5.0, 1.2]])


def simulate_response(rt60):
    return simulate_room_responses(ROOM, rt60, [SOURCE], MICROPHONES)[0]


@pytest.mark.parametrize("rt60", [0.1, 0.3, 0.6, 2.0])
def test_response_rt60_matches_pyroomacoustics_measurement(rt60):
    for taps in simulate_response(rt60).taps:
        measured = pyroomacoustics.experimental.measure_rt60(taps, SAMPLE_RATE, decay_db=30)
        assert measured == pytest.approx(rt60, rel=0.1)


def test_measure_rt60_recovers_exponential_decay_time():
    envelope = 10 ** (-3 * np.arange(SAMPLE_RATE) / SAMPLE_RATE / 0.4)
    assert measure_rt60(envelope) == pytest.approx([0.4], rel=1e-3)


def test_unattainable_rt60_error_suggests_attainable_value():
    with pytest.raises(InputError, match="shortest possible") as error:
        simulate_response(0.005)
    suggested_rt60 = float(re.search(r"is ([\d.]+) seconds", str(error.value))[1])
    taps = simulate_response(suggested_rt60).taps
    assert measure_rt60(taps) == pytest.approx([suggested_rt60] * 2, rel=0.1)


def test_zero_rt60_gives_direct_path_only():
    gains = np.abs(simulate_response(0).get_spectrum(1024))[:, :450]
    assert gains * np.linalg.norm(MICROPHONES - SOURCE, axis=1)[:, None] == pytest.approx(1, abs=0.01)


def test_early_reflections_match_pyroomacoustics():
    material = pyroomacoustics.Material(0.12)
    room = pyroomacoustics.ShoeBox(ROOM, fs=SAMPLE_RATE, max_order=10, materials=material)
    room.add_source(SOURCE).add_microphone(MICROPHONES[0]).compute_rir()
    band = butter(2, (500, 6000), "band", fs=SAMPLE_RATE, output="sos")
    actual = sosfiltfilt(band, simulate_response(0.9).taps[0, :800])
    expected = sosfiltfilt(band, room.rir[0][0][:800])
    norm_product = np.linalg.norm(actual) * np.linalg.norm(expected)
    assert np.correlate(actual, expected, "full").max() > 0.95 * norm_product


def test_reverberant_energy_follows_diffuse_field_theory():
    surface = 2 * (4 * 7 + 4 * 2.8 + 7 * 2.8)
    absorption = 1 - np.exp(-0.161 * np.prod(ROOM) / surface / 0.8)
    reflected = (simulate_response(0.8).taps[0] ** 2).sum() - (simulate_response(0).taps[0] ** 2).sum()
    assert reflected == pytest.approx(16 * np.pi * (1 - absorption) / (surface * absorption), rel=0.25)


def test_response_is_cached():
    assert simulate_response(0.6) is simulate_response(0.6)


def test_diffuse_noise_coherence_matches_spherical_field():
    noise = scipy.fft.irfft(DiffuseField(MICROPHONES).generate_spectrum(2**17, np.random.default_rng(0)))
    frequencies, cross_spectrum = csd(*noise, SAMPLE_RATE)
    coherence = cross_spectrum.real / np.sqrt(welch(noise, SAMPLE_RATE)[1].prod(axis=0))
    assert coherence[1:-1] == pytest.approx(np.sinc(2 * frequencies[1:-1] * 0.1 / 343), abs=0.09)
