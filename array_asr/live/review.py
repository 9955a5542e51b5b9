"""Confirmation and correction of the takes that `listen --save` stored."""

import os
from dataclasses import dataclass
from pathlib import Path

from array_asr.core.errors import InputError
from array_asr.corpus.saved_takes import CANDIDATE_SEPARATOR, is_reviewed, read_journal
from array_asr.corpus.tables import Row, normalize_label, parse_number
from array_asr.live.saved_directory import SavedDirectory


@dataclass(frozen=True)
class PendingTake:
    """A saved take that has not been reviewed."""

    name: str
    """The manifest's cell `path`."""
    path: Path
    is_accepted: bool
    confidence: float
    recorded: str
    candidates: tuple[str, ...]
    """The most probable words, best first. Empty if no speech was found."""


class ReviewSession:
    """The unreviewed takes of a directory. Each decision is stored at once, so a new session resumes.

    Parameters
    ----------
    directory : path-like
        The output of `listen --save`, which may still be running.

    Attributes
    ----------
    pending_takes : list of PendingTake
        By increasing confidence.
    vocabulary : set of str
        The words and candidates of all the directory's takes.
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self._directory = SavedDirectory(directory)
        if not self._directory.contains_log():
            raise InputError(f"{directory}: is not a directory that `listen --save` wrote")
        with self._directory.lock():
            rows, journal = self._directory.synchronize_manifest(), read_journal(self._directory.path)
        takes = [self._parse_row(row, journal[row["path"]]) for row in rows]
        self.vocabulary = {word for take in takes for word in take.candidates}
        self.pending_takes = sorted(
            (take for take, row in zip(takes, rows, strict=True) if take.name and not is_reviewed(row.cells)),
            key=lambda take: take.confidence,
        )

    def set_word(self, take: PendingTake, word: str) -> bool:
        """Store a take's word, and mark the take as reviewed.

        Parameters
        ----------
        take : PendingTake
        word : str
            An empty word discards the take: training skips it, and the size limit deletes it first.

        Returns
        -------
        bool
            False if the take was deleted since the session started.
        """
        word = normalize_label(word)
        with self._directory.lock():
            rows = self._directory.synchronize_manifest({take.name: word})
        self.vocabulary |= {word} - {""}
        return any(row["path"] == take.name for row in rows)

    def complete_word(self, prefix: str) -> list[str]:
        """Find the words of `vocabulary` that equal `prefix` or else start with it, ignoring case.

        Parameters
        ----------
        prefix : str

        Returns
        -------
        list of str
            Sorted.
        """
        if (prefix := normalize_label(prefix)) in self.vocabulary:
            return [prefix]
        matches = sorted(word for word in self.vocabulary if word.casefold().startswith(prefix.casefold()))
        return [word for word in matches if word.casefold() == prefix.casefold()] or matches

    def _parse_row(self, row: Row, journal_row: Row) -> PendingTake:
        """Convert a manifest row, with the candidates from its journal row."""
        words = (
            row.get_label("word"),
            row.get_label("best"),
            *journal_row["candidates"].split(CANDIDATE_SEPARATOR),
        )
        return PendingTake(
            row["path"],
            self._directory.path / row["path"],
            bool(row["word"]),
            parse_number(row["confidence"]) or 0.0,
            row["recorded"],
            tuple(filter(None, dict.fromkeys(words))),
        )
