import tracemalloc

import numpy as np
import pytest
import soundfile
from scipy.signal import oaconvolve

from array_asr import Corpus, Recording
from array_asr.audio.geometry import MicrophoneArray
from array_asr.beamforming import block_enhancement
from array_asr.beamforming.batch import enhance_takes
from array_asr.beamforming.enhance import METHODS, enhance
from tests.beamforming.test_enhance import apply_delays, measure_snr, measure_snr_gain
from tests.factories import SAMPLE_RATE, synthesize_word

ARRAY = MicrophoneArray("square", [[0.08, 0], [0, 0.08], [-0.08, 0], [0, -0.08]])
WORDS = ("sai", "sou", "ies", "oi")


def render_talker(azimuth, pause, *, duration=10, seed=0):
    """Return words at each microphone, with `pause` seconds before each."""
    rng, sample_count, words = np.random.default_rng(seed), duration * SAMPLE_RATE, []
    while sum(map(len, words)) < sample_count:
        words += [np.zeros(round(pause * SAMPLE_RATE)), synthesize_word(str(rng.choice(WORDS)), rng)]
    return apply_delays(np.concatenate(words)[:sample_count], ARRAY.compute_delays(azimuth))


def add_sensor_noise(samples, level=0.01):
    return Recording(samples + level * np.random.default_rng(1).standard_normal(samples.shape), SAMPLE_RATE)


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr(block_enhancement, "_MAX_BLOCK_SECONDS", 4)


@pytest.mark.parametrize("method", METHODS)
def test_beam_follows_talker_to_new_position(method):
    """Each half approaches the white-noise gain of 6 dB, which one fixed beam cannot give to both."""
    halves = [render_talker(azimuth, 1, duration=5, seed=azimuth) for azimuth in (0, 140)]
    recording = add_sensor_noise(np.hstack(halves), 0.03)
    enhanced = enhance(recording, method)
    index = enhanced.reference - 1
    signals = np.split(enhanced.recording.samples[0], 2), np.split(recording.samples[index], 2)
    for clean, output, microphone in zip(halves, *signals, strict=True):
        assert measure_snr(output, clean[index]) > measure_snr(microphone, clean[index]) + 5


def test_mvdr_rejects_continuous_interfering_speech():
    clean = render_talker(0, 1.5, duration=16)
    recording = add_sensor_noise(clean + 0.5 * render_talker(120, 0.1, duration=16, seed=5), 0.002)
    assert measure_snr_gain(clean, recording) > 10


def add_reverberation(samples, seed, duration=0.3):
    """Add the first `duration` seconds of a diffuse tail: RT60 0.4 s, 10 dB below the direct sound."""
    times = np.arange(round(0.3 * SAMPLE_RATE)) / SAMPLE_RATE
    tails = np.random.default_rng(seed).standard_normal((len(samples), len(times))) * 10 ** (-3 * times / 0.4)
    tails *= 0.1**0.5 / np.linalg.norm(tails, axis=1, keepdims=True) * (times < duration)
    output = samples + oaconvolve(samples, tails, axes=1)[:, : samples.shape[1]]
    return output - output.mean(axis=1, keepdims=True)


def measure_gain_in_room(direct, noise_level, interferer=0):
    """Return the SNR gain against the direct sound and the first 50 ms of reflections."""
    recording = add_sensor_noise(add_reverberation(direct, 0) + interferer, noise_level)
    return measure_snr_gain(add_reverberation(direct, 0, 0.05), recording)


@pytest.mark.parametrize(("pause", "azimuth", "min_gain"), [(1.5, 25, 5), (1.5, 120, 5), (0.3, 120, 0)])
def test_gain_against_interfering_speech_in_room(pause, azimuth, min_gain):
    interferer = add_reverberation(0.5 * render_talker(azimuth, 0.15, duration=16, seed=5), 1)
    assert measure_gain_in_room(render_talker(0, pause, duration=16), 0.002, interferer) > min_gain


@pytest.mark.parametrize("seed", range(4))
def test_weak_sounds_of_one_talker_are_not_an_interferer(seed):
    assert measure_gain_in_room(render_talker(0, 0.05, duration=6, seed=seed), 0.001) > -0.5


