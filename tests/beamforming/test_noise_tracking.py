import numpy as np
import pytest

from array_asr.beamforming.noise_tracking import BackgroundModel, estimate_talker_weights
from array_asr.frontend.covariance import convert_to_split_complex, estimate_covariance

CHANNEL_COUNT, BIN_COUNT = 4, 24


def draw_complex(rng, *shape):
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / np.sqrt(2)


def draw_steering(rng):
    return np.exp(2j * np.pi * rng.random((CHANNEL_COUNT, 1, BIN_COUNT)))


def render_spectra(rng, frame_count, *steering_vectors):
    """Return split-complex spectra of a unit-power source for each vector, and sensor noise at -30 dB."""
    sources = sum(vector * draw_complex(rng, frame_count, BIN_COUNT) for vector in steering_vectors)
    return convert_to_split_complex(sources + 0.03 * draw_complex(rng, CHANNEL_COUNT, frame_count, BIN_COUNT))


@pytest.mark.parametrize("gain", [1e-5, 1.0, 1e4])
def test_quieter_new_source_is_more_novel_than_louder_background(gain):
    rng = np.random.default_rng(0)
    television, talker = draw_steering(rng), draw_steering(rng)
    model = BackgroundModel.from_spectra(gain * render_spectra(rng, 300, television))
    louder = model.compute_novelty(gain * render_spectra(rng, 50, 3 * television))
    mixed = model.compute_novelty(gain * render_spectra(rng, 50, television, 0.3 * talker))
    assert louder.mean() < 0.1
    assert mixed.mean() > 2


def test_level_alone_is_novel_in_spatially_white_noise():
    rng = np.random.default_rng(0)
    model = BackgroundModel.from_spectra(render_spectra(rng, 300))
    assert model.compute_novelty(render_spectra(rng, 50)).mean() < 0.05
    assert model.compute_novelty(10 * render_spectra(rng, 50)).mean() > 2


@pytest.mark.parametrize("frame_count", [1, 300])
def test_novelty_is_finite_with_dead_and_duplicate_channels(frame_count):
    rng = np.random.default_rng(0)
    spectra = render_spectra(rng, frame_count)
    spectra[:, 0], spectra[:, 1] = 0, spectra[:, 2]
    for background in (spectra, 0 * spectra):
        novelty = BackgroundModel.from_spectra(background).compute_novelty(1e3 * render_spectra(rng, 5))
        assert np.isfinite(novelty).all()


@pytest.mark.parametrize(("television_gain", "tolerance"), [(0.0, 0.01), (1.0, 0.3)])
def test_talker_weights_pass_the_talker_and_cancel_the_background(television_gain, tolerance):
    """The level weighting correlates simultaneous sources, which biases the response to the talker."""
    rng = np.random.default_rng(0)
    television, talker = draw_steering(rng), draw_steering(rng)
    noise = estimate_covariance(render_spectra(rng, 2000, television))
    weights = estimate_talker_weights(render_spectra(rng, 2000, television_gain * television, talker), noise)
    talker_response, television_response = (
        np.einsum("fcb,cf->bf", weights.conj(), vector[:, 0]) for vector in (talker, television)
    )
    np.testing.assert_allclose(talker_response, talker[:, 0], atol=tolerance)
    assert np.abs(television_response).max() < 0.05


def test_signatures_are_similar_only_for_the_same_position():
    rng = np.random.default_rng(0)
    television, talker, bystander = (draw_steering(rng) for _ in range(3))
    model = BackgroundModel.from_spectra(render_spectra(rng, 300, television))
    first, louder, other = (
        model.estimate_signature(render_spectra(rng, 30, television, vector))
        for vector in (talker, 3 * talker, bystander)
    )
    assert first.compute_similarity(first) == pytest.approx(1, abs=1e-5)
    assert louder.compute_similarity(first) > 0.95
    assert other.compute_similarity(first) < 0.3
