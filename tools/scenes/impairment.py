"""Simulated speech impairment, on (samples,) signals. It is not a clinical model of dysarthria."""

import numpy as np
from scipy.signal import butter, get_window, resample_poly, sosfilt

from scenes.signals import (
    FRAME_LENGTH,
    SAMPLE_RATE,
    apply_fades,
    compute_frame_power,
    draw_sample_count,
    trim_silence,
)

WSOLA_HOP = 200
WSOLA_TOLERANCE = 100
OVERSAMPLING = 8
VOICING_FILTER = butter(4, 1000, output="sos", fs=SAMPLE_RATE)
FALSE_START_COUNT_PROBABILITIES = (0.55, 0.3, 0.15)


def draw_factor_contour(sample_count: int, log_deviation: float, rng: np.random.Generator) -> np.ndarray:
    """Draw (sample_count,) log-normal factors: a global term plus four linearly interpolated local terms."""
    global_term, *local_terms = log_deviation * rng.standard_normal(5)
    contour = np.interp(np.arange(sample_count), np.linspace(0, sample_count - 1, 4), local_terms)
    return np.exp(global_term + contour)


def scale_duration(signal: np.ndarray, factors: float | np.ndarray) -> np.ndarray:
    """Time-stretch by WSOLA (Verhelst and Roelands 1993).

    Parameters
    ----------
    signal : (samples,)
    factors : scalar or (samples,), output samples per input sample
    """
    output_times = np.broadcast_to(factors, signal.shape).cumsum()
    output_length = int(output_times[-1])
    centers = np.interp(np.arange(0, output_length + WSOLA_HOP, WSOLA_HOP), output_times, range(signal.size))
    window = get_window("hann", 2 * WSOLA_HOP)
    # Row `center + WSOLA_TOLERANCE` is the segment centered on input sample `center`.
    padded = np.pad(signal, (WSOLA_HOP + WSOLA_TOLERANCE, 2 * WSOLA_HOP + WSOLA_TOLERANCE))
    segments = np.lib.stride_tricks.sliding_window_view(padded, window.size)
    rows = [WSOLA_TOLERANCE]
    for center in centers[1:].astype(int):
        candidates = segments[center : center + 2 * WSOLA_TOLERANCE + 1]
        rows.append(center + np.argmax(candidates @ segments[rows[-1] + WSOLA_HOP]))
    rising, falling = np.hsplit(segments[rows] * window, 2)
    return (falling[:-1] + rising[1:]).ravel()[:output_length]


def warp_frequencies(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Resample at a time-varying rate, which shifts the formants by about 5%."""
    read_positions = draw_factor_contour(2 * signal.size, 0.04, rng).cumsum()
    read_positions = read_positions[: np.searchsorted(read_positions, signal.size - 1)]
    oversampled = resample_poly(signal, OVERSAMPLING, 1)
    return np.interp(read_positions, np.arange(oversampled.size) / OVERSAMPLING, oversampled)


def attenuate_consonants(signal: np.ndarray) -> np.ndarray:
    """Attenuate by 20 dB the frames that have less than 30% of their power below 1 kHz."""
    is_voiced = compute_frame_power(sosfilt(VOICING_FILTER, signal)) >= 0.3 * compute_frame_power(signal)
    frame_positions = np.arange(signal.size) / FRAME_LENGTH - 0.5
    return signal * np.interp(frame_positions, range(is_voiced.size), 0.1 + 0.9 * is_voiced)


def perturb_articulation(word: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Randomize formants and tempo, and attenuate the consonants with probability 0.6."""
    warped = warp_frequencies(word, rng)
    stretched = scale_duration(warped, 1.15 * draw_factor_contour(warped.size, 0.2, rng))
    return attenuate_consonants(stretched) if rng.random() < 0.6 else stretched


def simulate_impairment(word: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Perturb the articulation and prepend 0 to 2 false starts, each followed by a pause."""
    utterance = perturb_articulation(word, rng)
    for _ in range(rng.choice(3, p=FALSE_START_COUNT_PROBABILITIES)):
        false_start = perturb_articulation(word, rng)[: draw_sample_count(rng, 0.12, 0.3)]
        pause = np.zeros(draw_sample_count(rng, 0.1, 0.45))
        utterance = np.hstack([apply_fades(false_start), pause, utterance])
    return trim_silence(utterance)
