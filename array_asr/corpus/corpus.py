"""A sequence of takes. Samples are read only by `Take.load`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from array_asr.audio.files import AUDIO_SUFFIXES
from array_asr.core.errors import ChoiceError, InputError
from array_asr.corpus.directories import read_directory, read_manifest_directory
from array_asr.corpus.kaldi import SCRIPT_FILENAME, read_kaldi
from array_asr.corpus.lhotse import find_lhotse_manifests, read_lhotse
from array_asr.corpus.manifest import MANIFEST_FILENAME, read_manifest
from array_asr.corpus.take import Take
from array_asr.corpus.uaspeech import read_uaspeech

__all__ = ["Corpus", "Take"]

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods")


@dataclass(frozen=True)
class Corpus:
    """The takes of one or more data sources, with the notes from reading them."""

    takes: Sequence[Take]
    notes: tuple[str, ...] = ()
    """Diagnostics about skipped files and suspicious labels."""

    @classmethod
    def load(cls, *paths: str | os.PathLike[str]) -> Corpus:
        """List the takes of one or more data sources.

        No samples are read, so a missing or corrupt recording fails only in `Take.load`.

        Parameters
        ----------
        *paths : path-like
            Manifests, directories with one subdirectory per word, UA-Speech trees, Kaldi data directories,
            Lhotse manifests or audio files.

        Returns
        -------
        Corpus
        """
        takes: list[Take] = []
        notes: list[str] = []
        for path in map(Path, paths):
            path_takes, path_notes = _read_path(path, is_only_path=len(paths) == 1)
            takes += path_takes
            notes += path_notes
        return cls(takes, tuple(notes))

    def __len__(self) -> int:
        return len(self.takes)

    def __iter__(self) -> Iterator[Take]:
        return iter(self.takes)

    def __getitem__(self, index: int) -> Take:
        return self.takes[index]

    @property
    def words(self) -> list[str]:
        """The distinct word labels, sorted."""
        return sorted({take.word for take in self.takes if take.word})

    @property
    def speakers(self) -> list[str]:
        """The distinct speaker labels, sorted."""
        return sorted({take.speaker for take in self.takes if take.speaker})

    def of_speakers(self, speakers: Sequence[str] | None) -> Corpus:
        """Select the takes of the given speakers.

        Parameters
        ----------
        speakers : sequence of str or None
            None selects all takes.

        Returns
        -------
        Corpus
        """
        if speakers is None:
            return self
        unassigned = [take for take in self.takes if not take.speaker]
        for take in unassigned:
            if not take.word and take.path.suffix.lower() not in AUDIO_SUFFIXES:
                take.load()  # raises InputError for a file that is not audio, which the selection would hide
        requested, available = {speakers} if isinstance(speakers, str) else set(speakers), self.speakers
        if unknown := sorted(requested.difference(available)):
            choices = ", ".join(available) or "none"
            raise ChoiceError(f"the corpus has no speaker {', '.join(unknown)}; its speakers: {choices}")
        notes = self.notes
        if unassigned:
            notes += (
                f"skipped {len(unassigned)} take(s) with no speaker label, such as {unassigned[0].name}",
            )
        return Corpus([take for take in self.takes if take.speaker in requested], notes)


def _read_path(path: Path, *, is_only_path: bool) -> tuple[list[Take], list[str]]:
    """Return the takes and notes of `path`, using the reader for its format."""
    if path.is_dir() and (path / MANIFEST_FILENAME).is_file():
        return read_manifest_directory(path)
    if path.is_dir() and (path / SCRIPT_FILENAME).is_file():
        return read_kaldi(path)
    if path.name == SCRIPT_FILENAME and path.is_file():
        return read_kaldi(path.parent)
    if lhotse_paths := find_lhotse_manifests(path):
        return read_lhotse(lhotse_paths)
    if path.is_dir():
        return read_uaspeech(path) or read_directory(path)
    # Spreadsheets save tab-separated tables as .txt, but one .txt among several paths is no manifest.
    if path.suffix.lower() in _TABLE_SUFFIXES or (is_only_path and path.suffix.lower() == ".txt"):
        return read_manifest(path)
    if is_only_path and not path.suffix and not path.exists():
        raise InputError(f"{path}: no such file or directory")
    return [Take(path)], []
