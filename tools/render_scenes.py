"""Render the benchmark scenes from public recordings. docs/benchmark-data.md describes the input and output.

The impairment in the scenes impaired and drift is simulated on typical speech.
"""

import argparse
import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import soundfile
from scenes import array, drift, signals, stream

SCENES = (*array.CONDITIONS, "drift")
SPLIT_TAKES = {"train": slice(2), "test": slice(2, None)}


def select_talkers(data_directory: Path, selection: Sequence[str]) -> list[str]:
    """Resolve talker names, or a single count of talkers in sorted order, to a list of names."""
    available = sorted({path.stem.partition("_")[0] for path in data_directory.glob("commands/*/*.flac")})
    if not available:
        raise ValueError(f"no file matches {data_directory}/commands/*/*.flac")
    if len(selection) == 1 and selection[0].isdecimal() and 1 <= int(selection[0]) <= len(available):
        return available[: int(selection[0])]
    if not set(selection) <= set(available):
        raise ValueError(
            f"--talkers must be a count from 1 to {len(available)} or names from {' '.join(available)}, "
            f"got {' '.join(selection)}"
        )
    return list(selection)


def render_split(
    data_directory: Path, scene: str, talker: str, split: str, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray, dict[str, float]]]:
    """Yield each take's word, audio of shape ([channels,] samples) and endpoints in seconds, if any."""
    profiles = [drift.draw_profile(split, rng) for _ in range(drift.PROFILE_COUNT if scene == "drift" else 0)]
    for word_directory in sorted(data_directory.glob("commands/*/")):
        profile = rng.choice(profiles) if profiles else None
        for path in sorted(word_directory.glob(f"{talker}_*.flac"))[SPLIT_TAKES[split]]:
            word = signals.trim_silence(signals.read_audio(path))
            if profile:
                audio, endpoints = drift.render_take(data_directory, word, profile, rng), {}
            else:
                is_array_scene = scene in array.CONDITIONS
                condition = (
                    array.CONDITIONS[scene][split] if is_array_scene else stream.SCENES[scene].enrolment
                )
                audio, endpoints = array.render_take(data_directory, word, condition, rng)
            yield word_directory.name, audio, endpoints


def write_split(
    data_directory: Path, talker_directory: Path, scene: str, talker: str, split: str, seed: int
) -> None:
    """Write one split's WAV files and manifest, independently of the other scenes and talkers selected."""
    rng = np.random.default_rng([seed, *f"{scene}/{talker}/{split}".encode()])
    talker_directory.mkdir(parents=True, exist_ok=True)
    rows = []
    for word, audio, endpoints in render_split(data_directory, scene, talker, split, rng):
        # Random file names, sorted below, prevent label leakage through names or row order.
        file_name = f"{rng.bytes(6).hex()}.wav"
        soundfile.write(talker_directory / file_name, audio.T, signals.SAMPLE_RATE, subtype="PCM_16")
        rows.append({"path": file_name, "word": word, "speaker": talker} | endpoints)
    if not rows:
        raise ValueError(f"talker {talker} has no {split} takes: a word needs at least 3 takes")
    write_rows(talker_directory / f"{split}.csv", sorted(rows, key=lambda row: row["path"]))


def write_stream(data_directory: Path, talker_directory: Path, scene: str, talker: str, seed: int) -> None:
    """Write a stream scene: its enrolment takes, stream.wav, target.wav and, last, events.csv."""
    definition = stream.SCENES[scene]
    write_split(data_directory, talker_directory, scene, talker, "train", seed)
    rng = np.random.default_rng([seed, *f"{scene}/{talker}/stream".encode()])
    commands = stream.draw_commands(data_directory, talker, SPLIT_TAKES["test"], definition, rng)
    mixture, target, events = stream.render_stream(data_directory, commands, definition, rng)
    for file_name, audio in (("stream.wav", mixture), ("target.wav", target)):
        soundfile.write(talker_directory / file_name, audio.T, signals.SAMPLE_RATE, subtype="PCM_16")
    write_rows(talker_directory / "events.csv", events)


def write_rows(path: Path, rows: Sequence[dict]) -> None:
    """Write a CSV file with the keys of the first row as its columns."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def main() -> None:
    """Render the scenes and talkers selected on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--streams", action="store_true", help="render the continuous scenes")
    parser.add_argument("--scenes", nargs="+", help="default: all")
    parser.add_argument("--talkers", nargs="+", default=["4"], help="names, or a count (default: 4)")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    available = list(stream.SCENES if arguments.streams else SCENES)
    if not set(scenes := arguments.scenes or available) <= set(available):
        parser.error(f"--scenes must be names from {' '.join(available)}, got {' '.join(scenes)}")
    data_directory, seed = arguments.data_directory, arguments.seed
    try:
        for talker in select_talkers(data_directory, arguments.talkers):
            for scene in scenes:
                directory = arguments.output_directory / scene / talker
                if arguments.streams:
                    write_stream(data_directory, directory, scene, talker, seed)
                else:
                    for split in SPLIT_TAKES:
                        write_split(data_directory, directory, scene, talker, split, seed)
                print(directory, flush=True)
    except (ValueError, OSError, soundfile.LibsndfileError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
