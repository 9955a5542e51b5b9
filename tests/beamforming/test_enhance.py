from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import resample_poly

from array_asr import ChoiceError, InputError, Recording
from array_asr.audio.geometry import MicrophoneArray
from array_asr.beamforming.delays import estimate_gcc_phat_delays
from array_asr.beamforming.enhance import METHODS, enhance
from array_asr.frontend.spectra import compute_stft
from tests.factories import SAMPLE_RATE, simulate_recording, synthesize_word

DELAYS = np.array([0.0, 0.3, -1.75, 2.5, 4.1, -6.6, 11.25]) / SAMPLE_RATE


def apply_delays(signal, delays):
    phase = -2j * np.pi * np.outer(delays, np.fft.rfftfreq(len(signal), 1 / SAMPLE_RATE))
    return np.fft.irfft(np.fft.rfft(signal) * np.exp(phase), len(signal))


def simulate_scene(delays=DELAYS, *, words=("sai",), interferer=0.0):
    """Return the clean speech at each microphone, and the noisy recording. Words are 2 s apart."""
    rng = np.random.default_rng(0)
    speech = np.concatenate([np.pad(synthesize_word(word, rng), SAMPLE_RATE) for word in words])
    clean = apply_delays(speech, delays)
    noise = interferer * apply_delays(rng.standard_normal(len(speech)), -delays[::-1])
    return clean, Recording(clean + noise + 0.01 * rng.standard_normal(clean.shape), SAMPLE_RATE)


def measure_snr(signal, clean):
    """Return the scale-invariant SNR in dB."""
    target = clean * (signal @ clean) / (clean @ clean)
    return 10 * np.log10((target**2).sum() / ((signal - target) ** 2).sum())


def measure_snr_gain(clean, recording, *arguments, **options):
    enhanced = enhance(recording, *arguments, **options)
    index = enhanced.reference - 1
    return measure_snr(enhanced.recording.samples[0], clean[index]) - measure_snr(
        recording.samples[index], clean[index]
    )


@pytest.mark.parametrize("reference", [0, 4])
def test_gcc_phat_estimates_fractional_delays(reference):
    samples = apply_delays(np.random.default_rng(0).standard_normal(8000), DELAYS)
    estimated = estimate_gcc_phat_delays(
        compute_stft(samples, 512, 128, 512).transpose(2, 0, 1), reference, SAMPLE_RATE
    )
    np.testing.assert_allclose(estimated, DELAYS - DELAYS[reference], atol=0.02 / SAMPLE_RATE)


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
def test_enhance_estimates_delays_and_preserves_length_and_rate(rate):
    samples = resample_poly(simulate_scene()[1].samples, rate, SAMPLE_RATE, axis=1)
    enhanced = enhance(Recording(samples, rate))
    assert (enhanced.recording.samples.shape, enhanced.recording.rate) == ((1, samples.shape[1]), rate)
    np.testing.assert_allclose(
        list(enhanced.delays.values()), DELAYS - DELAYS[enhanced.reference - 1], atol=2e-5
    )


def test_delay_and_sum_white_noise_gain_equals_channel_count():
    assert measure_snr_gain(*simulate_scene(), "delay-and-sum") == pytest.approx(10 * np.log10(7), abs=0.3)


def test_mvdr_exceeds_delay_and_sum_gain_with_interferer():
    clean, recording = simulate_scene(interferer=0.03)
    assert (
        measure_snr_gain(clean, recording, "mvdr") > measure_snr_gain(clean, recording, "delay-and-sum") + 3
    )


def test_direction_steers_beam():
    array = MicrophoneArray.load("monitor-line")
    clean, recording = simulate_scene(array.compute_delays(30))
    assert measure_snr_gain(clean, recording, array=array, direction=30) == pytest.approx(
        10 * np.log10(7), abs=0.3
    )
    assert measure_snr_gain(clean, recording, array=array, direction=-30) < 0


def test_mvdr_excludes_other_words_from_noise_estimate():
    assert measure_snr_gain(*simulate_scene(words=("sai", "sou", "ies"), interferer=0.01), "mvdr") > 3


@pytest.mark.parametrize("method", METHODS)
def test_enhance_preserves_level_with_dead_and_duplicate_channels(method):
    clean, recording = simulate_scene()
    recording.samples[1], recording.samples[3] = 0, recording.samples[2]
    enhanced = enhance(recording, method)
    assert enhanced.faults == {2: "dead", 4: "duplicate"} and list(enhanced.delays) == [1, 3, 5, 6, 7]
    assert 0.5 < enhanced.recording.samples.std() / clean[0].std() < 1.1


@pytest.mark.parametrize("method", METHODS)
def test_enhance_preserves_tightly_cropped_speech(method):
    rng = np.random.default_rng(0)
    recording = simulate_recording(synthesize_word("sai", rng), rng, lead=0.025, tail=0.025)
    enhanced = enhance(recording, method)
    reference_signal, signal = recording.samples[enhanced.reference - 1], enhanced.recording.samples[0]
    assert signal.std() > 0.7 * reference_signal.std() and measure_snr(signal, reference_signal) > 6
    assert bool(enhanced.recording.notes) == (method != "delay-and-sum")


def test_enhance_limits_peak_without_modifying_input():
    _, recording = simulate_scene()
    loud = replace(recording, samples=30 * recording.samples)
    assert abs(enhance(loud).recording.samples).max() <= 1
    np.testing.assert_array_equal(loud.samples, 30 * recording.samples)


def test_enhance_preserves_mono_input():
    recording = simulate_scene()[1].select([3])
    enhanced = enhance(recording).recording
    np.testing.assert_allclose(enhanced.samples, recording.samples - recording.samples.mean(), atol=1e-5)
    assert "only one usable channel" in enhanced.notes[0]


def test_enhance_rejects_silence_and_invalid_options():
    silence, array = Recording(np.zeros((7, SAMPLE_RATE)), SAMPLE_RATE), MicrophoneArray.load("monitor-line")
    with pytest.raises(InputError, match="silent"):
        enhance(silence)
    for options in (
        {"method": "best"},
        {"direction": 0},
        {"method": "mvdr", "direction": 0},
        {"array": array, "direction": np.nan},
    ):
        with pytest.raises(ChoiceError):
            enhance(silence, **options)


def test_mvdr_gain_is_invariant_to_zero_padding():
    clean, recording = simulate_scene(interferer=0.03)
    clean, samples = (np.pad(signal, ((0, 0), (0, SAMPLE_RATE))) for signal in (clean, recording.samples))
    assert (
        measure_snr_gain(clean, Recording(samples, SAMPLE_RATE))
        > measure_snr_gain(*simulate_scene(interferer=0.03)) - 1
    )
