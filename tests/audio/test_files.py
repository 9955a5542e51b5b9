import shlex
import struct

import numpy as np
import pytest
import soundfile

from array_asr import ChoiceError, InputError, Recording, Take
from array_asr.audio.writer import write_audio

RATE = 16_000
NOISE = np.random.default_rng(0).uniform(-0.9, 0.9, (3, RATE)).astype(np.float32)


def write_test_audio(path, samples=NOISE, rate=RATE, **options):
    soundfile.write(path, samples.T, rate, **options)
    return path


def set_declared_length(path, length):
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"data") + 4, length)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("container", "subtype", "endian"),
    [
        *(("WAV", subtype, "FILE") for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "DOUBLE", "ULAW")),
        *(("WAV", subtype, "BIG") for subtype in ("PCM_16", "PCM_24", "FLOAT")),
        ("WAVEX", "PCM_24", "FILE"),
        ("WAVEX", "FLOAT", "FILE"),
        *((container, "PCM_16", "FILE") for container in ("RF64", "W64", "FLAC", "NIST", "AIFF")),
    ],
)
def test_load_matches_libsndfile(tmp_path, container, subtype, endian):
    path = write_test_audio(tmp_path / "take", format=container, subtype=subtype, endian=endian)
    expected = soundfile.read(path, dtype="float32")[0].T
    full, excerpt = Recording.load(path), Recording.load(path, start=0.25, end=0.5)
    np.testing.assert_array_equal(full.samples, expected)
    np.testing.assert_array_equal(excerpt.samples, expected[:, 4000:8000])
    assert (full.notes, excerpt.offset) == ((), 0.25)


@pytest.mark.parametrize(("width", "bit_depth"), [(4, 24), (3, 32)])
@pytest.mark.parametrize("expected", [[[0.5, -0.5]], [[0.5], [-0.5]]])
def test_load_decodes_alsa_s24_le(tmp_path, width, bit_depth, expected):
    block_align = width * len(expected)
    fields = (1, len(expected), RATE, block_align * RATE, block_align, bit_depth)
    header = struct.pack("<4sI4s4sIHHIIHH4sI", b"RIFF", 44, b"WAVE", b"fmt ", 16, *fields, b"data", 8)
    (tmp_path / "take.wav").write_bytes(header + struct.pack("<II", 0x400000, 0xC00000))
    assert Recording.load(tmp_path / "take.wav").samples.tolist() == expected


@pytest.mark.parametrize("length", [0, 600, 0x7FFFF000, 0x80000000, 0xFFFFFFFF])
def test_load_recovers_incorrect_declared_length(tmp_path, length):
    recording = Recording.load(set_declared_length(write_test_audio(tmp_path / "take.wav"), length))
    np.testing.assert_allclose(recording.samples, NOISE, atol=1e-4)
    assert "recovered 1.00 s" in recording.notes[0]


def test_load_ignores_trailing_metadata(tmp_path):
    path = write_test_audio(tmp_path / "take.wav")
    path.write_bytes(path.read_bytes() + b"LIST" + struct.pack("<I", 600) + bytes(600))
    assert (Recording.load(path).duration, Recording.load(path).notes) == (1.0, ())


@pytest.mark.parametrize("container", ["WAV", "RF64", "FLAC", "NIST", "AIFF"])
@pytest.mark.parametrize("byte_count", [0, 30, 44, 40_000])
def test_load_rejects_truncated_file(tmp_path, container, byte_count):
    path = write_test_audio(tmp_path / "take.wav", format=container, subtype="PCM_16")
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(InputError, match=r"take\.wav: is (damaged|empty)"):
        Recording.load(path)


def test_load_reads_interval_before_truncation(tmp_path):
    path = write_test_audio(tmp_path / "take.wav")
    path.write_bytes(path.read_bytes()[:48_044])
    recording = Recording.load(path, end=0.4)
    assert recording.duration == 0.4
    assert "cut short at 0.50 s of 1.00 s" in recording.notes[0]


@pytest.mark.parametrize("name", ["it's mine.m4a", "renamed.wav"])
def test_load_suggests_conversion_for_mpeg4(tmp_path, name):
    (tmp_path / name).write_bytes(b"\0\0\0\x20ftypM4A " + bytes(500))
    with pytest.raises(InputError, match="MPEG-4") as error_info:
        Recording.load(tmp_path / name)
    program, _, source, target = shlex.split(str(error_info.value).partition("convert it with: ")[2])
    assert (program, source) == ("ffmpeg", str(tmp_path / name))
    assert target.endswith(".wav") and target != source


def write_microphone_files(directory, truncation_seconds):
    for number, row in zip((2, 3, 10), np.tile(NOISE, 3), strict=True):
        write_test_audio(
            directory / f"a_M{number}.wav", row[: len(row) - round(truncation_seconds * RATE) * (number == 3)]
        )
    return directory / "a_M{mic}.wav"


def test_load_pads_short_microphone_file(tmp_path):
    recording = Recording.load(write_microphone_files(tmp_path, 0.085))
    assert (recording.microphones, recording.duration) == ((2, 3, 10), 3.0)
    np.testing.assert_allclose(recording.samples[:, :RATE], NOISE, atol=1e-4)
    assert "a_M3.wav: is 85 ms shorter" in recording.notes[0]


def test_load_rejects_microphone_duration_mismatch(tmp_path):
    with pytest.raises(InputError, match=r"a_M3\.wav: lasts 1\.00 s"):
        Recording.load(write_microphone_files(tmp_path, 2))


def test_load_rejects_equally_truncated_microphone_files(tmp_path):
    pattern = write_microphone_files(tmp_path, 0)
    for path in tmp_path.glob("*.wav"):
        path.write_bytes(path.read_bytes()[:48_044])
    with pytest.raises(InputError, match=r"cut short at 1\.50 s of 3\.00 s"):
        Recording.load(pattern)


def test_load_skips_empty_microphone_file(tmp_path):
    recording = Recording.load(write_microphone_files(tmp_path, 3))
    assert recording.microphones == (2, 10)
    assert "a_M3.wav: is empty" in recording.notes[0]


def test_take_duration_limit_applies_to_interval(tmp_path):
    path = write_test_audio(tmp_path / "session.wav", np.zeros(61 * 8000), 8000)
    assert Take(path, start=59, end=60).load().duration == 1
    with pytest.raises(InputError, match="array-asr split"):
        Take(path).load()
    with pytest.raises(InputError, match="no samples from 70 s"):
        Take(path, start=70).load()


def test_write_audio_round_trips_without_clipping_or_overwriting(tmp_path):
    for name, samples in ("16.wav", np.round(NOISE * 2**15) / 2**15), ("24.flac", NOISE / 1000):
        write_audio(tmp_path / name, Recording(samples, RATE))
        np.testing.assert_allclose(Recording.load(tmp_path / name).samples, samples, atol=2**-23)
    write_audio(tmp_path / "loud.wav", Recording(3 * NOISE, RATE))
    np.testing.assert_allclose(Recording.load(tmp_path / "loud.wav").samples, 1.1 * NOISE, atol=1e-3)
    with pytest.raises(InputError, match="will not be overwritten"):
        write_audio(tmp_path / "16.wav", Recording(NOISE, RATE))
    with pytest.raises(ChoiceError, match=r"\.wav"):
        write_audio(tmp_path / "take.m4a", Recording(NOISE, RATE))
