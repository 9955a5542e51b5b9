"""Frame embeddings that separate voices: a linear discriminant of the output of Whisper's convolutions."""

import zlib
from dataclasses import dataclass
from functools import lru_cache
from math import log
from pathlib import Path
from typing import Self

import numpy as np

from array_asr.core.types import Array, Hertz
from array_asr.frontend.spectra import Framing
from array_asr.frontend.stream import Stream
from array_asr.pipeline.voice_tracks import AlignedTracks, VoiceTrack
from array_asr.recognizers.protocol import Recognizer
lazy from array_asr.encoders.log_mel import MelSpectrogram, build_slaney_filter_bank
lazy from array_asr.encoders.whisper import WhisperEncoder

DISCRIMINANT_PATH = Path(__file__).with_name("speaker_discriminant.npz")
_CONTEXT_FRAME_COUNT = 2
"""The receptive field of the two convolutions, on each side."""


@dataclass(frozen=True, eq=False)
class SpeakerEmbedder:
    """An encoder's convolutions, followed by an affine map."""

    encoder: WhisperEncoder
    max_frequency: Hertz
    discriminant: Array | None
    """(channels + 1, dims), whose last row is the offset. None leaves the convolutions' output unchanged."""

    @classmethod
    def from_recognizer(cls, recognizer: Recognizer, discriminant: Array | None = None) -> Self | None:
        """Share a fitted recognizer's encoder.

        Parameters
        ----------
        recognizer : Recognizer
        discriminant : ndarray of shape (channels + 1, dims), optional
            By default the one that the package ships.

        Returns
        -------
        SpeakerEmbedder or None
            None if there is no encoder, or if the shipped discriminant was fitted to another one.

        Raises
        ------
        ValueError
            If the shape of `discriminant` does not match the encoder.
        """
        stream_encoder = getattr(getattr(recognizer, "template_dtw", recognizer), "stream_encoder", None)
        if stream_encoder is None:
            return None
        encoder = stream_encoder.encoder
        if discriminant is None:
            with np.load(DISCRIMINANT_PATH) as content:
                if content["encoder_checksum"] != compute_encoder_checksum(encoder):
                    return None
                discriminant = content["discriminant"].astype(np.float32)
        if len(discriminant) != (row_count := len(encoder.weights["conv2.weight"]) + 1):
            raise ValueError(f"discriminant must have {row_count} rows, got {len(discriminant)}")
        return cls(encoder, stream_encoder.max_frequency, discriminant)

    def add_embeddings(self, track: VoiceTrack, stream: Stream) -> VoiceTrack:
        """Compute one embedding for each frame of a track.

        Parameters
        ----------
        track : VoiceTrack
        stream : Stream
            The source of `track`.

        Returns
        -------
        VoiceTrack
        """
        max_frequency = min(self.max_frequency, stream.max_frequency)
        filter_bank = _build_filter_bank(stream.framing, self.encoder.band_count, max_frequency)
        spectrogram = MelSpectrogram.from_stream(stream, filter_bank)
        span = spectrogram.span
        start = max(0, span.start - _CONTEXT_FRAME_COUNT)
        log_mel = spectrogram.compute_log_mel()[start : span.stop + _CONTEXT_FRAME_COUNT]
        # The second convolution has a stride of 2.
        positions = np.linspace(span.start - start, span.stop - start, len(track.weights), endpoint=False) / 2
        outputs = self.encoder.apply_convolutions(log_mel).take(positions.astype(int), axis=0, mode="clip")
        if self.discriminant is not None:
            outputs = apply_discriminant(outputs, self.discriminant)
        return track._replace(embeddings=outputs)


def apply_discriminant(outputs: Array, discriminant: Array) -> Array:
    """Project the convolutions' output.

    Parameters
    ----------
    outputs : ndarray of shape (frames, channels)
    discriminant : ndarray of shape (channels + 1, dims)

    Returns
    -------
    ndarray of shape (frames, dims)
    """
    return outputs @ discriminant[:-1] + discriminant[-1]


def compute_encoder_checksum(encoder: WhisperEncoder) -> int:
    """Identify an encoder's convolutions.

    Parameters
    ----------
    encoder : WhisperEncoder

    Returns
    -------
    int
    """
    return zlib.crc32(encoder.weights["conv2.weight"].tobytes())


def compare_embeddings(query: Array, reference: Array, pair: AlignedTracks) -> dict[str, float]:
    """Measure the distances between two takes' embeddings along their DTW path.

    Parameters
    ----------
    query, reference : ndarray of shape (frames, dims)
    pair : AlignedTracks

    Returns
    -------
    dict of str to float
        Logarithms of one minus the correlation, of the mean squared difference, and of the squared mean
        difference. Noise averages out of the last, but a difference in voice does not.
    """
    first, second, weights = query[pair.rows], reference[pair.columns], pair.weights
    differences = first - second
    power = (weights @ np.vecdot(first, first)) * (weights @ np.vecdot(second, second))
    return {
        "embedding_decorrelation": log(1.01 - weights @ np.vecdot(first, second) / (power + 1e-9) ** 0.5),
        "embedding_distance": log(weights @ np.vecdot(differences, differences) + 0.01),
        "embedding_offset": log(np.square(weights @ differences).sum() + 0.01),
    }


@lru_cache(maxsize=16)
def _build_filter_bank(framing: Framing, band_count: int, max_frequency: Hertz) -> Array:
    """Return (bins, bands) mel filters that are zero above `max_frequency`."""
    frequencies = framing.frequencies
    return build_slaney_filter_bank(frequencies, band_count) * (frequencies <= max_frequency)[:, None]
