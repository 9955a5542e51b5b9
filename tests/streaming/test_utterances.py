import tracemalloc

import numpy as np
import pytest

from array_asr.audio.streams import AudioStream
from array_asr.streaming.utterances import extract_utterances
from tests.factories import SAMPLE_RATE, WORDS, synthesize_word
from tests.timelines import interleave_pauses, synthesize_timeline


def extract_from_samples(samples, pause=0.5, block_size=320, block_end_times=None):
    def iter_blocks():
        for offset in range(0, samples.shape[1], block_size):
            if block_end_times is not None:
                block_end_times.append((offset + block_size) / SAMPLE_RATE)
            yield samples[:, offset : offset + block_size]

    stream = AudioStream("live", SAMPLE_RATE, tuple(range(1, len(samples) + 1)), iter_blocks())
    return extract_utterances(stream, pause, None, print)


def get_intervals(utterances):
    return [utterance.segment[:2] for utterance in utterances]


def test_words_at_stream_boundaries_are_extracted_for_any_block_size():
    recording, words, _ = synthesize_timeline(interleave_pauses(WORDS)[1:-1])
    from_small_blocks, from_large_blocks = (
        list(extract_from_samples(recording.samples, block_size=block_size)) for block_size in (97, 50_000)
    )
    np.testing.assert_allclose(get_intervals(from_small_blocks), words, atol=0.06)
    for utterance, expected in zip(from_small_blocks, from_large_blocks, strict=True):
        np.testing.assert_array_equal(utterance.recording.samples, expected.recording.samples)
        offset = round(utterance.recording.offset * SAMPLE_RATE)
        np.testing.assert_array_equal(utterance.recording.samples[:, 0], recording.samples[:, offset])


def test_utterance_is_yielded_when_pause_elapses():
    recording, words, _ = synthesize_timeline(interleave_pauses(WORDS))
    block_end_times = []
    yield_times = [
        block_end_times[-1] for _ in extract_from_samples(recording.samples, block_end_times=block_end_times)
    ]
    np.testing.assert_allclose(yield_times, words[:, 1] + 0.5 + 0.03, atol=0.04)


@pytest.mark.parametrize(("pause", "expected_count"), [(0.5, 2), (0.9, 1)])
def test_pause_determines_utterance_count(pause, expected_count):
    recording, _, _ = synthesize_timeline([1.0, "aia", 0.7, "sou", 1.5])
    assert len(get_intervals(extract_from_samples(recording.samples, pause))) == expected_count


def test_three_second_word_is_one_utterance():
    recording, words, _ = synthesize_timeline(
        [3.0, synthesize_word("aia", np.random.default_rng(0), tempo=7), 1.0]
    )
    np.testing.assert_allclose(get_intervals(extract_from_samples(recording.samples)), words, atol=0.06)


def test_detection_tolerates_faulty_channels_and_noise_increase():
    recording, words, _ = synthesize_timeline(
        [*interleave_pauses(WORDS[:2]), 9.0, *interleave_pauses(WORDS[2:])], channels=7, noise=0.001
    )
    rng, samples = np.random.default_rng(1), recording.samples
    samples[:, 5 * SAMPLE_RATE :] += 0.01 * rng.standard_normal(samples[:, 5 * SAMPLE_RATE :].shape)
    samples[0] = 0
    samples[4:] = 2e-5 * rng.standard_normal(samples[4:].shape)
    crackle_mask = np.repeat(rng.random(samples.shape[1]) < 0.05, 400)[: samples.shape[1]]
    samples[1] += crackle_mask * rng.uniform(-1, 1, samples.shape[1])
    detected = [span for span in get_intervals(extract_from_samples(samples)) if not 4.9 < span[0] < 5.1]
    np.testing.assert_allclose(detected, words, atol=0.08)


def test_peak_memory_is_independent_of_stream_duration():
    samples = synthesize_timeline(interleave_pauses(["aia"], 2.0))[0].samples

    def measure_peak_memory(block_count):
        stream = AudioStream("live", SAMPLE_RATE, (1, 2, 3), (samples.copy() for _ in range(block_count)))
        tracemalloc.start()
        assert sum(1 for _ in extract_utterances(stream, 0.5, None, print)) == block_count
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_memory(40) < 1.1 * measure_peak_memory(5)
