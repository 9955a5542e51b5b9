"""Long synthetic recordings with known word and tone intervals."""

import numpy as np

from array_asr import Recording
from tests.factories import SAMPLE_RATE, synthesize_word

DTMF_FREQUENCIES = [(697, 1209), (770, 1336), (852, 1477), (941, 1336)]


def synthesize_tone(*frequencies, duration=0.12):
    """Return a sum of sinusoids of amplitude 0.1, with `frequencies` in Hz and `duration` in seconds."""
    time = np.arange(round(duration * SAMPLE_RATE)) / SAMPLE_RATE
    return 0.1 * sum(np.sin(2 * np.pi * frequency * time) for frequency in frequencies)


def synthesize_timeline(items, *, channels=3, noise=0.003, tone_channel=False, seed=0):
    """Concatenate silences (float seconds), words (str), tones (tuples of Hz) and arrays of samples.

    With `tone_channel`, the first channel has only the tones and the others have only the words.
    Returns the recording, the (start, end) of each word or array, and the (start, end) of each tone.
    """
    rng = np.random.default_rng(seed)
    blocks, word_intervals, tone_intervals, offset = [], [], [], 0
    for item in items:
        is_tone = isinstance(item, tuple)
        match item:
            case float():
                signal = np.zeros(round(item * SAMPLE_RATE))
            case tuple():
                signal = synthesize_tone(*item)
            case str():
                signal = synthesize_word(item, rng)
            case _:
                signal = item
        if not isinstance(item, float):
            intervals = tone_intervals if is_tone else word_intervals
            intervals.append((offset / SAMPLE_RATE, (offset + len(signal)) / SAMPLE_RATE))
        gains = (np.arange(channels) == 0) == is_tone if tone_channel else np.ones(channels)
        blocks.append(gains[:, None] * signal)
        offset += len(signal)
    samples = np.hstack(blocks)
    recording = Recording(samples + noise * rng.standard_normal(samples.shape), SAMPLE_RATE)
    return recording, np.array(word_intervals), np.array(tone_intervals)


def interleave_pauses(words, gap=1.2):
    """Return timeline items with `gap` seconds of silence before, between and after `words`."""
    return [gap, *(item for word in words for item in (word, gap))]
