import numpy as np
import pytest

from array_asr import Recording
from array_asr.audio.channel_selection import select_microphones
from array_asr.audio.geometry import MicrophoneArray
from array_asr.beamforming.delays import compute_steering_delays
from array_asr.frontend.scan import scan
from tests.factories import SAMPLE_RATE, simulate_recording, synthesize_word


@pytest.mark.parametrize(("channel_count", "positions"), [(6, [0, 1, 2]), (4, [1, 2, 3])])
def test_steering_of_channel_subset_uses_matching_positions(channel_count, positions, rng):
    """respeaker-4 has its microphones on device channels 2 to 5, and on 1 to 4 once they are extracted."""
    array = MicrophoneArray.load("respeaker-4")
    samples = simulate_recording(synthesize_word("aia", rng), rng, channels=channel_count).samples
    recording = select_microphones(Recording(samples, SAMPLE_RATE), [2, 3, 4], array)
    np.testing.assert_allclose(
        compute_steering_delays(scan(recording), array, 30), array.compute_delays(30)[positions]
    )
