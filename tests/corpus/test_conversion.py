import gzip
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

from array_asr import ChoiceError, Corpus, InputError, Take
from array_asr.cli.convert import convert_data
from array_asr.corpus.conversion import convert_corpus
from array_asr.corpus.textgrids import read_tiers

RATE = 8000
SAMPLES = np.random.default_rng(0).integers(-9000, 9000, (3, 2 * RATE)) / 2**15
RESULT_HEADER = "path,status,word,best,confidence,start,end,reason\n"


@pytest.fixture(autouse=True)
def write_audio(tmp_path, monkeypatch):
    """Write audio/array.wav with 3 channels, and the same channels as audio/take_M2.wav to take_M4.wav."""
    monkeypatch.chdir(tmp_path)
    Path("audio").mkdir()
    soundfile.write("audio/array.wav", SAMPLES.T, RATE, "FLOAT")
    for number, channel in enumerate(SAMPLES, 2):
        soundfile.write(f"audio/take_M{number}.wav", channel, RATE, "FLOAT")


def write_files(files, directory="data"):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        if not isinstance(content, str):
            content = "\n".join(map(json.dumps, content)) if ".jsonl" in name else json.dumps(content)
        data = content.encode()
        Path(directory, name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return directory


def make_recording(*sources, source_type="file", **fields):
    items = [
        {"type": source_type, "channels": channels, "source": path}
        for path, channels in sources or [("audio/array.wav", [0, 1, 2])]
    ]
    return {
        "id": "r",
        "sources": items,
        "sampling_rate": RATE,
        "num_samples": 2 * RATE,
        "duration": 2,
    } | fields


def make_supervision(**fields):
    return {"id": "s", "recording_id": "r", "start": 0.5, "duration": 1, "text": "yes"} | fields


def make_takes():
    array, pattern = Path("audio/array.wav"), Path("audio/take_M{mic}.wav")
    extra = {"note": 'a, "b"', "../dur.x": "1", "spk": "2", "gender": "f"}
    return [
        Take(array, "zoom in", "a", "control", "1", "train", 0.25, 0.75, extra),
        Take(array, "sí", "a b", start=1.0, end=1.5, mic_files=(1, 3)),
        Take(pattern, "no", "a_b", start=0.5, end=1.0, mic_files=(2, 4)),
        Take(pattern, "up", "a-1"),
        Take(array, "down", "Zoë", start=1.5),
        Take(pattern, "", ""),
    ]


@pytest.mark.parametrize("has_segments", [False, True])
@pytest.mark.parametrize("to", ["manifest", "kaldi", "lhotse"])
def test_round_trip_preserves_labels_and_samples(to, has_segments, monkeypatch):
    takes = [take if has_segments else replace(take, start=None, end=None) for take in make_takes()]
    monkeypatch.chdir("audio")
    convert_corpus(Corpus(takes), "out", to=to)
    converted = {take.word: take for take in Corpus.load("out")}
    assert len(converted) == len(Corpus.load("out")) == len(takes)
    for expected in takes:
        actual = converted[expected.word]
        for name in ("speaker", "group", "take", "split"):
            assert getattr(actual, name) == getattr(expected, name)
        assert {name: value for name, value in actual.extra.items() if value} == expected.extra
        assert actual.load().microphones == expected.load().microphones
        np.testing.assert_array_equal(actual.load().samples, expected.load().samples)


def test_kaldi_output_satisfies_the_data_directory_rules():
    convert_corpus(Corpus(make_takes() * 2), "out", to="kaldi")
    tables = {
        path.name: list(map(bytes.split, path.read_bytes().splitlines())) for path in Path("out").iterdir()
    }
    keys = {name: [row[0] for row in rows] for name, rows in tables.items()}
    assert all(ids == sorted(set(ids)) for ids in keys.values())
    assert keys["text"] == keys["utt2spk"] == keys["segments"]
    assert all(utterance.startswith(speaker) for utterance, speaker in tables["utt2spk"])
    assert [[key, row[0]] for row in tables["spk2utt"] for key in row[1:]] == tables["utt2spk"]
    assert sorted({row[1] for row in tables["segments"]}) == keys["wav.scp"]
    assert all(float(start) < float(end) for _, _, start, end in tables["segments"])
    assert all(Path(os.fsdecode(path)).is_file() for _, path in tables["wav.scp"])


@pytest.mark.skipif(os.name == "nt", reason="Windows forbids these file names")
@pytest.mark.parametrize("name", ["a.wav |", "a\nb.wav", "a.wav:12", "a.wav "])
def test_kaldi_output_refuses_extended_filenames(name):
    Path("audio/array.wav").rename(name)
    with pytest.raises(InputError, match="rename the file"):
        convert_corpus(Corpus([Take(Path(name), "yes")]), "out", to="kaldi")
    assert not Path("out").exists()


def test_kaldi_segments_channels_and_maps(monkeypatch):
    files = {
        "wav.scp": "r audio/array.wav\n",
        "segments": "u1 r 0.5 -1\nu2\tr 0 1 1\r\n",
        "text": "u1 zoom  in\nu3 no\n",
        "utt2spk": "u1 ana\nu2 u2\n",
        "spk2gender": "ana f\nu2 m\n",
        "utt2dur": "u1 1.5\nu2 1\n",
        "reco2file_and_channel": "r array B\n",
    }
    directory = Path(write_files(files, "data/train")).absolute()
    monkeypatch.chdir("audio")
    first, second = corpus = Corpus.load(directory)
    assert (first.word, first.speaker, second.word, second.speaker) == ("zoom in", "ana", "", "")
    assert first.extra == {"gender": "f", "file_and_channel": "array B"}
    np.testing.assert_array_equal(first.load().samples, SAMPLES[:, RATE // 2 :])
    np.testing.assert_array_equal(second.load().samples, SAMPLES[1:2, :RATE])
    assert [note[-2:] for note in corpus.notes] == ["u2", "u3"]
    convert_corpus(corpus, "out", to="kaldi")
    assert Path("out/spk2gender").read_text().startswith("ana f\n")
    assert Path("out/reco2file_and_channel").read_text() == "array-1 array B\n"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"wav.scp": "r touch executed |"}, "shell pipeline"),
        ({"wav.scp": "r audio.ark:17"}, "audio file's path"),
        ({"wav.scp": "r a.wav\nr b.wav"}, "line 2.*duplicate"),
        ({"wav.scp": ""}, "no utterances"),
        ({"wav.scp": "r a.wav", "segments": "u q 0 1"}, "'q' is not in wav.scp"),
        ({"wav.scp": "r a.wav", "segments": "u r 2 1"}, "start < end"),
        ({"wav.scp": "r a.wav", "segments": "u r 2"}, "expected a recording id"),
        ({"recordings.jsonl": [make_recording(("touch executed", [0]), source_type="command")]}, "never run"),
        ({"recordings.jsonl": [make_recording(("unused", [0]), source_type="url")]}, "type 'url'"),
        ({"recordings.jsonl": [make_recording(transforms=[{"name": "Speed"}])]}, "transform Speed"),
        ({"recordings.jsonl": [make_recording(("left.wav", [0]), ("right.wav", [1]))]}, "cannot combine"),
        ({"recordings.jsonl": [{"id": "r"}]}, "entry 1.*'sources' is missing"),
        ({"recordings.jsonl": "\n{"}, "line 2"),
        ({"supervisions.json": [make_supervision()]}, "no recordings manifest"),
        (
            {"recordings.json": [make_recording()], "supervisions.json": [make_supervision(channel=3)]},
            "channel",
        ),
        ({"recordings.json": [make_recording()], "supervisions.json": [make_supervision(duration=0)]}, "> 0"),
        ({"cuts.json": [{"type": "MixedCut"}]}, "MixedCut has no audio file"),
    ],
)
def test_invalid_data_is_refused(files, message):
    with pytest.raises(InputError, match=message):
        Corpus.load(write_files(files))
    assert not Path("executed").exists()


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".json.gz", ".jsonl.gz"])
def test_lhotse_supervisions_select_sources(suffix):
    recording = make_recording(*((f"audio/take_M{index + 2}.wav", [index]) for index in range(3)))
    supervisions = [make_supervision(channel=[0, 2], custom={"offset": 3, "array": {}}), make_supervision()]
    write_files({f"x_recordings_test{suffix}": [recording], f"x_supervisions_test{suffix}": supervisions})
    first, second = Corpus.load("data")
    assert (first.word, first.split, first.extra) == ("yes", "test", {"original_offset": "3"})
    np.testing.assert_array_equal(first.load().samples, SAMPLES[::2, 4000:12000])
    np.testing.assert_array_equal(second.load().samples, SAMPLES[:1, 4000:12000])
    assert Corpus.load(f"data/x_supervisions_test{suffix}").takes == [first, second]


