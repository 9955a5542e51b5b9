import io
import struct

import numpy as np
import pytest
import soundfile

from array_asr import ChoiceError, InputError
from array_asr.audio.pipes import RawFormat
from array_asr.audio.streams import AudioStream, WindowBuffer, open_stream

SAMPLES = np.random.default_rng(0).integers(-9000, 9000, (3, 5000)) / 2**15


class ShortReadPipe(io.BytesIO):
    """A pipe whose reads end in the middle of a frame."""

    max_read_size = 1001

    def read1(self, size):
        return self.read(min(size, self.max_read_size))


def encode_wav(declared_length=None, rate=16000):
    file = io.BytesIO()
    soundfile.write(file, SAMPLES.T, rate, "PCM_24", format="WAV")
    data = bytearray(file.getvalue())
    if declared_length is not None:
        struct.pack_into("<I", data, data.index(b"data") + 4, declared_length)
    return bytes(data)


@pytest.mark.parametrize(
    "data",
    [encode_wav(), encode_wav() + b"LIST\x04\0\0\0INFO", *map(encode_wav, (0, 900, 0x80000000, 0xFFFFFFFF))],
    ids=["true", "metadata", "zero", "stale", "arecord", "ffmpeg"],
)
def test_pipe_yields_all_samples_for_any_declared_length(data):
    with open_stream(ShortReadPipe(data)) as stream:
        np.testing.assert_array_equal(np.hstack(list(stream.blocks)), SAMPLES)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "empty"), (bytes(999), "not WAV"), (encode_wav() + encode_wav(rate=8000), "second WAV")],
    ids=range(3),
)
def test_pipe_rejects_invalid_wav_data(data, cause):
    with pytest.raises(InputError, match=cause), open_stream(ShortReadPipe(data)) as stream:
        list(stream.blocks)


def test_stream_zeroes_nan_and_warns_once():
    block, notes = np.array([[0.5, 0.5], [np.nan, 0.25]]), []
    blocks = list(AudioStream("live", 16000, (1, 2), [block, block]).replace_nonfinite_samples(notes.append))
    assert blocks[1].tolist() == [[0.5, 0.5], [0, 0.25]]
    assert len(notes) == 1 and "NaN or infinite samples in channel 2" in notes[0]


@pytest.mark.parametrize("max_read_size", [5, 1001, 1 << 18])
@pytest.mark.parametrize(
    "first_file",
    [
        encode_wav(),
        encode_wav() + b"LIST\x04\0\0\0INFO",
        encode_wav(900),
        encode_wav(0x80000000),
        encode_wav(0x80000000) + b"\1\2\3\4",
    ],
    ids=["true", "metadata", "stale", "arecord", "cut-frame"],
)
def test_pipe_continues_after_repeated_header(first_file, max_read_size):
    pipe = ShortReadPipe(2 * first_file + encode_wav(0x80000000))
    pipe.max_read_size = max_read_size
    with open_stream(pipe) as stream:
        np.testing.assert_array_equal(np.hstack(list(stream.blocks)), np.tile(SAMPLES, 3))


@pytest.mark.parametrize(
    ("encoding", "subtype"),
    [("s16le", "PCM_16"), ("s24le", "PCM_24"), ("s32le", "PCM_32"), ("f32le", "FLOAT")],
)
def test_raw_pcm_is_decoded_from_file_and_pipe(tmp_path, encoding, subtype):
    path = tmp_path / "audio.raw"
    soundfile.write(path, SAMPLES.T, 8000, subtype, "LITTLE")
    for source in (path, ShortReadPipe(path.read_bytes())):
        with open_stream(source, raw=RawFormat(encoding, 8000, 3)) as stream:
            assert (stream.rate, stream.microphones) == (8000, (1, 2, 3))
            np.testing.assert_array_equal(np.hstack(list(stream.blocks)), SAMPLES)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "no samples"), (encode_wav(), "not raw"), (b"dns." + bytes(99), "not raw")],
    ids=range(3),
)
def test_raw_pipe_rejects_header_or_no_data(data, cause):
    raw = RawFormat("s16le", 16000, 3)
    with pytest.raises(InputError, match=cause), open_stream(ShortReadPipe(data), raw=raw) as stream:
        list(stream.blocks)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(("u8", 16000, 1), "u8"), (("s16le", 16, 1), "16 Hz"), (("s16le", 16000, 0), "0 channels")],
)
def test_raw_format_is_validated(arguments, cause):
    with pytest.raises(ChoiceError, match=cause):
        RawFormat(*arguments)


@pytest.mark.parametrize("block_count", [1, 7, 600])
def test_windows_do_not_depend_on_block_size(block_count):
    buffer = WindowBuffer(300)
    blocks = np.array_split(SAMPLES, block_count, axis=1)
    windows = [window for block in blocks for window in buffer.append_block(block)]
    np.testing.assert_array_equal(windows, np.split(SAMPLES[:, :4800], 16, axis=1))
