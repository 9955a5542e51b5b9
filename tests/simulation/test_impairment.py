import numpy as np
import pytest
from scipy.signal import lfilter, welch

from array_asr.core.errors import InputError
from array_asr.simulation.dry import find_true_runs
from array_asr.simulation.formants import shift_formants
from array_asr.simulation.impairment import Impairment
from array_asr.simulation.tempo import apply_time_stretch
from tests.factories import SAMPLE_RATE, synthesize_word


def make_word(spelling):
    return synthesize_word(spelling, np.random.default_rng(0))


def synthesize_vowel(*formants):
    samples = lfilter([1], [1, -0.9], np.arange(SAMPLE_RATE // 2) % 200 == 0)
    for frequency in (*formants, 2600, 3500):
        pole = np.exp(np.pi * (2j * frequency - 90) / SAMPLE_RATE)
        samples = lfilter([1], np.poly([pole, pole.conjugate()]).real, samples)
    return samples / np.abs(samples).max()


def find_peak_frequency(samples, low, high):
    frequency, power = welch(np.diff(samples), SAMPLE_RATE, nperseg=256, nfft=4096)
    return frequency[(power * (frequency > low) * (frequency < high)).argmax()]


def compute_frication_energy(samples):
    return (np.abs(np.fft.rfft(samples, SAMPLE_RATE))[5500:] ** 2).sum()


@pytest.mark.parametrize(
    ("name", "spelling", "spread"),
    [("typical", "a", 0.15), ("unsteady", "a", 0.25), ("unsteady", "aiaiai", 0.38)],
)
def test_duration_spread_matches_published_values(name, spelling, spread):
    profile, samples = Impairment.load(name), make_word(spelling)
    timing = Impairment(duration_spread=profile.duration_spread, long_word_spread=profile.long_word_spread)
    lengths = [
        len(timing.transform_word(samples, rng)) / len(samples) for rng in np.random.default_rng(0).spawn(250)
    ]
    assert np.mean(lengths) == pytest.approx(1, abs=0.06)
    assert np.std(lengths) == pytest.approx(spread, rel=0.15)


@pytest.mark.parametrize("factor", [0.6, 1.0, 3.0])
def test_time_stretch_preserves_pitch_and_level(factor):
    tone = np.sin(2 * np.pi * 220 * np.arange(8000) / SAMPLE_RATE)
    stretched = apply_time_stretch(tone, np.array([factor]))
    assert len(stretched) == 8000 * factor
    assert np.abs(np.fft.rfft(stretched, 2 * SAMPLE_RATE)).argmax() / 2 == pytest.approx(220, abs=1)
    assert stretched.std() == pytest.approx(tone.std(), rel=0.03)


def test_centralisation_moves_formants_towards_the_neutral_vowel():
    shifted = shift_formants(synthesize_vowel(800, 2100), 0.5, np.ones((2, 2)))
    formants = [find_peak_frequency(shifted, 300, 1200), find_peak_frequency(shifted, 1400, 2350)]
    assert formants == pytest.approx([650, 1800], abs=60)


def test_scale_track_shifts_formant_over_time():
    scale_tracks = np.array([[1, 1, 1, 1], [0.85, 0.85, 1.15, 1.15]])
    shifted = shift_formants(synthesize_vowel(500, 1500), 0, scale_tracks)
    thirds = [find_peak_frequency(third, 1000, 2100) for third in np.array_split(shifted, 3)]
    assert thirds[::2] == pytest.approx([1275, 1725], abs=60)


def test_zero_formant_shift_is_identity():
    samples = make_word("sai")
    np.testing.assert_allclose(shift_formants(samples, 0, np.ones((2, 2))), samples, atol=1e-5)


def test_consonant_reduction_and_deletion_preserve_vowels():
    samples, rng = make_word("sas"), np.random.default_rng(0)
    attenuated = Impairment(consonant_reduction=20).transform_word(samples, rng)
    assert compute_frication_energy(attenuated) < 0.15 * compute_frication_energy(samples)
    assert attenuated.max() == pytest.approx(samples.max(), rel=0.01)
    without_initial = Impairment(initial_deletion=1).transform_word(samples, rng)
    assert len(without_initial) == pytest.approx(len(samples) * 2 / 3, rel=0.05)
    onset, coda = without_initial[:1500], without_initial[-1500:]
    assert compute_frication_energy(onset) < 0.1 * compute_frication_energy(coda)
    vowel_only = Impairment(initial_deletion=1, deletion=1).transform_word(samples, rng)
    assert len(vowel_only) == pytest.approx(len(samples) / 3, rel=0.1)


def test_stutter_prepends_repeated_onsets():
    samples, counts = make_word("sai"), set()
    for rng in np.random.default_rng(0).spawn(20):
        stuttered = Impairment(stutter=1, repetitions=3).transform_word(samples, rng)
        np.testing.assert_array_equal(stuttered[-len(samples) :], samples)
        assert np.corrcoef(stuttered[100:180], samples[100:180])[0, 1] > 0.3
        counts.add(sum(end - start > 1000 for start, end in find_true_runs(stuttered == 0)))
    assert counts == {1, 2, 3}


def test_load_rejects_percentage_as_fraction(tmp_path):
    (tmp_path / "mine.toml").write_text("duration_spread = 25")
    with pytest.raises(InputError, match=r"mine\.toml: duration_spread must be a number from 0 to 0\.6"):
        Impairment.load(tmp_path / "mine.toml")
