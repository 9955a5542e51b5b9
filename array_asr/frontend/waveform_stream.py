"""A stream that also has its samples, for recognizers that classify waveforms."""

from dataclasses import dataclass, fields
from typing import Self

from array_asr.core.types import Array, Seconds
from array_asr.frontend.stream import Stream

_MARGIN_SECONDS: Seconds = 0.05


@dataclass(frozen=True, eq=False, kw_only=True)
class WaveformStream(Stream):
    """The power spectra and the samples of one channel or beam."""

    samples: Array
    """(samples,) of the whole recording, at the working sample rate."""

    @classmethod
    def from_stream(cls, stream: Stream, samples: Array) -> Self:
        """Attach samples to a stream.

        Parameters
        ----------
        stream : Stream
        samples : ndarray of shape (samples,)

        Returns
        -------
        WaveformStream
        """
        return cls(**{field.name: getattr(stream, field.name) for field in fields(Stream)}, samples=samples)

    def extract_word(self) -> Array:
        """Return a copy of the samples of `span`, with a margin of up to 50 ms on each side."""
        frames, hop_length = self.get_padded_span(_MARGIN_SECONDS, _MARGIN_SECONDS), self.framing.hop_length
        start, stop = (hop_length * (self.first_frame + frame) for frame in (frames.start, frames.stop))
        return self.samples[start:stop].copy()
