"""Count the sources that `locate` and pyroomacoustics miss by more than 10 degrees, given their number.

python tools/bench_locate.py DATA

The simulated rooms use the speech in DATA/sentences. The real clips are in DATA/array, with their azimuths
in the column `azimuths` of all.csv.
"""

import argparse
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyroomacoustics
from scenes.talkers import compute_angle_differences, is_line, render_mixture
from scipy.optimize import linear_sum_assignment

from array_asr import Corpus, Recording
from array_asr.audio.geometry import MicrophoneArray
from array_asr.beamforming.direction_of_arrival import locate_sources
from array_asr.frontend.spectra import compute_stft
from array_asr.io.specs import SPECS_DIRECTORY

TOLERANCE_DEGREES = 10
FFT_SIZE = 512
METHODS = ("locate", "NormMUSIC", "SRP")
CLIP_ARRAY = MicrophoneArray("square", 0.0457 / 2 * np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]))


def estimate_azimuths(
    method: str, recording: Recording, array: MicrophoneArray, count: int | None
) -> list[float]:
    """Return a method's azimuths in degrees. A peer searches only the front of a line array."""
    if method == "locate":
        (window,) = locate_sources(recording, array, source_count=count).windows
        return [source.azimuth for source in window.sources]
    grid = np.radians(np.arange(-90, 91, 2) if is_line(array) else np.arange(0, 360, 2))
    peer = pyroomacoustics.doa.algorithms[method](
        array.positions[:, :2].T, recording.rate, FFT_SIZE, num_src=count, azimuth=grid
    )
    spectra = compute_stft(recording.samples, FFT_SIZE, FFT_SIZE // 2, FFT_SIZE)
    peer.locate_sources(spectra.mT.astype(complex), freq_range=[500, 4000])
    return np.degrees(peer.azimuth_recon).tolist()


def print_row(label: str, array: MicrophoneArray, cases: Iterable[tuple[Recording, np.ndarray]]) -> None:
    """Print the misses of each method, the correct source counts and the real-time factor of `locate`."""
    totals: Counter[str] = Counter()
    for recording, azimuths in cases:
        for method in METHODS:
            estimates = estimate_azimuths(method, recording, array, len(azimuths))
            is_near = compute_angle_differences(estimates, azimuths) <= TOLERANCE_DEGREES
            totals[method] += len(azimuths) - is_near[linear_sum_assignment(is_near, maximize=True)].sum()
        start_time = time.process_time()
        is_count_correct = len(estimate_azimuths("locate", recording, array, None)) == len(azimuths)
        totals.update(seconds=time.process_time() - start_time, duration=recording.duration)
        totals.update(sources=len(azimuths), recordings=1, correct_counts=int(is_count_correct))
    cells = [label, totals["sources"], *(totals[method] for method in METHODS)]
    cells += [
        f"{totals['correct_counts']} of {totals['recordings']}",
        f"{totals['seconds'] / totals['duration']:.3f}",
    ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    """Parse the command line and print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rooms", type=int, default=25, help="rooms for each array")
    options = parser.parse_args()
    print(f"| Recordings | Sources | {' | '.join(METHODS)} | Count correct | Time / duration |")
    print("| --- " * (len(METHODS) + 4) + "|")
    clips = Corpus.load(options.data / "array" / "all.csv")
    print_row(
        "Real clips",
        CLIP_ARRAY,
        ((clip.load(), np.array(clip.extra["azimuths"].split(), float)) for clip in clips),
    )
    speech_paths = sorted(options.data.glob("sentences/*/*.flac"))
    for index, path in enumerate(sorted(SPECS_DIRECTORY.glob("arrays/*.toml"))):
        array, seeds = MicrophoneArray.load(path), range(index * options.rooms, (index + 1) * options.rooms)
        mixtures = (render_mixture(array, speech_paths, 2, 4, seed) for seed in seeds)
        print_row(f"`{array.name}`", array, ((mixture.recording, mixture.azimuths) for mixture in mixtures))


if __name__ == "__main__":
    main()
