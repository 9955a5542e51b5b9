import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from scipy.signal import coherence, welch

from array_asr import Recording
from array_asr.core.errors import InputError
from array_asr.io.specs import list_spec_names
from array_asr.simulation.dry import find_word_span
from array_asr.simulation.faults import FAULT_INJECTORS
from array_asr.simulation.scene import Noise, Scene
from array_asr.simulation.simulator import Simulator
from tests.factories import SAMPLE_RATE, simulate_recording, synthesize_word

WORD = Recording(synthesize_word("sai", np.random.default_rng(0)), SAMPLE_RATE)
CLICK = Recording(np.eye(1, 4000, 1500), SAMPLE_RATE)
NOISELESS = Scene(
    room=(4, 7, 2.8), rt60=0.3, array="uma-8", array_position=(2, 2, 1.2), talkers=[(2, 4, 1.2)]
)


def render_samples(scene, take=WORD, **options):
    return Simulator(scene, **options).render(take).recording.samples


@pytest.mark.parametrize("rt60", [0, 0.6])
@pytest.mark.parametrize("rate", [8000, 16_000, 44_100])
def test_rendering_start_equals_click_arrival(rt60, rate):
    rendering = Simulator(replace(NOISELESS, rt60=rt60)).render(Recording(CLICK.samples, rate))
    magnitude = np.abs(rendering.recording.samples[0])
    onset_index = (magnitude > 0.4 * magnitude.max()).argmax()
    assert rendering.start == pytest.approx(onset_index / SAMPLE_RATE, abs=0.001)


@pytest.mark.parametrize("snr", [20, 35, 80])
def test_find_word_span_tolerates_background_noise(snr):
    rng = np.random.default_rng(1)
    word = synthesize_word("aia", rng)
    samples = simulate_recording(word, rng, channels=1, snr=snr).samples[0]
    span = np.array(find_word_span(samples, SAMPLE_RATE)) / SAMPLE_RATE
    assert span == pytest.approx([0.4, 0.4 + len(word) / SAMPLE_RATE], abs=0.006)


@pytest.mark.parametrize(
    "noise", [Noise("sensor"), Noise("diffuse"), Noise("point", 0, (1, 1, 1)), Noise("talker", 0, (1, 1, 1))]
)
def test_noise_level_matches_scene_snr(noise):
    clean = Simulator(NOISELESS).render(WORD)
    speech = clean.recording.samples
    added = render_samples(replace(NOISELESS, snr=7, noises=(noise,))) - speech
    word = speech[:, round(clean.start * SAMPLE_RATE) : round(clean.end * SAMPLE_RATE)]
    assert 10 * np.log10(np.mean(word**2) / np.mean(added**2)) == pytest.approx(7, abs=0.05)


def test_point_noise_is_coherent_and_sensor_noise_is_incoherent():
    anechoic = replace(NOISELESS, rt60=0)
    noises = (Noise("point", position=(1, 1, 1)), Noise("sensor"))
    clean = render_samples(anechoic)
    added = [render_samples(replace(anechoic, snr=10, noises=(noise,))) - clean for noise in noises]
    point, sensor = (coherence(*noise[:2])[1].mean() for noise in added)
    assert point > 0.95 > 0.05 > sensor


def test_snr_changes_only_noise_level():
    desk = Scene.load("desk")
    clean, high_snr, low_snr = (render_samples(replace(desk, snr=snr)) for snr in (math.inf, 30, 10))
    np.testing.assert_allclose(low_snr - clean, 10 * (high_snr - clean), atol=1e-5)


def test_microphone_subset_equals_channels_of_full_array():
    scene = Scene.load("faulty")
    subset = render_samples(replace(scene, microphones=3))
    np.testing.assert_array_equal(subset, render_samples(scene)[[0, 3, 6]])


@pytest.mark.parametrize("name", list_spec_names("scenes"))
def test_rendering_depends_only_on_seed_and_take(name):
    simulator = Simulator(name, "combined", seed=3)
    first = simulator.render(WORD).recording.samples
    simulator.render(CLICK)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(simulator)).render(WORD).recording.samples, first)
    assert not np.array_equal(render_samples(name, impairment="combined", seed=4), first)


def test_talker_position_varies_between_takes():
    simulator, rng = Simulator("desk"), np.random.default_rng(0)
    recordings = [Recording(synthesize_word("a", rng), SAMPLE_RATE) for _ in range(20)]
    assert len({simulator.render(recording).position_index for recording in recordings}) == 4


