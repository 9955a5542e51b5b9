import numpy as np
import pytest
from scipy.signal import lfilter, resample_poly

from array_asr.analysis.formants import measure_formants
from array_asr.analysis.tokens import get_quality_flag
from array_asr.core.errors import ChoiceError, InputError


def synthesize_vowel(formants, pitch, rate=16_000):
    """Filter a pulse train with resonators of 80 Hz bandwidth at the given frequencies."""
    signal = np.zeros(14_400)
    signal[:: 48_000 // pitch] = 1
    signal = lfilter([1], [1, -0.99], signal - signal.mean())
    for frequency in formants:
        pole = np.exp((-np.pi * 80 + 2j * np.pi * frequency) / 48_000)
        signal = lfilter([1], np.poly([pole, pole.conjugate()]).real, signal)
    return resample_poly(signal / signal.std(), rate, 48_000)


def make_resonances(f1, f2, f3, spacing):
    return (f1, f2, f3, *(spacing * np.arange(3.5, 23_000 / spacing)))


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
@pytest.mark.parametrize(
    ("formants", "pitch"),
    [
        (make_resonances(730, 1090, 2440, 1000), 110),
        (make_resonances(300, 2290, 3010, 1000), 100),
        (make_resonances(470, 1160, 2680, 1150), 200),
        (make_resonances(750, 2400, 3400, 1300), 250),
    ],
    ids=["man-a", "man-i", "woman-u", "child-ae"],
)
def test_default_settings_recover_known_formants(formants, pitch, rate):
    estimate = measure_formants(synthesize_vowel(formants, pitch, rate), rate, 0.15)
    assert (estimate.f1, estimate.f2) == pytest.approx(formants[:2], rel=0.1)
    assert not get_quality_flag(estimate)


def test_fixed_order_and_ceiling_recover_known_formants():
    estimate = measure_formants(
        synthesize_vowel(make_resonances(500, 1500, 2500, 1000), 100), 16_000, 0.15, order=12, ceiling=6000
    )
    assert estimate == pytest.approx((500, 1500, 1), rel=0.03)


def test_formants_are_invariant_to_channel_gain_and_offset():
    signal = synthesize_vowel(make_resonances(500, 1500, 2500, 1000), 100)
    samples = np.stack([1e-3 * signal, 0.5 - signal])
    assert measure_formants(samples, 16_000, 0.15) == pytest.approx(measure_formants(signal, 16_000, 0.15))


def test_silence_and_noise_are_flagged():
    assert get_quality_flag(measure_formants(np.zeros(4000), 16_000, 0.1)) == "missing"
    noise = np.random.default_rng(0).standard_normal(32_000)
    flags = [get_quality_flag(measure_formants(noise, 16_000, time)) for time in np.arange(0, 2, 0.1)]
    assert np.mean(list(map(bool, flags))) > 0.8


def test_invalid_time_and_lpc_settings_are_rejected():
    with pytest.raises(InputError, match="outside"):
        measure_formants(np.zeros(4000), 16_000, 150)
    with pytest.raises(ChoiceError, match="order"):
        measure_formants(np.zeros(4000), 16_000, 0.1, order=1000)
    with pytest.raises(ChoiceError, match=r"ceiling .* got 100$"):
        measure_formants(np.zeros(4000), 16_000, 0.1, ceiling=100)
