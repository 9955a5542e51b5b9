from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from array_asr import ChoiceError, InputError, Take
from array_asr.corpus.splits import given, make_split, split_by_speaker, split_by_take


def make_takes(speakers=("ana", "ben"), take_count=4, copy_count=1):
    return [
        Take(Path(f"{speaker}_{word}_{take}_{copy}.wav"), word, speaker, speaker[0], str(take))
        for speaker in speakers
        for word in ("up", "down", "left")
        for take in range(1, take_count + 1)
        for copy in range(copy_count)
    ]


def get_utterance_keys(takes):
    return {(take.speaker, take.word, take.take) for take in takes}


@pytest.mark.parametrize("name", [None, "3", "folds:2", "folds:5", "speakers", "speakers:2"])
@pytest.mark.parametrize("pooled", [False, True])
def test_split_tests_each_take_once_without_leaking_copies(name, pooled):
    takes = make_takes(("ana", "ben", "cai"), copy_count=3)
    folds = make_split(takes, name, pooled=pooled).folds
    assert Counter(take for fold in folds for take in fold.test) == Counter(takes)
    assert not any(get_utterance_keys(fold.train) & get_utterance_keys(fold.test) for fold in folds)


def test_split_by_take_follows_take_numbers_per_speaker():
    folds = split_by_take(make_takes(take_count=12)[::-1], 12).folds
    assert len(folds) == 24
    for fold in folds:
        assert {take.take for take in fold.test} == {fold.name}
        assert {take.speaker for take in fold.train + fold.test} == {fold.speaker}


def test_split_by_take_groups_renderings_by_source():
    takes = [
        replace(take, take="", extra={"scene": "desk", "source": take.take})
        for take in make_takes(copy_count=2)
    ]
    for fold in split_by_take(takes).folds:
        train_sources = {take.extra["source"] for take in fold.train}
        assert train_sources.isdisjoint(take.extra["source"] for take in fold.test)


def test_given_excludes_copies_of_training_takes():
    session = Take(Path("session.wav"), "up", start=1.0, end=2.0)
    overlapping = replace(session, path=Path("elsewhere/../session.wav"), start=1.1, end=2.1)
    adjacent = replace(session, start=1.9, end=3.0)
    split = given([session], [overlapping, adjacent])
    assert split.folds[0].test == (adjacent,)
    assert "1 test takes" in split.notes[0]
    with pytest.raises(InputError, match="also training takes"):
        given(make_takes(), make_takes())


def test_given_allows_equal_take_labels_in_different_files():
    test = [replace(take, path=Path("later") / take.path) for take in make_takes()]
    assert sum(len(fold.test) for fold in given(make_takes(), test).folds) == len(test)


def test_split_by_group_separates_groups():
    (fold,) = make_split(make_takes(("ana", "abe", "ben")), "groups:a:b").folds
    assert {take.speaker for take in fold.train} == {"ana", "abe"}
    assert {take.speaker for take in fold.test} == {"ben"}


def test_split_by_speaker_stratifies_by_group():
    for fold in split_by_speaker(make_takes(("a1", "b1", "a2", "b2", "a3", "b3")), 3).folds:
        assert {take.group for take in fold.test} == {"a", "b"}
        assert not {take.speaker for take in fold.train} & {take.speaker for take in fold.test}


def test_default_split_depends_on_labels():
    marked = [replace(take, split={"1": "Test", "2": "dev"}.get(take.take, "train")) for take in make_takes()]
    split = make_split(marked)
    assert {take.take for fold in split.folds for take in fold.test} == {"1"}
    assert '"dev"' in split.notes[0]
    assert "take, in 2 folds" in make_split(make_takes(take_count=2)).description
    assert "speaker, in 2 folds" in make_split(make_takes(take_count=1)).description


@pytest.mark.parametrize("name", ["loo", "folds:1", "folds:x", "speakers:9", "groups:a:z", "groups:a"])
def test_make_split_rejects_invalid_name(name):
    with pytest.raises(ChoiceError):
        make_split(make_takes(), name)


@pytest.mark.parametrize("name", [None, "speakers", "column"])
def test_make_split_error_names_missing_labels(name):
    with pytest.raises(InputError, match=r"two takes|two speakers|split column"):
        make_split(make_takes(("ana",), take_count=1), name)
