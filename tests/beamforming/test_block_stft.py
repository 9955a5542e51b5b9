import numpy as np
import pytest

from array_asr import Recording
from array_asr.audio.excerpts import MemoryExcerpt
from array_asr.beamforming import block_stft
from array_asr.beamforming.block_stft import BlockStft
from array_asr.frontend.spectra import compute_istft, compute_stft


@pytest.mark.parametrize("sample_count", [1, 40, 1024, 3001])
@pytest.mark.parametrize("hop_length", [16, 32])
@pytest.mark.parametrize("block_length", [1, 7, 1000])
def test_blocks_equal_whole_transform(sample_count, hop_length, block_length, monkeypatch):
    monkeypatch.setattr(block_stft, "_MAX_SAMPLES_PER_READ", 1)
    rng = np.random.default_rng(0)
    samples = rng.standard_normal((3, sample_count))
    stft = BlockStft(MemoryExcerpt(Recording(samples, 8000)), 64, hop_length)
    ranges = [slice(start, start + block_length) for start in range(0, stft.frame_count, block_length)]
    expected = compute_stft(samples[[2, 0]], 64, hop_length, 64)
    spectra = np.concatenate([stft.read_spectra(frames, [2, 0]) for frames in ranges], axis=1)
    np.testing.assert_allclose(spectra, expected, atol=1e-5)

    spectra *= rng.random(spectra.shape)  # a consistent STFT would hide a missing frame
    output = np.hstack(list(stft.synthesize_blocks(spectra[:, frames] for frames in ranges)))
    expected = [compute_istft(channel, 64, hop_length, sample_count) for channel in spectra]
    np.testing.assert_allclose(output, expected, atol=1e-5)
