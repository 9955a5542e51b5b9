import numpy as np
import pytest
import soundfile

from array_asr import Corpus, InputError
from array_asr.corpus.uaspeech import load_word_codes


def write_speaker(directory, microphones=range(1, 9), takes=("B1_D1", "B2_D1", "B1_UW1", "B2_UW1")):
    directory.mkdir(parents=True)
    for take in takes:
        for microphone in microphones:
            soundfile.write(directory / f"{directory.name}_{take}_M{microphone}.wav", np.zeros(9000), 16000)
    return directory


def test_word_codes_have_255_per_block_with_155_shared():
    codes = load_word_codes()
    assert len(codes) == 3 * 255
    assert sum(codes["B1", code] == word for (block, code), word in codes.items() if block == "B2") == 155
    assert [codes["B3", code] for code in ("D0", "LX", "C19", "CW100")] == ["zero", "x-ray", "right", "yes"]


def test_uaspeech_groups_microphones_and_reports_skipped_files(tmp_path):
    speaker_directory = write_speaker(tmp_path / "audio/F02")
    write_speaker(tmp_path / "audio/control/CM01", microphones=(2, 3, 4, 5, 6, 7))
    (speaker_directory / "F02_B1_D1_M3.wav").write_bytes(b"")
    for microphone in range(2, 9):
        soundfile.write(speaker_directory / f"F02_B1_UW1_M{microphone}.wav", np.zeros(1440), 16000)
    corpus = Corpus.load(tmp_path)
    takes = corpus.of_speakers(["F02"])
    assert [(take.word, take.take, take.group, take.load().microphones) for take in takes] == [
        ("one", "B1", "dysarthric", (2, 4, 5, 6, 7, 8)),
        ("one", "B2", "dysarthric", (2, 3, 4, 5, 6, 7, 8)),
        ("mouth", "B2", "dysarthric", (2, 3, 4, 5, 6, 7, 8)),
    ]
    assert (len(corpus), corpus[0].group, corpus[0].extra) == (7, "control", {"block": "B1", "code": "D1"})
    notes = "\n".join(corpus.notes)
    assert "F02_B1_D1_M3.wav: is empty" in notes
    assert notes.count("lasts only 90 ms") == 7
    assert "CM01: 4 of 4 takes lack microphone M8" in notes


def test_uaspeech_reads_one_audio_variant(tmp_path):
    for variant in ("noisereduce", "original"):
        write_speaker(tmp_path / "audio" / variant / "M05", microphones=(2,))
    corpus = Corpus.load(tmp_path)
    assert [take.path.parents[1].name for take in corpus] == ["original"] * 4
    assert "noisereduce" in corpus.notes[0]
    assert len(Corpus.load(tmp_path / "audio/noisereduce")) == 4
    assert len(Corpus.load(tmp_path / "audio/original/M05")) == 4
    (tmp_path / "audio/original").rename(tmp_path / "audio/a")
    (tmp_path / "audio/noisereduce").rename(tmp_path / "audio/b")
    with pytest.raises(InputError, match="several audio variants"):
        Corpus.load(tmp_path)


def test_label_files_override_word_codes(tmp_path):
    directory = tmp_path / "audio/original/M05"
    write_speaker(directory, microphones=(2,), takes=("B1_D1", "B1_D2", "B1_X9"))
    (tmp_path / "mlf/M05").mkdir(parents=True)
    (tmp_path / "mlf/M05/M05_word.mlf").write_bytes(b'#!MLF!#\r\n"*/M05_B1_D1_M2.lab"\r\nWON\r\n.\r\n')
    corpus = Corpus.load(directory)
    assert [take.word for take in corpus] == ["won", "two"]
    assert "no label file or known code" in corpus.notes[0]
