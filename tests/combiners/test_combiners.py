from copy import copy
from types import SimpleNamespace

import numpy as np
import pytest

from array_asr import ArrayRecognizer, Recording
from array_asr.combiners import COMBINERS, create_combiner
from array_asr.combiners.fusion import Fusion
from array_asr.combiners.vote import Vote, find_plurality_winner
from array_asr.frontend.scan import scan
from tests.factories import SAMPLE_RATE, WORDS, simulate_recording, synthesize_word


def test_vote_selects_plurality_and_breaks_ties_by_score():
    scores = np.array([[1.0, 0], [1, 0], [0, 50]])
    assert find_plurality_winner(scores) == Vote().decide(scores, []).argmax() == 0
    assert find_plurality_winner(np.array([[1.0, 0, 0.9], [0, 2, 1.9]])) == 1


def test_plurality_winner_is_invariant_to_row_order(rng):
    for _ in range(200):
        scores = rng.standard_normal((rng.integers(1, 8), 4))
        assert find_plurality_winner(rng.permutation(scores)) == find_plurality_winner(scores)


def test_vote_result_is_invariant_to_channel_order(takes, rng):
    recognizer = ArrayRecognizer("word-hmm", combiner="vote", plain=True).fit(*takes)
    for word in WORDS:
        samples = simulate_recording(synthesize_word(word, rng), rng, snr=5).samples
        original, permuted = (
            recognizer.recognize(Recording(ordering, SAMPLE_RATE))
            for ordering in (samples, rng.permutation(samples))
        )
        assert (original.best, original.start, original.end) == (permuted.best, permuted.start, permuted.end)
        assert original.confidence == pytest.approx(permuted.confidence, abs=1e-4)


def test_fusion_weights_scores_by_snr():
    streams = [SimpleNamespace(quality=quality) for quality in (10.0, 0.0)]
    np.testing.assert_allclose(Fusion().decide(np.array([[11.0, 0], [0, 11]]), streams), [10, 1])


@pytest.mark.parametrize("combiner", COMBINERS)
def test_combiner_supports_cropped_clips_and_any_channel_count(combiner, takes, rng):
    """A 7-channel model recognizes clips without noise frames, and clips of 1, 2 and 32 channels."""
    recognizer = ArrayRecognizer("word-hmm", combiner=combiner).fit(*takes)
    for word in WORDS:
        for conditions in ({}, {"lead": 0, "tail": 0}, {"channels": 1}, {"channels": 2}):
            recording = simulate_recording(synthesize_word(word, rng), rng, **conditions)
            assert recognizer.recognize(recording).best == word, conditions
    recording = simulate_recording(synthesize_word("sou", rng), rng, channels=32)
    assert recognizer.recognize(recording).best == "sou"


@pytest.mark.parametrize("combiner", [name for name in COMBINERS if name != "single"])
def test_combiner_outperforms_single_with_noisy_first_channel(combiner, trained, rng):
    """White noise 20 dB above the speech on channel 1 makes `single` fail, but no other combiner."""
    recordings = [simulate_recording(synthesize_word(word, rng), rng) for word in WORDS]
    for recording in recordings:
        recording.samples[0] += rng.standard_normal(recording.samples.shape[1])

    def count_correct(name):
        recognizer = copy(trained).set_params(combiner=name)
        return sum(
            recognizer.recognize(each).best == word for each, word in zip(recordings, WORDS, strict=True)
        )

    assert count_correct("single") <= 1
    assert count_correct(combiner) == len(WORDS)


@pytest.mark.parametrize("combiner", ["delay-and-sum", "mvdr", "wpe-mvdr", "auto"])
def test_beamformer_exceeds_single_snr_with_interferer(combiner, rng):
    """An interferer from another direction reaches all channels, so channel selection cannot reduce it."""
    samples = simulate_recording(synthesize_word("sou", rng), rng, lead=1.5, tail=1.5).samples
    interferer = 0.05 * rng.standard_normal(samples.shape[1])
    samples = samples + [np.roll(interferer, -2 * channel) for channel in range(len(samples))]
    scanned = scan(Recording(samples, SAMPLE_RATE))
    (baseline,), (beam,) = (create_combiner(name).prepare(scanned) for name in ("single", combiner))
    assert beam.noise.any() and beam.quality > baseline.quality + 6


def test_recognizer_uses_custom_combiner(takes, rng):
    class LastChannel(Vote):
        def prepare(self, scan):
            return super().prepare(scan)[-1:]

    recognizer = ArrayRecognizer("word-hmm", combiner=LastChannel()).fit(*takes)
    result = recognizer.recognize(simulate_recording(synthesize_word("oi", rng), rng))
    assert [(channel.name, channel.word) for channel in result.channels] == [("7", "oi")]


def test_auto_span_excludes_file_edges_with_coherent_interferer(rng):
    for _ in range(8):
        samples = simulate_recording(synthesize_word("sou", rng), rng, snr=40).samples
        interferer = 0.1 * rng.standard_normal(samples.shape[1])
        samples = samples + [np.roll(interferer, -2 * channel) for channel in range(len(samples))]
        (beam,) = create_combiner("auto").prepare(scan(Recording(samples, SAMPLE_RATE)))
        assert beam.noise.any()
        assert beam.first_frame + beam.span.start > 30


def test_phrase_with_pause_is_one_command(trained, rng):
    for pause in (0.3, 0.9):
        first, second = np.array_split(synthesize_word("uae", rng), 2)
        recording = simulate_recording(
            np.concatenate([first, np.zeros(int(pause * SAMPLE_RATE)), second]), rng
        )
        assert trained.recognize(recording).word == "uae"