@pytest.mark.parametrize("kind", FAULT_INJECTORS)
def test_faults_change_only_reported_microphones(kind):
    rendering = Simulator(replace(NOISELESS, faults=2, fault_kinds=[kind])).render(WORD)
    clean = render_samples(NOISELESS)
    change = (rendering.recording.samples - clean).std(axis=1) / clean.std(axis=1)
    assert rendering.faults == dict.fromkeys(np.flatnonzero(change) + 1, kind)
    assert (change > 0.2).sum() == 2


def test_gain_mismatch_is_constant_across_takes():
    scene = replace(NOISELESS, gain_mismatch=3)
    other = Recording(synthesize_word("ou", np.random.default_rng(1)), SAMPLE_RATE)
    first, second = (
        render_samples(scene, take).std(axis=1) / render_samples(NOISELESS, take).std(axis=1)
        for take in (WORD, other)
    )
    assert first == pytest.approx(second, rel=1e-3)
    assert np.ptp(20 * np.log10(first)) > 3


def test_render_uses_measured_response_and_noise_file(tmp_path):
    taps = np.zeros((4800, 2))
    taps[[300, 330], [0, 1]] = 0.5
    soundfile.write(tmp_path / "chair.wav", taps, 48_000)
    soundfile.write(tmp_path / "whine.wav", 0.5 * np.sin(2 * np.pi * np.arange(8000) / 8), 8000)
    (tmp_path / "lab.toml").write_text(
        'responses = ["chair.wav"]\nsnr = 20\nnoises = [{ response = "chair.wav", file = "whine.wav" }]'
    )
    rendering = Simulator(tmp_path / "lab.toml").render(CLICK)
    peaks = rendering.recording.samples.argmax(axis=1)
    assert peaks[1] - peaks[0] == 10
    assert rendering.start == pytest.approx(peaks.mean() / SAMPLE_RATE, abs=0.001)
    frequencies, power = welch(rendering.recording.samples[0, :4000], SAMPLE_RATE)
    assert frequencies[power.argmax()] == 1000
    with pytest.raises(InputError, match=r"chair\.wav: has 2 channels, and the scene has 7"):
        Simulator(replace(Scene.load(tmp_path / "lab.toml"), array="uma-8"))


def test_render_rejects_multichannel_and_silent_takes():
    stereo = simulate_recording(WORD.samples[0], np.random.default_rng(0), channels=2)
    with pytest.raises(InputError, match="--channels"):
        render_samples("dry", stereo)
    assert len(Simulator("dry").render(stereo, channels=(2,)).recording.samples) == 1
    with pytest.raises(InputError, match="silent"):
        render_samples("dry", Recording(np.zeros(8000), SAMPLE_RATE))


@pytest.mark.parametrize("length", [2, 90, 700])
def test_impairments_accept_very_short_takes(length):
    take = Recording(np.random.default_rng(0).standard_normal(length), SAMPLE_RATE)
    for name in list_spec_names("impairments"):
        rendering = Simulator("dry", name).render(take)
        assert 0 < rendering.start < rendering.end < rendering.recording.duration


def test_reference_is_the_first_50_ms_of_the_noiseless_response():
    scene = replace(NOISELESS, gain_mismatch=3, microphones=3)
    clean = Simulator(scene).render(CLICK, reference=True)
    image, reference = clean.recording.samples, clean.reference.samples
    boundary = round((clean.start + 0.05) * SAMPLE_RATE)
    np.testing.assert_allclose(reference[:, : boundary - 2], image[:, : boundary - 2], atol=1e-5)
    assert np.abs(reference[:, boundary + 2 :]).max() < 1e-5 < 1e-3 < np.abs(image[:, boundary + 2 :]).max()


def test_reference_excludes_noise_and_faults_and_does_not_change_the_mixture():
    simulator = Simulator(replace(NOISELESS, snr=10, faults=2))
    plain, rendering = simulator.render(WORD), simulator.render(WORD, reference=True)
    assert plain.reference is None
    np.testing.assert_array_equal(rendering.recording.samples, plain.recording.samples)
    expected = Simulator(NOISELESS).render(WORD, reference=True).reference
    np.testing.assert_array_equal(rendering.reference.samples, expected.samples)