def test_lhotse_cuts_have_relative_times_and_share_supervisions():
    cut = {"type": "MultiCut", "duration": 0.75, "channel": [1, 2], "recording": make_recording()}
    cuts = [
        cut | {"start": start, "supervisions": [make_supervision(start=0.5 - start, channel=[0, 1, 2])]}
        for start in (0.25, 1)
    ]
    (take,) = corpus = Corpus.load(write_files({"cuts.jsonl.gz": [*cuts, cut | {"start": 0}]}))
    np.testing.assert_array_equal(take.load().samples, SAMPLES[1:, 4000:12000])
    assert "skipped 1 cut" in corpus.notes[0]


def test_unrelated_recordings_json_is_not_lhotse():
    write_files({"recordings.json": "{}"}, "audio")
    assert len(Corpus.load("audio")) == 4


def test_results_convert_to_textgrids():
    rows = (
        "audio/array.wav,accepted,sí,sí,0.9,0.1,0.6,\n"
        "audio/array.wav,accepted,no,no,0.8,0.5,0.9,\n"
        "audio/array.wav,rejected,,up,0.2,1.5,2.001,low-confidence\n"
        "audio/take_M{mic}.wav,no-speech,,,,,,\n"
        "missing.wav,error,,,,,,\n"
    )
    write_files({"results.csv": RESULT_HEADER + rows})
    result = CliRunner().invoke(convert_data, ["data/results.csv", "-o", "audio", "--to", "textgrid"])
    assert "skipped 1 row" in result.stderr
    assert list(map(read_tiers, result.stdout.splitlines())) == [
        {
            "words": [(0.1, 0.6, "sí")],
            "confidence": [(0.1, 0.6, "0.9"), (1.5, 2, "0.2")],
            "words 2": [(0.5, 0.9, "no")],
            "confidence 2": [(0.5, 0.9, "0.8")],
            "rejected": [(1.5, 2, "up? (low-confidence)")],
        },
        {"words": []},
    ]
    convert_corpus("data/results.csv", "data/manifest.csv", to="manifest")
    assert [take.load().offset for take in Corpus.load("data")] == [0.1, 0.5, 1.5, 0]


