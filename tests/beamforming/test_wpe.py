import numpy as np
import pytest

from array_asr.beamforming.wpe import DIAGONAL_LOADING, POWER_FLOOR, apply_wpe, select_tap_count


def draw_complex_noise(rng, *shape):
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype(np.complex64)


def compute_reference_wpe(observed, taps, delay, iterations):
    """Apply the WPE equations to one bin of shape (channels, frames), per frame and in double precision."""
    frames = observed.shape[1]
    padded = np.pad(observed.astype(complex), ((0, 0), (delay + taps, 0)))
    delayed = [np.concatenate([padded[:, t + taps - tap] for tap in range(taps)]) for t in range(frames)]
    estimate = observed
    for _ in range(iterations):
        power = (abs(estimate) ** 2).mean(axis=0)
        power = np.maximum(power, POWER_FLOOR * power.max())
        correlation = sum(np.outer(delayed[t], delayed[t].conj()) / power[t] for t in range(frames))
        cross = sum(np.outer(delayed[t], observed[:, t].conj()) / power[t] for t in range(frames))
        filters = np.linalg.solve(correlation + DIAGONAL_LOADING * np.diag(correlation.diagonal()), cross)
        estimate = observed - np.transpose([filters.conj().T @ delayed[t] for t in range(frames)])
    return estimate


@pytest.mark.parametrize(
    ("bins", "channels", "frames", "taps", "delay", "iterations"),
    [(35, 2, 48, 2, 1, 1), (2, 7, 171, 5, 3, 2), (3, 1, 33, 1, 2, 3), (1, 3, 90, 4, 3, 2)],
)
def test_wpe_matches_reference(bins, channels, frames, taps, delay, iterations):
    rng = np.random.default_rng(bins)
    spectra = draw_complex_noise(rng, bins, channels, frames) * rng.lognormal(size=frames).astype("f4")
    expected = [compute_reference_wpe(bin_spectra, taps, delay, iterations) for bin_spectra in spectra]
    np.testing.assert_allclose(
        apply_wpe(spectra, taps=taps, delay=delay, iterations=iterations), expected, atol=2e-3
    )


def test_wpe_removes_autoregressive_reverberation():
    rng = np.random.default_rng(0)
    anechoic = draw_complex_noise(rng, 4, 2, 600) * rng.lognormal(size=600).astype("f4")
    reverberant, mixing = anechoic.copy(), np.array([[0.5, 0.3j], [-0.2, 0.6j]])
    for frame in range(4, 600):
        reverberant[..., frame] += reverberant[..., frame - 4] @ mixing
    assert np.linalg.norm(apply_wpe(reverberant, taps=3, iterations=3) - anechoic) < 0.1 * np.linalg.norm(
        reverberant - anechoic
    )


@pytest.mark.parametrize("gain", [1e-8, 1e8])
def test_wpe_is_scale_equivariant(gain):
    spectra = draw_complex_noise(np.random.default_rng(0), 3, 3, 80)
    np.testing.assert_allclose(
        apply_wpe(gain * spectra, taps=3) / gain, apply_wpe(spectra, taps=3), atol=1e-3
    )


def test_wpe_preserves_level_of_rank_deficient_input():
    spectra = draw_complex_noise(np.random.default_rng(0), 4, 5, 200)
    spectra[:, 1], spectra[:, 3], spectra[:, 4] = 0, spectra[:, 2], spectra[:, 2]
    spectra[0], spectra[..., :30] = 0, 0
    dereverberated = apply_wpe(spectra, taps=5)
    assert not dereverberated[0].any() and not dereverberated[:, 1].any()
    assert 0.8 < np.linalg.norm(dereverberated) / np.linalg.norm(spectra) < 1.1


def test_selected_tap_count_avoids_signal_cancellation():
    spectra = draw_complex_noise(np.random.default_rng(0), 8, 7, 60)
    norm_ratios = [
        np.linalg.norm(apply_wpe(spectra, taps=n)) / np.linalg.norm(spectra)
        for n in (select_tap_count(7, 60), 10)
    ]
    assert norm_ratios[0] > 0.85 and norm_ratios[1] < 0.4
