"""The papers' training and test splits. A split's notes list its deviations from the paper."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from array_asr.core.errors import ChoiceError, InputError
from array_asr.corpus.lexicon import Lexicon, normalize_word
from array_asr.corpus.splits import (
    DEFAULT_FOLD_COUNT,
    Split,
    given,
    group_repetitions,
    split_by_speaker,
    split_by_take,
)
from array_asr.corpus.take import Take
from array_asr.corpus.word_lists import read_word_list

GROUP_ROLE_LABELS = {"control": "Non-path.", "pathological": "Path."}
_CONTROL_NAMES = ("control", "controls", "typical", "healthy", "reference", "non-path.", "non-pathological")


def match_vocabulary(takes: Sequence[Take], vocabulary: str) -> tuple[set[str], int]:
    """Find the labels that belong to a shipped vocabulary, ignoring case, hyphens and spaces.

    Parameters
    ----------
    takes : sequence of Take
    vocabulary : str
        The name of a shipped word list. "digits" also matches numerals.

    Returns
    -------
    labels : set of str
    vocabulary_size : int
    """
    words = read_word_list(vocabulary)
    spellings = {*map(_normalize_spelling, words), *("0123456789" if vocabulary == "digits" else "")}
    return {take.word for take in takes if _normalize_spelling(take.word) in spellings}, len(words)


def split_by_repetition(takes: Sequence[Take], part: Mapping[str, Any], lexicon: Lexicon | None) -> Split:
    """Train on the first takes of each word and test on the others (Hasegawa-Johnson, section 3).

    Parameters
    ----------
    takes : sequence of Take
    part : mapping
        A part of a protocol file, with `name`, `train_takes` and `test_takes`.
    lexicon : Lexicon or None
        If given, the corpus's other words are added to the training set of the phone models.

    Returns
    -------
    Split
    """
    train_counts, test_counts, notes = _get_take_counts(takes, part)
    extra_words = {take.word for take in takes if lexicon} - train_counts.keys()
    if lexicon and (missing := {word for word in extra_words if word not in lexicon}):
        notes.append(f"{len(missing)} words with no pronunciation, such as {min(missing)!r}, are not used.")
        extra_words -= missing
    train = [take for take in takes if take.word in extra_words]
    speakers_with_extra_words = {take.speaker for take in train}
    test: list[Take] = []
    deviating_sizes = Counter[tuple[int, int]]()
    protocol_words = train_counts if lexicon else test_counts
    for repetitions in group_repetitions([take for take in takes if take.word in protocol_words]):
        word, speaker = repetitions[0][0].word, repetitions[0][0].speaker
        # Without extra words to train its phones on, a word needs at least one training take.
        train_count = max(train_counts[word], int(speaker not in speakers_with_extra_words))
        if word in test_counts:
            train_count = min(train_count, max(1, len(repetitions) - 1))
            test += chain(*repetitions[train_count:])
            if (sizes := (train_count, len(repetitions) - train_count)) != (
                train_counts[word],
                test_counts[word],
            ):
                deviating_sizes[sizes] += 1
        train += chain(*repetitions[:train_count])
    if lexicon and any(take.speaker not in speakers_with_extra_words for take in test):
        notes.append("Some speakers have no other words to train phones on; the paper has nearly 500 each.")
    notes += [
        f"In “{part['name']}”, a word has {train_size} training and {test_size} test takes; "
        f"the paper has {part['train_takes']['digits']} and {part['test_takes']['digits']} for a digit."
        for (train_size, test_size), _ in deviating_sizes.most_common(1)
    ]
    return given(train, test, description="the paper's training and test takes").copy_with_notes(notes)


def _get_take_counts(
    takes: Sequence[Take], part: Mapping[str, Any]
) -> tuple[dict[str, int], dict[str, int], list[str]]:
    """Return the paper's numbers of training and of test takes by label, and notes on missing words."""
    train_counts: dict[str, int] = {}
    test_counts: dict[str, int] = {}
    notes = []
    for vocabulary, count in part["train_takes"].items():
        labels, size = match_vocabulary(takes, vocabulary)
        train_counts |= dict.fromkeys(labels, count)
        if vocabulary in part["test_takes"]:
            test_counts |= dict.fromkeys(labels, part["test_takes"][vocabulary])
            if len(labels) < size:
                notes.append(f"The corpus has {len(labels)} of the {size} words of the list “{vocabulary}”.")
    if len(test_counts) < 2:
        train_counts = dict.fromkeys((take.word for take in takes), part["train_takes"]["digits"])
        test_counts = dict.fromkeys(train_counts, part["test_takes"]["digits"])
        notes = [f"The corpus lacks the paper's words, so its own {len(test_counts)} are used."]
    return train_counts, test_counts, notes


