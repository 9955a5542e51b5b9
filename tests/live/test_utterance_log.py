"""The log of `listen --save`: its files, its size limit, and concurrent or interrupted writers."""

import csv
import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest

from array_asr import Corpus, InputError, Recording, Result
from array_asr.live import saved_directory
from array_asr.live.saved_directory import SavedDirectory
from array_asr.live.utterance_log import UtteranceLog

AUDIO = Recording(np.random.default_rng(0).uniform(-0.5, 0.5, (2, 1600)), 16_000)
TAKE_BYTES = 3 * AUDIO.samples.size + 44


@pytest.fixture(autouse=True)
def disable_settling_time(monkeypatch):
    monkeypatch.setattr(saved_directory, "_WRITE_SETTLING_TIME", 0)


def save_words(log, *words):
    return [log.save(Result("accepted", word, 0.9), AUDIO) for word in words]


def read_rows(directory):
    with (directory / "manifest.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_words(directory):
    return [row["word"] for row in read_rows(directory)]


def save_as_spreadsheet(directory, rows, *, in_place=True):
    path = directory / ("manifest.csv" if in_place else "spreadsheet.tmp")
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, list(rows[0])[::-1], delimiter=";")
        writer.writeheader()
        for row in rows:
            writer.writerow(row | {"recorded": "1/2/27 9:05", "reviewed": row["reviewed"] or "FALSE"})
    path.replace(directory / "manifest.csv")


def review_takes(directory, words):
    store = SavedDirectory(directory)
    with store.lock():
        store.synchronize_manifest({path.name: word for path, word in words.items()})


def test_each_result_has_a_row_and_an_audio_file(tmp_path):
    log = UtteranceLog(tmp_path / "saved", speaker="s1")
    save_words(log, '=on, "now"')
    log.save(Result("rejected", "off", 0.25), AUDIO)
    accepted, rejected = Corpus.load(tmp_path / "saved")
    assert ",".join(read_rows(tmp_path / "saved")[0]) == "path,word,speaker,best,confidence,recorded,reviewed"
    assert read_words(tmp_path / "saved") == ['\'=on, "now"', ""]
    assert (accepted.word, accepted.speaker) == ('=on, "now"', "s1")
    assert (rejected.extra["best"], rejected.extra["confidence"]) == ("off", "0.250")
    assert datetime.fromisoformat(rejected.extra["recorded"]) <= datetime.now(UTC)
    np.testing.assert_allclose(rejected.load().samples, AUDIO.samples, atol=1e-6)


@pytest.mark.skipif(os.name != "posix", reason="requires POSIX modes")
def test_only_the_owner_has_access(tmp_path):
    tmp_path.chmod(0o755)
    log = UtteranceLog(tmp_path)
    save_words(log, "a")
    save_as_spreadsheet(tmp_path, read_rows(tmp_path), in_place=False)
    save_words(log, "b")
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (tmp_path, *tmp_path.iterdir())} == {0}


@pytest.mark.parametrize("name", ["manifest.csv", "notes.txt"])
def test_directory_with_other_files_is_refused(tmp_path, name):
    (tmp_path / name).write_text("path,word\na.wav,a\n")
    with pytest.raises(InputError, match="did not write"):
        UtteranceLog(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_other_commands_of_a_run_are_cut_out(tmp_path):
    recording = Recording(np.repeat([0, 1, 2, 3, 0], 1600) / 8, 16_000, offset=5.0)
    results = [Result("accepted", "a", 1, 5 + index / 10, 5.1 + index / 10) for index in (1, 2, 3)]
    path = UtteranceLog(tmp_path).save(results[1], recording, results)
    np.testing.assert_array_equal(Recording.load(path).samples[0], np.repeat([0, 2, 0], 1600) / 8)


def test_saving_reads_neither_the_manifest_nor_the_directory(tmp_path, monkeypatch):
    logs = [UtteranceLog(tmp_path), UtteranceLog(tmp_path)]
    monkeypatch.delattr(saved_directory, "read_saved_table")
    monkeypatch.delattr(SavedDirectory, "list_audio_files")
    for log in logs * 2:
        save_words(log, "a")
    assert len(read_rows(tmp_path)) == 4


def test_concurrent_listeners_and_review_lose_nothing(tmp_path):
    def save_and_review(name):
        log = UtteranceLog(tmp_path)
        for index in range(6):
            (path,) = save_words(log, f"{name}{index}")
            if name == "c":
                review_takes(tmp_path, {path: f"reviewed{index}"})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(save_and_review, "abc"))
    expected = [f"{name}{index}" for name in ("a", "b", "reviewed") for index in range(6)]
    assert sorted(read_words(tmp_path)) == expected


