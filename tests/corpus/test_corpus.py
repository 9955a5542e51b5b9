import unicodedata
from pathlib import Path

import numpy as np
import pytest
import soundfile

from array_asr import ChoiceError, Corpus, InputError, Recording, Take
from array_asr.corpus.manifest import write_manifest


def write_silence(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.zeros(4000), 16000)
    return path


def load_manifest_text(directory, text):
    (directory / "all.csv").write_bytes(text.encode())
    return Corpus.load(directory / "all.csv")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffDay 3;;;\r\n;;;\r\nPath;Word;Start;End\r\nw\\a.wav;zoom in;0,5;1,25\r\n;;;\r\nb.wav;sí\r\n",
        'sep=,\npath, "word", start (s), end\n"w/a.wav", "zoom\xa0in ", "0,5", 1.25\n\nb.wav,si\u0301',
        "word\tpath\tstart\tend\t\nzoom in\tw/a.wav\t0.5\t1.25\t\nword\tpath\tstart\tend\t\nsí\tb.wav\n",
    ],
)
def test_manifest_parses_spreadsheet_exports(tmp_path, text):
    expected = [Take(tmp_path / "w/a.wav", "zoom in", start=0.5, end=1.25), Take(tmp_path / "b.wav", "sí")]
    assert list(load_manifest_text(tmp_path, text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,word,start\na.wav,up,0,5\n", "row 2: has 4 cells"),
        ("path;word;start\n\na.wav;up;1.234,5\n", "row 3: start is '1.234,5'"),
        ("path,word,start,end\na.wav,up,2,1\n", "row 2: end"),
        ("path,word\n,up\n", "row 2: the path is empty"),
        ('path,word,note\na.wav,up,"oh\nb.wav,down,\n', "row 2: a quotation mark is unclosed"),
        ("path,word,Word\n", "two columns named word"),
        ("file,word\na.wav,up\n", "no header row with the column path"),
        ("path,word\n", "lists no recordings"),
    ],
)
def test_manifest_error_names_row_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_manifest_text(tmp_path, text)


def test_manifest_round_trip_escapes_formulas(tmp_path):
    takes = [
        Take(tmp_path / "out/-a.wav", "=1+1", "ana", start=0.5, end=1.0, extra={"room": 'a;"b",c'}),
        Take(tmp_path / "out/b_M{mic}.wav", "<b>", extra={"room": ""}, mic_files=(2, 4)),
    ]
    write_manifest(tmp_path / "out/manifest.csv", takes)
    assert list(Corpus.load(tmp_path / "out")) == takes
    assert ",=1" not in (tmp_path / "out/manifest.csv").read_text()


def test_word_directories_normalize_labels_and_skip_other_files(tmp_path):
    accented = unicodedata.normalize("NFD", "sí")
    for name in (f"{accented}/take10.wav", f"{accented}/take2.WAV", "no/a.flac", "_noise/a.wav"):
        write_silence(tmp_path / name)
    for name in (".DS_Store", "no/.DS_Store", "no/._a.flac", "no/notes.txt"):
        (tmp_path / name).write_text("not audio")
    corpus = Corpus.load(tmp_path)
    expected = [("no", "a"), ("sí", "take2"), ("sí", "take10")]
    assert [(take.word, take.path.stem) for take in corpus] == expected
    assert [Path(note.split(":")[0]).name for note in corpus.notes] == ["_noise", "notes.txt"]


def test_flat_directory_is_unlabelled_and_groups_microphone_files(tmp_path):
    for name in ("a_ch1.wav", "a_ch2.wav", "speech1.wav", "speech2.wav"):
        write_silence(tmp_path / name)
    corpus = Corpus.load(tmp_path)
    assert [take.load().microphones for take in corpus] == [(1, 2), (1,), (1,)]
    assert corpus.words == []


def test_missing_file_raises_only_on_take_load(tmp_path):
    missing, present = Corpus.load(tmp_path / "gone.wav", write_silence(tmp_path / "a.wav"))
    assert present.load().duration == 0.25
    with pytest.raises(InputError, match=r"gone\.wav: no such file"):
        missing.load()


@pytest.mark.parametrize("name", ["a.wav", "b_{mic}.wav", "missing.wav", "video.m4a"])
def test_take_load_is_independent_of_working_directory(tmp_path, monkeypatch, name):
    """After a change of directory, names, notes and errors equal those of reading the relative path."""

    def describe_outcome(load):
        try:
            recording = load()
        except InputError as error:
            return str(error)
        return recording.name, recording.notes, recording.samples.shape

    monkeypatch.chdir(tmp_path)
    for path in ("audio/a.wav", "audio/b_1.wav"):
        write_silence(Path(path))
    Path("audio/b_2.wav").touch()
    Path("audio/video.m4a").write_bytes(b"\0\0\0\x20ftypM4A ")
    take = Take(Path("audio", name))
    expected = describe_outcome(lambda: Recording.load(take.path))
    monkeypatch.chdir("audio")
    assert describe_outcome(take.load) == expected


def test_of_speakers_rejects_unknown_speaker(tmp_path):
    corpus = load_manifest_text(tmp_path, "path,speaker\na.wav,ana\nb.wav,ben\n")
    assert corpus.of_speakers(["ben"]).speakers == ["ben"]
    with pytest.raises(ChoiceError, match="no speaker anna; its speakers: ana, ben"):
        corpus.of_speakers(["anna"])
