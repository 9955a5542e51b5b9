"""Selection of the frames that are a stream's background, and the novelty of each frame against them."""

import math

import numpy as np

from array_asr.beamforming.noise_tracking import BackgroundModel, SpatialSignature
from array_asr.core.types import Array, Decibels, Hertz, Seconds
from array_asr.streaming.frame_history import FrameHistory

_BAND: tuple[Hertz, Hertz] = (125, 5000)
_BIN_STEP = 4  # adjacent bins are strongly correlated
_CORNER_FREQUENCY: Hertz = 1000
_UPDATE_SECONDS: Seconds = 1.0
_MAX_BACKGROUND_SECONDS: Seconds = 13.0
_MIN_BACKGROUND_SECONDS: Seconds = 1.5
_PROVISIONAL_SECONDS: Seconds = 5.0
_PROVISIONAL_FRACTION = 0.4
_INTERFERENCE_FRACTIONS = (0.45, 0.6, 0.8)
_LEVEL_DROP_DB: Decibels = 10.0
_INLIER_FRACTION = 0.75
_SYLLABLE_OFFSETS = np.arange(-4, 5)
_MIN_THRESHOLD = 0.11
_SETTLING_SECONDS: Seconds = 2.0
_MAX_FLOOR_RATIO = 1.6
_THRESHOLD_SPREAD_FACTOR = 6.0


