"""The STFT of a recording of any length, analysed and synthesized in blocks of frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from array_asr.audio.files import AudioFile
from array_asr.core.types import Array
from array_asr.frontend.spectra import compute_istft, compute_stft

_MAX_SAMPLES_PER_READ = 1 << 21  # over all channels; it bounds the temporary arrays


@dataclass(frozen=True)
class BlockStft:
    """Random access to the frames that `compute_stft` gives for a whole file, and their inverse."""

    file: AudioFile
    window_length: int
    hop_length: int
    """In samples. It must divide `window_length`."""

    @property
    def frame_count(self) -> int:
        """Number of STFT frames in the file."""
        return -(-self.file.frame_count // self.hop_length)

    @property
    def frequencies(self) -> Array:
        """Bin frequencies in Hz."""
        return np.fft.rfftfreq(self.window_length, 1 / self.file.rate)

    def read_spectra(self, frames: slice, channels: Sequence[int] | None = None) -> Array:
        """Compute a range of frames.

        Parameters
        ----------
        frames : slice
            Consecutive frame indices, clipped to `frame_count`.
        channels : sequence of int, optional
            Channel indices. The default is all.

        Returns
        -------
        ndarray of shape (channels, frames, bins), complex64
        """
        start, stop, _ = frames.indices(self.frame_count)
        hop_length, channel_count = self.hop_length, len(self.file.microphones)
        indices = list(range(channel_count) if channels is None else channels)
        spectra = np.empty((len(indices), stop - start, self.window_length // 2 + 1), np.complex64)
        margin = self.window_length // hop_length
        step = max(4 * margin, _MAX_SAMPLES_PER_READ // (self.window_length * channel_count))
        for first in range(start, stop, step):
            count, lead = min(step, stop - first), min(first, margin)
            stop_sample = min((first + count + margin // 2) * hop_length, self.file.frame_count)
            samples = self.file.read_frames((first - lead) * hop_length, stop_sample)[indices]
            part = compute_stft(samples, self.window_length, hop_length, self.window_length)
            spectra[:, first - start : first - start + count] = part[:, lead : lead + count]
        return spectra

    def synthesize_blocks(self, blocks: Iterable[Array]) -> Iterator[Array]:
        """Invert consecutive blocks of frames. The result does not depend on the block boundaries.

        Parameters
        ----------
        blocks : iterable of complex ndarray of shape (outputs, frames, bins)
            Together they hold `frame_count` frames.

        Yields
        ------
        ndarray of shape (outputs, samples), float32
            Consecutive samples, as many in total as the file has.
        """
        hop_length, margin = self.hop_length, self.window_length // self.hop_length
        pending, first_frame, output_count = None, 0, 0
        for block in blocks:
            pending = block if pending is None else np.concatenate([pending, block], axis=1)
            stop_frame, first_sample = first_frame + pending.shape[1], first_frame * hop_length
            # Samples near the end of the block also need frames of the next one.
            is_last = stop_frame >= self.frame_count
            stop_sample = self.file.frame_count if is_last else (stop_frame - margin) * hop_length
            if stop_sample > output_count:
                samples = [
                    compute_istft(spectra, self.window_length, hop_length, stop_sample - first_sample)
                    for spectra in pending
                ]
                yield np.array(samples)[:, output_count - first_sample :]
                output_count, pending = stop_sample, pending[:, -2 * margin :]
                first_frame = stop_frame - pending.shape[1]