def test_both_sides_of_conversation_are_kept():
    turn_length = 3 * SAMPLE_RATE
    is_first = np.arange(5 * turn_length) // turn_length % 2
    clean = sum(
        mask * render_talker(azimuth, 0.15, duration=15, seed=azimuth)
        for azimuth, mask in ((0, is_first), (120, 1 - is_first))
    )
    assert measure_snr_gain(clean, add_sensor_noise(clean)) > -0.5


@pytest.mark.parametrize("noise_level", [0.001, 0.03])
@pytest.mark.parametrize("word", ["sai", "saisou", "iesoisa"])
def test_tightly_cropped_word_is_not_worse_than_microphone(word, noise_level):
    direct = apply_delays(synthesize_word(word, np.random.default_rng(0)), ARRAY.compute_delays(0))
    assert measure_gain_in_room(direct, noise_level) > -0.5


@pytest.mark.parametrize("index", [0, 1])
def test_direction_chooses_talker_for_mvdr(index):
    azimuths = 20, 130
    talkers = [render_talker(azimuth, 0.2 + azimuth / 400, seed=azimuth) for azimuth in azimuths]
    recording, options = add_sensor_noise(sum(talkers), 0.002), {"array": ARRAY, "direction": azimuths[index]}
    delay_and_sum_gain = measure_snr_gain(talkers[index], recording, **options)
    assert measure_snr_gain(talkers[index], recording, "mvdr", **options) > delay_and_sum_gain + 5


def test_steered_mvdr_suppresses_only_talker_in_other_direction():
    recording = add_sensor_noise(render_talker(130, 0.5, duration=5), 0.002)
    output = enhance(recording, "mvdr", array=ARRAY, direction=20).recording
    assert output.samples.std() < 0.3 * recording.samples.std()


@pytest.mark.parametrize(
    ("pause", "noise_level"),
    [(1, 1e-4), (1, 0.01), (0, 1e-4), (0, 0.001), (0, 0.003), (0, 0.03), (0.1, 1e-4)],
)
def test_default_is_not_worse_than_microphone(pause, noise_level):
    clean = render_talker(0, pause, duration=6)
    clean -= clean.mean(axis=1, keepdims=True)
    assert measure_snr_gain(clean, add_sensor_noise(clean, noise_level)) > -0.5


def test_fixed_beam_is_independent_of_block_boundaries(request):
    noise_levels = np.array([[0.005], [0.01], [0.01], [0.01]])  # the same reference in both runs
    recording = add_sensor_noise(render_talker(0, 0.5), noise_levels)
    expected = enhance(recording, array=ARRAY, direction=0).recording.samples
    request.getfixturevalue("short_blocks")
    output = enhance(recording, array=ARRAY, direction=0).recording.samples
    assert measure_snr(output[0], expected[0]) > 50


@pytest.mark.usefixtures("short_blocks")
def test_reference_failure_and_muted_block_do_not_stop_enhancement():
    clean = render_talker(0, 1, duration=16)
    recording = add_sensor_noise(clean)
    reference = enhance(recording).reference
    recording.samples[reference - 1, 4 * SAMPLE_RATE :] = 0
    recording.samples[:, 7 * SAMPLE_RATE : 13 * SAMPLE_RATE] = 0
    enhanced = enhance(recording)
    output = enhanced.recording.samples[0]
    assert list(enhanced.faults) == [reference]
    assert not output[round(8.5 * SAMPLE_RATE) : 12 * SAMPLE_RATE].any()
    ending = slice(14 * SAMPLE_RATE, None)
    assert max(measure_snr(output[ending], channel[ending]) for channel in clean) > 15


@pytest.mark.usefixtures("short_blocks")
def test_file_is_streamed_in_constant_memory_with_progress(tmp_path):
    samples, peaks, steps = add_sensor_noise(render_talker(0, 1, duration=4)[:2]).samples, [], []
    for repeat_count in (2, 5, 16):  # the first run loads the kernels; the last exceeds the limit of a take
        path, output = tmp_path / f"{repeat_count}.wav", tmp_path / f"{repeat_count}.flac"
        soundfile.write(path, np.tile(samples, repeat_count).T, SAMPLE_RATE)
        takes = Corpus.load(path).takes
        steps.clear()
        tracemalloc.start()
        list(enhance_takes(takes, output, progress=lambda count, total: steps.append(count / total)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]
    np.testing.assert_allclose(steps, np.arange(1, 17) / 16, atol=1e-3)
    expected = enhance(Recording.load(path)).recording.samples
    np.testing.assert_allclose(Recording.load(output).samples, expected, atol=1e-6)
