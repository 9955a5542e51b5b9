"""Compare `separate` with the AuxIVA of pyroomacoustics, by SDR, ESTOI and processor time.

python tools/bench_separate.py DATA [STREAM...]

The simulated rooms have two talkers from DATA/sentences. A STREAM is a directory with stream.wav and
target.wav, of which the first minute is used. Each reference is matched with a method's best output.
"""

import argparse
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyroomacoustics
from scenes.talkers import render_mixture

from array_asr import Recording
from array_asr.audio.geometry import MicrophoneArray
from array_asr.beamforming.separation import separate_sources
from array_asr.frontend.spectra import compute_istft, compute_stft
from array_asr.metrics.sdr import compute_sdr
from array_asr.metrics.stoi import compute_stoi

WINDOW_LENGTH, HOP_LENGTH = 2048, 512
FILTER_LEAD = 64
SIMULATED_ARRAYS = ("monitor-line", "respeaker-4", "uma-8")


def separate_with_auxiva(recording: Recording) -> np.ndarray:
    """Return three outputs at the first microphone, after 30 iterations."""
    spectra = compute_stft(recording.samples, WINDOW_LENGTH, HOP_LENGTH, WINDOW_LENGTH).astype(complex)
    outputs = pyroomacoustics.bss.auxiva(spectra.transpose(1, 2, 0), n_src=3, n_iter=30).transpose(2, 0, 1)
    sample_count = recording.samples.shape[1]
    return np.array([compute_istft(output, WINDOW_LENGTH, HOP_LENGTH, sample_count) for output in outputs])


METHODS = {
    "Microphone 1": lambda recording: recording.samples[:1],
    "AuxIVA": separate_with_auxiva,
    "`separate`": lambda recording: separate_sources(recording).samples,
}


def print_row(label: str, cases: Iterable[tuple[Recording, np.ndarray]]) -> None:
    """Print each method's mean measures against references shaped (talkers, samples)."""
    results = {name: [] for name in METHODS}
    for recording, references in cases:
        for name, method in METHODS.items():
            start_time = time.process_time()
            outputs = method(recording)
            seconds_per_minute = 60 * (time.process_time() - start_time) / recording.duration
            for reference in references:
                ratios = [compute_sdr(output, reference, lead=FILTER_LEAD) for output in outputs]
                _, estoi = compute_stoi(outputs[np.argmax(ratios)], reference, recording.rate)
                results[name].append((max(ratios), estoi, seconds_per_minute))
    means = [np.mean(rows, axis=0) for rows in results.values()]
    cells = [f"{sdr:.1f} / {estoi:.2f}" for sdr, estoi, _ in means] + [f"{mean[2]:.1f}" for mean in means[1:]]
    print("|", " | ".join([label, *cells]), "|", flush=True)


def load_stream(directory: Path) -> tuple[Recording, np.ndarray]:
    """Return the first minute of a stream, and its target at the first microphone."""
    stream, target = (Recording.load(directory / name, end=60) for name in ("stream.wav", "target.wav"))
    return stream, target.samples[:1]


def main() -> None:
    """Parse the command line and print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("streams", type=Path, nargs="*")
    parser.add_argument("--rooms", type=int, default=4, help="rooms for each array")
    options = parser.parse_args()
    separate_sources(Recording(np.random.default_rng(0).random((2, 16_000)), 16_000))  # loads the kernels
    print(f"| Recordings | {' | '.join(METHODS)} | AuxIVA, s | `separate`, s |\n" + "| --- " * 6 + "|")
    if options.streams:
        print_row("Streams", map(load_stream, options.streams))
    speech_paths = sorted(options.data.glob("sentences/*/*.flac"))
    for index, array in enumerate(map(MicrophoneArray.load, SIMULATED_ARRAYS)):
        seeds = range(index * options.rooms, (index + 1) * options.rooms)
        mixtures = (render_mixture(array, speech_paths, 2, 10, seed) for seed in seeds)
        print_row(
            f"`{array.name}`", ((mixture.recording, mixture.early_images[:, 0]) for mixture in mixtures)
        )


if __name__ == "__main__":
    main()
