"""Superframes: a fixed range of frames relative to an anchor, concatenated into one vector."""

from typing import Literal, NamedTuple

import numpy as np

from array_asr.core.types import Array
from array_asr.frontend.features import FeatureSettings, extract_features
from array_asr.frontend.stream import Stream

type Anchor = Literal["onset", "offset", "peak"]

IDENTITY_ALIGNMENT = np.array([[1.0, 0.0]])
"""Each row is a time scale and a shift in frames at which a superframe is sampled."""
ALIGNMENTS = np.array([(scale, shift) for scale in (1, 0.75, 1.33) for shift in (0, -3, 3, -6, 6)])

_PADDING_FRAME_COUNT = 8
_OVERSUBTRACTION, _SPECTRAL_FLOOR = 2.0, 0.03
_SMOOTHING_WINDOW = np.array([1, 2, 3, 2, 1], np.float32) / 9


class FeatureTrack(NamedTuple):
    """The (frames, dims) features of a word padded with silence, and the frame position of each anchor."""

    features: Array
    anchors: dict[Anchor, float]

    @classmethod
    def from_stream(cls, stream: Stream, settings: FeatureSettings, *, plain: bool) -> FeatureTrack:
        """Compute the features and anchors of the word in a stream.

        Parameters
        ----------
        stream : Stream
        settings : FeatureSettings
        plain : bool
            Omit spectral subtraction and temporal smoothing.

        Returns
        -------
        FeatureTrack
        """
        # Zeros replace the frames outside the word, so trimmed and noisy clips give similar features.
        frame_count = stream.span.stop - stream.span.start
        word_span = slice(_PADDING_FRAME_COUNT, _PADDING_FRAME_COUNT + frame_count)
        power = np.zeros((frame_count + 2 * _PADDING_FRAME_COUNT, stream.power.shape[1]), np.float32)
        power[word_span] = stream.power[stream.span]
        if not plain:
            power = np.maximum(power - _OVERSUBTRACTION * stream.noise, _SPECTRAL_FLOOR * power)
        features = extract_features(power, settings, word_span)
        if not plain:
            features[2:-2] = np.lib.stride_tricks.sliding_window_view(features, 5, axis=0) @ _SMOOTHING_WINDOW
        # The centroid of the squared energy is more stable within a vowel than the maximum.
        weights = power.sum(axis=1, dtype=float) ** 2 + 1e-300
        peak = weights @ np.arange(len(weights)) / weights.sum()
        return cls(features, {"onset": word_span.start, "offset": word_span.stop, "peak": peak})

    @property
    def word_features(self) -> Array:
        return self.features[_PADDING_FRAME_COUNT:-_PADDING_FRAME_COUNT]


class Superframe(NamedTuple):
    """A range of frames relative to an anchor."""

    anchor: Anchor
    start: int
    """The offset of the first frame from the anchor."""
    length: int

    def extract_vectors(
        self, track: FeatureTrack, step: int = 1, alignments: Array = IDENTITY_ALIGNMENT
    ) -> Array:
        """Sample and concatenate the frames at each alignment.

        Parameters
        ----------
        track : FeatureTrack
        step : int
            The stride in frames.
        alignments : ndarray of shape (alignments, 2)
            Time scales and shifts.

        Returns
        -------
        ndarray of shape (alignments, frames * dims)
        """
        offsets = np.arange(self.start, self.start + self.length, step)
        frames = track.anchors[self.anchor] + 0.5 + alignments[:, 1:] + alignments[:, :1] * offsets
        return track.features.take(frames.astype(int), axis=0, mode="clip").reshape(len(alignments), -1)
