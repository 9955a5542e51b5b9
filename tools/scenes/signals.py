"""Signal operations shared by the scenes. Audio is (samples,) or (channels, samples), at SAMPLE_RATE."""

from functools import cache
from pathlib import Path

import numpy as np
import soundfile

from array_asr.simulation.room import ImpulseResponse, read_impulse_response

SAMPLE_RATE = 16_000
FRAME_LENGTH = 160
FADE_LENGTH = 48
DIRECT_PATH_INDEX = 32


def read_audio(path: Path) -> np.ndarray:
    """Return (samples,) for a mono file and (channels, samples) for any other."""
    samples, sample_rate = soundfile.read(path)
    if sample_rate != SAMPLE_RATE:
        raise ValueError(f"{path}: sample rate must be {SAMPLE_RATE} Hz, got {sample_rate}")
    return samples.T


read_cached_audio = cache(read_audio)


@cache
def read_response(data_directory: Path, position: str) -> ImpulseResponse:
    """Return the measured room impulse response of a source position."""
    return read_impulse_response(data_directory / "rooms" / f"{position}.wav")


@cache
def crop_response(
    response: ImpulseResponse, taps: slice = slice(None), channels: slice = slice(None)
) -> ImpulseResponse:
    """Return part of a response. The result is cached, because it stores its spectra."""
    return ImpulseResponse(response.taps[channels, taps], response.direct_path_delay - (taps.start or 0))


def db_to_amplitude(level_db: float | np.ndarray) -> float | np.ndarray:
    """Convert decibels to an amplitude ratio."""
    return 10 ** (level_db / 20)


def draw_sample_count(rng: np.random.Generator, min_seconds: float, max_seconds: float) -> int:
    """Draw a uniformly distributed duration, in samples."""
    return int(SAMPLE_RATE * rng.uniform(min_seconds, max_seconds))


def draw_excerpt(signal: np.ndarray, sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (sample_count,) consecutive samples from a random offset."""
    offset = rng.integers(signal.size - sample_count)
    return signal[offset : offset + sample_count]


def compute_frame_power(signal: np.ndarray) -> np.ndarray:
    """Return the (frames,) mean square of each complete 10 ms frame."""
    frames = np.lib.stride_tricks.sliding_window_view(signal, FRAME_LENGTH)[::FRAME_LENGTH]
    return np.square(frames).mean(axis=1)


def find_active_range(signal: np.ndarray, range_db: float) -> tuple[int, int]:
    """Return the start and stop sample that enclose all frames within `range_db` of the peak frame."""
    amplitude = np.sqrt(compute_frame_power(signal))
    (active,) = np.nonzero(amplitude * db_to_amplitude(range_db) > amplitude.max())
    return FRAME_LENGTH * int(active.min()), FRAME_LENGTH * int(active.max() + 1)


def apply_fades(signal: np.ndarray) -> np.ndarray:
    """Apply a linear 3 ms fade-in and fade-out to (samples,)."""
    fade_in = np.clip(np.arange(1, signal.size + 1) / FADE_LENGTH, 0, 1)
    return signal * fade_in * fade_in[::-1]


def trim_silence(signal: np.ndarray) -> np.ndarray:
    """Crop (samples,) to its 35 dB active range, at most 120 ms beyond its 25 dB active range."""
    start, stop = find_active_range(signal, 25)
    margin = 12 * FRAME_LENGTH
    start, stop = np.clip(find_active_range(signal, 35), start - margin, stop + margin)
    return apply_fades(signal[start:stop])


def convolve_aligned(source: np.ndarray, response: ImpulseResponse) -> np.ndarray:
    """Convolve (samples,) with a response, and crop the result to the direct sound's samples."""
    return response.convolve_signal(source)[:, DIRECT_PATH_INDEX:][:, : source.size]


def apply_response(source: np.ndarray, response: ImpulseResponse, word_range: slice) -> np.ndarray:
    """Convolve a source with a room impulse response, compensating for the direct path's delay.

    Parameters
    ----------
    source : (samples,)
    response : ImpulseResponse
    word_range : the samples over which the result has unit power

    Returns
    -------
    (channels, samples)
    """
    audio = convolve_aligned(source, response)
    return audio / audio[:, word_range].std()
