import numpy as np
import pytest
import scipy.fft

from array_asr import ChoiceError
from array_asr.frontend.deltas import append_deltas
from array_asr.frontend.features import FeatureSettings, compute_band_powers, extract_features
from array_asr.frontend.mfcc import build_mel_filter_bank, compute_mel_cepstra
from array_asr.frontend.spectra import (
    WORKING_SAMPLE_RATE,
    Framing,
    compute_istft,
    compute_power,
    compute_power_spectra,
    compute_stft,
)


@pytest.mark.parametrize("sample_count", [401, 1000, 4321])
def test_stft_matches_definition_and_inverts(sample_count, rng):
    samples = rng.standard_normal((2, sample_count)).astype("f4")
    spectra = compute_stft(samples, 400, 100, 512)
    padded = np.pad(samples, ((0, 0), (150, 400)), "reflect")
    window = np.sin(np.pi * (np.arange(400) + 0.5) / 400) ** 2
    for frame in (0, 2, spectra.shape[1] - 1):
        expected = np.fft.rfft(padded[:, 100 * frame :][:, :400] * window, 512)
        np.testing.assert_allclose(spectra[:, frame], expected, atol=1e-4)
    np.testing.assert_allclose(compute_power(spectra), np.abs(spectra) ** 2, rtol=1e-5)
    np.testing.assert_allclose(compute_istft(spectra[0], 400, 100, sample_count), samples[0], atol=1e-4)


def test_mel_filters_sum_to_one_and_cepstra_match_dct(rng):
    frequencies = Framing().frequencies
    weights, centres = build_mel_filter_bank(frequencies, 26, 100, 7600)
    in_range = (centres[0] <= frequencies) & (frequencies <= centres[-1])
    np.testing.assert_allclose(weights.sum(axis=0)[in_range], 1)
    powers = rng.uniform(0.1, 9, (5, 26))
    np.testing.assert_allclose(
        compute_mel_cepstra(powers, 13), scipy.fft.dct(np.log(powers), norm="ortho")[:, :13], atol=1e-5
    )


@pytest.mark.parametrize("kind", ["mfcc", "plp"])
def test_default_features_have_39_gain_invariant_dimensions(kind, rng):
    power = rng.exponential(size=(30, 257)).astype("f4")
    features = extract_features(power, FeatureSettings(kind))
    assert features.shape == (30, 39)
    np.testing.assert_allclose(extract_features(1e-4 * power, FeatureSettings(kind)), features, atol=1e-3)


def test_deltas_match_parabola_derivatives_at_each_scale():
    time = np.arange(60.0)
    dynamic = append_deltas((time**2)[:, None, None], time_scales=(1.0, 2.0, 3.0))
    for index, scale in enumerate((1, 2, 3)):
        np.testing.assert_allclose(
            dynamic[30, index], [900 + (scale**2 - 1) / 6, 60 * scale, 2 * scale**2], rtol=1e-3
        )


@pytest.mark.parametrize("warp", [0.8, 1.25])
def test_warped_filter_bank_compensates_frequency_scaling(warp):
    settings, frequencies = FeatureSettings(), Framing().frequencies

    def make_resonance(centre):
        return np.exp(-0.5 * ((frequencies - centre) / (0.1 * centre)) ** 2)[None].astype("f4")

    restored = compute_band_powers(make_resonance(1500 * warp), settings, (warp,))
    np.testing.assert_allclose(restored, compute_band_powers(make_resonance(1500), settings), atol=0.03)


@pytest.mark.parametrize(
    "text", ["mfcc:bands=many", "mfcc:colour=3", "lpc", f"plp:high={WORKING_SAMPLE_RATE}"]
)
def test_settings_reject_invalid_values(text):
    with pytest.raises(ChoiceError):
        FeatureSettings(**FeatureSettings.parse_overrides(text))


@pytest.mark.parametrize(("channel_count", "sample_count"), [(1, 400), (7, 9001), (32, 2000)])
def test_blockwise_spectra_equal_the_stft(channel_count, sample_count, rng):
    samples = rng.normal(size=(channel_count, sample_count))
    expected = compute_stft(samples, 400, 160, 512)
    parts = np.empty((expected.shape[1], channel_count, 2, 257), np.float32)
    np.testing.assert_allclose(
        compute_power_spectra(samples, Framing(), parts), abs(expected) ** 2, rtol=1e-3
    )
    np.testing.assert_allclose((parts[:, :, 0] + 1j * parts[:, :, 1]).swapaxes(0, 1), expected, atol=1e-4)