def test_result_paths_fall_back_to_the_table_directory():
    write_files({"results.csv": RESULT_HEADER + "array.wav,accepted,no,no,1,0,1,\n"}, "audio")
    assert convert_corpus("audio/results.csv", "a.TextGrid", to="textgrid").paths == [Path("a.TextGrid")]


def test_results_of_standard_input_are_refused():
    write_files({"results.csv": RESULT_HEADER + "'-,accepted,no,no,1,0,1,\n"})
    with pytest.raises(InputError, match="live stream"):
        convert_corpus("data/results.csv", "out", to="textgrid")


def test_textgrid_outputs_must_be_distinct():
    with pytest.raises(ChoiceError, match="2 recordings"):
        convert_corpus(Corpus(make_takes()), "a.TextGrid", to="textgrid")
    soundfile.write("audio/array.flac", SAMPLES.T, RATE)
    with pytest.raises(InputError, match="would both be written"):
        convert_corpus("audio", "out", to="textgrid")


@pytest.mark.parametrize("to", ["manifest", "kaldi", "lhotse", "textgrid"])
def test_existing_output_is_not_overwritten(to):
    *paths, last_path = convert_corpus(Corpus(make_takes()), "out", to=to).paths
    for path in paths:
        path.unlink()
    last_path.write_text("edited")
    with pytest.raises(InputError, match="will not be overwritten"):
        convert_corpus(Corpus(make_takes()), "out", to=to)
    assert [path.read_text() for path in Path("out").iterdir()] == ["edited"]
