"""Splitting a corpus into training and test sets, with all copies of an utterance in the same set."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import inf

from array_asr.core.errors import ChoiceError, InputError
from array_asr.corpus.take import Take

DEFAULT_FOLD_COUNT = 4
SPLIT_SYNTAX = "folds[:K], speakers[:K], groups:TRAIN:TEST or column"


@dataclass(frozen=True, eq=False)
class Fold:
    """The training and test takes of one model."""

    name: str
    """The same for all speaker-dependent models of one cross-validation round."""
    speaker: str
    """The speaker of a speaker-dependent model; empty if speakers are pooled."""
    train: tuple[Take, ...]
    test: tuple[Take, ...]


@dataclass(frozen=True)
class Split:
    """The folds of an experiment, with a description and notes for the report."""

    description: str
    folds: tuple[Fold, ...]
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.folds:
            cause = " ".join(self.notes[:1]) or "The training set or the test set is empty."
            raise InputError(f"Cannot split by {self.description}. {cause}")

    def copy_with_notes(self, notes: Iterable[str]) -> Split:
        """Return a copy with additional notes.

        Parameters
        ----------
        notes : iterable of str

        Returns
        -------
        Split
        """
        return Split(self.description, self.folds, (*self.notes, *notes))


def make_split(corpus: Iterable[Take], name: str | None = None, *, pooled: bool = False) -> Split:
    """Split a corpus as `--split` specifies.

    Parameters
    ----------
    corpus : iterable of Take
    name : str or None
        See `SPLIT_SYNTAX`. None selects a split from the corpus's labels.
    pooled : bool
        Train one model on all speakers, instead of one per speaker.

    Returns
    -------
    Split
    """
    takes = _list_labelled_takes(corpus)
    match (name or _select_default_split(takes, pooled)).split(":"):
        case ["column"]:
            return split_by_column(takes, pooled=pooled)
        case ["folds" | "takes"]:
            return split_by_take(takes, pooled=pooled)
        case ["folds" | "takes", count] | [count] if count.isdecimal():
            return split_by_take(takes, int(count), pooled=pooled)
        case ["speakers"]:
            return split_by_speaker(takes)
        case ["speakers", count] if count.isdecimal():
            return split_by_speaker(takes, int(count))
        case ["groups", train, test]:
            return split_by_group(takes, train, test, pooled=pooled)
    raise ChoiceError(f"split must be {SPLIT_SYNTAX}, got {name!r}")


def given(
    train: Iterable[Take],
    test: Iterable[Take],
    *,
    pooled: bool = False,
    description: str = "a given test set",
) -> Split:
    """Build a split from explicit training and test sets.

    A speaker without training takes is tested on a model of all other speakers.

    Parameters
    ----------
    train, test : iterable of Take
        Test takes that are copies of training takes are excluded.
    pooled : bool
        Train one model on all speakers.
    description : str
        Completes "split by ..." in reports.

    Returns
    -------
    Split
    """
    train, test = _list_labelled_takes(train), _list_labelled_takes(test)
    # Separate manifests often both number their takes from 1, so labels do not identify utterances.
    utterance_ids = assign_utterance_ids([*train, *test], by_label=False)
    train_ids = {utterance_ids[take] for take in train}
    held_out = [take for take in test if utterance_ids[take] not in train_ids]
    notes = []
    if leaked := [take for take in test if utterance_ids[take] in train_ids]:
        notes.append(
            f"{len(leaked)} test takes, such as {leaked[0].path.name}, are also training takes "
            "or renderings of them, and are not tested."
        )
    folds = tuple(_iter_folds("1", train, held_out, pooled))
    if {bool(fold.speaker) for fold in folds} == {True, False}:
        notes.append("Test speakers with no training takes are tested on one model of all the others.")
    return Split(_describe_split(description, folds), folds, tuple(notes))


def split_by_column(corpus: Iterable[Take], *, pooled: bool = False) -> Split:
    """Split by the manifest's `split` column, ignoring values other than "train" and "test".

    Parameters
    ----------
    corpus : iterable of Take
    pooled : bool
        Train one model on all speakers.

    Returns
    -------
    Split
    """
    subsets = group_takes(_list_labelled_takes(corpus), lambda take: take.split.lower())
    train, test = subsets.pop("train", []), subsets.pop("test", [])
    if not (train and test):
        raise InputError('The manifest needs a split column that contains both "train" and "test".')
    split = given(train, test, pooled=pooled, description="the corpus's own training and test sets")
    unused = [f'{len(takes)} takes with split "{subset}" are not used.' for subset, takes in subsets.items()]
    return split.copy_with_notes(unused)


def split_by_group(corpus: Iterable[Take], train: str, test: str, *, pooled: bool = False) -> Split:
    """Train on one speaker group and test on another.

    Parameters
    ----------
    corpus : iterable of Take
    train, test : str
        Values of `Take.group`.
    pooled : bool
        Train one model on all speakers.

    Returns
    -------
    Split
    """
    groups = group_takes(_list_labelled_takes(corpus), lambda take: take.group)
    for group in (train, test):
        if group not in groups:
            raise ChoiceError(f"{group}: no such group; the corpus has {', '.join(groups) or 'none'}")
    return given(groups[train], groups[test], pooled=pooled, description=f"group, from {train} to {test}")


def split_by_take(corpus: Iterable[Take], k: int | None = None, *, pooled: bool = False) -> Split:
    """Assign each speaker's repetitions of each word to folds, round-robin in take order.

    Parameters
    ----------
    corpus : iterable of Take
    k : int or None
        Fold count. None selects the largest repetition count, from 2 to `DEFAULT_FOLD_COUNT`.
    pooled : bool
        Train one model on all speakers.

    Returns
    -------
    Split
    """
    takes = _list_labelled_takes(corpus)
    repetitions = group_repetitions(takes)
    max_repetition_count = max(map(len, repetitions), default=0)
    if max_repetition_count < 2 and not pooled:
        raise InputError("No speaker has two takes of a word; use --test or --split speakers.")
    k = max(2, min(DEFAULT_FOLD_COUNT, max_repetition_count)) if k is None else k
    _check_fold_count(k, len(takes), "takes")
    utterances = (copies for word in repetitions for copies in word)
    fold_indices = {take: index % k for index, copies in enumerate(utterances) for take in copies}
    folds: tuple[Fold, ...] = ()
    for index in range(k):
        train = [take for take in takes if fold_indices[take] != index]
        test = [take for take in takes if fold_indices[take] == index]
        folds += tuple(_iter_folds(str(index + 1), train, test, pooled))
    return Split(_describe_split(f"take, in {k} folds", folds), folds)


def split_by_speaker(corpus: Iterable[Take], k: int | None = None) -> Split:
    """Build speaker-independent folds, stratified by group.

    Parameters
    ----------
    corpus : iterable of Take
    k : int or None
        Fold count. None leaves one speaker out per fold.

    Returns
    -------
    Split
    """
    takes = _list_labelled_takes(corpus)
    speakers = group_takes(takes, lambda take: take.speaker)
    if len(speakers) < 2 or "" in speakers:
        raise InputError("A split by speaker needs at least two speakers, and a speaker label on every take.")
    names = sorted(speakers, key=lambda name: (speakers[name][0].group, name))
    count = len(names) if k is None else k
    _check_fold_count(count, len(names), "speakers")
    utterance_ids, folds = assign_utterance_ids(takes), []
    for index in range(count):
        test = tuple(take for name in names[index::count] for take in speakers[name])
        test_ids = {utterance_ids[take] for take in test}
        train = tuple(take for take in takes if utterance_ids[take] not in test_ids)
        folds.append(Fold(names[index] if k is None else str(index + 1), "", train, test))
    return Split("speaker, leaving one out" if k is None else f"speaker, in {k} folds", tuple(folds))


def group_repetitions(takes: Sequence[Take]) -> list[list[list[Take]]]:
    """Group takes by speaker and word, then by utterance.

    Parameters
    ----------
    takes : sequence of Take

    Returns
    -------
    list of list of list of Take
        Indexed by (speaker, word) pair, utterance in take order, and copy.
    """
    ordered = sorted(takes, key=lambda take: (take.speaker, take.word, _get_take_sort_key(take.take)))
    utterances = group_takes(ordered, assign_utterance_ids(takes).__getitem__).values()
    words = defaultdict(list)
    for copies in utterances:
        words[copies[0].speaker, copies[0].word].append(copies)
    return list(words.values())


def assign_utterance_ids(takes: Sequence[Take], *, by_label: bool = True) -> dict[Take, int]:
    """Assign one identifier to all takes that are copies of the same utterance.

    Copies are overlapping segments of one file, and renderings of one source.

    Parameters
    ----------
    takes : sequence of Take
    by_label : bool
        Also merge takes with equal speaker, word and take labels, such as one row per microphone.

    Returns
    -------
    dict of Take to int
    """
    parents = list(range(len(takes)))

    def find_root(index: int) -> int:
        """Return the union-find representative of `index`."""
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    first_indices: dict[Hashable, int] = {}
    for index, take in enumerate(takes):
        source = take.extra.get("source") if "scene" in take.extra else None
        for kind, value in (("source", source), ("take", by_label and take.take)):
            if value:
                first_index = first_indices.setdefault((kind, take.speaker, take.word, value), index)
                parents[find_root(index)] = find_root(first_index)
    take_indices = {take: index for index, take in enumerate(takes)}
    for segments in group_takes(takes, lambda take: take.path.resolve()).values():
        max_end, max_end_index = -inf, 0
        for take in sorted(segments, key=lambda take: take.start or 0):
            start, end = take.start or 0, inf if take.end is None else take.end
            # Adjacent segments may overlap in their margins; copies overlap by more than half.
            if (start + end) / 2 <= max_end:
                parents[find_root(take_indices[take])] = find_root(max_end_index)
            if end > max_end:
                max_end, max_end_index = end, take_indices[take]
    return {take: find_root(index) for take, index in take_indices.items()}


def group_takes[Key: Hashable](takes: Iterable[Take], key: Callable[[Take], Key]) -> dict[Key, list[Take]]:
    """Group takes by a key, preserving their order.

    Parameters
    ----------
    takes : iterable of Take
    key : callable

    Returns
    -------
    dict of key to list of Take
    """
    groups = defaultdict(list)
    for take in takes:
        groups[key(take)].append(take)
    return dict(groups)


def _list_labelled_takes(corpus: Iterable[Take]) -> list[Take]:
    """Return the distinct takes; raise InputError if one has no word."""
    takes = list(dict.fromkeys(corpus))
    for take in takes:
        if not take.word:
            raise InputError(f"{take.path}: has no word; a comparison requires a word label on every take")
    return takes


def _select_default_split(takes: Sequence[Take], pooled: bool) -> str:
    """Return the name of the split that the labels of `takes` support."""
    if {"train", "test"} <= {take.split.lower() for take in takes}:
        return "column"
    speakers, counts = {take.speaker for take in takes}, list(map(len, group_repetitions(takes)))
    if pooled or len(speakers) < 2 or "" in speakers or 2 * counts.count(1) < sum(counts):
        return "folds"
    return f"speakers:{min(DEFAULT_FOLD_COUNT, len(speakers))}"


def _check_fold_count(k: int, item_count: int, unit: str) -> None:
    """Raise ChoiceError unless `k` is from 2 to `item_count`."""
    if not 2 <= k <= item_count:
        raise ChoiceError(f"the fold count must be from 2 to the number of {unit} ({item_count}), got {k}")


def _iter_folds(name: str, train: Sequence[Take], test: Sequence[Take], pooled: bool) -> Iterator[Fold]:
    """Yield one fold per test speaker with training takes, and a pooled fold for the other speakers."""
    train_groups = {} if pooled else group_takes(train, lambda take: take.speaker)
    test_groups = group_takes(test, lambda take: take.speaker if take.speaker in train_groups else "")
    for speaker, test_takes in test_groups.items():
        if train:
            yield Fold(name, speaker, tuple(train_groups[speaker] if speaker else train), tuple(test_takes))


def _describe_split(description: str, folds: Sequence[Fold]) -> str:
    """Append to `description` whether speakers are pooled, if there are several."""
    if len({take.speaker for fold in folds for take in fold.train}) < 2:
        return description
    pooling = "a model for each speaker" if any(fold.speaker for fold in folds) else "speakers pooled"
    return f"{description}, with {pooling}"


def _get_take_sort_key(text: str) -> list[str]:
    """Return a sort key with zero-padded parts, so take 2 precedes take 10."""
    return [part.zfill(12) for part in re.split(r"(\d+)", text)]
