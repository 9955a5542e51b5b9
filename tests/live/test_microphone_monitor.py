import numpy as np
import pytest

from array_asr import Recording
from array_asr.live.microphone_monitor import monitor_microphones
from tests.rooms import create_stream

RATE = 8000


def generate_samples(rng, channel_count=4):
    """Return 60 s of noise at -70 dB, with one second at -20 dB every 4 s."""
    levels = np.repeat(np.tile([3e-4, 3e-4, 3e-4, 0.1], 15), RATE)
    return levels * rng.standard_normal((channel_count, len(levels)))


def collect_notes(samples, channel_indices=None):
    recording, notes = Recording(samples, RATE), []
    blocks = monitor_microphones(
        create_stream(recording, 777), channel_indices or range(len(samples)), notes.append
    )
    np.testing.assert_array_equal(np.hstack(list(blocks)), recording.samples)
    return [note.removeprefix("room: channel ") for note in notes]


@pytest.mark.parametrize("channel_count", [2, 4])
@pytest.mark.parametrize(
    ("offset", "noise"), [(0, 0), (0.3, 0), (0, 1e-4)], ids=["zeros", "stuck", "converter-noise"]
)
def test_death_and_recovery_are_reported_once(rng, channel_count, offset, noise):
    samples = generate_samples(rng, channel_count)
    samples[1, 8 * RATE : 44 * RATE] = offset + noise * rng.standard_normal(36 * RATE)
    assert collect_notes(samples) == ["2 is dead", "2 has recovered"]


def test_dropouts_gains_crackle_mute_and_unused_channels_give_no_note(rng):
    samples = generate_samples(rng, 5)
    samples[0, 5 * RATE : 7 * RATE] = samples[0, 20 * RATE : 22 * RATE] = samples[4] = 0
    samples[1] *= 0.1
    samples[2] = 0.3 * rng.standard_normal(samples.shape[1])
    samples[:, 40 * RATE : 50 * RATE] = 0
    assert collect_notes(samples, [0, 1, 2, 3]) == []
