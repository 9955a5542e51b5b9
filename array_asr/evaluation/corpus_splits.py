"""The split of a comparison's corpora, and the exclusion of test files that duplicate training files."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from array_asr.audio.files import MICROPHONE_PLACEHOLDER, find_microphone_files
from array_asr.core.errors import InputError
from array_asr.corpus.corpus import Corpus, Take
from array_asr.corpus.splits import Split, assign_utterance_ids, given, make_split
from array_asr.io.overwrite_protection import compute_checksum
from array_asr.io.relative_names import RelativeNames

_PREFIX_BYTE_COUNT = 65_536


def split_corpora(
    corpora: Sequence[Corpus], split_name: str | None, speakers: Sequence[str] | None, *, pooled: bool
) -> Split:
    """Select speakers, and split their takes.

    Parameters
    ----------
    corpora : sequence of Corpus
        One corpus to split, or a training and a test corpus.
    split_name : str or None
        The argument of `make_split` for one corpus.
    speakers : sequence of str or None
        Each must occur in at least one corpus. None selects all.
    pooled : bool
        Train one model on all speakers.

    Returns
    -------
    Split
    """
    selection = Corpus([take for corpus in corpora for take in corpus]).of_speakers(speakers)
    selected_takes = set(selection)
    takes, *test_sets = ([take for take in corpus if take in selected_takes] for corpus in corpora)
    split = (
        given(takes, *test_sets, pooled=pooled) if test_sets else make_split(takes, split_name, pooled=pooled)
    )
    return split.copy_with_notes(map(RelativeNames((), notes=selection.notes).strip_roots, selection.notes))


def exclude_duplicate_test_takes(split: Split) -> Split:
    """Remove each test take whose audio is in a byte-identical training file of its fold.

    Parameters
    ----------
    split : Split

    Returns
    -------
    Split
        With a note if a take was removed.
    """
    paths = {take: Path(take.base_directory, take.path) for take in list_split_takes(split)}
    if not (originals := _find_originals(dict.fromkeys(paths.values()))):
        return split
    aliases = {take: replace(take, path=originals.get(path, path)) for take, path in paths.items()}
    utterance_ids = assign_utterance_ids(list(aliases.values()), by_label=False)
    folds, excluded = [], list[Take]()
    for fold in split.folds:
        train_ids = {utterance_ids[aliases[take]] for take in fold.train}
        copies = dict.fromkeys(take for take in fold.test if utterance_ids[aliases[take]] in train_ids)
        excluded += copies
        if test := tuple(take for take in fold.test if take not in copies):
            folds.append(replace(fold, test=test))
    if not excluded:
        return split
    note = (
        f"{len(excluded)} test takes, such as {excluded[0].path.name}, are byte-identical copies of "
        "training audio, and are not tested."
    )
    return Split(split.description, tuple(folds), (note, *split.notes))


def list_split_takes(split: Split) -> list[Take]:
    """List the distinct takes of a split.

    Parameters
    ----------
    split : Split

    Returns
    -------
    list of Take
    """
    return list(dict.fromkeys(take for fold in split.folds for take in fold.train + fold.test))


def list_audio_files(path: Path) -> list[Path]:
    """List the files of a take.

    Parameters
    ----------
    path : Path
        A file, or a pattern with `{mic}`.

    Returns
    -------
    list of Path
    """
    is_pattern = MICROPHONE_PLACEHOLDER in str(path)
    return list(map(Path, find_microphone_files(str(path)).values())) if is_pattern else [path]


def _find_originals(paths: Iterable[Path]) -> dict[Path, Path]:
    """Map each path that has the content of an earlier one to the first such path."""
    groups = [list(paths)]
    # Recordings of a fixed duration have equal sizes, so the prefix avoids reading them completely.
    key_functions: list[Callable[[Path], Hashable]] = [_get_file_size, _hash_prefix, compute_checksum]
    for compute_key in key_functions:
        subgroups = defaultdict(list)
        for index, group in enumerate(groups):
            for path in group:
                with suppress(OSError, InputError):  # the trials report an unreadable file
                    if key := tuple(map(compute_key, list_audio_files(path))):
                        subgroups[index, key].append(path)
        groups = [group for group in subgroups.values() if len(group) > 1]
    return {path: original for original, *copies in groups for path in copies}


def _get_file_size(path: Path) -> int:
    """Return a file's size in bytes."""
    return path.stat().st_size


def _hash_prefix(path: Path) -> bytes:
    """Return the SHA-256 of a file's first `_PREFIX_BYTE_COUNT` bytes."""
    with path.open("rb") as file:
        return hashlib.sha256(file.read(_PREFIX_BYTE_COUNT)).digest()
