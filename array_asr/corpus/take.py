"""One utterance of a corpus."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from array_asr.audio.files import MICROPHONE_PLACEHOLDER, open_audio
from array_asr.audio.limits import check_take_duration
from array_asr.audio.recording import Recording
from array_asr.core.errors import InputError
from array_asr.core.types import Seconds


@dataclass(frozen=True)
class Take:
    """One utterance of a word, on all microphones. `start` and `end` select a segment of the file."""

    path: Path
    word: str = ""
    speaker: str = ""
    group: str = ""
    take: str = ""
    split: str = ""
    start: Seconds | None = None
    end: Seconds | None = None
    extra: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The manifest's non-standard columns."""
    mic_files: tuple[int, ...] = ()
    """The microphone numbers to substitute for `{mic}` in `path`, or else its channels; empty selects all."""
    base_directory: str = field(default_factory=os.getcwd, compare=False, repr=False, kw_only=True)
    """The directory that a relative `path` refers to: the working directory when the take was created."""

    @property
    def name(self) -> str:
        """The path as it was specified, for output rows and messages."""
        return str(self.path)

    def load(self) -> Recording:
        """Read the take's samples, independently of the current working directory.

        Returns
        -------
        Recording
        """
        # The "." component makes the prefix unambiguous, so it can be removed from names and messages.
        prefix = "" if Path(self.path).is_absolute() else f"{self.base_directory}{os.sep}.{os.sep}"
        try:
            with open_audio(prefix + self.name, self.mic_files) as file:
                file.name, file.notes = self.name, tuple(note.replace(prefix, "") for note in file.notes)
                end = file.duration if self.end is None else min(self.end, file.duration)
                check_take_duration(self.name, end - (self.start or 0))
                recording = Recording.from_audio_file(file, start=self.start, end=self.end)
            is_pattern = MICROPHONE_PLACEHOLDER in self.name
            return recording.select(self.mic_files) if self.mic_files and not is_pattern else recording
        except InputError as error:
            # A suggested command needs "./", or ffmpeg could parse the path as an option or a protocol.
            cause, command, arguments = str(error).partition("ffmpeg -i ")
            error.args = (cause.replace(prefix, "") + command + arguments.replace(prefix, prefix and "./"),)
            raise
