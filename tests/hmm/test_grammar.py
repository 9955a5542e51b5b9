"""The word loop, on features that equal the state means of a known path."""

import numpy as np
import pytest

from array_asr.hmm import grammar
from array_asr.hmm.gaussians import GaussianMixtures
from array_asr.hmm.grammar import WordLoop
from array_asr.hmm.topology import Topology, build_word_graph

WORD_ROWS = [range(1, 6), range(6, 11), range(11, 16)]
EMISSION_COUNT = 16


def find_spans(rows, *, insertion_penalty=5.0, is_tied=True):
    """Decode one frame for each emission index. A frame in a wrong state costs 16."""
    means = 4 * np.eye(EMISSION_COUNT, dtype="f4")[:, None]
    variances = np.ones((1, 1, EMISSION_COUNT) if is_tied else means.shape, "f4")
    gaussians = GaussianMixtures(means, variances, np.zeros((EMISSION_COUNT, 1), "f4"))
    topology = Topology(false_start_probability=1e-3, pause_probability=1e-3)
    graphs = [build_word_graph([[word]], np.full(EMISSION_COUNT, 0.5), topology) for word in WORD_ROWS]
    loop = WordLoop.from_word_graphs(graphs, EMISSION_COUNT, insertion_penalty)
    return loop.find_word_spans(gaussians, gaussians.expand_features(means[rows]))


def build_path(word_indices, gap_frame_count, frames_per_state=3):
    """Return the emission index of each frame, and the span of each word."""
    rows, spans = [0] * gap_frame_count, []
    for index in word_indices:
        word = np.repeat(WORD_ROWS[index], frames_per_state).tolist()
        spans.append(slice(len(rows), len(rows) + len(word)))
        rows += word + [0] * gap_frame_count
    return rows, spans


def assert_spans_match(spans, expected):
    """The junction may take one frame from a word, since its mean is equally far from every state."""
    actual_edges, expected_edges = ([(span.start, span.stop) for span in part] for part in (spans, expected))
    np.testing.assert_allclose(actual_edges, expected_edges, rtol=0, atol=1)


@pytest.mark.parametrize("is_tied", [True, False])
def test_spans_match_those_of_the_generating_path(is_tied):
    rows, expected = build_path([2, 0, 0, 1], 4)
    assert_spans_match(find_spans(rows, is_tied=is_tied), expected)


def test_gapless_words_lose_one_frame_to_each_junction():
    rows, expected = build_path([1, 1, 2], 0)
    spans = find_spans(rows)
    assert sum(span.stop - span.start for span in spans) == len(rows) - 2
    for span, true_span in zip(spans, expected, strict=True):
        assert true_span.start <= span.start < span.stop <= true_span.stop


def test_false_start_and_pause_belong_to_their_word():
    word = np.repeat([1, 2, 0, 0, 1, 2, 3, 0, 0, 4, 5], 3).tolist()
    assert find_spans([0, 0, *word, 0, 0]) == [slice(2, 2 + len(word))]


def test_insertion_penalty_above_the_gain_of_a_word_suppresses_it():
    rows, _ = build_path([0, 1], 4)
    assert len(find_spans(rows, insertion_penalty=15 * 16 + 30)) == 1


def test_too_few_frames_for_any_word_give_no_span():
    assert find_spans([1, 2, 3]) == []


@pytest.mark.parametrize("frames_per_state", [3, 100])
def test_search_in_blocks_finds_the_same_spans(frames_per_state, monkeypatch, rng):
    """With 100 frames per state, each word is longer than a block."""
    monkeypatch.setattr(grammar, "MAX_HISTORY_SIZE", 1)
    rows, expected = build_path(rng.integers(3, size=80), 5, frames_per_state)
    assert_spans_match(find_spans(rows), expected)
