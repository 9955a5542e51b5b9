"""Random access to a recording in memory or to part of a file, for block-wise processing."""

from collections.abc import Sequence

from array_asr.audio.channel_selection import resolve_microphones, select_microphones
from array_asr.audio.files import AudioFile
from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.limits import check_finite_samples
from array_asr.audio.recording import Recording, find_channel_indices
from array_asr.audio.streams import AudioStream
from array_asr.core.types import Array, Seconds

_PROBE_SECONDS: Seconds = 0.01


class AudioExcerpt(AudioFile):
    """An interval of selected channels, with the metadata of a `Recording` and finite samples."""

    offset: Seconds
    source_microphones: tuple[int, ...]

    def read_recording(self, start_frame: int, stop_frame: int) -> Recording:
        """Read a range of frames with its metadata.

        Parameters
        ----------
        start_frame, stop_frame : int
            Half-open range of frame indices, counted from the start of the excerpt.

        Returns
        -------
        Recording
        """
        samples, offset = self.read_frames(start_frame, stop_frame), self.offset + start_frame / self.rate
        return Recording(
            samples, self.rate, self.name, self.microphones, offset, self.notes, self.source_microphones
        )

    def _copy_metadata(self, recording: Recording) -> None:
        """Take all attributes except `frame_count` from `recording`."""
        self.name, self.rate, self.microphones = recording.name, recording.rate, recording.microphones
        self.offset, self.notes = recording.offset, recording.notes
        self.source_microphones = recording.source_microphones


class MemoryExcerpt(AudioExcerpt):
    """A whole recording in memory. `read_frames` returns views of its samples.

    Parameters
    ----------
    recording : Recording
    """

    def __init__(self, recording: Recording) -> None:
        self._copy_metadata(recording)
        self._samples, self.frame_count = recording.samples, recording.samples.shape[1]

    def read_frames(self, start_frame: int, stop_frame: int) -> Array:
        return self._samples[:, start_frame:stop_frame]


class FileExcerpt(AudioExcerpt):
    """Part of an open file, of any length. It is validated like `Recording.from_audio_file`.

    Parameters
    ----------
    file : AudioFile
    start, end : float, optional
        In seconds. The default is the whole file.
    microphones : sequence of int, optional
        The channels of `file` from which `channels` and `array` select. The default is all.
    channels, array
        As in `select_microphones`.
    """

    def __init__(
        self,
        file: AudioFile,
        *,
        start: Seconds | None = None,
        end: Seconds | None = None,
        microphones: Sequence[int] | None = None,
        channels: Sequence[int] | None = None,
        array: MicrophoneArray | None = None,
    ) -> None:
        # Reading the last samples validates the interval, and detects truncation before any processing.
        stop = file.duration if end is None else min(end, file.duration)
        probe_start = start if start and start < 0 else max(start or 0, stop - _PROBE_SECONDS)
        probe = Recording.from_audio_file(file, start=probe_start, end=end).select(microphones)
        self._copy_metadata(select_microphones(probe, channels, array))
        self._file, self._start_frame = file, round((start or 0) * file.rate)
        self.offset = self._start_frame / file.rate
        self.frame_count = round(stop * file.rate) - self._start_frame
        numbers: Sequence[int] | None = self.microphones
        if probe.microphones == file.microphones:  # only all of a device's channels can be rotated
            stream = AudioStream(file.name, file.rate, file.microphones, file.iter_blocks(file.rate), stop)
            numbers = resolve_microphones(stream, channels, array)
        self._indices = find_channel_indices(file.name, file.microphones, numbers)[0]

    def read_frames(self, start_frame: int, stop_frame: int) -> Array:
        samples = self._file.read_frames(self._start_frame + start_frame, self._start_frame + stop_frame)
        samples = samples[self._indices]
        start_time = self.offset + start_frame / self.rate
        check_finite_samples(self.name, samples, self.rate, self.microphones, start_time)
        return samples
