import pytest

from array_asr.core.errors import InputError
from array_asr.evaluation.stream_scoring import (
    ReferenceCommand,
    StreamScore,
    read_reference_commands,
    score_stream,
)
from array_asr.pipeline.result import Result


def make_result(start, end, word, status="accepted"):
    return Result(status, word, 0.9, start, end)


def test_each_outcome_is_counted():
    commands = [ReferenceCommand(start, start + 1, "on") for start in (10, 8, 6, 4, 2, 0)]
    results = [
        make_result(0.1, 0.4, "on"),
        make_result(0.5, 0.9, "on"),  # a repetition
        make_result(2.0, 2.4, "on", "rejected"),
        make_result(2.5, 3.2, "off"),
        make_result(4.0, 5.0, "on", "rejected"),
        make_result(5.0, 6.0, "on"),  # adjacent to two commands, and overlaps neither
        make_result(8.0, 8.3, "off", "rejected"),
        make_result(8.4, 9.0, "on"),
        Result("no-speech"),
    ]
    score = score_stream(reversed(results), commands)
    assert score == StreamScore(commands=6, success=2, wrong_words=1, rejected=1, missed=2, false_accepts=3)
    assert "success 2 (33.3%)" in str(score)


def test_one_result_matches_one_command_of_a_sequence():
    commands = [ReferenceCommand(0, 1, "one"), ReferenceCommand(1.1, 2, "one"), ReferenceCommand(2, 3, "two")]
    assert score_stream([make_result(0, 3, "one")], commands) == StreamScore(3, 1, 0, 0, 2, 0)
    results = [make_result(0, 1.2, "one"), make_result(0.9, 2.1, "one"), make_result(1.9, 3, "two")]
    assert score_stream(results, commands) == StreamScore(3, 3, 0, 0, 0, 0)


def test_command_that_contains_another_is_matched():
    commands = [ReferenceCommand(0, 5, "long"), ReferenceCommand(1, 2, "short")]
    assert score_stream([make_result(3, 4, "long")], commands) == StreamScore(2, 1, 0, 0, 1, 0)
    assert score_stream([make_result(3, 4, "short")], commands) == StreamScore(2, 0, 1, 0, 1, 1)


def test_stream_without_commands_has_only_false_accepts():
    score = score_stream([make_result(0, 1, "on")], [])
    assert score == StreamScore(0, 0, 0, 0, 0, 1)
    assert "%" not in str(score)


def test_rows_are_selected_by_recording(tmp_path, monkeypatch):
    manifest = tmp_path / "manifest.csv"
    manifest.write_text("path,start,end,word\na.wav,0,1,on\nb.wav,2,3,off\n\nb.wav,4,5,\n./b.wav,6,7,on\n")
    monkeypatch.chdir(tmp_path)
    assert read_reference_commands(tmp_path, "b.wav") == [(2, 3, "off"), (6, 7, "on")]
    with pytest.raises(InputError, match=r"no row for other/b\.wav"):
        read_reference_commands(manifest, "other/b.wav")
    with pytest.raises(InputError, match="lists 2 recordings"):
        read_reference_commands(manifest, "-")


@pytest.mark.parametrize(
    ("text", "recording"),
    [("path,start,end,word\na.wav,1,1.5,on\n", None), ("onset_ms,duration_ms,word\n1000,500,on\n", "b.wav")],
)
def test_manifest_of_one_recording_needs_no_selection(tmp_path, text, recording):
    (manifest := tmp_path / "commands.csv").write_text(text)
    assert read_reference_commands(manifest, recording) == [(1, 1.5, "on")]


def test_manifest_without_times_is_refused(tmp_path):
    (manifest := tmp_path / "takes.csv").write_text("path,word\na.wav,on\n")
    with pytest.raises(InputError, match="needs start and end"):
        read_reference_commands(manifest)
