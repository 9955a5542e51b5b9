import numpy as np
import pystoi
import pytest
from scipy.linalg import convolution_matrix

from array_asr import InputError, Recording
from array_asr.audio.resampling import resample_audio
from array_asr.metrics import sdr, stoi
from array_asr.metrics.signal_quality import measure_signal_quality
from tests.factories import SAMPLE_RATE, WORDS, synthesize_word


@pytest.fixture(scope="module")
def speech():
    rng = np.random.default_rng(1)
    signal = np.concatenate([np.pad(synthesize_word(word, rng), 1500) for word in WORDS])
    return signal + 1e-4 * rng.standard_normal(len(signal))


def measure_arrays(estimate, reference, **params):
    return measure_signal_quality(
        Recording(estimate, SAMPLE_RATE), Recording(reference, SAMPLE_RATE), **params
    )


def test_si_sdr_equals_the_ratio_of_orthogonal_components_at_any_scale_and_offset():
    phase = 2 * np.pi * np.arange(4000) / 100
    estimate = -3 * (np.sin(phase) + 0.1 * np.cos(phase)) + 0.5
    assert sdr.compute_si_sdr(estimate, np.sin(phase) + 2) == pytest.approx(20)


@pytest.mark.parametrize("lead", [0, 64])
def test_sdr_equals_the_least_squares_projection(rng, monkeypatch, lead):
    monkeypatch.setattr(sdr, "_BLOCK_LENGTH", 700)
    reference = rng.standard_normal(2000)
    estimate = np.convolve(reference, [0.3, 1, -0.5], "same") + 0.3 * rng.standard_normal(2000)
    basis = convolution_matrix(reference, sdr.FILTER_LENGTH)
    padded = np.pad(estimate, (lead, sdr.FILTER_LENGTH - 1 - lead))
    target = basis @ np.linalg.lstsq(basis, padded)[0]
    expected = 10 * np.log10(np.sum(target**2) / np.sum((padded - target) ** 2))
    assert sdr.compute_sdr(estimate, reference, lead=lead) == pytest.approx(expected)


def test_stoi_agrees_with_pystoi_also_in_blocks_with_a_silent_one(speech, rng, monkeypatch):
    reference = np.concatenate([speech, speech, 1e-6 * rng.standard_normal(2 * len(speech))])
    estimate = reference + 0.03 * rng.standard_normal(len(reference))
    expected = [pystoi.stoi(reference, estimate, SAMPLE_RATE, extended) for extended in (False, True)]
    assert stoi.compute_stoi(estimate, reference, SAMPLE_RATE) == pytest.approx(expected, abs=0.003)
    monkeypatch.setattr(stoi, "_BLOCK_LENGTH", 32_000)
    assert stoi.compute_stoi(estimate, reference, SAMPLE_RATE) == pytest.approx(expected, abs=0.03)


def test_identical_signals_reach_the_upper_limits(speech):
    quality = measure_arrays(speech, speech)
    assert (quality.si_sdr, quality.sdr, quality.stoi, quality.estoi) == pytest.approx((100, 100, 1, 1))
    assert quality.notes == ()


@pytest.mark.parametrize("lag", [-800, 3000])
def test_delay_is_reported_and_removed_only_on_request(speech, lag):
    reference = np.pad(speech, 3000)
    plain, aligned = (
        measure_arrays(np.roll(reference, lag), reference, align=flag) for flag in (False, True)
    )
    assert plain.delay == aligned.delay == lag / SAMPLE_RATE
    assert plain.si_sdr < 0 and "--align" in plain.notes[0]
    assert aligned.si_sdr > 90 and aligned.notes == ()


def test_most_similar_reference_channel_is_used_across_rates_and_lengths(speech):
    reference = Recording(
        np.stack([0 * speech, np.roll(speech, 9), speech, np.roll(speech, -9)]), SAMPLE_RATE
    )
    estimate = Recording(resample_audio(np.pad(speech, (0, 4000)), SAMPLE_RATE, 8000), 8000)
    quality = measure_signal_quality(estimate, reference)
    assert quality.reference_microphone == 3 and quality.si_sdr > 40
    assert ["lower rate" in quality.notes[0], "truncated" in quality.notes[1]] == [True, True]


def test_short_speech_has_ratios_but_no_stoi(speech):
    quality = measure_arrays(speech[:6000], speech[:6000])
    assert (quality.stoi, quality.estoi) == (None, None) and "STOI" in quality.notes[0]


def test_silent_and_too_short_signals_are_refused(speech):
    for estimate, reference in ((0 * speech, speech), (speech, 0 * speech + 0.1)):
        with pytest.raises(InputError, match="is silent"):
            measure_arrays(estimate, reference)
    with pytest.raises(InputError, match=r"at least 0\.128 s"):
        measure_arrays(speech[:500], speech)
