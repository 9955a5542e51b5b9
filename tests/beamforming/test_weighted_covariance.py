import numpy as np
import pytest

from array_asr.beamforming.delays import compute_delay_and_sum_weights
from array_asr.beamforming.tracking_beamformer import apply_tracking_delay_and_sum
from array_asr.beamforming.weighted_covariance import estimate_segment_covariances, find_principal_vectors


def generate_spectra(*shape):
    return np.random.default_rng(0).standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


@pytest.mark.parametrize("channel_count", [1, 2, 7])
@pytest.mark.parametrize("segment_length", [1, 19, 50, 64])
@pytest.mark.parametrize("weight_shape", [(50,), (3, 50)])
def test_segment_covariances_match_definition(channel_count, segment_length, weight_shape):
    spectra, weights = generate_spectra(3, channel_count, 50), np.random.default_rng(1).random(weight_shape)
    products = np.einsum("fit,fjt,ft->ftij", spectra, spectra.conj(), np.broadcast_to(weights, (3, 50)))
    np.testing.assert_allclose(
        estimate_segment_covariances(spectra, weights, segment_length),
        np.add.reduceat(products, range(0, 50, segment_length), axis=1),
        atol=1e-4,
    )


@pytest.mark.parametrize("gain", [1e-25, 1, 1e25])
def test_principal_vectors_match_lapack_at_any_level(gain):
    factors = generate_spectra(4, 3, 5, 5) * [5, 1, 1, 1, 1]
    matrices = factors @ factors.conj().mT
    products = np.vecdot(find_principal_vectors(gain * matrices), np.linalg.eigh(matrices)[1][..., -1])
    np.testing.assert_allclose(np.abs(products), 1, atol=1e-5)


def test_zero_matrix_has_zero_principal_vector():
    assert not find_principal_vectors(np.zeros((2, 3, 3), np.complex64)).any()


def test_tracking_beam_interpolates_weights_between_boundaries():
    spectra, delays = generate_spectra(5, 3, 25), np.random.default_rng(1).uniform(-1e-3, 1e-3, (4, 3))
    weights = np.stack([compute_delay_and_sum_weights(row, 5, 16_000)[..., 0] for row in delays], axis=-1)
    interpolated = np.apply_along_axis(
        lambda row: np.interp(np.arange(25) + 0.5, [0, 10, 20, 30], row), -1, weights
    )
    np.testing.assert_allclose(
        apply_tracking_delay_and_sum(spectra, delays, 10, 16_000),
        (interpolated.conj() * spectra).sum(axis=1),
        atol=1e-5,
    )
