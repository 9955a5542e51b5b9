"""The most recent samples and STFT frames of a stream, in ring buffers."""

from collections.abc import Sequence

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from array_asr.audio.streams import AudioStream, NoteCallback
from array_asr.core.types import Array, Seconds
from array_asr.frontend.covariance import convert_to_split_complex, estimate_covariance
from array_asr.frontend.spectra import WORKING_SAMPLE_RATE

HOPS_PER_WINDOW = 4
_FRAME_SHIFT: Seconds = 0.032  # a window of 128 ms contains a room's early reflections


class FrameHistory:
    """Reads only the samples that the requested frames need, so that no result depends on the block size.

    Frames are at the stream's own rate, and are counted from its start. Frame `t` is centred on the time
    `(t + 2) * frame_shift`.

    Parameters
    ----------
    stream : AudioStream
    channel_indices : sequence of int
        The channels whose spectra are computed.
    duration : float
        The length of the history in seconds.
    notify : callable
        Receives each diagnostic message.
    """

    def __init__(
        self, stream: AudioStream, channel_indices: Sequence[int], duration: Seconds, notify: NoteCallback
    ) -> None:
        self.channel_indices = list(channel_indices)
        self.hop_length = scipy.fft.next_fast_len(round(_FRAME_SHIFT * stream.rate), real=True)
        self.window_length = HOPS_PER_WINDOW * self.hop_length
        self.frame_shift: Seconds = self.hop_length / stream.rate
        frequencies = scipy.fft.rfftfreq(self.window_length, 1 / stream.rate)
        self.frequencies = frequencies[frequencies <= WORKING_SAMPLE_RATE / 2]
        self.capacity = self.count_frames(duration)
        self.frame_count = self.sample_count = 0
        self._blocks = stream.replace_nonfinite_samples(notify)
        self._unread_samples: Array = np.empty((len(stream.microphones), 0))
        self._window = np.hanning(self.window_length + 2)[1:-1].astype(np.float32)
        self._samples = np.zeros((len(stream.microphones), self.capacity * self.hop_length), np.float32)
        self._spectra = np.zeros((self.capacity, len(channel_indices), 2, len(self.frequencies)), np.float32)

    def count_frames(self, duration: Seconds) -> int:
        """Convert a duration in seconds to a frame count."""
        return round(duration / self.frame_shift)

    def get_frame_start(self, frame: int) -> Seconds:
        """Return the time at which the central hop of a frame's window starts."""
        return (frame + (HOPS_PER_WINDOW - 1) / 2) * self.frame_shift

    def read_frames(self, count: int) -> Array:
        """Wait for the next frames, and append them to the history.

        Parameters
        ----------
        count : int

        Returns
        -------
        ndarray of shape (frames, channels, 2, bins)
            Split-complex spectra. There are fewer than `count` only at the end of the stream.
        """
        start = self.frame_count * self.hop_length
        self._read_samples(start + (count - 1) * self.hop_length + self.window_length)
        if self.sample_count - start < self.window_length:
            return self._spectra[:0]
        samples = self.get_samples(start, self.sample_count)[self.channel_indices]
        frames = sliding_window_view(samples, self.window_length, axis=1)[:, :: self.hop_length]
        transform = scipy.fft.rfft(frames * self._window, overwrite_x=True)
        spectra = convert_to_split_complex(transform[..., : len(self.frequencies)])
        self._spectra[(self.frame_count + np.arange(len(spectra))) % self.capacity] = spectra
        self.frame_count += len(spectra)
        return spectra

    def get_samples(self, start: int, stop: int) -> Array:
        """Copy a range of samples, of shape (channels, samples). It must be within the history."""
        offset = start % self._samples.shape[1]
        first_part = self._samples[:, offset : offset + stop - start]
        return np.hstack([first_part, self._samples[:, : stop - start - first_part.shape[1]]])

    def estimate_covariance(self, frames: Array) -> Array:
        """Estimate the (bins, channels, channels) spatial covariance of the frames with the given indices."""
        return estimate_covariance(self._spectra, frames % self.capacity)

    def _read_samples(self, stop: int) -> None:
        """Append samples until there are `stop` in total, or the stream ends."""
        while self.sample_count < stop:
            block = self._unread_samples if self._unread_samples.size else next(self._blocks, None)
            if block is None:
                return
            offset = self.sample_count % self._samples.shape[1]
            count = min(block.shape[1], stop - self.sample_count, self._samples.shape[1] - offset)
            self._samples[:, offset : offset + count] = block[:, :count]
            self._unread_samples = block[:, count:]
            self.sample_count += count
