"""The continuous scenes: commands at random intervals over uninterrupted noise."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import scipy.fft

from array_asr.simulation.room import ImpulseResponse
from scenes import array, signals
from scenes.impairment import simulate_impairment
from scenes.signals import DIRECT_PATH_INDEX, SAMPLE_RATE

EARLY_TAP_COUNT = DIRECT_PATH_INDEX + 50 * SAMPLE_RATE // 1000
NOISE_HOP_LENGTH = 30 * SAMPLE_RATE
NOISE_FADE_LENGTH = 2 * SAMPLE_RATE
BYSTANDER_TAKES_PER_WORD = 2
FFT_SIZE = 2**16
OUTPUT_GAIN = 0.02


@dataclass(frozen=True)
class StreamScene:
    """The definition of a stream."""

    enrolment: array.Condition
    condition: array.Condition
    has_television: bool = False
    bystander_position: str | None = None
    sequence_lengths: tuple[int, ...] = (1,)


DESK, FAR, IMPAIRED = (
    (array.CONDITIONS[name]["train"], array.CONDITIONS[name]["test"]) for name in ("desk", "far", "impaired")
)
SCENES = {
    "desk": StreamScene(*DESK),
    "far": StreamScene(*FAR),
    "impaired": StreamScene(*IMPAIRED),
    "tv": StreamScene(
        replace(IMPAIRED[0], is_impaired=False),
        replace(IMPAIRED[1], is_impaired=False, snr_db=5),
        has_television=True,
    ),
    "tv-near": StreamScene(*FAR, has_television=True),
    "bystander": StreamScene(*DESK, bystander_position="quiet_far_b"),
    "sequence": StreamScene(*DESK, sequence_lengths=(2, 3, 4)),
}


def draw_commands(
    data_directory: Path, talker: str, takes: slice, scene: StreamScene, rng: np.random.Generator
) -> list[tuple[Path, str]]:
    """Return the file and the source ("target" or "bystander") of each command, in random order."""
    commands = []
    for word_directory in sorted(data_directory.glob("commands/*/")):
        own_paths = sorted(word_directory.glob(f"{talker}_*.flac"))
        commands += [(path, "target") for path in own_paths[takes]]
        if scene.bystander_position:
            other_paths = [path for path in sorted(word_directory.glob("*.flac")) if path not in own_paths]
            rng.shuffle(other_paths)
            commands += [(path, "bystander") for path in other_paths[:BYSTANDER_TAKES_PER_WORD]]
    if not commands:
        raise ValueError(f"talker {talker} has no test takes: a word needs at least 3 takes")
    rng.shuffle(commands)
    return commands


def filter_sources(sources: list[np.ndarray], responses: list[ImpulseResponse]) -> np.ndarray:
    """Convolve each source with its response and sum the results, by overlap-add with one inverse FFT.

    Parameters
    ----------
    sources : (samples,) each
    responses : one for each source

    Returns
    -------
    (channels, samples), float32, with the direct path's delay removed
    """
    sample_count, hop_length = (
        sources[0].size,
        FFT_SIZE - max(response.taps.shape[1] for response in responses),
    )
    transfers = [response.get_spectrum(FFT_SIZE) for response in responses]
    audio = np.zeros((len(responses[0].taps), sample_count + FFT_SIZE), np.float32)
    for start in range(0, sample_count, hop_length):
        spectrum = sum(
            transfer * scipy.fft.rfft(source[start : start + hop_length], FFT_SIZE)
            for source, transfer in zip(sources, transfers, strict=True)
        )
        audio[:, start : start + FFT_SIZE] += scipy.fft.irfft(spectrum)
    return audio[:, DIRECT_PATH_INDEX:][:, :sample_count]


def compute_filtered_rms(source: np.ndarray, response: ImpulseResponse) -> float:
    """Return the RMS of (samples,) after a response, from their power spectra."""
    frames = np.pad(source, (0, -source.size % FFT_SIZE)).reshape(-1, FFT_SIZE)
    source_energy = np.square(np.abs(scipy.fft.rfft(frames))).sum(axis=0)
    power_gain = np.square(np.abs(response.get_spectrum(FFT_SIZE))).mean(axis=0)
    return float(np.sqrt(2 * source_energy @ power_gain / FFT_SIZE / source.size))


def draw_appliance_source(data_directory: Path, sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (sample_count,) at unit power: 30 s excerpts of the noises, with constant-power crossfades."""
    paths, length = sorted(data_directory.glob("noise/*.flac")), NOISE_HOP_LENGTH + NOISE_FADE_LENGTH
    fade_in = np.sqrt(np.linspace(0, 1, NOISE_FADE_LENGTH, dtype=np.float32))
    pieces: list[np.ndarray] = []
    tail = None
    while len(pieces) * NOISE_HOP_LENGTH < sample_count:
        excerpt = signals.draw_excerpt(signals.read_cached_audio(rng.choice(paths)), length, rng)
        excerpt = excerpt.astype(np.float32)
        piece, next_tail = np.split(excerpt / excerpt.std(), [NOISE_HOP_LENGTH])
        if tail is not None:
            piece[:NOISE_FADE_LENGTH] = fade_in * piece[:NOISE_FADE_LENGTH] + fade_in[::-1] * tail
        pieces.append(piece)
        tail = next_tail
    return np.concatenate(pieces)[:sample_count]


