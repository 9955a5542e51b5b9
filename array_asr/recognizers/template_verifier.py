"""In-vocabulary log odds from dynamic time warping (DTW) against the training takes.

The scores of the phone models, hmmlearn models and SVMs only compare words with each other, so in a small
vocabulary some word matches every sound. The verifier has its own features, so one set of weights serves
every recognizer and every setting of its parameters. tools/fit_baseline_confidence.py fits the weights.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array
from array_asr.frontend.features import FeatureSettings
from array_asr.frontend.stream import Stream
from array_asr.recognizers.protocol import Example, State
from array_asr.recognizers.schema import ArrayOf, Constrained, Integer, ListOf, Omittable
from array_asr.recognizers.superframes import FeatureTrack

WORD_WEIGHTS = np.array([-9.92, 4.64, 5.65, -5.11, 1.11])
"""The weights of `TemplateVerifier.compute_word_statistics`."""
SPEECH_WEIGHTS = np.array([-8.87, -1.38, 22.44, 3.48])
"""The weights of `TemplateVerifier.compute_speech_statistics`."""

_MAX_TEMPLATES_PER_WORD = 8
_FRAME_STEP = 2
_DIMENSION_COUNT = 26
_WARP_PENALTY = 0.15
_SKIP_COST = 0.45
"""The cost of each unaligned leading frame, which allows a false start in a template or a stream."""
_DISTANCE_FLOOR = 0.02
_UNRELATED_WORD_DISTANCE = 0.85
# More frames bring the filler model no nearer to another talker or microphone.
_SATURATION_FRAME_COUNT = 1000

VERIFIER_SCHEMA = Omittable(
    Constrained(
        {
            "frames": ArrayOf(("template frames", _DIMENSION_COUNT), -1e6, 1e6),
            "frame_counts": ListOf(Integer(1)),
            "words": ListOf(str),
        },
        {
            "frame_counts must sum to the length of frames": lambda state: (
                sum(state["frame_counts"]) == len(state["frames"])
            ),
            "words must have the length of frame_counts": lambda state: (
                len(state["words"]) == len(state["frame_counts"])
            ),
        },
    )
)


class TemplateVerifier:
    """The cepstra of some takes of each word, which are called templates.

    Parameters
    ----------
    state : State
        The concatenated "frames" of the templates, and the "frame_counts" and "words" of each.
    settings : FeatureSettings
        The recognizer's settings, of which only the framing and the frequency range apply.
    """

    def __init__(self, state: State, settings: FeatureSettings) -> None:
        self.state, self._settings = state, settings
        self._mean, self._deviations = state["frames"].mean(axis=0), state["frames"].std(axis=0) + 1e-4
        self._frames = self._normalize_frames(state["frames"])
        self._offsets = np.cumsum([0, *state["frame_counts"]])
        self.words: list[str] = sorted(set(state["words"]))
        self._word_indices = np.searchsorted(self.words, state["words"])
        self._typical_distance = self._estimate_typical_distance()

    @classmethod
    def fit(cls, examples: Sequence[Example], settings: FeatureSettings) -> TemplateVerifier:
        """Select evenly spaced takes of each word, and the stream of each with the highest SNR.

        Parameters
        ----------
        examples : sequence of Example
        settings : FeatureSettings

        Returns
        -------
        TemplateVerifier
        """
        streams: dict[str, dict[int, Stream]] = defaultdict(dict)
        for word, take, stream in sorted(examples, key=lambda example: example.stream.quality):
            streams[word][take] = stream
        words, templates = [], []
        for word in sorted(streams):
            takes = sorted(streams[word])
            for group in np.array_split(takes, min(len(takes), _MAX_TEMPLATES_PER_WORD)):
                words.append(word)
                templates.append(_extract_frames(streams[word][group[0]], settings))
        frame_counts = list(map(len, templates))
        return cls({"frames": np.vstack(templates), "frame_counts": frame_counts, "words": words}, settings)

    def compute_log_odds(self, stream: Stream, word: str, model_log_odds: float = 30.0) -> float:
        """Compute the log odds that a stream contains a word and not an out-of-vocabulary sound.

        Parameters
        ----------
        stream : Stream
        word : str
        model_log_odds : float
            The recognizer's own estimate. It applies if `word` has no template, and is limited to the log
            odds that the stream contains speech.

        Returns
        -------
        float
        """
        if word in self.words:
            return float(WORD_WEIGHTS @ self.compute_word_statistics(stream, word))
        return min(model_log_odds, float(SPEECH_WEIGHTS @ self.compute_speech_statistics(stream)))

    def compute_word_distances(self, stream: Stream) -> Array:
        """Compute the DTW distance from a stream to the nearest template of each word.

        Parameters
        ----------
        stream : Stream

        Returns
        -------
        ndarray of shape (words,)
        """
        distances = np.full(len(self.words), np.inf)
        frames = self._normalize_frames(_extract_frames(stream, self._settings))
        template_distances = _compute_dtw_distances(1 - self._frames @ frames.T, self._offsets)
        np.minimum.at(distances, self._word_indices, template_distances)
        return distances + _DISTANCE_FLOOR

    def compute_word_statistics(self, stream: Stream, word: str) -> Array:
        """Compute the evidence that a stream contains a word that has templates.

        Parameters
        ----------
        stream : Stream
        word : str

        Returns
        -------
        ndarray of shape (5,)
            The log distance to the word, the log median distance to the other words, the log distance between
            the takes of a word, an indicator that no word has two takes, and 1.
        """
        distances, index = self.compute_word_distances(stream), self.words.index(word)
        # A small vocabulary has few competitors, so a prior counts as one more.
        competitor_distance = np.median([*np.delete(distances, index), _UNRELATED_WORD_DISTANCE])
        log_distances = np.log([distances[index], competitor_distance, self._typical_distance or 1])
        return np.array([*log_distances, self._typical_distance is None, 1])

    def compute_speech_statistics(self, stream: Stream) -> Array:
        """Compute the evidence that a stream contains any word, from a filler model of all template frames.

        Parameters
        ----------
        stream : Stream

        Returns
        -------
        ndarray of shape (4,)
            The log mean distance to the nearest template frame, the log number of template frames, the log
            variance of the stream's frames, which is low for a tone or hum, and 1.
        """
        frames = self._normalize_frames(_extract_frames(stream, self._settings))
        distance = 1 - (self._frames @ frames.T).max(axis=0).mean() + _DISTANCE_FLOOR
        frame_count = min(len(self._frames), _SATURATION_FRAME_COUNT)
        return np.array([*np.log([distance, frame_count, frames.var(axis=0).sum() + _DISTANCE_FLOOR]), 1])

    def _normalize_frames(self, frames: Array) -> Array:
        """Standardise each dimension, and scale each frame to unit norm for the cosine distance."""
        standardized = (frames - self._mean) / self._deviations
        return standardized / (np.linalg.norm(standardized, axis=1, keepdims=True) + 1e-6)

    def _estimate_typical_distance(self) -> float | None:
        """Return the median distance between two templates of one word, or None without such a pair."""
        templates, distances = np.split(self._frames, self._offsets[1:-1]), []
        for word_index in range(len(self.words)):
            indices = np.flatnonzero(self._word_indices == word_index)
            for first, second in combinations((templates[index] for index in indices), 2):
                (distance,) = _compute_dtw_distances(1 - first @ second.T, np.array([0, len(first)]))
                if distance > _DISTANCE_FLOOR / 10:  # a duplicate file does not measure the variation
                    distances.append(distance)
        return float(np.median(distances)) + _DISTANCE_FLOOR if distances else None


def restore_verifier(state: State, settings: FeatureSettings) -> TemplateVerifier | None:
    """Restore the verifier from the optional key "verifier" of a recognizer's state.

    Parameters
    ----------
    state : State
    settings : FeatureSettings

    Returns
    -------
    TemplateVerifier or None
    """
    return TemplateVerifier(state["verifier"], settings) if state.get("verifier") else None


def _extract_frames(stream: Stream, settings: FeatureSettings) -> Array:
    """Return the decimated (frames, 26) MFCCs and deltas of the word in a stream."""
    shared = {name: getattr(settings, name) for name in ("window", "shift", "low", "high")}
    settings = FeatureSettings(delta_orders=1, delta_window=3, floor=30.0, mean_removal=0.8, **shared)
    return FeatureTrack.from_stream(stream, settings, plain=False).word_features[::_FRAME_STEP]


@jit_kernel
def _compute_dtw_distances(frame_distances: Array, offsets: Array) -> Array:
    """Return the symmetric DTW distance (Sakoe and Chiba 1978) of each block of rows between `offsets`."""
    column_count = frame_distances.shape[1]
    distances = np.empty(len(offsets) - 1)
    for template in range(len(distances)):
        costs = _SKIP_COST * np.arange(column_count + 1)
        for row in range(offsets[template], offsets[template + 1]):
            diagonal, costs[0] = costs[0], costs[0] + _SKIP_COST
            for column in range(column_count):
                distance = frame_distances[row, column]
                warped = min(costs[column], costs[column + 1]) + _WARP_PENALTY
                cost = min(diagonal + distance, warped) + distance
                diagonal, costs[column + 1] = costs[column + 1], cost
        distances[template] = costs[-1] / (column_count + offsets[template + 1] - offsets[template])
    return distances
