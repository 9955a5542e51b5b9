"""Streams in which each source reaches the microphones through its own short filters."""

import numpy as np
from scipy.signal import fftconvolve

from array_asr import Recording
from array_asr.audio.streams import AudioStream
from tests.factories import SAMPLE_RATE, synthesize_word

TALKER_POSITION, TELEVISION_POSITION, OTHER_POSITION = 1, 2, 3


def render_source(signal, position, channel_count):
    """Filter (samples,) by a direct path and weak echoes, which the integer `position` determines."""
    rng = np.random.default_rng(position)
    filters = 0.015 * rng.standard_normal((channel_count, 200))
    filters[np.arange(channel_count), rng.permutation(40)[:channel_count]] = 1
    return fftconvolve(signal[None], filters, axes=1)[:, : len(signal)]


def synthesize_television(duration):
    """Return (samples,) of words that are not in WORDS, without pauses, at the level of a command."""
    rng = np.random.default_rng(0)
    words = [synthesize_word(word, rng, warp=1.15) for word in ("eua", "osi", "usea", "eoe", "aso", "iu")]
    indices = rng.integers(len(words), size=round(duration / 0.25))
    return np.concatenate([words[index] for index in indices])[: round(duration * SAMPLE_RATE)]


def render_room(commands, duration, *, channel_count=4, television=None, noise=0.002):
    """Render commands of (start, word) or (start, word, position), with a television between two times.

    Returns the recording, and the (start, end) of each command.
    """
    rng, sample_count = np.random.default_rng(0), round(duration * SAMPLE_RATE)
    samples, intervals = noise * rng.standard_normal((channel_count, sample_count)), []
    for start, word, *position in commands:
        signal, offset = synthesize_word(word, rng), round(start * SAMPLE_RATE)
        rendered = render_source(signal, *position or [TALKER_POSITION], channel_count)
        samples[:, offset : offset + len(signal)] += rendered
        intervals.append((start, start + len(signal) / SAMPLE_RATE))
    if television:
        signal, offset = (
            synthesize_television(television[1] - television[0]),
            round(television[0] * SAMPLE_RATE),
        )
        samples[:, offset : offset + len(signal)] += render_source(signal, TELEVISION_POSITION, channel_count)
    return Recording(samples, SAMPLE_RATE), np.array(intervals)


def create_stream(recording, block_size):
    """Return a stream of a recording's samples, in blocks of `block_size`."""
    samples = recording.samples
    blocks = (samples[:, start : start + block_size] for start in range(0, samples.shape[1], block_size))
    return AudioStream("room", recording.rate, recording.microphones, blocks)
