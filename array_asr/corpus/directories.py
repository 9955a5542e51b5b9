"""Reading a directory: one subdirectory per word, a manifest, or unlabelled recordings."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from array_asr.audio.files import AUDIO_SUFFIXES, MICROPHONE_PLACEHOLDER
from array_asr.core.errors import InputError
from array_asr.corpus.manifest import MANIFEST_FILENAME, read_manifest
from array_asr.corpus.tables import normalize_label
from array_asr.corpus.take import Take

_MICROPHONE_NUMBER = re.compile(r"(.*[-_. ](?:mic|ch|channel)[-_ ]?)\d{1,2}(\.\w+)", re.IGNORECASE)
# Such a pattern also matches numbered takes of a phrase, as in "next channel 1.wav".
_AMBIGUOUS_PATTERN = re.compile(r"[^\W\d][-_. ](mic|channel)[-_ ]\{mic\}", re.IGNORECASE)
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")
_MAX_ERROR_NOTE_COUNT = 5


def read_directory(directory: Path) -> tuple[list[Take], list[str]]:
    """List the takes in a directory, labelled with the names of its subdirectories.

    Parameters
    ----------
    directory : Path

    Returns
    -------
    takes : list of Take
    notes : list of str
        One for each skipped file or directory.
    """
    top_level_paths, subdirectories, _ = _list_directory(directory)
    takes: list[Take] = []
    notes: list[str] = []
    for subdirectory in subdirectories:
        word_takes, word_notes = _read_word_directory(subdirectory)
        takes += word_takes
        notes += word_notes
    if takes:
        return takes, notes + [f"{path}: skipped, as it is in no word directory" for path in top_level_paths]
    if not top_level_paths:
        message = (
            f"{directory}: has no recordings in it or in its immediate subdirectories; "
            "expected a directory with one subdirectory per word, or a manifest"
        )
        raise InputError("\n".join([message, *notes[:_MAX_ERROR_NOTE_COUNT]]))
    takes = [Take(path) for path in _group_microphone_files(top_level_paths)]
    return takes, notes + [
        f"{take.path}: read as one take with a file per microphone; list separate takes as separate arguments"
        for take in takes
        if _AMBIGUOUS_PATTERN.search(take.path.name)
    ]


def read_manifest_directory(directory: Path) -> tuple[list[Take], list[str]]:
    """List the takes of a directory's manifest, and those of word directories that the manifest omits.

    Parameters
    ----------
    directory : Path

    Returns
    -------
    takes : list of Take
    notes : list of str
        Includes one for each subdirectory with unlisted recordings.
    """
    takes, notes = read_manifest(directory / MANIFEST_FILENAME)
    words, speakers = {take.word for take in takes}, {take.speaker for take in takes}
    # The `session` column is the recording that `split` read, which is not a take.
    sessions = {directory / take.extra["session"] for take in takes if take.extra.get("session")}
    listed_paths = {_normalize_path(path) for path in sessions | {take.path for take in takes}}
    listed_directories = {path.parent for path in listed_paths}
    # Subdirectories may instead be speakers or sessions, and a directory name specifies no speaker.
    has_word_layout = (
        any(words)
        and len(speakers) == 1
        and all(
            take.path.parent == directory or _decode_word(take.path.parent) == take.word for take in takes
        )
    )
    for subdirectory in _list_directory(directory)[1]:
        absolute_directory = _normalize_path(subdirectory)
        if not os.access(subdirectory, os.R_OK):  # such as lost+found
            continue
        word_takes, word_notes = _read_word_directory(subdirectory)
        unlisted = [take for take in word_takes if absolute_directory / take.path.name not in listed_paths]
        if not unlisted:
            continue
        if has_word_layout and absolute_directory not in listed_directories and unlisted[0].word not in words:
            takes += [replace(take, speaker=takes[0].speaker) for take in unlisted]
            notes += [f"{subdirectory}: is not in {MANIFEST_FILENAME}; read as a word directory", *word_notes]
        else:
            notes.append(f"{subdirectory}: skipped {len(unlisted)} take(s) that {MANIFEST_FILENAME} omits")
    return takes, notes


def get_natural_sort_key(name: str) -> list[str | int]:
    """Return a sort key that compares digit runs numerically, so take2 precedes take10.

    Parameters
    ----------
    name : str

    Returns
    -------
    list of str or int
    """
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def _read_word_directory(directory: Path) -> tuple[list[Take], list[str]]:
    """Return the takes of one word's directory, and a note for each skipped entry."""
    if directory.name.startswith("_"):
        return [], [f"{directory}: skipped, as a name that starts with _ is not a word label"]
    if os.access(directory / MANIFEST_FILENAME, os.F_OK):
        return [], [f"{directory}: skipped, as it is a separate corpus with its own {MANIFEST_FILENAME}"]
    recordings, nested_directories, other_files = _list_directory(directory)
    word = _decode_word(directory)
    notes = [f"{path}: skipped, as it is not audio" for path in other_files]
    notes += [f"{path}: skipped, as it is nested in a word directory" for path in nested_directories]
    if not recordings:
        notes.append(f"{directory}: contains no recordings")
    return [Take(path, word) for path in _group_microphone_files(recordings, word)], notes


def _normalize_path(path: Path) -> Path:
    """Return an absolute path without ".." components; symbolic links are not resolved."""
    return Path(os.path.normpath(path.absolute()))


def _decode_word(directory: Path) -> str:
    """Return a directory's name as a label, with escapes for bytes that are not valid UTF-8."""
    return normalize_label(os.fsencode(directory.name).decode(errors="backslashreplace"))


def _list_directory(directory: Path) -> tuple[list[Path], list[Path], list[Path]]:
    """Return the recordings, subdirectories and other files, without hidden and system files."""
    recordings: list[Path] = []
    subdirectories: list[Path] = []
    other_files: list[Path] = []
    try:
        paths = sorted(directory.iterdir(), key=lambda path: (get_natural_sort_key(path.name), path.name))
    except OSError as error:
        raise InputError(f"{directory}: cannot be read ({error.strerror})") from error
    for path in paths:
        if not path.name.startswith(".") and path.name.lower() not in _SYSTEM_FILES:
            is_audio = path.suffix.lower() in AUDIO_SUFFIXES
            (subdirectories if path.is_dir() else recordings if is_audio else other_files).append(path)
    return recordings, subdirectories, other_files


def _group_microphone_files(paths: list[Path], word: str = "") -> list[Path]:
    """Replace per-microphone files, such as take1_ch1.wav and take1_ch2.wav, with one `{mic}` pattern."""
    groups = defaultdict(list)
    for path in paths:
        match = _MICROPHONE_NUMBER.fullmatch(path.name)
        # After the word itself, as in "next channel 2.wav", the number is a take number.
        if (
            match
            and word
            and f" {_normalize_separators(match[1])}".endswith(f" {_normalize_separators(word)}")
        ):
            match = None
        key = path.with_name(f"{match[1]}{MICROPHONE_PLACEHOLDER}{match[2]}") if match else path
        groups[key].append(path)
    return [pattern if len(members) > 1 else members[0] for pattern, members in groups.items()]


def _normalize_separators(text: str) -> str:
    """Return `text` case-folded, with single spaces in place of file name separators."""
    return normalize_label(re.sub(r"[-_.]", " ", text)).casefold()
