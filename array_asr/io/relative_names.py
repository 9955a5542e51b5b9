"""File names for shared output. They omit the directories above the data, which can identify a patient."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable
from pathlib import Path, PureWindowsPath

from array_asr.core.messages import escape_control_characters

type PathArgument = str | os.PathLike[str]

_ROOT_PREFIX = re.compile(r"root\d+/")
# A path is a field or a list item of a note, and can contain spaces and commas.
_STORED_PATH = re.compile(r"(?:^|(?<=[:,] ))(?:(?!: ).)+?\.[A-Za-z]\w{1,3}(?=[:,] | and \d|$)|^/.+?(?=: )")


class RelativeNames:
    """The names of files relative to their data's root.

    If files under different roots have equal names, every name starts with root1/, root2/ and so on,
    in the alphabetical order of the roots.

    Parameters
    ----------
    paths : iterable of path-like
        The recordings.
    words : collection of str
        The root of a file outside `source_paths` is its directory or, if that is a word's, the parent.
    source_paths : iterable of path-like
        The corpus directories and manifests, which define the roots.
    other_paths : iterable of path-like
        Further files that messages can name. Their root is their directory.
    notes : iterable of str
        A corpus's notes, whose paths can be outside the roots. A path is first, or follows "such as".
    """

    def __init__(
        self,
        paths: Iterable[PathArgument],
        words: Collection[str] = (),
        source_paths: Iterable[PathArgument] = (),
        other_paths: Iterable[PathArgument] = (),
        notes: Iterable[str] = (),
    ) -> None:
        source_roots = [path if path.is_dir() else path.parent for path in map(Path, source_paths)]
        roots = {path: _find_root(path, source_roots, words) for path in map(Path, paths)}
        names = {path: path.relative_to(root).as_posix() for path, root in roots.items()}
        is_ambiguous = len(set(names.values())) < len(names)
        prefixes = {
            root: f"root{number}/" * is_ambiguous
            for number, root in enumerate(sorted(set(roots.values()), key=Path.absolute), 1)
        }
        self.root_count = len(prefixes)
        self._names = {path: prefixes[roots[path]] + name for path, name in names.items()}
        other_roots = [*source_roots, *(Path(path).parent for path in other_paths)]
        note_paths = [Path(note.partition(": ")[0].rpartition(", such as ")[2]) for note in notes]
        other_roots += [_find_root(path, [*prefixes, *source_roots], words) for path in note_paths]
        self._prefixes = {
            str(spelling).rstrip(os.sep): prefix
            for root, prefix in (dict.fromkeys(other_roots, "") | prefixes).items()
            for spelling in (root, root.absolute())
        }
        spellings = "|".join(map(re.escape, sorted(self._prefixes, key=len, reverse=True))) or "(?!)"
        self._pattern = re.compile(rf"""(?<![^\s'"(=])(?:\./)?({spellings})(?:([/\\])|(?=: ))""")

    def get_name(self, path: PathArgument) -> str:
        """Return a file's relative name.

        Parameters
        ----------
        path : path-like
            One of `paths`.

        Returns
        -------
        str
            With forward slashes, and escapes for bytes that are not UTF-8.
        """
        return self._names[Path(path)].encode(errors="backslashreplace").decode()

    def strip_roots(self, message: str) -> str:
        """Make the paths in a message relative to their roots.

        Parameters
        ----------
        message : str

        Returns
        -------
        str
            With control characters escaped.
        """
        return escape_control_characters(
            self._pattern.sub(lambda match: self._prefixes[match[1]] or ("" if match[2] else "."), message)
        )


def strip_stored_directories(text: str, words: Collection[str]) -> str:
    """Shorten the paths in text that was read from a stored file, and whose roots are unknown.

    Parameters
    ----------
    text : str
        A POSIX or Windows path, or a model's note.
    words : collection of str
        A directory with one of these names is kept.

    Returns
    -------
    str
    """

    def shorten_path(match: re.Match[str]) -> str:
        if _ROOT_PREFIX.match(match[0]):
            return match[0]
        path = PureWindowsPath(match[0])
        return f"{path.parent.name}/{path.name}" if _is_word(path.parent.name, words) else path.name

    return _STORED_PATH.sub(shorten_path, text)


def _find_root(path: Path, source_roots: Iterable[Path], words: Collection[str]) -> Path:
    """Return the deepest of `source_roots` that contains `path`, or else the inferred root."""
    containing_roots = (
        root
        for root in source_roots
        if path.is_relative_to(root) and ".." not in path.relative_to(root).parts
    )
    inferred_root = path.parent.parent if _is_word(path.parent.name, words) else path.parent
    return max(containing_roots, key=lambda root: len(root.parts), default=inferred_root)


def _is_word(directory_name: str, words: Collection[str]) -> bool:
    """Return whether a directory is named after one of `words`."""
    return bool(directory_name) and unicodedata.normalize("NFC", directory_name) in words
