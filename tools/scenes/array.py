"""The microphone array scenes: desk, far, faulty and impaired."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.signal import square

from array_asr.simulation.room import ImpulseResponse
from scenes import signals
from scenes.impairment import simulate_impairment

FAULT_KINDS = ("dropout", "hiss", "hum", "clipping", "crackle")
# Excerpts of a response's reverberant tail, in taps. They exclude the direct path, so they sound diffuse.
TAIL_RANGES = [slice(start, start + 1200) for start in range(400, 1151, 250)]


@dataclass(frozen=True)
class Condition:
    """The recording condition of one split. A position is the stem of a file in rooms/."""

    talker_position: str
    noise_position: str
    snr_db: float
    fault_count: int = 0
    is_impaired: bool = False


CONDITIONS = {
    "desk": {
        "train": Condition("quiet_near_a", "quiet_far_b", snr_db=25),
        "test": Condition("quiet_near_b", "quiet_far_a", snr_db=20),
    },
    "far": {
        "train": Condition("live_far_a", "live_near_b", snr_db=15),
        "test": Condition("live_far_b", "live_near_a", snr_db=3),
    },
    "faulty": {
        "train": Condition("quiet_far_a", "quiet_near_b", snr_db=20),
        "test": Condition("quiet_far_b", "quiet_near_a", snr_db=8, fault_count=3),
    },
    "impaired": {
        "train": Condition("live_near_a", "live_far_b", snr_db=20, is_impaired=True),
        "test": Condition("live_near_b", "live_far_a", snr_db=12, is_impaired=True),
    },
}


def render_noise_source(
    data_directory: Path, response: ImpulseResponse, sample_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (channels, sample_count) at unit power: a random noise excerpt filtered by `response`."""
    recording = signals.read_cached_audio(rng.choice(sorted(data_directory.glob("noise/*.flac"))))
    history_length = response.taps.shape[1] - 1
    excerpt = signals.draw_excerpt(recording, sample_count + history_length, rng)
    filtered = response.convolve_signal(excerpt)[:, history_length : excerpt.size]
    return filtered / filtered.std()


def render_noise(
    data_directory: Path, position: str, sample_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (channels, sample_count) at unit power: a point source, diffuse noise and sensor noise."""
    response = signals.read_response(data_directory, position)
    noise = render_noise_source(data_directory, response, sample_count, rng)
    for taps in TAIL_RANGES:  # -14 dB each, -8 dB in total
        noise += 0.2 * render_noise_source(
            data_directory, signals.crop_response(response, taps), sample_count, rng
        )
    noise += rng.normal(scale=signals.db_to_amplitude(-20), size=noise.shape)
    return noise / noise.std()


def apply_fault(channel: np.ndarray, kind: str, rng: np.random.Generator) -> np.ndarray:
    """Return the (samples,) output of a microphone with one of FAULT_KINDS, scaled to the channel's RMS."""
    rms, indices = channel.std(), np.arange(channel.size)
    match kind:
        case "dropout":
            return np.zeros(channel.size)
        case "hiss":
            return rng.normal(channel, 4 * rms)
        case "hum":
            return channel + 3 * rms * square(2 * np.pi * 50 * indices / signals.SAMPLE_RATE)
        case "clipping":
            return 3 * rms * np.clip(10 * channel / rms, -1, 1)
        case "crackle":  # 8% of the 25 ms blocks
            blocks = indices // 400
            return rng.normal(channel, 10 * rms * rng.binomial(1, 0.08, blocks[-1] + 1)[blocks])
    raise ValueError(f"kind must be one of {FAULT_KINDS}, got {kind!r}")


def render_take(
    data_directory: Path, word: np.ndarray, condition: Condition, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, float]]:
    """Render a trimmed (samples,) word in a recording condition.

    Returns
    -------
    audio : (channels, samples), full scale at 1
    endpoints : the word's outer (`soft_`) and 25 dB (`true_`) boundaries, in seconds
    """
    if condition.is_impaired:
        word = simulate_impairment(word, rng)
    onset = signals.draw_sample_count(rng, 0.1, 0.8)
    source = np.pad(word, (onset, signals.draw_sample_count(rng, 0.4, 0.9)))
    response = signals.read_response(data_directory, condition.talker_position)
    speech = signals.apply_response(source, response, slice(onset, onset + word.size))
    noise = render_noise(data_directory, condition.noise_position, source.size, rng)
    audio = speech + noise / signals.db_to_amplitude(condition.snr_db)
    for channel_index in rng.permutation(len(audio))[: condition.fault_count]:
        audio[channel_index] = apply_fault(audio[channel_index], rng.choice(FAULT_KINDS), rng)
    gain = 0.02 * signals.db_to_amplitude(rng.uniform(-6, 4))
    start, stop = signals.find_active_range(word, 25)
    offsets = {"soft_start": 0, "true_start": start, "true_end": stop, "soft_end": word.size}
    endpoints = {name: round((onset + offset) / signals.SAMPLE_RATE, 4) for name, offset in offsets.items()}
    return np.clip(gain * audio, -1, 1), endpoints
