from dataclasses import replace

import numpy as np
import pytest

from array_asr.encoders.augmentation import perturb_channel, sample_frame_indices
from array_asr.encoders.log_mel import MelSpectrogram, build_slaney_filter_bank
from array_asr.frontend.spectra import Framing
from array_asr.frontend.stream import create_probe_stream

FILTER_BANK = build_slaney_filter_bank(Framing().frequencies, 80)


@pytest.fixture
def spectrogram():
    """Unit noise, and a word 30 dB above it in frames 10 to 30."""
    power = np.ones((40, 80), np.float32)
    power[10:30] += 1000
    return MelSpectrogram(power, np.ones(80, np.float32), slice(10, 30))


def test_filters_have_unit_area_and_slaney_spacing():
    filter_bank = build_slaney_filter_bank(np.arange(8001.0), 80)
    np.testing.assert_allclose(filter_bank.sum(axis=0), 1, rtol=1e-3)
    centres = filter_bank.argmax(axis=0)
    linear, logarithmic = centres[centres < 1000], centres[centres > 1000]
    np.testing.assert_allclose(np.diff(linear), 37.24, atol=1)
    np.testing.assert_allclose(logarithmic[1:] / logarithmic[:-1], 1.0391, atol=1e-3)


@pytest.mark.parametrize("gain", [1e-12, 1e6])
def test_log_mel_is_independent_of_gain(spectrogram, gain):
    scaled = MelSpectrogram(gain * spectrogram.power, gain * spectrogram.noise, spectrogram.span)
    np.testing.assert_allclose(scaled.compute_log_mel(), spectrogram.compute_log_mel(), atol=1e-5)


def test_level_and_presence_exclude_the_noise(spectrogram):
    assert spectrogram.compute_speech_level() == pytest.approx(1000)
    np.testing.assert_array_equal(spectrogram.compute_speech_presence(), np.repeat([0, 1, 0], [10, 20, 10]))


def test_digital_silence_gives_finite_values(rng):
    silence = MelSpectrogram(np.zeros((5, 80), np.float32), np.zeros(80, np.float32), slice(0, 5))
    assert np.isfinite(silence.compute_speech_presence()).all()
    assert np.isfinite(perturb_channel(silence, FILTER_BANK, rng).compute_log_mel()).all()


def test_other_frame_shifts_are_resampled():
    stream = create_probe_stream(Framing())
    oversampled = replace(
        stream,
        power=np.repeat(stream.power, 2, axis=0),
        span=slice(2 * stream.span.start, 2 * stream.span.stop),
        framing=Framing(shift=0.005),
    )
    expected, actual = (MelSpectrogram.from_stream(one, FILTER_BANK) for one in (stream, oversampled))
    np.testing.assert_array_equal(actual.power, expected.power)
    assert actual.span == expected.span


def test_perturbation_keeps_the_noise_estimate_valid(spectrogram, rng):
    for _ in range(10):
        perturbed = perturb_channel(spectrogram, FILTER_BANK, rng)
        assert (perturbed.power[:10] / perturbed.noise).mean() == pytest.approx(1, abs=0.1)
    np.testing.assert_array_equal(spectrogram.noise, 1)


@pytest.mark.parametrize(("frame_count", "span"), [(1, slice(0, 1)), (3, slice(2, 3)), (40, slice(10, 30))])
def test_sampled_frames_are_in_range_and_ordered(rng, frame_count, span):
    spectrogram = MelSpectrogram(np.ones((frame_count, 80)), np.ones(80), span)
    for _ in range(50):
        indices = sample_frame_indices(spectrogram, rng)
        assert 0 <= indices[0] <= indices[-1] < frame_count
        assert (np.diff(indices) >= 0).all()