@cache
def read_sentence(path: Path) -> np.ndarray:
    """Return a trimmed (samples,) sentence at unit power."""
    sentence = signals.trim_silence(signals.read_audio(path))
    return (sentence / sentence.std()).astype(np.float32)


def draw_speech_source(data_directory: Path, sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (sample_count,) of random sentences, 50 to 400 ms apart."""
    if not (paths := sorted(data_directory.glob("sentences/*/*.flac"))):
        raise ValueError(f"no file matches {data_directory}/sentences/*/*.flac")
    source, offset = np.zeros(sample_count, np.float32), 0
    while offset < sample_count:
        sentence = read_sentence(paths[rng.integers(len(paths))])[: sample_count - offset]
        source[offset : offset + sentence.size] = sentence
        offset += sentence.size + signals.draw_sample_count(rng, 0.05, 0.4)
    return source


def render_noise(
    data_directory: Path, scene: StreamScene, sample_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (channels, sample_count) at unit power: a point source, diffuse noise and sensor noise."""
    response = signals.read_response(data_directory, scene.condition.noise_position)
    # A television is 8 dB further above the diffuse and sensor noise than an appliance is.
    background_rms = 0.4 if scene.has_television else 1
    tail_count = len(array.TAIL_RANGES)
    levels = np.array([1, *[0.2 * background_rms] * tail_count, 0.1 * background_rms])
    *source_levels, sensor_level = levels / np.linalg.norm(levels)
    draw_point_source = draw_speech_source if scene.has_television else draw_appliance_source
    draws = [draw_point_source, *[draw_appliance_source] * tail_count]
    sources = [draw_source(data_directory, sample_count, rng) for draw_source in draws]
    responses = [response, *(signals.crop_response(response, taps) for taps in array.TAIL_RANGES)]
    for source, source_response, level in zip(sources, responses, source_levels, strict=True):
        source *= np.float32(level / compute_filtered_rms(source, source_response))
    noise = filter_sources(sources, responses)
    for channel in noise:
        channel += np.float32(sensor_level) * rng.standard_normal(sample_count, np.float32)
    return noise


def render_stream(
    data_directory: Path, commands: list[tuple[Path, str]], scene: StreamScene, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, list[dict]]:
    """Render the result of `draw_commands`.

    Returns
    -------
    mixture : (channels, samples), full scale at 1
    target : (channels, samples), the talker's direct sound and first 50 ms of reflections
    events : each command's start and end in seconds, word and source
    """
    positions = {"target": scene.condition.talker_position, "bystander": scene.bystander_position}
    responses = {
        name: signals.read_response(data_directory, stem) for name, stem in positions.items() if stem
    }
    sequence_ends = set(rng.choice(scene.sequence_lengths, len(commands)).cumsum().tolist())
    words, events, offset = [], [], 5 * SAMPLE_RATE
    for number, (path, source) in enumerate(commands, 1):
        word = signals.trim_silence(signals.read_audio(path))
        if scene.condition.is_impaired:
            word = simulate_impairment(word, rng)
        rms = signals.convolve_aligned(word, responses[source]).std()
        words.append((source, offset, word * signals.db_to_amplitude(rng.uniform(-2, 2)) / rms))
        start, end = (round(index / SAMPLE_RATE, 3) for index in (offset, offset + word.size))
        events.append({"start": start, "end": end, "word": path.parent.name, "source": source})
        pause_range = (1.4, 3.2) if number in sequence_ends else (0.03, 0.3)
        offset += word.size + signals.draw_sample_count(rng, *pause_range)
    sample_count = offset + 2 * SAMPLE_RATE
    tracks = {source: np.zeros(sample_count, np.float32) for source in responses}
    for source, start, word in words:
        tracks[source][start : start + word.size] = OUTPUT_GAIN * word
    mixture = render_noise(data_directory, scene, sample_count, rng)
    mixture *= OUTPUT_GAIN / signals.db_to_amplitude(scene.condition.snr_db)
    mixture += filter_sources(list(tracks.values()), list(responses.values()))
    target = filter_sources(
        [tracks["target"]], [signals.crop_response(responses["target"], slice(EARLY_TAP_COUNT))]
    )
    return mixture.clip(-1, 1, out=mixture), target, events
