import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from scipy.signal import fftconvolve

from array_asr import Recording
from array_asr.simulation.faults import FAULT_INJECTORS
from array_asr.simulation.noise import NoiseSource
from array_asr.simulation.room import ImpulseResponse
from array_asr.simulation.scene import Noise, Scene
from array_asr.simulation.simulator import Simulator
from array_asr.simulation.stream import StreamRenderer
from tests.factories import SAMPLE_RATE, synthesize_word

WORDS = [Recording(synthesize_word("sai", np.random.default_rng(seed)), SAMPLE_RATE) for seed in range(4)]
NOISELESS = Scene(
    room=(4, 7, 2.8),
    rt60=0.3,
    array="respeaker-4",
    array_position=(2, 2, 1.2),
    talkers=[(2, 4, 1.2), (3, 2, 1.5)],
)


def render_stream(scene, recordings=WORDS):
    simulator, mixture, reference = Simulator(scene), [], []
    renderer = StreamRenderer(simulator, np.random.default_rng(0), mixture.append, reference.append)
    truths = [renderer.append_take(simulator.prepare_take(recording)) for recording in recordings]
    renderer.finish_stream()
    return np.hstack(mixture), np.hstack(reference), truths


def extract_word(samples, truth):
    start = round(truth.start * SAMPLE_RATE)
    return samples[:, start : start + round((truth.end - truth.start) * SAMPLE_RATE)]


def test_stream_words_equal_the_separate_renderings():
    scene = replace(NOISELESS, gain_mismatch=1, microphones=3)
    mixture, reference, truths = render_stream(scene)
    for recording, truth in zip(WORDS, truths, strict=True):
        rendering = Simulator(scene).render(recording, reference=True)
        for samples, expected in ((mixture, rendering.recording), (reference, rendering.reference)):
            expected_word = extract_word(expected.samples, rendering)
            np.testing.assert_allclose(extract_word(samples, truth), expected_word, atol=1e-5)
    intervals = [truths[index + 1].start - truths[index].end for index in range(3)]
    assert 1.49 < min(intervals) < max(intervals) < 3.51
    assert mixture.shape[1] / SAMPLE_RATE == pytest.approx(truths[-1].end + 3, abs=0.01)


@pytest.mark.parametrize("snr", [10, -20])
def test_stream_has_the_scene_snr_without_clipping(snr):
    noises = (Noise("point", 0, (1, 1, 1)), Noise("diffuse", -3), Noise("sensor", -6))
    speech, clean_reference, truths = render_stream(NOISELESS)
    mixture, reference, _ = render_stream(replace(NOISELESS, snr=snr, noises=noises))
    speech *= reference.std() / clean_reference.std()
    measured_snr = 20 * np.log10(extract_word(speech, truths[0]).std() / (mixture - speech).std())
    assert measured_snr == pytest.approx(snr, abs=0.1)
    assert np.abs(mixture).max() < 1


def test_random_noise_is_stationary_across_block_boundaries():
    source = NoiseSource.from_noise(Noise("sensor", colour="brown"), 8, None)
    blocks = source.iter_blocks(4000, np.random.default_rng(0))
    samples = np.hstack([next(blocks) for _ in range(100)])
    assert samples.reshape(8, 100, 10, 400).std(axis=(0, 1, 3)) == pytest.approx(1, abs=0.05)
    steps = np.diff(samples)
    assert steps[:, 3999::4000].std() == pytest.approx(steps.std(), rel=0.1)


def test_recorded_noise_equals_the_convolution_of_its_loop(tmp_path):
    rng = np.random.default_rng(0)
    soundfile.write(path := tmp_path / "noise.wav", rng.uniform(-0.5, 0.5, 3000), SAMPLE_RATE)
    taps = rng.standard_normal((2, 1500), np.float32)
    source = NoiseSource.from_noise(Noise("talker", file=path), 2, ImpulseResponse(taps, 0))
    blocks = source.iter_blocks(1000, rng)
    samples = np.hstack([next(blocks) for _ in range(7)])
    expected = fftconvolve(np.tile(source.source_samples, 5)[None], taps, "valid", axes=1)
    expected /= np.sqrt(np.mean(expected[:, :3000] ** 2))
    lag = np.correlate(expected[0, :6000], samples[0, :3000]).argmax()
    np.testing.assert_allclose(samples, expected[:, lag : lag + 7000], atol=1e-4)


def test_television_has_no_long_pause():
    scene = Scene.load("television")
    mixture, _, _ = render_stream(scene, WORDS * 2)
    speech, _, _ = render_stream(replace(scene, snr=np.inf), WORDS * 2)
    noise = (mixture - speech)[0, : 25 * SAMPLE_RATE]
    assert noise.reshape(25, -1).std(axis=1).min() > 0.4 * noise.std()


@pytest.mark.parametrize("kind", FAULT_INJECTORS)
def test_faults_affect_the_same_microphones_throughout(kind):
    scene = replace(NOISELESS, snr=20)
    mixture, reference, truths = render_stream(replace(scene, faults=1, fault_kinds=[kind]))
    clean, clean_reference, _ = render_stream(scene)
    np.testing.assert_array_equal(reference, clean_reference)
    for truth in truths:
        changes = extract_word(mixture - clean, truth).any(axis=1)
        assert truth.faults == truths[0].faults == dict.fromkeys(np.flatnonzero(changes) + 1, kind)
    assert len(truths[0].faults) == 1


def test_hum_is_periodic_across_blocks():
    hum = render_stream(replace(NOISELESS, faults=1, fault_kinds=["hum"]))[0] - render_stream(NOISELESS)[0]
    period = SAMPLE_RATE // 10
    assert hum.std() > 0.01
    np.testing.assert_allclose(hum[:, period:], hum[:, :-period], atol=1e-5)


def test_memory_is_independent_of_stream_length():
    simulator = Simulator(Scene(snr=20))
    dry, peaks = simulator.prepare_take(WORDS[0]), []
    for take_count in (20, 100):
        tracemalloc.start()
        renderer = StreamRenderer(simulator, np.random.default_rng(0), lambda block: None)
        for _ in range(take_count):
            renderer.append_take(dry)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
