import numpy as np
import pytest
import soundfile

from array_asr import Corpus, InputError, Take
from array_asr.corpus.textgrids import Interval, write_audacity_labels, write_textgrid
from array_asr.evaluation.endpoints import ReferenceMark, match_marks, summarise


@pytest.fixture
def directory(tmp_path):
    for name in ("a.wav", "b.wav", "yes/1.wav", "no/1.wav"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(tmp_path / name, np.zeros(10 * 8000), 8000)
    return tmp_path


def write_table(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def match_segments(takes, reference):
    return [(take.start, take.end, mark and mark.start) for take, mark in match_marks(takes, reference)]


def test_mark_errors_are_distances_from_endpoint_intervals():
    mark = ReferenceMark(0.4, 0.5, 1.0, 1.2)
    assert [mark.errors(span) for span in ((0.45, 1.1), (0.39, 1.35), (0.53, 0.95), None)] == [
        (0, 0), (-10, 150), (30, -50), None,
    ]  # fmt: skip


def test_summarise_counts_miss_outside_every_tolerance():
    assert summarise([(0, 0), (-10, 150), (30, -51), None]) == {
        "words": 4, "missed": 1, "start_10ms": 50, "start_30ms": 75, "end_10ms": 25, "end_usable": 50,
        "start_median_ms": 10, "end_median_ms": 51,
    }  # fmt: skip


@pytest.mark.parametrize(
    ("text", "mark"),
    [
        ("path,start,end\na.wav,1.5,2", (1.5, 1.5, 2, 2)),
        ("\ufeffMy marks\nEnd;Path;Start (s)\n\n2,0;a.wav;1,5\n", (1.5, 1.5, 2, 2)),
        ("path,start,end,speech_start,speech_end\na.wav,0,9,1.5,2", (1.5, 1.5, 2, 2)),
        ("path,soft_start,true_start,true_end,soft_end\na.wav,1,1.5,2,3", (1, 1.5, 2, 3)),
        ("path,start,end\nmoved/a.wav,1.5,2\nb.wav,,", (1.5, 1.5, 2, 2)),
    ],
)
def test_match_marks_reads_table_variants(directory, text, mark):
    takes = [Take(directory / "a.wav"), Take(directory / "b.wav")]
    assert match_marks(takes, write_table(directory / "marks.csv", text)) == [
        (takes[0], mark),
        (takes[1], None),
    ]


def test_match_marks_widens_segments_equal_to_marks(directory):
    manifest = write_table(directory / "marks.csv", "path,start,end\na.wav,2,3\na.wav,4,9.5\nb.wav,2,3")
    assert match_segments(Corpus.load(manifest).takes, manifest) == [
        (1, 3.5, 2),
        (3.5, 10, 4),
        (None, None, 2),
    ]


def test_match_marks_reads_session_labels_within_segment(directory):
    words = [Interval(2, 3, "yes"), Interval(4, 5, "no")]
    write_textgrid(directory / "a.TextGrid", {"phones": [Interval(2, 2.2, "y")], "words": words}, 10)
    write_audacity_labels(directory / "a.txt", words)
    for reference in (directory / "a.TextGrid", directory / "a.txt", directory):
        assert match_segments([Take(directory / "a.wav")], reference) == [(1, 3.5, 2), (3.5, 6, 4)]
        assert match_segments([Take(directory / "a.wav", start=3.2, end=7)], reference) == [(3.2, 7, 4)]


def test_match_marks_resolves_duplicate_names_by_directory(directory):
    write_audacity_labels(directory / "labels/no/1.txt", [Interval(2, 3)])
    takes = [Take(directory / "yes/1.wav"), Take(directory / "no/1.wav")]
    assert match_segments(takes, directory / "labels") == [(None, None, None), (None, None, 2)]
    assert (
        match_segments(takes, write_table(directory / "m.csv", "path,start,end\nno/1.wav,2,3"))[0][2] is None
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("path,word\na.wav,yes", "needs the columns"),
        ("path,start,end\nb.wav,1,2", "marks none"),
        ("path,start,end\na.wav,1500,2000", "in seconds"),
        ("path,speech_start,speech_end\na.wav,2,1", "row 2"),
        ("path,speech_start,speech_end\na.wav,2,", "row 2"),
    ],
)
def test_match_marks_reports_invalid_table(directory, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        match_marks([Take(directory / "a.wav")], write_table(directory / "marks.csv", text))


def test_match_marks_distinguishes_text_table_from_labels(directory):
    takes = [Take(directory / "a.wav")]
    assert match_segments(takes, write_table(directory / "m.txt", "path\tstart\tend\na.wav\t1\t2")) == [
        (None, None, 1)
    ]
    with pytest.raises(InputError, match="line 2"):
        match_marks(takes, write_table(directory / "m.txt", "1\t2\tyes\n3\tlater\tno"))
