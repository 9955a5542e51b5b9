import tracemalloc
from itertools import repeat

import numpy as np
import pytest

from array_asr import Recording
from array_asr.audio.resampling import resample_audio
from array_asr.audio.streams import AudioStream, ignore_note
from array_asr.streaming.spatial_detection import MAX_RUN_SECONDS, SpatialDetector
from tests.factories import SAMPLE_RATE
from tests.rooms import OTHER_POSITION, create_stream, render_room

PAUSE = 0.45


def create_detector(stream):
    return SpatialDetector(stream, range(len(stream.microphones)), PAUSE, 0.6, ignore_note)


def detect_commands(recording, intervals, block_size=SAMPLE_RATE):
    """Return the clear utterances that match an interval; report the others, as the recognizer would."""
    detector, commands = create_detector(create_stream(recording, block_size)), []
    for utterance in detector.detect_utterances():
        if np.abs(intervals - (utterance.start, utterance.end)).max(axis=1).min() < 0.15:
            commands.append(utterance)
        else:
            detector.report_interference(utterance)
    return commands


@pytest.mark.parametrize("channel_count", [2, 7, 32])
def test_detects_moving_talker_at_the_level_of_a_television(channel_count):
    commands = [(7.0, "aia"), (9.0, "oi", OTHER_POSITION), (11.0, "uae")]
    recording, intervals = render_room(commands, 12.5, channel_count=channel_count, television=(0, 12.5))
    assert len(detect_commands(recording, intervals)) == 3


def test_follows_television_that_is_switched_on_and_off():
    commands = [(start, "aia") for start in (3.0, 11.0, 13.0, 16.0, 19.0)]
    recording, intervals = render_room(commands, 20.5, television=(5, 15))
    assert len(detect_commands(recording, intervals)) == 5


def test_step_in_the_noise_does_not_join_commands():
    recording, intervals = render_room([(5.0, "aia"), (7.0, "oi"), (9.0, "uae")], 11.0, noise=0.04)
    samples = recording.samples.copy()
    step = 0.064 * np.random.default_rng(1).standard_normal(samples.shape)
    samples[:, 5 * SAMPLE_RATE :] += step[:, 5 * SAMPLE_RATE :]
    assert len(detect_commands(Recording(samples, SAMPLE_RATE), intervals)) == 3


@pytest.mark.parametrize("noise", [0.002, 0.0])
@pytest.mark.parametrize("start", [0.05, 1.0])
def test_detects_command_at_the_start(start, noise):
    recording, intervals = render_room([(start, "aia"), (start + 1.5, "oi")], 4.0, noise=noise)
    assert len(detect_commands(recording, intervals)) == 2


@pytest.mark.parametrize("rate", [8000, 44100])
def test_times_do_not_depend_on_the_sample_rate(rate):
    recording, intervals = render_room([(1.0, "aia"), (4.0, "oi")], 5.5)
    resampled = Recording(resample_audio(recording.samples, SAMPLE_RATE, rate), rate)
    assert len(detect_commands(resampled, intervals)) == 2


def test_utterances_hold_the_unprocessed_samples_for_any_block_size():
    recording, intervals = render_room([(7.0, "aia"), (21.0, "oi")], 22.5, television=(0, 22.5))
    expected, actual = (detect_commands(recording, intervals, size) for size in (10**7, 333))
    assert len(expected) == 2
    for first, second in zip(expected, actual, strict=True):
        np.testing.assert_array_equal(first.novelty, second.novelty)
        np.testing.assert_array_equal(first.background.matrices, second.background.matrices)
        offset, samples = round(second.recording.offset * SAMPLE_RATE), second.recording.samples
        np.testing.assert_array_equal(samples, recording.samples[:, offset : offset + samples.shape[1]])


def test_reports_utterance_without_reading_far_beyond_its_pause():
    recording, intervals = render_room([(4.0 + 1.53 * index, "aia") for index in range(4)], 12.0)
    stream, read_sizes = create_stream(recording, 160), []
    blocks = (read_sizes.append(block.shape[1]) or block for block in stream.blocks)
    detector = create_detector(AudioStream("room", SAMPLE_RATE, stream.microphones, blocks))
    times = [sum(read_sizes) / SAMPLE_RATE for _ in detector.detect_utterances()]
    np.testing.assert_allclose(times - intervals[:, 1], PAUSE, atol=0.1)


def test_long_series_of_commands_is_divided_in_a_gap():
    recording, intervals = render_room([(3.0 + 0.7 * index, "aia") for index in range(26)], 22.0)
    utterances = list(create_detector(create_stream(recording, SAMPLE_RATE)).detect_utterances())
    first, second = (utterance for utterance in utterances if utterance.is_final)
    assert first.end - first.start <= MAX_RUN_SECONDS + 0.3
    assert not ((intervals[:, 0] < first.end) & (first.end < intervals[:, 1])).any()
    np.testing.assert_allclose([first.start, second.end], [intervals[0, 0], intervals[-1, 1]], atol=0.1)


def test_memory_does_not_grow_with_the_stream():
    block = render_room([(3.0, "aia")], 5.0, channel_count=2)[0].samples
    detector = create_detector(AudioStream("room", SAMPLE_RATE, (1, 2), repeat(block, 20)))
    tracemalloc.start()
    try:
        sizes = [tracemalloc.get_traced_memory()[0] for _ in detector.detect_utterances()]
    finally:
        tracemalloc.stop()
    assert len(sizes) == 20
    assert sizes[-1] - sizes[5] < block.nbytes / 2
