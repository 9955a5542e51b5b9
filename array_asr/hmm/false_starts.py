"""Detection of the start of the final, complete attempt at a word in a training take."""

from collections.abc import Sequence

import numpy as np

from array_asr.core.types import Array, Seconds
from array_asr.hmm.compensation import BandPowers
from array_asr.hmm.estimation import average_by_label, compute_uniform_alignment
from array_asr.hmm.gaussians import GaussianMixtures
from array_asr.hmm.search import align_words, compute_word_scores
from array_asr.hmm.topology import MAX_STATE_COUNT, Topology, build_word_graph

_MIN_PAUSE_DURATION: Seconds = 0.14
_MIN_SPEECH_LEVEL = 0.01
_MIN_WORD_DURATION: Seconds = 0.15
_ONSET_MARGIN: Seconds = 0.02
_MAX_OTHER_TAKE_COUNT = 3
_MAX_RESTART_COUNT = 6
_MAX_DISTANCE_RATIO = 0.85


def find_restart_frames(bands: BandPowers, shift: Seconds) -> list[int]:
    """Find the frames at which speech resumes after a pause within the word.

    Parameters
    ----------
    bands : BandPowers
    shift : float
        The frame shift, in seconds.

    Returns
    -------
    list of int
        Frame indices into `bands`.
    """
    level = np.convolve(bands.speech[bands.word_span, 0].mean(axis=1), np.ones(3) / 3)[1:-1]
    speech_frames = bands.word_span.start + np.flatnonzero(
        level > max(_MIN_SPEECH_LEVEL, 0.5 * bands.noise.mean())
    )
    after_pause = speech_frames[1:][np.diff(speech_frames) * shift > _MIN_PAUSE_DURATION]
    onsets = after_pause[(speech_frames[-1:] - after_pause) * shift > _MIN_WORD_DURATION]
    return (onsets - round(_ONSET_MARGIN / shift)).tolist()


def find_final_attempt_start(
    features: Array,
    word_span: slice,
    restart_frames: Sequence[int],
    other_takes: Sequence[Array],
    silence_features: Array,
    topology: Topology,
) -> int:
    """Select the frame at which the complete word begins.

    A pause may also separate two syllables. The selected start gives the model with the highest likelihood on
    `other_takes` or, if there are none, the model whose beginning matches the preceding frames.

    Parameters
    ----------
    features : ndarray of shape (frames, dims)
        Whitened features of the take.
    word_span : slice
        The detected frames of the word, false starts included.
    restart_frames : sequence of int
        The result of `find_restart_frames`.
    other_takes : sequence of ndarray of shape (frames, dims)
        Whitened features of the other takes of the word.
    silence_features : ndarray of shape (dims,)
        Whitened features of silence.
    topology : Topology

    Returns
    -------
    int
        `word_span.start` or one of `restart_frames`.
    """
    best_start, best_score = word_span.start, -np.inf
    for start in (word_span.start, *restart_frames[:_MAX_RESTART_COUNT]):
        frames = features[start : word_span.stop]
        state_count = min(max(1, len(frames) // 2), MAX_STATE_COUNT)
        alignment = compute_uniform_alignment(len(frames), state_count)
        means = np.vstack([silence_features, average_by_label(alignment, frames, state_count)])
        model = GaussianMixtures(
            means[:, None].astype("f4"),
            np.ones((1, 1, len(silence_features)), "f4"),
            np.zeros((state_count + 1, 1), "f4"),
        )
        graph = build_word_graph([[range(1, state_count + 1)]], np.full(state_count + 1, 0.5), topology)
        if other_takes:
            score = sum(
                compute_word_scores(graph, model, model.expand_features(other[:, None]))[0]
                for other in other_takes[:_MAX_OTHER_TAKE_COUNT]
            )
            score -= start  # a tie keeps the longer word
        elif start == word_span.start:
            score = 0.0
        else:
            (path,) = align_words(graph, model, model.expand_features(features[:, None]))
            prefix = features[word_span.start : start]
            prefix_means = means[graph.emission_indices[path.states[word_span.start : start]]]
            null_distances = np.minimum(
                np.square(prefix - silence_features).sum(axis=1),
                np.square(prefix - frames.mean(axis=0)).sum(axis=1),
            )
            score = _MAX_DISTANCE_RATIO * null_distances.sum() - np.square(prefix - prefix_means).sum()
        if score > best_score:
            best_start, best_score = start, score
    return best_start
