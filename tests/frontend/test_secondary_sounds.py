import numpy as np
import pytest

from array_asr.combiners import create_combiner
from array_asr.frontend.scan import scan
from array_asr.frontend.secondary_sounds import find_secondary_spans, merge_adjacent_spans
from array_asr.frontend.spectra import Framing
from array_asr.frontend.stream import compute_noise_mask, extract_streams
from tests.factories import SAMPLE_RATE, simulate_recording, synthesize_word

WORD_SPAN = slice(100, 150)


def make_power(*sounds):
    """Return flat spectra: a background at 0 dB, a word at 40 dB, and each (start, stop, level in dB)."""
    levels = np.zeros(400)
    for start, stop, level in [(WORD_SPAN.start, WORD_SPAN.stop, 40), *sounds]:
        levels[start:stop] = level
    return np.outer(10 ** (levels / 10), np.ones(257)).astype(np.float32)


def test_secondary_spans_are_loud_sounds_in_order_of_energy():
    power = make_power((20, 30, 30), (200, 220, 15), (300, 320, 35), (335, 350, 35))
    edges = [(span.start, span.stop) for span in find_secondary_spans(power, WORD_SPAN, Framing())]
    np.testing.assert_allclose(edges, [(300, 350), (20, 30)], atol=2)


def test_sounds_on_both_sides_of_a_short_word_are_separate():
    power = make_power((90, 130, 40))
    spans = find_secondary_spans(power, slice(100, 103), Framing())
    assert len(spans) == 2 and all(span.stop <= 100 or span.start >= 103 for span in spans)


def test_secondary_sound_is_excluded_from_the_noise():
    (stream,) = extract_streams(
        make_power((300, 350, 35))[None], WORD_SPAN, Framing(), {0: ("1", 0)}, [slice(300, 350)]
    )
    sound = stream.secondary_sound
    np.testing.assert_allclose(stream.noise, 1, rtol=1e-5)
    assert (sound.first_frame + sound.span.start, sound.first_frame + sound.span.stop) == (300, 350)


def test_secondary_span_stays_in_a_noise_mask_that_would_be_too_short():
    expected = compute_noise_mask(WORD_SPAN, 170, Framing())
    np.testing.assert_array_equal(compute_noise_mask(WORD_SPAN, 170, Framing(), [slice(0, 90)]), expected)


def test_only_short_adjacent_sounds_are_merged():
    syllable, long_sound, distant_sound = slice(60, 70), slice(180, 240), slice(300, 310)
    merged = merge_adjacent_spans(WORD_SPAN, [long_sound, syllable, distant_sound], Framing())
    assert merged == (slice(60, 150), (long_sound, distant_sound))


@pytest.mark.parametrize("channel_count", [1, 7])
def test_auto_keeps_weak_syllable_before_long_closure(channel_count, rng):
    syllable = 0.2 * synthesize_word("a", rng)[400:1600] * np.hanning(1200)
    word = np.concatenate([syllable, np.zeros(int(0.3 * SAMPLE_RATE)), synthesize_word("aie", rng)])
    scanned = scan(simulate_recording(word, rng, channels=channel_count, lead=0.5, snr=40))
    (stream,) = create_combiner("auto").prepare(scanned)
    assert stream.first_frame + stream.span.start == pytest.approx(50, abs=4)
    assert stream.secondary_sound is None


@pytest.mark.parametrize("combiner", ["auto", "mvdr", "delay-and-sum", "vote"])
def test_distant_second_word_is_exposed_unless_plain(combiner, rng):
    words = synthesize_word("sou", rng), np.zeros(2 * SAMPLE_RATE), 0.4 * synthesize_word("uae", rng)
    recording = simulate_recording(np.concatenate(words), rng, snr=35)
    stream, plain_stream = (
        create_combiner(combiner).prepare(scan(recording, plain=plain))[0] for plain in (False, True)
    )
    sound = stream.secondary_sound
    assert abs(sound.first_frame - stream.first_frame) > 200
    assert sound.power[sound.span].mean() > 10 * sound.noise.mean()
    assert plain_stream.secondary_sound is None
