"""Measure the word error and the time per recording of baseline systems built from other libraries.

    bench_peers.py table SCENES_DIRECTORY                    every peer on every scene, as a Markdown table
    bench_peers.py FRONT_END BACK_END TALKER_DIRECTORY...    one peer, as JSON for bench_speed.py --peers

docs/benchmark-data.md describes the peers and the directory layout.
"""

import argparse
import csv
import json
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from peers import SAMPLE_RATE
from peers.classifiers import fit_dtw_classifier, fit_hmm_classifier
from peers.features import extract_mfcc, load_whisper_extractor
from peers.front_ends import FRONT_ENDS, apply_front_end
from threadpoolctl import threadpool_limits

BACK_ENDS = ("hmm", "dtw", "whisper")
SCENES = ("desk", "far", "faulty", "impaired", "drift")
ARRAY_PEERS = dict.fromkeys(FRONT_ENDS, ("hmm",)) | {"mvdr": BACK_ENDS}
MONO_PEERS = {"single": BACK_ENDS}


@dataclass
class Measurement:
    """Totals over a peer's test recordings. CPU time includes file reading and excludes training."""

    word_count: int = 0
    error_count: int = 0
    cpu_seconds: float = 0

    @property
    def error_percent(self) -> float:
        """The word error rate, in percent."""
        return 100 * self.error_count / self.word_count


def load_split(manifest_path: Path, front_end: str) -> list[tuple[str, np.ndarray]]:
    """Return each manifest row's word and its (streams, samples) front-end output."""
    takes = []
    for row in csv.DictReader(manifest_path.read_text(encoding="utf-8").splitlines()):
        audio, sample_rate = soundfile.read(manifest_path.parent / row["path"], always_2d=True)
        if sample_rate != SAMPLE_RATE:
            raise ValueError(f"{row['path']}: sample rate must be {SAMPLE_RATE} Hz, got {sample_rate}")
        takes.append((row["word"], apply_front_end(audio.T, front_end)))
    return takes


def evaluate_peers(
    directories: Sequence[Path], front_end: str, back_ends: Sequence[str], whisper_model: str
) -> dict[str, Measurement]:
    """Train and test on each talker directory. The front end runs once; each back end's time includes it."""
    measurements = {back_end: Measurement() for back_end in back_ends}
    for directory in directories:
        train = load_split(directory / "train.csv", front_end)
        start_time = time.process_time()
        test = load_split(directory / "test.csv", front_end)
        front_end_seconds = time.process_time() - start_time
        for back_end, measurement in measurements.items():
            extract = load_whisper_extractor(whisper_model) if back_end == "whisper" else extract_mfcc
            fit_classifier = fit_hmm_classifier if back_end == "hmm" else fit_dtw_classifier
            classify = fit_classifier([(word, extract(row)) for word, streams in train for row in streams])
            start_time = time.process_time()
            for word, streams in test:
                measurement.error_count += word != statistics.mode(classify(extract(row)) for row in streams)
            measurement.cpu_seconds += front_end_seconds + time.process_time() - start_time
            measurement.word_count += len(test)
    return measurements


def print_table(arguments: argparse.Namespace) -> None:
    """Print a row per scene and peer as soon as it is measured."""
    print("| Scene | Peer | Word error (%) | ms per recording |\n| --- | --- | --- | --- |")
    for scene in arguments.scenes:
        directories = [arguments.scenes_directory / scene / talker for talker in arguments.talkers]
        for front_end, back_ends in (MONO_PEERS if scene == "drift" else ARRAY_PEERS).items():
            selected = [back_end for back_end in back_ends if back_end in arguments.back_ends]
            if front_end not in arguments.front_ends or not selected:
                continue
            measurements = evaluate_peers(directories, front_end, selected, arguments.whisper_model)
            for back_end, result in measurements.items():
                milliseconds = 1000 * result.cpu_seconds / result.word_count
                cells = f"`{scene}` | `{front_end} {back_end}` | {result.error_percent:.1f}"
                print(f"| {cells} | {milliseconds:.0f} |", flush=True)


def print_json(arguments: argparse.Namespace) -> None:
    """Print one peer's test word count, word error in percent and total test time in seconds."""
    (result,) = evaluate_peers(
        arguments.talker_directories, arguments.command, [arguments.back_end], arguments.whisper_model
    ).values()
    print(json.dumps({"words": result.word_count, "wer": result.error_percent, "test_s": result.cpu_seconds}))


def main() -> None:
    """Run the selected command on one thread."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--whisper-model", default="openai/whisper-base", help="default: %(default)s")
    commands = parser.add_subparsers(dest="command", required=True)
    table = commands.add_parser("table")
    table.add_argument("scenes_directory", type=Path)
    table.add_argument("--scenes", nargs="+", choices=SCENES, default=SCENES)
    table.add_argument("--talkers", nargs="+", default=["t01", "t07", "t09", "t12"])
    table.add_argument("--front-ends", nargs="+", choices=FRONT_ENDS, default=FRONT_ENDS)
    table.add_argument("--back-ends", nargs="+", choices=BACK_ENDS, default=BACK_ENDS)
    for front_end in FRONT_ENDS:
        peer = commands.add_parser(front_end)
        peer.add_argument("back_end", choices=BACK_ENDS)
        peer.add_argument("talker_directories", nargs="+", type=Path)
    arguments = parser.parse_args()
    try:
        with threadpool_limits(1):
            (print_table if arguments.command == "table" else print_json)(arguments)
    except (ValueError, OSError, soundfile.LibsndfileError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
