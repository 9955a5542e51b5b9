import numpy as np
import pytest

from array_asr.frontend.features import FeatureSettings
from array_asr.frontend.stream import Stream
from array_asr.hmm.compensation import BandPowers, CleanModel


@pytest.mark.parametrize("kind", ["mfcc", "plp"])
def test_compensated_means_match_features_of_noisy_speech(kind, rng):
    settings, frame_count = FeatureSettings(kind), 120
    phases = np.arange(frame_count)[:, None] / 25 + np.arange(257) / 40
    speech, noise = np.exp(3 * np.sin(phases)).astype("f4"), np.linspace(6, 1, 257, dtype="f4")

    def compute_band_powers(noise):
        stream = Stream(speech + noise, slice(0, frame_count), noise, 0.0, settings.framing, 0, "1")
        return BandPowers.from_stream(stream, slice(0, frame_count), settings)

    clean, noisy = compute_band_powers(0 * noise), compute_band_powers(noise)
    floor = np.full(settings.bands, 1e-4, "f4")
    log_powers = clean.compute_log_band_deltas(floor, settings, (1.0,))[:, 0]
    model = CleanModel.from_noise_floor(floor, 3, 1).append_words([frame_count])
    model = model.estimate_components([(1 + np.arange(frame_count), log_powers)], range(1, frame_count + 1))
    original_log_bands = model.log_bands.copy()

    features = noisy.compute_features(noisy.noise, settings, (1.0,))
    silence = features.compute_silence_features(floor, settings)
    compensated = model.compute_compensated_means(noisy.noise, silence, settings)[1:]
    uncompensated = model.compute_compensated_means(floor, silence, settings)[1:]
    np.testing.assert_allclose(compensated[5:-5], features.frames[5:-5, 0], atol=0.02)
    assert np.abs(uncompensated - features.frames[:, 0]).max() > 0.5
    np.testing.assert_array_equal(model.log_bands, original_log_bands)
