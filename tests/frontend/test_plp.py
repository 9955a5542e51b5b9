import numpy as np
import pytest
from scipy.linalg import solve_toeplitz

from array_asr.core.errors import ChoiceError
from array_asr.frontend.plp import build_bark_filter_bank, compute_plp_cepstra

FREQUENCIES = np.linspace(0, 8000, 257)


def compute_reference_plp(powers, cepstrum_count):
    """Compute PLP cepstra from the definitions, with FFTs and a Toeplitz solver."""
    autocorrelation = np.fft.irfft(np.pad(np.cbrt(powers), 1, mode="edge"))[:cepstrum_count]
    predictor = solve_toeplitz(autocorrelation[:-1], autocorrelation[1:])
    model = (autocorrelation[0] - predictor @ autocorrelation[1:]) / np.abs(
        np.fft.rfft([1, *-predictor], 4096)
    ) ** 2
    return np.fft.irfft(np.log(model))[:cepstrum_count]


def test_plp_batch_matches_reference():
    powers = np.exp(np.random.default_rng(0).normal(0, 3, (3, 50, 21)))
    expected = np.apply_along_axis(compute_reference_plp, -1, powers, 13)
    np.testing.assert_allclose(compute_plp_cepstra(powers, 13), expected, atol=1e-3)


def test_plp_matches_sidekit():
    # From SIDEKIT 1.4.3.2 (audspec, postaud, dolpc, lpc2cep), which compresses by 0.33 in place of 1/3.
    expected = (
        "0.91 -0.0354 -0.2624 -0.0998 -0.0238 -0.0191 -0.0678 -0.0932 -0.0414 0.007 -0.0021 -0.0042 0.0198"
    )
    delay = np.exp(-2j * np.pi * FREQUENCIES / 16_000)
    resonance = 1 - 1.6 * np.cos(2 * np.pi * 700 / 16_000) * delay + 0.64 * delay**2
    spectrum = (1.1 + np.cos(FREQUENCIES / 200)) / np.abs(resonance) ** 2
    powers = build_bark_filter_bank(FREQUENCIES, 19, 0, 8000)[0] @ spectrum
    np.testing.assert_allclose(
        compute_plp_cepstra(powers**0.99, 13), np.array(expected.split(), float), atol=1e-4
    )


def test_plp_input_scale_changes_only_gain_term():
    powers = np.random.default_rng(1).uniform(0.1, 10, 21)
    change = compute_plp_cepstra(1000 * powers, 13) - compute_plp_cepstra(powers, 13)
    np.testing.assert_allclose(change, [np.log(10)] + [0] * 12, atol=1e-5)


def test_plp_is_finite_for_silence_and_pure_tone():
    assert np.isfinite(compute_plp_cepstra(np.vstack([np.zeros(21), 1e8 * np.eye(21)]), 13)).all()


def test_bark_filter_peaks_match_equal_loudness_curve():
    weights, centres = build_bark_filter_bank(FREQUENCIES, 19, 0, 8000)
    omega = (2 * np.pi * centres) ** 2
    loudness = (omega + 56.8e6) * omega**2 / ((omega + 6.3e6) ** 2 * (omega + 0.38e9))
    nearest = np.abs(FREQUENCIES - centres[:, None]).argmin(axis=1)
    np.testing.assert_allclose(weights[np.arange(19), nearest], loudness, rtol=0.01)
    np.testing.assert_allclose(weights.max(axis=1), loudness, rtol=0.01)


def test_bark_filters_are_zero_outside_range():
    weights, _ = build_bark_filter_bank(FREQUENCIES, 15, 200, 3800)
    assert not weights[:, (FREQUENCIES < 200) | (FREQUENCIES > 3800)].any()


def test_plp_rejects_excess_cepstrum_count():
    with pytest.raises(ChoiceError, match="8 bands"):
        compute_plp_cepstra(np.ones(8), 13)
