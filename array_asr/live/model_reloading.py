"""A model that follows its file."""

import os
from collections.abc import Callable
from pathlib import Path

from array_asr.audio.streams import NoteCallback, ignore_note
from array_asr.core.errors import ChoiceError, InputError, convert_memory_error
from array_asr.pipeline.estimator import ArrayRecognizer


class ModelReloader:
    """Loads a model file again when it changes, and keeps the current model if the new one is unusable.

    Parameters
    ----------
    path : path-like
    prepare : callable
        Configures each loaded estimator, and returns the one to use. It raises InputError or ChoiceError
        to refuse one. For the first model the constructor passes that error on.
    notify : callable
        Receives one note for each replacement or refusal.

    Attributes
    ----------
    estimator : ArrayRecognizer
        The most recent usable model.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        prepare: Callable[[ArrayRecognizer], ArrayRecognizer],
        notify: NoteCallback = ignore_note,
    ) -> None:
        self._path, self._prepare, self._notify = Path(path), prepare, notify
        self._signature, self._last_refusal = self._read_signature(), ""
        self.estimator = prepare(ArrayRecognizer.load(path))

    def get_current_estimator(self) -> ArrayRecognizer:
        """Reload the file if it has changed, and return `estimator`. An unchanged file costs one `stat`."""
        if (signature := self._read_signature()) != self._signature:
            self._signature = signature
            try:
                with convert_memory_error(str(self._path)):
                    self._replace_estimator(self._prepare(ArrayRecognizer.load(self._path)))
            except (InputError, ChoiceError, OSError) as error:
                # A file that is being copied changes many times, and is damaged until it is complete.
                if str(error) != self._last_refusal:
                    cause = str(error).removeprefix(f"{self._path}: ")
                    self._notify(f"{self._path}: not reloaded, so the previous model stays in use: {cause}")
                self._last_refusal = str(error)
        return self.estimator

    def _replace_estimator(self, estimator: ArrayRecognizer) -> None:
        """Adopt `estimator`, unless it needs other channels than the running detector has."""
        if _get_channel_layout(estimator) != _get_channel_layout(self.estimator):
            raise InputError("it selects other channels or another array, which requires a restart")
        self.estimator, self._last_refusal = estimator, ""
        self._notify(f"{self._path}: reloaded, with {len(estimator.words_)} words")

    def _read_signature(self) -> tuple[int, ...] | None:
        """Return values that change when the file is replaced, written or made readable; None if absent."""
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _get_channel_layout(estimator: ArrayRecognizer) -> tuple[object, ...]:
    """Return the settings that determine which channels of a stream an estimator uses."""
    config = estimator.config.preprocessing
    return tuple(config.channels or ()), config.array and (
        config.array.device_channels,
        config.array.microphones,
    )
