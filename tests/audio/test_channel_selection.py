import numpy as np
import pytest

from array_asr import Recording
from array_asr.audio.channel_selection import resolve_microphones, select_microphones
from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.streams import AudioStream
from array_asr.beamforming.delays import compute_steering_delays
from array_asr.frontend.scan import scan

RATE = 16_000
ARRAY = MicrophoneArray.load("respeaker-6")


def create_device_samples(loopback_gain=0.0):
    samples = 0.05 * np.random.default_rng(0).standard_normal((8, RATE), "f4")
    samples[6:] *= loopback_gain
    return samples


@pytest.mark.parametrize("shift", range(8))
@pytest.mark.parametrize(("channels", "indices"), [(None, range(6)), ((2, 5), [1, 4])])
def test_rotated_recording_and_stream_give_the_same_microphones(shift, channels, indices):
    samples = np.pad(create_device_samples(loopback_gain=0.01), ((0, 0), (RATE // 2, 0)))
    rotated = np.roll(samples, shift, axis=0)
    selected = select_microphones(Recording(rotated, RATE), channels, ARRAY)
    np.testing.assert_array_equal(selected.samples, samples[indices])
    stream = AudioStream("pipe", RATE, tuple(range(1, 9)), iter(np.split(rotated, 100, axis=1)))
    numbers = np.array(resolve_microphones(stream, channels, ARRAY))
    np.testing.assert_array_equal(np.hstack(list(stream.blocks))[numbers - 1], samples[indices])


def test_rotation_is_followed_with_a_dead_microphone():
    samples = create_device_samples()
    samples[2] = 0
    selected = select_microphones(Recording(np.roll(samples, 4, axis=0), RATE), None, ARRAY)
    np.testing.assert_array_equal(selected.samples, samples[:6])


def test_dead_microphone_of_uma8_is_not_a_rotation():
    samples = create_device_samples(loopback_gain=1)
    samples[2] = 0
    selected = select_microphones(Recording(samples, RATE), None, MicrophoneArray.load("uma-8"))
    np.testing.assert_array_equal(selected.samples, samples[:7])


def test_steering_delays_align_a_plane_wave_in_a_rotated_recording():
    phase = 2j * np.pi * np.fft.rfftfreq(RATE, 1 / RATE)
    samples = create_device_samples()
    source = samples[0].copy()
    samples[:6] = np.fft.irfft(np.fft.rfft(source) * np.exp(-phase * ARRAY.compute_delays(70)[:, None]))
    selected = select_microphones(Recording(np.roll(samples, 2, axis=0), RATE), None, ARRAY)
    delays = compute_steering_delays(scan(selected), ARRAY, 70)
    beam = np.fft.irfft(np.fft.rfft(selected.samples) * np.exp(phase * delays[:, None])).mean(axis=0)
    assert np.corrcoef(beam, source)[0, 1] > 0.999
