import numpy as np
import pytest
import soundfile

from array_asr import InputError, Recording
from array_asr.audio import writer
from array_asr.audio.writer import open_audio_writer, write_audio

SAMPLES = np.random.default_rng(0).integers(-(2**14), 2**14, (2, 5000)) / 2**15


@pytest.mark.parametrize("final_gain", [1, 0.3, 40])
def test_blocks_give_same_file_as_whole_recording(tmp_path, monkeypatch, final_gain):
    monkeypatch.setattr(writer, "_FRAMES_PER_BLOCK", 700)
    samples = np.hstack([SAMPLES, final_gain * SAMPLES[:, :10]])
    write_audio(tmp_path / "whole.wav", Recording(samples, 8000))
    with open_audio_writer(tmp_path / "blocks.wav", 8000, 2) as append_block:
        for block in np.array_split(samples, 3, axis=1):
            append_block(block)
    assert (tmp_path / "blocks.wav").read_bytes() == (tmp_path / "whole.wav").read_bytes()
    expected = samples * min(1, 0.99 / np.abs(samples).max())
    np.testing.assert_allclose(Recording.load(tmp_path / "blocks.wav").samples, expected, atol=1e-6)


def test_interrupted_writer_leaves_no_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), open_audio_writer(tmp_path / "output.wav", 8000) as append_block:
        append_block(SAMPLES[:1])
        raise KeyboardInterrupt
    assert not any(tmp_path.iterdir())


def test_output_beyond_chunk_size_limit_is_rf64_or_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_MAX_CHUNK_BYTES", 1000)
    write_audio(tmp_path / "output.wav", Recording(SAMPLES, 8000))
    assert soundfile.info(tmp_path / "output.wav").format == "RF64"
    np.testing.assert_array_equal(Recording.load(tmp_path / "output.wav").samples, SAMPLES)
    with pytest.raises(InputError, match="at most 4 GB"):
        write_audio(tmp_path / "output.aiff", Recording(SAMPLES, 8000))
