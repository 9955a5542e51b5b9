"""Removal of repeated onsets from a take, by its similarity to itself."""

import numpy as np

from array_asr.dtw.alignment import WeightedSequence

# Frame counts are at 20 ms per frame.
_MIN_PAUSE_FRAMES = 3
_MIN_WORD_FRAMES = 5
_MAX_ONSET_FRAMES = 20
_MARGIN_FRAMES = 8
_MIN_SIMILARITY = 0.35


def remove_false_starts(sequence: WeightedSequence) -> WeightedSequence:
    """Drop the sounds before a pause if the speech after the pause begins with the same sounds.

    Parameters
    ----------
    sequence : WeightedSequence
        Whitened embeddings. Frames with a weight of 1 are speech, and the others are pauses.

    Returns
    -------
    WeightedSequence
        A suffix of `sequence` that contains the final attempt.
    """
    frames, speech, start = sequence.frames, np.flatnonzero(sequence.weights >= 1), 0
    for earlier_count in np.flatnonzero(np.diff(speech) > _MIN_PAUSE_FRAMES) + 1:
        if len(speech) - earlier_count < _MIN_WORD_FRAMES:
            break
        restart = speech[earlier_count]
        onset = frames[restart - 1 : restart + min(2 * earlier_count + 2, _MAX_ONSET_FRAMES)]
        if (frames[speech[:earlier_count]] @ onset.T).max(axis=1).mean() > _MIN_SIMILARITY:
            start = max(speech[earlier_count - 1] + 1, restart - _MARGIN_FRAMES)
    return WeightedSequence(frames[start:], sequence.weights[start:])
