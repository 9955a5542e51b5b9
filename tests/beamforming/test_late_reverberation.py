import numpy as np

from array_asr.beamforming.late_reverberation import suppress_late_reverberation
from array_asr.frontend.spectra import Framing
from array_asr.frontend.stream import Stream


def test_suppression_reduces_decay_and_keeps_onset_and_noise():
    speech = np.concatenate([np.zeros(10), np.ones(20), 0.1 * 0.8 ** np.arange(20)])
    noise = np.full(3, 0.01, np.float32)
    power = speech[:, None].astype(np.float32) + noise
    result = suppress_late_reverberation(Stream(power, slice(10, 30), noise, 20.0, Framing(), 0, "1"))
    np.testing.assert_array_equal(result.power[:15], power[:15])
    gains = (result.power - noise)[10:, 0] / speech[10:]
    assert gains[:20].min() > 0.89
    np.testing.assert_allclose(gains[20:], 0.4, atol=1e-3)
