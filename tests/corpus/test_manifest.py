import ntpath
import os
import sys

import pytest

from array_asr import Corpus, InputError
from array_asr.corpus.manifest import make_relative_path, read_manifest, write_manifest
from array_asr.corpus.take import Take


def test_relative_path_resolves_from_a_symlinked_directory(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "a/b")
    assert make_relative_path(tmp_path / "take.wav", tmp_path / "link") == "../../take.wav"


def test_manifest_on_another_drive_has_absolute_paths(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", lambda path, start: ntpath.relpath(f"D:{path}", f"C:{start}"))
        write_manifest(tmp_path / "manifest.csv", [Take(tmp_path / "take.wav", "up")])
    assert str(tmp_path) in (tmp_path / "manifest.csv").read_text()
    assert read_manifest(tmp_path / "manifest.csv")[0][0].path == tmp_path / "take.wav"


def read_manifest_text(directory, text):
    (directory / "all.csv").write_text(text)
    return read_manifest(directory / "all.csv")


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("start_time,end_time", "2,3.5"),
        ("StartTime,Stop", "2,3.5"),
        ("Begin Time (s),End Time (s)", "2,3.5"),
        ("start,duration", "2,1.5"),
        ("end,duration", "3.5,1.5"),
        ("start (ms),duration_ms", "2000,1500"),
        ("onset,offset", "2,3.5"),
        ("offset,duration", "2,1.5"),
        ("start,end,duration", "2,3.5,1.51"),
    ],
)
def test_time_columns_select_segment_and_are_not_extra(tmp_path, columns, cells):
    takes, notes = read_manifest_text(tmp_path, f"path,{columns}\na.wav,{cells}\n")
    assert (takes, notes) == ([Take(tmp_path / "a.wav", start=2, end=3.5)], [])


@pytest.mark.parametrize("text", ["start,end,duration\na,2,3,2", "start,start_time\na,2,3"])
def test_conflicting_time_columns_raise(tmp_path, text):
    with pytest.raises(InputError, match="row 2: the time columns conflict: start is 2"):
        read_manifest_text(tmp_path, f"path,{text}")


@pytest.mark.parametrize(("column", "cell"), [("duration", "2"), ("start_time", "9:30"), ("end_sample", "8")])
def test_uninterpretable_time_column_is_extra_with_note(tmp_path, column, cell):
    takes, [note] = read_manifest_text(tmp_path, f"path,{column}\na.wav,{cell}\n")
    assert takes == [Take(tmp_path / "a.wav", extra={column: cell})]
    assert f"{column} is ignored" in note


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems require Unicode names")
def test_manifest_of_non_utf8_paths_is_utf8_and_resolves(tmp_path):
    directory = tmp_path / os.fsdecode(b"caf\xe9")
    directory.mkdir()
    for name in (b"\xff.wav", b"a_ch1.wav", b"a_ch2.wav"):
        (directory / os.fsdecode(name)).touch()
    takes = list(Corpus.load(tmp_path))
    write_manifest(tmp_path / "all.csv", takes)
    assert "caf%E9/%FF.wav,caf\\xe9" in (tmp_path / "all.csv").read_text("utf-8")
    assert read_manifest(tmp_path / "all.csv")[0] == takes


def test_literal_percent_escape_in_file_name_resolves(tmp_path):
    (tmp_path / "%E9.wav").touch()
    assert read_manifest_text(tmp_path, "path\n%E9.wav")[0][0].path == tmp_path / "%E9.wav"


def test_labels_that_differ_only_in_case_have_notes(tmp_path):
    _, notes = read_manifest_text(tmp_path, "path,word,speaker\na.wav,up,ana\nb.wav,Up,Ana\n")
    assert [note.split()[-1] for note in notes] == ["words", "speakers"]
