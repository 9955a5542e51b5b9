"""Storage of the utterances that `listen` prints, for review and training."""

import math
import os
import secrets
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from array_asr.audio.recording import Recording
from array_asr.audio.streams import NoteCallback, ignore_note
from array_asr.core.errors import ChoiceError, InputError
from array_asr.core.types import Seconds
from array_asr.corpus.saved_takes import CANDIDATE_SEPARATOR, is_reviewed
from array_asr.corpus.tables import normalize_label
from array_asr.io.atomic_write import translate_write_errors
from array_asr.live.saved_directory import SavedDirectory
from array_asr.pipeline.result import Result

DEFAULT_MAX_BYTES = 10**9
# Deletion reads the whole manifest, so it frees enough for many takes.
_RETAINED_FRACTION = 0.9
_RECHECK_INTERVAL: Seconds = 600.0  # of a log that is full of reviewed takes
_MAX_BYTES_PER_SAMPLE, _MAX_HEADER_BYTES = 3, 128
_STILL_SAVING, _NOT_SAVING = "takes are still saved, and will be listed later", "no takes are saved"


class UtteranceLog:
    """A directory with one audio file for each result, and a manifest that `review` and `train` read.

    `save` has the signature of `listen`'s `audio_callback`. No file stays open, so there is nothing to close.
    Several listeners, `review` and a spreadsheet may use the directory at once.

    Parameters
    ----------
    directory : path-like
        Created if necessary, and made accessible to its owner only. It must be empty or an earlier log.
    speaker : str
        The value of the column `speaker`.
    max_bytes : int
        The limit on the audio's total size. On reaching it, discarded takes and then the oldest unreviewed
        ones are deleted. Other reviewed takes never are: if they occupy 90% of it, saving stops.
    notify : callable
        Receives a message about each deletion, and about each failure when it starts.

    Raises
    ------
    InputError
        If `directory` cannot be written, or contains other files.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        speaker: str = "",
        max_bytes: int = DEFAULT_MAX_BYTES,
        notify: NoteCallback = ignore_note,
    ) -> None:
        if not max_bytes > 0:
            raise ChoiceError(f"max_bytes must be positive, got {max_bytes}")
        self._directory = SavedDirectory(directory)
        self._speaker, self._max_bytes, self._notify = normalize_label(speaker), max_bytes, notify
        self._failure_effect = ""
        self._recheck_time = -math.inf
        self._create_directory()
        with self._directory.lock():
            try:
                self._directory.synchronize_manifest()
            except InputError as error:
                self._report_failure(error, _STILL_SAVING)

    def save(self, result: Result, recording: Recording, run_results: Sequence[Result] = ()) -> Path | None:
        """Store one take. A failure, such as a full disk, is passed to `notify` and never raised.

        Parameters
        ----------
        result : Result
            Accepted or rejected.
        recording : Recording
            The unprocessed audio around it. `offset` is on the same time axis as the result's times.
        run_results : sequence of Result
            All the commands in `recording`, if there are several. The others are cut out of the take.

        Returns
        -------
        Path or None
            The audio file, or None if the take was not saved.
        """
        recording = _remove_other_commands(recording, result, run_results)
        try:
            with self._directory.lock():
                if not self._reserve_space(
                    recording.samples.size * _MAX_BYTES_PER_SAMPLE + _MAX_HEADER_BYTES
                ):
                    return None
                cells = self._build_row(result)
                self._directory.add_take(cells, recording)
                try:
                    self._directory.append_manifest_row(cells)
                    self._failure_effect = ""
                except InputError as error:
                    self._report_failure(error, _STILL_SAVING)
        except InputError as error:
            self._report_failure(error, _NOT_SAVING)
            return None
        return self._directory.path / cells["path"]

    def _create_directory(self) -> None:
        """Create the directory, or check that an existing one is a log, and restrict its mode."""
        path = self._directory.path
        with translate_write_errors(path):
            path.mkdir(0o700, parents=True, exist_ok=True)
            has_files = any(not child.name.startswith(".") for child in path.iterdir())
            if has_files and not self._directory.contains_log():
                raise InputError(
                    f"{path}: contains files that `listen --save` did not write; choose a new directory"
                )
            path.chmod(0o700)

    def _build_row(self, result: Result) -> dict[str, str]:
        """Return the journal row of a take that is saved now."""
        now = datetime.now(UTC)
        return {
            "path": f"{now:%Y%m%dT%H%M%S%f}Z-{secrets.token_hex(2)}.wav",
            "word": result.word or "",
            "speaker": self._speaker,
            "best": result.best or "",
            "confidence": f"{result.confidence:.3f}",
            "recorded": now.astimezone().isoformat(timespec="seconds"),
            "reviewed": "",
            "original_word": result.word or "",
            "candidates": CANDIDATE_SEPARATOR.join(normalize_label(word) for word, _ in result.candidates),
        }

    def _reserve_space(self, byte_count: int) -> bool:
        """Delete takes if `byte_count` more bytes would exceed the limit, and return whether they fit."""
        directory = self._directory
        if directory.byte_count + byte_count <= self._max_bytes:
            return True
        if time.monotonic() < self._recheck_time and not directory.is_modified:
            return False
        limit = f"the limit of {self._max_bytes / 1e6:g} MB"
        reviewed_words = {
            row["path"]: row["word"] for row in directory.synchronize_manifest() if is_reviewed(row.cells)
        }
        sizes = directory.list_audio_files()
        deletable = [name for name in sizes if not reviewed_words.get(name)]
        excess = sum(sizes.values()) + byte_count - _RETAINED_FRACTION * self._max_bytes
        if sum(sizes.values()) + byte_count <= self._max_bytes:
            return True
        if sum(map(sizes.__getitem__, deletable)) < excess:
            self._recheck_time = time.monotonic() + _RECHECK_INTERVAL
            self._report_failure(
                f"{directory.path}: the reviewed takes and a new one would exceed {_RETAINED_FRACTION:.0%} "
                f"of {limit}",
                f"{_NOT_SAVING} until some audio files are removed",
            )
            return False
        deleted_count = 0
        for name in sorted(deletable, key=lambda name: (name not in reviewed_words, name)):
            if excess > 0:
                (directory.path / name).unlink(missing_ok=True)
                excess, deleted_count = excess - sizes[name], deleted_count + 1
        directory.synchronize_manifest()
        self._notify(
            f"{directory.path}: reached {limit}; deleted {deleted_count} discarded or unreviewed takes"
        )
        return True

    def _report_failure(self, cause: object, effect: str) -> None:
        """Pass a failure to `notify`, unless the previous take had one with the same `effect`."""
        if effect != self._failure_effect:
            self._notify(f"{cause}; {effect}")
        self._failure_effect = effect


def _remove_other_commands(recording: Recording, result: Result, run_results: Sequence[Result]) -> Recording:
    """Join the background before a run, the command of `result` and the background after the run."""
    spans = [
        (item.start, item.end) for item in run_results if item.start is not None and item.end is not None
    ]
    if len(spans) < 2 or result.start is None or result.end is None:
        return recording
    run_start, start, end, run_end = (
        max(0, round((seconds - recording.offset) * recording.rate))
        for seconds in (min(spans)[0], result.start, result.end, max(spans)[1])
    )
    parts = [slice(run_start), slice(start, end), slice(run_end, None)]
    return replace(recording, samples=np.hstack([recording.samples[:, part] for part in parts]))
