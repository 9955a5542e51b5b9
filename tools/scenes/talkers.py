"""Simultaneous talkers at random positions in a random simulated room."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.fft
from scipy.signal import oaconvolve

from array_asr import Recording
from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.resampling import resample_audio
from array_asr.simulation.diffuse import SAMPLE_RATE, DiffuseField, generate_white_spectrum, select_fft_size
from array_asr.simulation.room import simulate_room_responses

MIN_SEPARATION_DEGREES = 30
EARLY_SAMPLE_COUNT = SAMPLE_RATE // 20


@dataclass(frozen=True)
class Mixture:
    recording: Recording
    early_images: np.ndarray
    """(talkers, microphones, samples): the direct sound and the first 50 ms of reflections."""
    azimuths: np.ndarray
    """In degrees. For a line along the y axis, the angle from broadside."""


def is_line(array: MicrophoneArray) -> bool:
    """Return whether all microphones are on the y axis."""
    return not array.positions[:, [0, 2]].any()


def compute_angle_differences(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the absolute difference of each pair of azimuths, in degrees."""
    return np.abs((np.asarray(left)[:, None] - right + 180) % 360 - 180)


def draw_speech(paths: list[Path], sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Concatenate consecutive files from a random index on."""
    parts, index = [], rng.integers(len(paths))
    while sum(map(len, parts)) < sample_count:
        recording = Recording.load(paths[(index + len(parts)) % len(paths)])
        samples = resample_audio(recording.samples[0], recording.rate, SAMPLE_RATE)
        parts.append((samples - samples.mean()) / samples.std())
    return np.concatenate(parts)[:sample_count]


def draw_offsets(
    array: MicrophoneArray, centre: np.ndarray, room: np.ndarray, talker_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions relative to `centre`, 1 to 2.5 m away, and their azimuths."""
    while True:
        angles = np.radians(rng.uniform(*((-70, 70) if is_line(array) else (0, 360)), talker_count))
        distances, heights = rng.uniform(1, 2.5, talker_count), rng.uniform(1.1, 1.7, talker_count)
        offsets = np.c_[distances * np.cos(angles), distances * np.sin(angles), heights - centre[2]]
        if is_line(array):
            angles = np.arcsin(offsets[:, 1] / np.linalg.norm(offsets, axis=1))
        azimuths = np.degrees(angles) % 360
        differences = compute_angle_differences(azimuths, azimuths)[np.triu_indices(talker_count, 1)]
        is_inside = (np.abs(centre + offsets - room / 2) < room / 2 - 0.4).all()
        if is_inside and (differences >= MIN_SEPARATION_DEGREES).all():
            return offsets, azimuths


def render_mixture(
    array: MicrophoneArray, speech_paths: list[Path], talker_count: int, duration: float, seed: int
) -> Mixture:
    """Render talkers within 6 dB of each other, at an RT60 of 0.25 to 0.7 s and an SNR of 10 to 25 dB."""
    rng, sample_count = np.random.default_rng(seed), round(duration * SAMPLE_RATE)
    room = rng.uniform((4.5, 4, 2.5), (8, 6, 3.2))
    centre = np.r_[room[:2] * rng.uniform(0.3, 0.6, 2), rng.uniform(0.75, 1.3)]
    offsets, azimuths = draw_offsets(array, centre, room, talker_count, rng)
    sources = list(map(tuple, centre + offsets))
    responses = simulate_room_responses(
        tuple(room), rng.uniform(0.25, 0.7), sources, centre + array.positions
    )
    samples, early_images = np.zeros((len(array), sample_count)), []
    for response in responses:
        speech = draw_speech(speech_paths, sample_count, rng)[None]
        image = oaconvolve(speech, response.taps, axes=1)[:, :sample_count]
        gain = 10 ** (rng.uniform(-3, 3) / 20) / image.std()
        early_taps = response.taps[:, : int(response.direct_path_delay) + EARLY_SAMPLE_COUNT]
        early_images.append(gain * oaconvolve(speech, early_taps, axes=1)[:, :sample_count])
        samples += gain * image
    fft_size = select_fft_size(sample_count)
    pink_gains = 1 / np.sqrt(np.maximum(np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE), 100))
    spectrum = DiffuseField(array.positions).generate_spectrum(fft_size, rng)
    spectrum += 0.1 * generate_white_spectrum(len(array), fft_size, rng)
    noise = scipy.fft.irfft(pink_gains * spectrum)[:, :sample_count]
    samples += noise * samples.std() / noise.std() * 10 ** (-rng.uniform(10, 25) / 20)
    scale = 0.5 / np.abs(samples).max() * 10 ** (rng.normal(0, 0.5, (len(array), 1)) / 20)
    return Mixture(Recording(scale * samples, SAMPLE_RATE), scale * np.array(early_images), azimuths)