def split_across_groups(takes: Sequence[Take], part: Mapping[str, Any], control_group: str | None) -> Split:
    """Train on one group and test on the same or the other (Saz, section 5).

    The folds partition the whole corpus, so parts with the same test group have the same test takes.

    Parameters
    ----------
    takes : sequence of Take
    part : mapping
        A part of a protocol file. `train_group` and `test_group` are keys of `GROUP_ROLE_LABELS`.
    control_group : str or None
        The name of the non-pathological group. None infers it from the group names.

    Returns
    -------
    Split
    """
    roles, role_note = _assign_roles(takes, control_group)
    if missing_roles := {part["train_group"], part["test_group"]} - set(roles.values()):
        raise InputError(f"The corpus has no {missing_roles.pop()} group.")
    speaker_count = min(
        len({take.speaker for take in takes if roles[take.group] == role}) for role in roles.values()
    )
    if speaker_count < 2 or not all(take.speaker for take in takes):
        split = split_by_take(takes, DEFAULT_FOLD_COUNT, pooled=True)
        notes = ["There are too few named speakers for folds by speaker, so the folds are by take."]
    else:
        split = split_by_speaker(takes, min(DEFAULT_FOLD_COUNT, speaker_count))
        notes = ["The paper does not specify its folds; these are by speaker."]
        if speaker_count < DEFAULT_FOLD_COUNT:
            notes.append(f"A group has {speaker_count} speakers, so there are {speaker_count} folds, not 4.")
    folds = (
        replace(
            fold,
            train=tuple(take for take in fold.train if roles[take.group] == part["train_group"]),
            test=tuple(take for take in fold.test if roles[take.group] == part["test_group"]),
        )
        for fold in split.folds
    )
    return Split(split.description, tuple(f for f in folds if f.train and f.test), (role_note, *notes))


def _assign_roles(takes: Sequence[Take], control_group: str | None) -> tuple[dict[str, str], str]:
    """Return each group's role, "control" or "pathological", and a note that states the assignment."""
    groups = list(dict.fromkeys(take.group for take in takes))
    if control_group is not None and control_group not in groups:
        raise ChoiceError(
            f"--control must be a group of the corpus ({', '.join(groups) or 'none'}), got {control_group!r}"
        )
    named_controls = (
        [control_group] if control_group else [g for g in groups if normalize_word(g) in _CONTROL_NAMES]
    )
    if len(groups) == 1:
        role = "control" if named_controls or not groups[0] else "pathological"
        return {groups[0]: role}, f"All speakers are treated as one {role} group."
    controls = named_controls or groups[:1]
    control_names = ", ".join(controls) or "(no group)"
    other_names = ", ".join(group or "(no group)" for group in groups if group not in controls) or "empty"
    note = f"“Non-path.” is the group {control_names}, and “Path.” is {other_names}."
    roles = {group: "control" if group in controls else "pathological" for group in groups}
    return roles, note if named_controls else f"{note} This is assumed; --control names the control group."


def split_by_block(takes: Sequence[Take], part: Mapping[str, Any]) -> Split:
    """Split UA-Speech by recording block.

    Parameters
    ----------
    takes : sequence of Take
        With the manifest columns `block` and `code`.
    part : mapping
        A part of a protocol file, with `train_blocks`, `test_blocks`, `codes` and `uncommon_words`.
        The uncommon words, whose codes start with UW, differ between blocks.

    Returns
    -------
    Split
    """
    if not any({"block", "code"} <= take.extra.keys() for take in takes):
        raise InputError("This protocol needs a UA-Speech tree, or a manifest with block and code columns.")
    takes = [t for t in takes if part["uncommon_words"] or not t.extra.get("code", "").startswith("UW")]
    train, test = (
        [t for t in takes if t.extra.get("block") in part[key]] for key in ("train_blocks", "test_blocks")
    )
    notes, trained_speakers = [], {take.speaker for take in train}
    sizes = Counter((take.speaker, take.extra["block"]) for take in (*train, *test))
    blocks, expected_size = sorted(part["train_blocks"] + part["test_blocks"]), part["codes"]
    for speaker in sorted({take.speaker for take in takes}):
        if mismatches := [
            f"{sizes[speaker, b]} in {b}" for b in blocks if sizes[speaker, b] != expected_size
        ]:
            suffix = "" if speaker in trained_speakers else ", and is excluded"
            notes.append(f"Of {expected_size} words a block, {speaker} has {', '.join(mismatches)}{suffix}.")
    test = [take for take in test if take.speaker in trained_speakers]
    return given(train, test, description="block").copy_with_notes(notes)


def _normalize_spelling(word: str) -> str:
    """Return the normalized word without hyphens and spaces."""
    return normalize_word(word).replace("-", "").replace(" ", "")