class BackgroundTracker:
    """Keeps a `BackgroundModel` of the most recent frames that are marked as background.

    Until there are enough of those, the model is provisional: it is that of the quietest frames.

    Parameters
    ----------
    history : FrameHistory

    Attributes
    ----------
    threshold : float
        A novelty that the background seldom exceeds.
    is_provisional : bool
    """

    def __init__(self, history: FrameHistory) -> None:
        self._history = history
        first_bin, stop_bin = history.frequencies.searchsorted(_BAND)
        self._bins = slice(first_bin, stop_bin, _BIN_STEP)
        weights = 1 / (1 + history.frequencies[self._bins] / _CORNER_FREQUENCY)
        self._bin_weights = (weights / weights.sum()).astype(np.float32)
        # Ring buffers, indexed by the frame index modulo the capacity.
        self._spectra = np.zeros((history.capacity, len(history.channel_indices), 2, len(weights)), "f4")
        self._novelty, self._power = np.zeros((2, history.capacity))
        self._is_background, self._is_speech = np.zeros((2, history.capacity), bool)
        self._model: BackgroundModel | None = None
        self._next_update_frame = 0
        self.threshold, self.is_provisional = np.inf, True

    def append_frames(self, spectra: Array, pending_start: int) -> None:
        """Score the history's last frames, after updating the model if that is due.

        Parameters
        ----------
        spectra : ndarray of shape (frames, channels, 2, bins)
        pending_start : int
            The first frame that the caller has not classified. A provisional model rescores from there.
        """
        frames = self._get_recent_frames(len(spectra))
        indices = frames % self._history.capacity
        self._spectra[indices] = band = spectra[..., self._bins]
        self._power[indices] = np.square(band).sum(axis=(1, 2, 3))
        self._is_background[indices] = self._is_speech[indices] = self._novelty[indices] = False
        if self.is_provisional:
            frames = np.arange(pending_start, self._history.frame_count)
        if self.is_provisional or self._history.frame_count >= self._next_update_frame:
            self._discard_louder_background()
            self._update_model()
        self._score_frames(frames)

    def get_novelty(self, start: int) -> Array:
        """Return the novelty of each frame from `start` on, averaged with its neighbours."""
        frames = np.arange(start - 1, self._history.frame_count + 1).clip(0, self._history.frame_count - 1)
        novelty = self._novelty.take(frames, mode="wrap")
        return (novelty[:-2] + novelty[1:-1] + novelty[2:]) / 3

    def estimate_signature(self, frames: Array) -> SpatialSignature:
        """Estimate the signature of the novel source in the frames with the given indices."""
        assert self._model is not None
        return self._model.estimate_signature(self._spectra[frames % self._history.capacity])

    def get_background_frames(self) -> Array:
        """Return the indices of the recent background frames, without the most novel ones.

        An undetected command would otherwise enter the model, which would then mask the talker's next ones.
        """
        return self._select_least_novel(self._get_marked_frames(), _INLIER_FRACTION)

    def mark_background(self, frames: Array) -> None:
        """Mark the frames with the given indices as background, unless they are digital silence."""
        indices = frames % self._history.capacity
        self._is_background[indices], self._is_speech[indices] = self._power[indices] > 0, False

    def mark_speech(self, frames: Array) -> None:
        """Exclude the frames with the given indices from the background, also from a provisional one."""
        indices = frames % self._history.capacity
        self._is_background[indices], self._is_speech[indices] = False, True

    def replace_background(self, frames: Array) -> None:
        """Adopt frames with a new continuous source as the only background, and rescore them.

        Parameters
        ----------
        frames : ndarray of int
            Frame indices. Those that differ most from the rest are left out, as they may be a command.
        """
        for fraction in _INTERFERENCE_FRACTIONS:
            self._is_background[:] = False
            self.mark_background(self._select_least_novel(frames, fraction))
            self._update_model()
            self._score_frames(frames)

    def _get_marked_frames(self) -> Array:
        """Return the indices of the most recent frames that are marked as background."""
        frames = self._get_recent_frames(self._history.capacity)
        frames = frames[self._is_background.take(frames, mode="wrap")]
        return frames[-self._history.count_frames(_MAX_BACKGROUND_SECONDS) :]

    def _select_least_novel(self, frames: Array, fraction: float) -> Array:
        """Return the given fraction of `frames` that has the lowest novelty over about a syllable."""
        neighbours = (frames[:, None] + _SYLLABLE_OFFSETS).clip(0, self._history.frame_count - 1)
        order = np.argsort(self._novelty.take(neighbours, mode="wrap").sum(axis=1), kind="stable")
        return np.sort(frames[order[: math.ceil(fraction * len(frames))]])

    def _get_recent_frames(self, count: int) -> Array:
        """Return the indices of the last `count` frames, or of all if there are fewer."""
        return np.arange(max(0, self._history.frame_count - count), self._history.frame_count)

    def _discard_louder_background(self) -> None:
        """Unmark the older background if the recent frames are all much quieter: a source has stopped."""
        recent = self._get_recent_frames(self._history.count_frames(_MIN_BACKGROUND_SECONDS))
        power = self._power.take(self._get_marked_frames(), mode="wrap")
        if len(power) and 0 < self._power.take(recent, mode="wrap").max() < power.mean() / 10 ** (
            _LEVEL_DROP_DB / 10
        ):
            self._is_background[:] = False
            self.mark_background(recent)

    def _update_model(self) -> None:
        """Fit the model to the background frames, or to provisional ones, and schedule the next update."""
        history, frames = self._history, self._get_marked_frames()
        self.is_provisional = len(frames) < history.count_frames(_MIN_BACKGROUND_SECONDS)
        if self.is_provisional:
            frames = self._select_provisional_frames()
        self._fit_model(frames if self.is_provisional else self.get_background_frames())
        median, upper = np.quantile(self._score_frames(frames), [0.5, _INLIER_FRACTION])
        # A model from few frames fits new ones less well.
        floor = _MIN_THRESHOLD * min(
            1 + history.count_frames(_SETTLING_SECONDS) / len(frames), _MAX_FLOOR_RATIO
        )
        self.threshold = max(floor, float(median + _THRESHOLD_SPREAD_FACTOR * (upper - median)))
        self._next_update_frame = history.frame_count + history.count_frames(_UPDATE_SECONDS)

    def _select_provisional_frames(self) -> Array:
        """Return the quietest recent frames. Digital silence counts only while it lasts, as after a gate."""
        frames = self._get_recent_frames(self._history.count_frames(_PROVISIONAL_SECONDS))
        power = self._power.take(frames, mode="wrap")
        is_candidate = ((power > 0) == (power[-1] > 0)) & ~self._is_speech.take(frames, mode="wrap")
        is_candidate[-1] = True
        frames, power = frames[is_candidate], power[is_candidate]
        return frames[power <= np.quantile(power, _PROVISIONAL_FRACTION)]

    def _fit_model(self, frames: Array) -> None:
        """Estimate the model from the frames with the given indices."""
        self._model = BackgroundModel.from_spectra(self._spectra[frames % self._history.capacity])

    def _score_frames(self, frames: Array) -> Array:
        """Store and return the novelty of the frames with the given indices."""
        assert self._model is not None
        indices = frames % self._history.capacity
        self._novelty[indices] = novelty = (
            self._model.compute_novelty(self._spectra[indices]) @ self._bin_weights
        )
        return novelty
