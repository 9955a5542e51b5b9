"""Acoustic detection of labels that a skipped prompt and an extra utterance have shifted."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np
lazy from scipy.spatial.distance import cdist

from array_asr.audio.recording import Recording
from array_asr.audio.resampling import resample_audio
from array_asr.audio.streams import NoteCallback
from array_asr.core.types import Array
from array_asr.dtw.alignment import compute_mean_path_cost
from array_asr.frontend.features import FeatureSettings, extract_features
from array_asr.frontend.spectra import WORKING_SAMPLE_RATE, compute_power, compute_stft
from array_asr.sessions.prompt_alignment import PromptAlignment, assign_tentative_labels, format_location

# The high floor masks noise and reverberation, which differ between two utterances of a word.
_SETTINGS = FeatureSettings(delta_orders=1, floor=15.0)
_DELTA_WEIGHT = 3
_NEIGHBOUR_COUNT = 12
_REFERENCE_COUNT = 3
_MIN_LABEL_COUNT = 4
"""With fewer distinct labels, a typical distance cannot be estimated."""
# These are fractions of the typical distance between different words.
_MAX_REPEAT_DISTANCE = 0.5
_MAX_SUSPECT_DISTANCE = 0.6
_SHIFT_PENALTY_PER_WORD = 0.15
_MIN_SHIFT_EVIDENCE = 0.8

type _DistanceFunction = Callable[[int, int], float]


def verify_labels(
    alignment: PromptAlignment, recordings: Iterable[Recording], notify: NoteCallback
) -> PromptAlignment:
    """Check that words with equal labels are similar, and that adjacent words with different ones are not.

    Parameters
    ----------
    alignment : PromptAlignment
    recordings : iterable of Recording
        The audio of each word.
    notify : callable
        Receives a message for each possible repeat on which the evidence is weak.

    Returns
    -------
    PromptAlignment
        `alignment`, or tentative labels if the audio contradicts it.
    """
    words, labels = alignment.words, [word.text for word in alignment.words]
    if len(set(labels)) < _MIN_LABEL_COUNT:
        return alignment
    locations = [format_location(labels, index, word.start) for index, word in enumerate(words)]
    distance = _create_distance_function(list(map(_extract_word_features, recordings)), labels)
    evidence = _compute_shift_evidence(labels, distance)
    causes = [
        f"the words from {locations[run[0]]} to {locations[run[-1]]} resemble the {side} prompts"
        for side, values in zip(("preceding", "following"), evidence, strict=True)
        if (run := _find_shifted_run(values))
    ]
    for index in range(1, len(words)):
        # Two prompts may be similar, which shows in each word being nearer to its own prompt's other words.
        if labels[index - 1] == labels[index] or (evidence[0, index] < 0 and evidence[1, index - 1] < 0):
            continue
        if distance(index - 1, index) < _MAX_REPEAT_DISTANCE:
            causes.append(f"{locations[index]} resembles a repeat of the preceding word")
        elif distance(index - 1, index) < _MAX_SUSPECT_DISTANCE:
            notify(f"{locations[index]} resembles the preceding word; if it is a repeat, labels are shifted")
    if not causes:
        return alignment
    hint = "A skipped prompt and an extra utterance cancel in the word count."
    return assign_tentative_labels(words, labels, "; ".join(causes), hint)


def _compute_shift_evidence(labels: Sequence[str], distance: _DistanceFunction) -> Array:
    """Return how much nearer each word is to its preceding (row 0) and following label; 0 if unknown."""
    indices_by_label = defaultdict(list)
    for index, label in enumerate(labels):
        indices_by_label[label].append(index)

    def compute_label_distance(index: int, label: str) -> float:
        # An adjacent word is no reference, because it may be a repeat.
        others = [other for other in indices_by_label[label] if abs(other - index) > 1]
        references = _select_nearest(others, index, _REFERENCE_COUNT)
        return min((distance(index, other) for other in references), default=np.nan)

    evidence = np.zeros((2, len(labels)))
    for index, label in enumerate(labels):
        for row, neighbour in enumerate((index - 1, index + 1)):
            if 0 <= neighbour < len(labels):
                own, shifted = (compute_label_distance(index, item) for item in (label, labels[neighbour]))
                evidence[row, index] = own - shifted
    return np.nan_to_num(evidence)


def _find_shifted_run(evidence: Array) -> range | None:
    """Return the run of words with the maximum penalized evidence, if it exceeds `_MIN_SHIFT_EVIDENCE`."""
    totals = np.cumulative_sum(evidence - _SHIFT_PENALTY_PER_WORD, include_initial=True)
    stop = int((totals - np.minimum.accumulate(totals)).argmax())
    start = int(totals[: stop + 1].argmin())
    return range(start, stop) if totals[stop] - totals[start] > _MIN_SHIFT_EVIDENCE else None


def _extract_word_features(recording: Recording) -> Array:
    """Return the cepstra and weighted deltas of the channels' mean power, of shape (frames, dimensions)."""
    framing = _SETTINGS.framing
    samples = resample_audio(recording.samples, recording.rate, WORKING_SAMPLE_RATE)
    power = compute_power(compute_stft(samples, framing.window_length, framing.hop_length, framing.fft_size))
    features = extract_features(power.mean(axis=0), _SETTINGS.limit_bandwidth(recording.rate))
    features[:, _SETTINGS.cepstra :] *= _DELTA_WEIGHT
    return np.ascontiguousarray(features)


def _create_distance_function(features: Sequence[Array], labels: Sequence[str]) -> _DistanceFunction:
    """Return the DTW distance between two word indices, scaled to about 1 for words with different labels."""

    @cache
    def compute_distance(first: int, second: int) -> float:
        return _compute_dtw_distance(features[first], features[second])

    @cache
    def compute_typical_distance(index: int) -> float:
        others = [other for other, label in enumerate(labels) if label != labels[index]]
        neighbours = _select_nearest(others, index, _NEIGHBOUR_COUNT)
        return float(np.median([compute_distance(*sorted((index, other))) for other in neighbours])) + 1e-9

    return lambda first, second: (
        compute_distance(*sorted((first, second)))
        / ((compute_typical_distance(first) * compute_typical_distance(second)) ** 0.5)
    )


def _select_nearest(indices: Sequence[int], index: int, count: int) -> list[int]:
    """Return the `count` elements of `indices` that are nearest to `index`."""
    return sorted(indices, key=lambda other: abs(other - index))[:count]


def _compute_dtw_distance(first: Array, second: Array) -> float:
    """Return the mean Euclidean frame distance on the best path."""
    distances = cdist(first, second).astype(np.float32)
    return compute_mean_path_cost(distances, np.ones_like(distances[:, 0]), np.ones_like(distances[0]))
