"""Feature extractors, from (samples,) with full scale at 1 to (frames, dimensions)."""

from collections.abc import Callable
from functools import cache

import kaldi_native_fbank
import numpy as np
from scipy.ndimage import convolve1d

from peers import SAMPLE_RATE

Extractor = Callable[[np.ndarray], np.ndarray]

DELTA_KERNEL = (0.2, 0.1, 0, -0.1, -0.2)


def extract_mfcc(samples: np.ndarray) -> np.ndarray:
    """Return (frames, 39): Kaldi MFCC up to 4 kHz with half of their mean removed, and two delta orders."""
    options = kaldi_native_fbank.MfccOptions()
    options.mel_opts.high_freq = 4000
    options.frame_opts.dither = 1
    extractor = kaldi_native_fbank.OnlineMfcc(options)
    extractor.accept_waveform(SAMPLE_RATE, (2**15 * samples).tolist())
    extractor.input_finished()
    cepstra = np.stack([*map(extractor.get_frame, range(extractor.num_frames_ready))], dtype=float)
    orders = [cepstra - cepstra.mean(axis=0) / 2]
    for _ in range(2):
        orders.append(convolve1d(orders[-1], DELTA_KERNEL, axis=0, mode="nearest"))
    return np.concatenate(orders, axis=1)


@cache
def load_whisper_extractor(model_name: str) -> Extractor:
    """Load a Whisper encoder by Hugging Face name or directory. Its output has 50 frames per second."""
    import torch
    import transformers

    torch.set_num_threads(1)
    preprocessor = transformers.WhisperFeatureExtractor.from_pretrained(model_name)
    encoder = transformers.WhisperModel.from_pretrained(model_name).get_encoder().eval()

    @torch.inference_mode()
    def extract_states(samples: np.ndarray) -> np.ndarray:
        # The encoder's forward() accepts only 30 s of input, so its modules are applied to the word directly.
        normalized = samples / (10 * samples.std() + 1e-8)
        batch = preprocessor(normalized, sampling_rate=SAMPLE_RATE, padding="longest", return_tensors="pt")
        states = batch["input_features"]
        for convolution in (encoder.conv1, encoder.conv2):
            states = torch.nn.functional.gelu(convolution(states))
        states = states.transpose(1, 2) + encoder.embed_positions.weight[: states.shape[2]]
        for layer in encoder.layers:
            states = layer(states, attention_mask=None)
        return encoder.layer_norm(states).squeeze(0).numpy().astype(float)

    return extract_states
