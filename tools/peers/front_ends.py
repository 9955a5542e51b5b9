"""Channel selection, endpoint detection and beamforming. Spectra are (bins, channels, frames)."""

import numpy as np
from nara_wpe.wpe import wpe_v8
from scipy import ndimage, signal

FRONT_ENDS = ("single", "vote", "delay-and-sum", "mvdr", "wpe-mvdr")
FRAME_LENGTH = 160
FFT_LENGTH = 512
HOP_LENGTH = 128
STFT_OPTIONS = {"nperseg": FFT_LENGTH, "noverlap": FFT_LENGTH - HOP_LENGTH}
EPSILON = 1e-20


def split_frames(audio: np.ndarray) -> np.ndarray:
    """Split (channels, samples) into (channels, frames, FRAME_LENGTH), without overlap."""
    return np.lib.stride_tricks.sliding_window_view(audio, FRAME_LENGTH, axis=1)[:, ::FRAME_LENGTH]


def drop_faulty_channels(audio: np.ndarray) -> np.ndarray:
    """Remove from (channels, samples) the silent channels and those that peak 8 dB above the quiet ones."""
    audio = audio[audio.std(axis=1) > 1e-6]
    level_db = 10 * np.log10(split_frames(np.diff(audio)).var(axis=-1) + 1e-14)
    peak_db = np.quantile(level_db - np.quantile(level_db, 0.2, axis=0), 0.97, axis=1)
    return audio[(peak_db <= 8) | (peak_db == peak_db.min())]


def detect_speech(audio: np.ndarray) -> slice:
    """Return the word's sample range in (channels, samples), from the SNR between 300 and 1,500 Hz."""
    spectra = np.fft.rfft(np.hanning(FRAME_LENGTH) * split_frames(audio))  # 100 Hz per bin
    level_db = 10 * np.log10(np.linalg.norm(spectra[..., 3:16], axis=-1) ** 2 + 1e-12)
    snr_db = level_db - np.quantile(level_db, 0.15, axis=1, keepdims=True)
    snr_db = ndimage.median_filter(np.median(snr_db, axis=0), size=7)
    (active,) = np.nonzero(snr_db >= 0.4 * snr_db.max())
    margin_frames = 6
    start, stop = max(active.min() - margin_frames, 0), active.max() + 1 + margin_frames
    return slice(FRAME_LENGTH * start, FRAME_LENGTH * stop)


def estimate_covariance(spectra: np.ndarray) -> np.ndarray:
    """Return the (bins, channels, channels) spatial covariance; zero if there are no frames."""
    return spectra @ spectra.mT.conj() / max(spectra.shape[-1], 1)


def compute_delay_weights(speech_covariance: np.ndarray, reference_index: int) -> np.ndarray:
    """Return (bins, channels) delay-and-sum weights, from GCC-PHAT delays at 1/8 sample resolution."""
    bin_count, channel_count, _ = speech_covariance.shape
    lag_count = 8 * FFT_LENGTH
    phase_transform = np.exp(1j * np.angle(speech_covariance[..., reference_index]))
    lag_indices = np.argmax(np.fft.irfft(phase_transform, lag_count, axis=0), axis=0)
    return np.exp(-2j * np.pi * np.arange(bin_count)[:, None] * lag_indices / lag_count) / channel_count


def compute_mvdr_weights(
    speech_covariance: np.ndarray, noise_covariance: np.ndarray, reference_index: int
) -> np.ndarray:
    """Return (bins, channels) MVDR weights (Souden, Benesty and Affes 2010), with diagonal loading."""
    loading = 1e-4 * np.linalg.trace(noise_covariance).real + EPSILON
    regularized = noise_covariance + np.multiply.outer(loading, np.eye(noise_covariance.shape[-1]))
    numerator = np.linalg.solve(regularized, speech_covariance)
    return numerator[..., reference_index] / (np.linalg.trace(numerator)[:, None] + EPSILON)


def apply_beamformer(audio: np.ndarray, front_end: str) -> np.ndarray:
    """Reduce (channels, samples) to (1, samples) by `delay-and-sum`, `mvdr` or `wpe-mvdr`."""
    *_, spectra = signal.stft(audio, **STFT_OPTIONS)
    spectra = spectra.swapaxes(0, 1)
    if front_end == "wpe-mvdr":
        # This variant, on contiguous input, is faster than the default wpe() and has the same output.
        spectra = wpe_v8(np.ascontiguousarray(spectra), taps=5, delay=3, iterations=2)
    speech_range = detect_speech(audio)
    speech_frames = slice(speech_range.start // HOP_LENGTH, speech_range.stop // HOP_LENGTH)
    speech = estimate_covariance(spectra[..., speech_frames])
    noise = estimate_covariance(np.delete(spectra, speech_frames, axis=-1))
    snr = speech.sum(axis=0).diagonal().real / (noise.sum(axis=0).diagonal().real + 1e-12)
    if front_end == "delay-and-sum":
        weights = compute_delay_weights(speech, snr.argmax())
    else:
        weights = compute_mvdr_weights(speech, noise, snr.argmax())
    _, output = signal.istft(np.vecmat(weights, spectra), **STFT_OPTIONS)  # vecmat conjugates the weights
    return output[np.newaxis]


def apply_front_end(audio: np.ndarray, front_end: str) -> np.ndarray:
    """Return the word in (channels, samples) as (streams, samples). Only `vote` gives several streams."""
    streams = drop_faulty_channels(audio)
    if front_end == "single":
        streams = streams[:1]
    elif front_end != "vote":
        streams = apply_beamformer(streams, front_end)
    return streams[:, detect_speech(streams)]
