import numpy as np
import pytest

from array_asr.beamforming.beamformer import compute_mvdr_power
from array_asr.beamforming.delays import estimate_gcc_phat_delays
from array_asr.beamforming.mvdr import compute_mvdr_weights
from array_asr.beamforming.spatial_novelty import find_novel_spans
from array_asr.frontend.covariance import (
    compute_beam_power,
    convert_to_split_complex,
    estimate_covariance,
    select_even_bins,
    solve_hermitian_systems,
)
from array_asr.frontend.spectra import Framing


def draw_complex_noise(rng, *shape):
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype("c8")


def simulate_two_sources(rng, speech_frames):
    """Return split spectra of a continuous interferer and a weaker source in `speech_frames`."""
    spectra = 10 * draw_complex_noise(rng, 5, 1, 257) * draw_complex_noise(
        rng, 1, 200, 257
    ) + 0.3 * draw_complex_noise(rng, 5, 200, 257)
    spectra[:, speech_frames] += (
        3 * draw_complex_noise(rng, 5, 1, 257) * draw_complex_noise(rng, 1, 200, 257)[:, speech_frames]
    )
    return convert_to_split_complex(spectra)


@pytest.mark.parametrize("channels", [1, 3, 8])
def test_kernels_match_numpy(channels, rng):
    spectra, weights = draw_complex_noise(rng, channels, 40, 21), draw_complex_noise(rng, 21, channels, 2)
    split_spectra = convert_to_split_complex(spectra)
    matrices = estimate_covariance(split_spectra, slice(5, 35))
    selected = spectra[:, 5:35]
    np.testing.assert_allclose(matrices, np.einsum("atf,btf->fab", selected, selected.conj()) / 30, atol=1e-5)
    np.testing.assert_allclose(
        solve_hermitian_systems(matrices, weights), np.linalg.solve(matrices, weights), atol=1e-4
    )
    beams = np.einsum("fcb,ctf->tfb", weights.conj(), spectra)
    np.testing.assert_allclose(
        compute_beam_power(weights, split_spectra), (np.abs(beams) ** 2).mean(axis=2), rtol=1e-3
    )


@pytest.mark.parametrize("level", [1e-9, 1, 1e9])
def test_mvdr_is_distortionless_and_nulls_interferer(level, rng):
    steering_vector, interferer = draw_complex_noise(rng, 2, 9, 6, 1)
    noise = interferer @ interferer.conj().mT + 1e-3 * np.eye(6, dtype="f4")
    weights = compute_mvdr_weights(level * steering_vector @ steering_vector.conj().mT, level * noise)
    np.testing.assert_allclose(weights.conj().mT @ steering_vector, steering_vector, atol=1e-2)
    assert np.abs(weights.conj().mT @ interferer).max() < 0.01


def test_novelty_and_mvdr_recover_speech_below_interferer(rng):
    speech_frames = slice(80, 130)
    split_spectra = simulate_two_sources(rng, speech_frames)
    detected, (run,) = find_novel_spans(select_even_bins(split_spectra), Framing())
    assert (run.start, run.stop) == pytest.approx((80, 130), abs=6)
    assert (detected.start, detected.stop) == pytest.approx((80, 130), abs=6)
    noise_mask = np.ones(200, bool)
    noise_mask[speech_frames] = False
    power = compute_mvdr_power(split_spectra, speech_frames, noise_mask)
    assert power[speech_frames].mean() > 20 * power[noise_mask].mean()


def test_mvdr_power_is_channel_mean_without_noise_frames(rng):
    spectra = draw_complex_noise(rng, 4, 10, 9)
    power = compute_mvdr_power(convert_to_split_complex(spectra), slice(None), np.zeros(10, bool))
    np.testing.assert_allclose(power, (np.abs(spectra) ** 2).mean(axis=0), rtol=1e-5)


def test_gcc_phat_uses_noise_frames_to_reject_broadband_interferer(rng):
    def apply_delays(delays, signal):
        return np.exp(-2j * np.pi * np.outer(np.linspace(0, 0.5, 257), delays))[..., None] * signal

    speech_delays, noise_delays = np.array([0, 1.5, 3.25]), np.array([0, -2.0, -4.0])
    noise = apply_delays(noise_delays, draw_complex_noise(rng, 257, 1, 160))
    mixture = noise[..., :60] + apply_delays(
        speech_delays, 3 * draw_complex_noise(rng, 257, 1, 60) * (np.arange(257) < 80)[:, None, None]
    )
    np.testing.assert_allclose(estimate_gcc_phat_delays(mixture, 0, 16_000) * 16_000, noise_delays, atol=0.5)
    np.testing.assert_allclose(
        estimate_gcc_phat_delays(mixture, 0, 16_000, noise[..., 60:]) * 16_000, speech_delays, atol=0.5
    )


def test_low_rank_weights_approach_ideal_array_gain(rng):
    """At 0 dB in white noise, the ideal gain equals the channel count; full-rank weights fall short of it."""
    steering = np.exp(2j * np.pi * rng.random((4, 7, 1))).astype(np.complex64)
    noise = np.tile(np.eye(7, dtype=np.complex64), (4, 1, 1))

    def compute_array_gain(is_low_rank):
        weights = compute_mvdr_weights(steering @ steering.conj().mT + noise, noise, is_low_rank=is_low_rank)
        return np.sum(abs(weights.conj().mT @ steering) ** 2) / np.sum(abs(weights) ** 2)

    assert compute_array_gain(False) < 6.5 < 6.99 < compute_array_gain(True) < 7.001