@pytest.mark.parametrize("in_place", [True, False])
def test_stale_spreadsheet_copy_is_merged(tmp_path, in_place):
    log = UtteranceLog(tmp_path)
    paths = save_words(log, "a", "b", "deleted", "007")
    rows = [row | {"comment": "x"} for row in read_rows(tmp_path)]
    save_words(log, "later")
    review_takes(tmp_path, {paths[0]: "from review"})
    rows[1] |= dict.fromkeys(("word", "best"), "from spreadsheet")
    rows[3] |= {"word": "7", "best": "7"}
    del rows[2]
    for word in ("next", "last"):
        save_as_spreadsheet(tmp_path, rows, in_place=in_place)
        save_words(log, word)
    merged = read_rows(tmp_path)
    assert read_words(tmp_path) == ["from review", "from spreadsheet", "007", "later", "next", "last"]
    assert [row["reviewed"] for row in merged] == ["yes", "yes", "", "", "", ""]
    assert [(row["recorded"], row["comment"]) for row in merged[:3]] == [
        (row["recorded"], "x") for row in rows
    ]


def test_spreadsheet_save_during_a_merge_is_not_overwritten(tmp_path, monkeypatch):
    log = UtteranceLog(tmp_path)
    save_words(log, "a")
    rows = read_rows(tmp_path)
    save_as_spreadsheet(tmp_path, rows)
    with monkeypatch.context() as patch:
        edited = [rows[0] | {"word": "edited"}]
        patch.setattr(SavedDirectory, "_write_journal", lambda *_: save_as_spreadsheet(tmp_path, edited))
        save_words(log, "b")
    save_words(log, "c")
    assert read_words(tmp_path) == ["edited", "b", "c"]


def test_unparsable_manifest_is_unchanged_and_completed_after_repair(tmp_path):
    notes = []
    log = UtteranceLog(tmp_path, notify=notes.append)
    save_words(log, "a")
    manifest = tmp_path / "manifest.csv"
    content = manifest.read_bytes()
    manifest.write_bytes(content + b"\xff")
    assert all(save_words(log, "b", "c"))
    assert manifest.read_bytes() == content + b"\xff"
    assert len(notes) == 1 and "UTF-8" in notes[0]
    manifest.write_bytes(content)
    save_words(log, "d")
    assert read_words(tmp_path) == list("abcd")


@pytest.mark.parametrize("retained_byte_count", [0, 10, 35, 48, 70])
def test_interrupted_manifest_append_is_repaired(tmp_path, retained_byte_count):
    log = UtteranceLog(tmp_path)
    save_words(log, "first")
    size = (tmp_path / "manifest.csv").stat().st_size
    save_words(log, "second")
    expected = read_rows(tmp_path)
    os.truncate(tmp_path / "manifest.csv", size + retained_byte_count)
    (tmp_path / ".state").write_text("")
    UtteranceLog(tmp_path)
    assert read_rows(tmp_path) == expected


def test_full_disk_is_reported_once_and_saving_resumes(tmp_path, monkeypatch):
    def fail_write(*_):
        with (tmp_path / ".journal").open("a") as file:
            file.write('incomplete,"line')
        raise OSError(errno.ENOSPC, "No space left on device")

    notes = []
    log = UtteranceLog(tmp_path, notify=notes.append)
    save_words(log, "a")
    with monkeypatch.context() as patch:
        patch.setattr(saved_directory, "write_audio", fail_write)
        assert save_words(log, "b", "c") == [None, None]
    save_words(log, "d")
    assert len(notes) == 1 and "disk is full" in notes[0]
    assert read_words(tmp_path) == ["a", "d"]


def test_limit_deletes_discarded_then_oldest_unreviewed_takes(tmp_path):
    notes = []
    log = UtteranceLog(tmp_path, max_bytes=round(5.5 * TAKE_BYTES), notify=notes.append)
    paths = save_words(log, *"abcde")
    (tmp_path / "own.wav").write_bytes(b"RIFF")
    review_takes(tmp_path, {paths[4]: ""})
    rows = read_rows(tmp_path)
    rows[0]["reviewed"] = "TRUE"
    save_as_spreadsheet(tmp_path, rows)
    save_words(log, "f")
    assert read_words(tmp_path) == list("acdf")
    assert {path.name for path in tmp_path.glob("*.wav")} == {
        "own.wav",
        *(row["path"] for row in read_rows(tmp_path)),
    }
    assert len(notes) == 1 and "deleted 2" in notes[0]


def test_saving_stops_when_reviewed_takes_reach_the_limit(tmp_path):
    notes = []
    log = UtteranceLog(tmp_path, max_bytes=round(3.5 * TAKE_BYTES), notify=notes.append)
    paths = save_words(log, *"abc")
    review_takes(tmp_path, dict.fromkeys(paths, "x"))
    assert save_words(log, "d", "e") == [None, None]
    assert all(path.exists() for path in paths)
    assert len(notes) == 1 and "no takes are saved" in notes[0]


def test_corpus_includes_the_rows_that_a_stale_copy_lacks(tmp_path):
    log = UtteranceLog(tmp_path)
    assert not Corpus.load(tmp_path)
    save_words(log, "a")
    rows = read_rows(tmp_path)
    save_words(log, "b")
    save_as_spreadsheet(tmp_path, rows)
    assert [take.word for take in Corpus.load(tmp_path)] == ["a", "b"]
