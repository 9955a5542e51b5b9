"""The mono scene drift: simulated slow speech, with a channel mismatch between training and test."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.signal import fftconvolve, firwin2, resample_poly

from scenes import signals
from scenes.impairment import perturb_articulation, scale_duration

PROFILE_COUNT = 4
POSITIONS = [f"{room}_near_{angle}" for room in ("quiet", "live") for angle in "ab"]
EQUALIZER_BANDS_HZ = (0, 200, 500, 1000, 2000, 4000, 8000)
TRANSIENT_CATEGORIES = ("breathing", "coughing", "door_wood_knock", "drinking_sipping", "mouse_click")


@dataclass(frozen=True)
class Profile:
    """The talker and channel parameters shared by a word's takes within one split."""

    position: str
    equalizer_taps: np.ndarray
    snr_db: float
    duration_factor: float
    frequency_factor: float
    truncation_probability: float


def draw_profile(split: str, rng: np.random.Generator) -> Profile:
    """Draw a profile for the split `train` or `test`. An SNR of 70 dB models a noise suppressor."""
    band_gains = signals.db_to_amplitude(4 * rng.standard_normal(len(EQUALIZER_BANDS_HZ)))
    return Profile(
        position=rng.choice(POSITIONS),
        equalizer_taps=firwin2(255, EQUALIZER_BANDS_HZ, band_gains, fs=signals.SAMPLE_RATE),
        snr_db=25 if rng.random() < 1 / 3 else 70,
        duration_factor=rng.uniform(1.1, 1.7),
        frequency_factor=rng.lognormal(sigma=0.03),
        truncation_probability=0.4 if split == "test" else 0,
    )


def draw_transient(data_directory: Path, rng: np.random.Generator) -> np.ndarray:
    """Return (samples,) of a non-speech sound, from 25 ms before its peak, at -15 to 0 dB."""
    paths = [path for name in TRANSIENT_CATEGORIES for path in data_directory.glob(f"sounds/{name}/*.flac")]
    sound = signals.read_cached_audio(rng.choice(sorted(paths)))
    start = max(np.argmax(np.abs(sound)) - 400, 0)
    sound = sound[start : start + signals.draw_sample_count(rng, 0.08, 0.35)]
    return signals.apply_fades(sound / sound.std()) * signals.db_to_amplitude(rng.uniform(-15, 0))


def render_take(
    data_directory: Path, word: np.ndarray, profile: Profile, rng: np.random.Generator
) -> np.ndarray:
    """Render a trimmed (samples,) word with a profile. Returns (samples,), full scale at 1."""
    word = resample_poly(word, up=200, down=round(200 * profile.frequency_factor))
    word = signals.trim_silence(perturb_articulation(scale_duration(word, profile.duration_factor), rng))
    onset = signals.draw_sample_count(rng, 1.0, 1.4)
    word_range = slice(onset, onset + word.size)
    source = np.zeros(word_range.stop + 2 * signals.SAMPLE_RATE)
    source[word_range] = word / word.std()
    if rng.random() < 0.35:
        transient = draw_transient(data_directory, rng)
        gap_length = signals.draw_sample_count(rng, 0.15, 0.6)
        start = rng.choice([onset - gap_length - transient.size, word_range.stop + gap_length], p=[0.6, 0.4])
        source[start : start + transient.size] = transient
    response = signals.read_response(data_directory, profile.position)
    (speech,) = signals.apply_response(source, signals.crop_response(response, channels=slice(1)), word_range)
    boiler = signals.read_cached_audio(data_directory / "noise/boiler.flac")
    noise = signals.draw_excerpt(boiler, speech.size, rng) / boiler.std()
    audio = speech + noise / signals.db_to_amplitude(profile.snr_db)
    audio = fftconvolve(audio, profile.equalizer_taps, mode="same")
    if rng.random() < profile.truncation_probability:  # a level trigger starts the recording late
        audio = audio[onset + signals.draw_sample_count(rng, 0, 0.12) :]
    return audio / np.abs(audio).max() * rng.uniform(0.2, 0.8)
