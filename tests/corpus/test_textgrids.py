import pytest
from praatio import textgrid

from array_asr import InputError
from array_asr.corpus.textgrids import (
    Interval,
    read_tiers,
    read_word_intervals,
    write_audacity_labels,
    write_textgrid,
)

WORDS = [Interval(0.5, 1.25, 'say "sí"'), Interval(2.0, 3.0, "zoom in")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_textgrid_round_trip_in_praat_encodings(tmp_path, encoding):
    path = tmp_path / "a.TextGrid"
    write_textgrid(path, {"words": WORDS, "tones": []}, 3.0)
    path.write_text(path.read_text("utf-8"), encoding)
    assert read_tiers(path) == {"words": WORDS, "tones": []}


def test_audacity_labels_accept_decimal_commas_and_frequency_lines(tmp_path):
    path = tmp_path / "labels.txt"
    write_audacity_labels(path, WORDS)
    path.write_text(path.read_text("utf-8").replace(".", ",") + "\\\t100\t4000\n", "utf-8")
    assert read_tiers(path) == {"labels": WORDS}


@pytest.mark.parametrize(("name", "cause"), [("a.TextGrid", "not a valid TextGrid"), ("a.txt", "line 1")])
def test_read_tiers_rejects_other_text(tmp_path, name, cause):
    (tmp_path / name).write_text("up\ndown\n")
    with pytest.raises(InputError, match=cause):
        read_tiers(tmp_path / name)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["silent", "sounding", "silent"], [Interval(1, 2, "")]),
        (["sil", "silent", "sp"], [Interval(1, 2, "silent")]),
    ],
)
def test_word_intervals_exclude_silence_labels(tmp_path, labels, expected):
    tier = [Interval(start, start + 1, text) for start, text in enumerate(labels)]
    write_textgrid(tmp_path / "a.TextGrid", {"speech": tier}, 3.0)
    assert read_word_intervals(tmp_path / "a.TextGrid") == expected


@pytest.mark.parametrize(
    ("text", "cause"), [("", "no labelled"), ("1 1 a", "point"), ("1 3 a\n2 4 b", "overlap")]
)
def test_word_intervals_reject_missing_point_and_overlapping_labels(tmp_path, text, cause):
    (tmp_path / "marks.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_word_intervals(tmp_path / "marks.txt")


@pytest.mark.parametrize("textgrid_format", ["long_textgrid", "short_textgrid"])
@pytest.mark.parametrize(("text", "start"), [("1e-05", 0.00001), ("2.5E-1", 0.25), ("-0.25", 0)])
def test_textgrid_times_may_have_exponent_or_sign(tmp_path, textgrid_format, text, start):
    path, grid = tmp_path / "a.TextGrid", textgrid.Textgrid()
    grid.addTier(textgrid.IntervalTier("words", [(0.5, 1, "1e-05"), (1, 2, "up")]))
    grid.save(str(path), textgrid_format, includeBlankSpaces=False)
    path.write_text(path.read_text().replace("0.5", text).rstrip())
    assert read_tiers(path) == {"words": [Interval(start, 1, "1e-05"), Interval(1, 2, "up")]}
