"""An encoder's input: Whisper's log-mel spectrogram, computed from a stream's power spectra."""

from typing import NamedTuple, Self

import numpy as np

from array_asr.core.types import Array, Decibels, Hertz, Seconds
from array_asr.frontend.stream import Stream

FRAME_SHIFT: Seconds = 0.01
_MARGIN: Seconds = 0.2
"""Context on each side of the span. It recovers weak syllables that the endpoint detector missed."""
_FLOOR: Decibels = 55.0
_RESIDUAL_NOISE_FRACTION = 0.1
_LOG_GAIN = -0.5
_PRESENCE_FLOOR = 1e-4
_PRESENCE_SATURATION = 0.2
_MAX_FREQUENCY: Hertz = 8000.0
_MEL_BREAK_FREQUENCY: Hertz = 1000.0
_MEL_BREAK = 15.0
_MELS_PER_NEPER = 27 / np.log(6.4)


def build_slaney_filter_bank(frequencies: Array, band_count: int) -> Array:
    """Build triangular filters from 0 to 8 kHz on Slaney's mel scale, which is linear below 1 kHz.

    Parameters
    ----------
    frequencies : ndarray, (bins,)
        The frequency of each bin, in hertz.
    band_count : int

    Returns
    -------
    ndarray, (bins, band_count)
        float32 weights. Each filter has unit area over frequency in hertz.
    """
    max_mel = _MEL_BREAK + _MELS_PER_NEPER * np.log(_MAX_FREQUENCY / _MEL_BREAK_FREQUENCY)
    mels = np.linspace(0, max_mel, band_count + 2)
    edges = _MEL_BREAK_FREQUENCY * np.where(
        mels < _MEL_BREAK, mels / _MEL_BREAK, np.exp((mels - _MEL_BREAK) / _MELS_PER_NEPER)
    )
    lower, centre, upper = edges[:-2], edges[1:-1], edges[2:]
    rising = (frequencies[:, None] - lower) / (centre - lower)
    falling = (upper - frequencies[:, None]) / (upper - centre)
    return (np.minimum(rising, falling).clip(0) * 2 / (upper - lower)).astype(np.float32)


class MelSpectrogram(NamedTuple):
    """A word and its margins in mel bands, at `FRAME_SHIFT`."""

    power: Array
    """(frames, bands)"""
    noise: Array
    """(bands,) the mean power of the background."""
    span: slice
    """The word's frames."""

    @classmethod
    def from_stream(cls, stream: Stream, filter_bank: Array) -> Self:
        """Apply a filter bank to a stream of any framing.

        Parameters
        ----------
        stream : Stream
        filter_bank : ndarray, (bins, bands)

        Returns
        -------
        MelSpectrogram
        """
        window = stream.get_padded_span(_MARGIN, _MARGIN)
        frames = np.arange(window.start, window.stop, FRAME_SHIFT / stream.framing.shift).astype(int)
        start, stop = frames.searchsorted([stream.span.start, stream.span.stop]).tolist()
        span = slice(min(start, stop - 1), stop)
        return cls(stream.power[frames] @ filter_bank, stream.noise @ filter_bank, span)

    def compute_speech_level(self) -> float:
        """Return the word's mean band power above the noise, each frame weighted by its own power."""
        levels = (self.power[self.span] - self.noise).clip(0).mean(axis=1, dtype=float) + 1e-30
        return float(levels @ levels / levels.sum())

    def compute_log_mel(self) -> Array:
        """Subtract the noise, normalise the level and compress.

        Returns
        -------
        ndarray, (frames, bands)
            float32 values in the range that Whisper was trained on.
        """
        speech = np.maximum(self.power - self.noise, _RESIDUAL_NOISE_FRACTION * self.noise).astype(float)
        log_power = np.log10(speech / self.compute_speech_level() + 10 ** (-_FLOOR / 10)) + _LOG_GAIN
        return ((log_power + 4) / 4).astype(np.float32)

    def compute_speech_presence(self) -> Array:
        """Estimate how much speech each frame contains, from its level above the noise.

        Returns
        -------
        ndarray, (frames,)
            float32 values from 0 for a pause to 1 for speech.
        """
        power = self.power.astype(float)
        threshold = 2 * self.noise + _PRESENCE_FLOOR * np.quantile(power.mean(axis=1), 0.9) + 1e-30
        excess = np.log(np.maximum(power / threshold, 1)).mean(axis=1)
        return np.minimum(1, excess / (_PRESENCE_SATURATION * excess.max() + 1e-9)).astype(np.float32)
