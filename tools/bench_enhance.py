"""Compare the methods of `enhance` with AuxIVA and with the unprocessed microphone.

    python tools/bench_enhance.py DIRECTORY... [--methods mvdr auxiva] [--seconds 60]

Each directory contains stream.wav, and target.wav with the talker's early image at each microphone.
The unprocessed microphone and AuxIVA's output are chosen with the reference; `enhance` is blind.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from pyroomacoustics.bss import auxiva

from array_asr import Recording
from array_asr.beamforming.enhance import METHODS, enhance
from array_asr.frontend.spectra import compute_istft, compute_stft
from array_asr.metrics.sdr import compute_si_sdr
from array_asr.metrics.signal_quality import measure_signal_quality

ALL_METHODS = ("unprocessed", "auxiva", *METHODS)
WINDOW_LENGTH, HOP_LENGTH, MAX_SOURCE_COUNT, ITERATION_COUNT = 2048, 512, 3, 30


def compute_outputs(method, recording):
    """Return the method's candidate signals, shaped (outputs, samples)."""
    if method == "unprocessed":
        return recording.samples
    if method in METHODS:
        return enhance(recording, method).recording.samples
    channel_count, sample_count = recording.samples.shape
    spectra = compute_stft(recording.samples, WINDOW_LENGTH, HOP_LENGTH, WINDOW_LENGTH).transpose(1, 2, 0)
    sources = auxiva(spectra.astype(complex), min(channel_count, MAX_SOURCE_COUNT), ITERATION_COUNT)
    return [compute_istft(source.T, WINDOW_LENGTH, HOP_LENGTH, sample_count) for source in sources.T]


def measure_method(method, directory, seconds):
    """Return SDR in dB, ESTOI, and processor seconds per minute of audio."""
    recording, target = (
        Recording.load(directory / name, end=seconds) for name in ("stream.wav", "target.wav")
    )
    start_time = time.process_time()
    outputs = compute_outputs(method, recording)
    elapsed = time.process_time() - start_time
    best = max(outputs, key=lambda output: max(compute_si_sdr(output, image) for image in target.samples))
    quality = measure_signal_quality(Recording(best, recording.rate), target, align=True)
    return quality.sdr, quality.estoi, 60 * elapsed / recording.duration


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIRECTORY")
    parser.add_argument("--methods", nargs="+", choices=ALL_METHODS, default=ALL_METHODS)
    parser.add_argument("--seconds", type=float, default=60, help="duration to use from each stream")
    options = parser.parse_args()
    enhance(Recording.load(options.directories[0] / "stream.wav", end=2), "wpe-mvdr")  # loads the kernels
    print("| Method | SDR (dB) | ESTOI | Seconds per minute |\n| --- | --- | --- | --- |")
    for method in options.methods:
        results = [measure_method(method, directory, options.seconds) for directory in options.directories]
        sdr, estoi, seconds = np.mean(results, axis=0)
        print(f"| `{method}` | {sdr:.1f} | {estoi:.2f} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
