from dataclasses import replace

import pytest

from array_asr import ArrayRecognizer, Corpus
from array_asr.core.errors import ChoiceError
from array_asr.corpus.splits import given, make_split
from array_asr.corpus.take import Take
from array_asr.evaluation.corpus_splits import exclude_duplicate_test_takes, split_corpora
from array_asr.evaluation.grid import make_grid
from array_asr.recognizers import RECOGNIZERS, hmmlearn_hmm


def write_takes(directory, **contents):
    for name, content in contents.items():
        (directory / name).write_bytes(bytes(100_000) + content)
    return [Take(directory / name, "up") for name in contents]


def test_speaker_selection_reports_unlabelled_takes_by_relative_name(tmp_path):
    takes = [
        Take(tmp_path / f"{index}.wav", "up", speaker) for index, speaker in enumerate(["ana", "ana", ""])
    ]
    split = split_corpora([Corpus(takes)], None, ["ana"], pooled=False)
    assert split.notes == ("skipped 1 take(s) with no speaker label, such as 2.wav",)


def test_only_byte_identical_test_files_are_excluded(tmp_path):
    train, copy, other = write_takes(tmp_path, train=b"a", copy=b"a", other=b"b")
    missing = Take(tmp_path / "missing", "up")
    split = exclude_duplicate_test_takes(given([train], [copy, other, missing]))
    assert split.folds[0].test == (other, missing)
    assert "1 test takes, such as copy" in split.notes[0]


def test_copies_are_excluded_across_folds(tmp_path):
    takes = write_takes(tmp_path, first=b"a", second=b"a", third=b"b", fourth=b"c")
    assert [fold.test for fold in exclude_duplicate_test_takes(make_split(takes)).folds] == [
        (takes[2],),
        (takes[3],),
    ]


def test_disjoint_segments_of_a_copy_are_tested(tmp_path):
    train, copy = write_takes(tmp_path, train=b"a", copy=b"a")
    test = [replace(copy, start=0, end=1), replace(copy, start=1, end=2)]
    split = exclude_duplicate_test_takes(given([replace(train, start=0, end=1)], test))
    assert split.folds[0].test == (test[1],)


def test_missing_hmmlearn_is_excluded_from_all_and_fails_before_preprocessing(
    monkeypatch, cached_default_encoder
):
    monkeypatch.setattr(hmmlearn_hmm, "find_spec", lambda name: None)
    grid = make_grid(recognizer=("all",))
    assert {system.params["recognizer"] for system in grid.systems} == RECOGNIZERS.keys() - {"hmmlearn"}
    assert "requires the hmmlearn package" in grid.notes[0]
    with pytest.raises(ChoiceError, match="hmmlearn package"):
        make_grid(recognizer=("word-hmm", "hmmlearn"))
    with pytest.raises(ChoiceError, match="hmmlearn package"):
        ArrayRecognizer("hmmlearn").fit([Take("missing.wav", "up")])
