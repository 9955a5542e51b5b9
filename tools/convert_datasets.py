"""Convert unpacked public data sets to the layout of docs/benchmark-data.md. reproduce_figures.py calls it.

Each data set is located by the names of its own files, anywhere below the source directory.
"""

import csv
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
from scenes.signals import DIRECT_PATH_INDEX, SAMPLE_RATE

from array_asr import InputError, Recording
from array_asr.audio.resampling import resample_audio
from array_asr.io.csv_writer import write_csv
from array_asr.simulation.room import measure_rt60, read_impulse_response

COMMAND_TALKERS = (1, 7, 9, 12, 17, 21, 22, 23, 24, 25, 26, 27, 28, 30)
COMMAND_TAKES = (1, 2, 7, 8, 9, 10)
APPLIANCE_SECONDS, CHATTER_SECONDS, CHATTER_VOICE_COUNT = 40, 35, 6
ROOM_RT60S = {"quiet": 0.22, "live": 0.61}
RESPONSE_CHANNEL_COUNT, RESPONSE_TAP_COUNT = 7, 12_000
SOUND_CATEGORIES = (
    "breathing", "can_opening", "cat", "clapping", "clock_alarm", "coughing", "dog", "door_wood_knock",
    "drinking_sipping", "footsteps", "keyboard_typing", "laughing", "mouse_click", "pouring_water",
    "sneezing",
)  # fmt: skip
DIGIT_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
DIGIT_TAKE_COUNT, SPEAKER_TAKES = 8, (0, 1, 2, 20, 21, 22)
VOWEL_GROUPS = {"m": "men", "w": "women", "b": "kids", "g": "kids"}
VOWEL_WORDS = {
    "ae": "had", "ah": "hod", "aw": "hawed", "eh": "head", "ei": "hayed", "er": "heard", "ih": "hid",
    "iy": "heed", "oa": "hoed", "oo": "hood", "uh": "hud", "uw": "whod",
}  # fmt: skip
# The repository's history names the same directions in two frames, 180 degrees apart, so a clip is
# identified by the suffix of its file name.
ARRAY_CLIPS = {
    "180": ("1b845200", "1b341800", "1b6ede00"),
    "180 225": ("1c866c00", "1ce64200", "1a9b2d80"),
    "180 225 270": ("1c275280", "1c186780", "1d690880"),
}


def find_files(source_directory: Path, pattern: str) -> list[Path]:
    """Return the sorted matches at any depth, or raise InputError if there is none."""
    if not (paths := sorted(source_directory.rglob(pattern, recurse_symlinks=True))):
        raise InputError(
            f"{source_directory}: no file matches {pattern}; docs/benchmark-data.md lists the data sets"
        )
    return paths


def read_samples(path: Path, rate: int = SAMPLE_RATE) -> np.ndarray:
    """Return (channels, samples) at `rate`."""
    recording = Recording.load(path)
    return resample_audio(recording.samples, recording.rate, rate)


def write_flac(path: Path, samples: np.ndarray, rate: int = SAMPLE_RATE) -> None:
    """Write (channels, samples) with 16 bits, which is lossless for a source that was not resampled."""
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.rint(samples.T * 2**15).clip(-(2**15), 2**15 - 1).astype(np.int16), rate)


def write_takes(directory: Path, takes: Iterable[tuple[Path, dict]], rate: int = SAMPLE_RATE) -> list[dict]:
    """Convert each source file to the `path` of its row, write all.csv, and return the rows."""
    rows = []
    for source, row in takes:
        write_flac(directory / row["path"], read_samples(source, rate), rate)
        rows.append(row)
    if not rows:
        raise InputError(f"{directory.name}: the data set has none of the selected recordings")
    write_csv(directory / "all.csv", rows, list(rows[0]))
    return rows


def list_commands(source_directory: Path) -> list[tuple[Path, int, int]]:
    """Return each file of Arabic Speech Commands with its talker and take numbers."""
    paths = find_files(source_directory, "dataset/*/[0-9]*_NO_[0-9][0-9].wav")
    return [(path, int(path.stem.partition("_")[0]), int(path.stem[-2:])) for path in paths]


def convert_commands(source_directory: Path, directory: Path) -> None:
    """Convert six takes of 14 talkers of Arabic Speech Commands."""
    for path, talker, take in list_commands(source_directory):
        if talker in COMMAND_TALKERS and take in COMMAND_TAKES:
            word = path.parent.name.replace(" ", "_")
            write_flac(directory / word / f"t{talker:02d}_{take:02d}.flac", read_samples(path))


def convert_noise(source_directory: Path, directory: Path) -> None:
    """Crop the two appliance noises, and mix chatter from talkers who are not in commands/."""
    for name in ("boiler", "washing_machine"):
        samples = read_samples(find_files(source_directory, f"background_noise/{name}.wav")[0])
        write_flac(directory / f"{name}.flac", samples[:1, : APPLIANCE_SECONDS * SAMPLE_RATE])
    paths = [path for path, talker, _ in list_commands(source_directory) if talker not in COMMAND_TALKERS]
    if not paths:
        raise InputError(f"{source_directory}: Arabic Speech Commands has no other talkers for the chatter")
    rng, chatter = np.random.default_rng(0), np.zeros((1, CHATTER_SECONDS * SAMPLE_RATE))
    for _ in range(CHATTER_VOICE_COUNT * CHATTER_SECONDS):  # a take lasts 1 s
        (word,) = read_samples(paths[rng.integers(len(paths))])
        indices = (rng.integers(chatter.size) + np.arange(word.size)) % chatter.size
        chatter[0, indices] += word / word.std()
    write_flac(directory / "chatter.flac", 0.5 * chatter / np.abs(chatter).max())


def convert_rooms(source_directory: Path, directory: Path) -> None:
    """Crop and normalise the responses of the two REVERB rooms whose RT60s are nearest to ROOM_RT60S."""
    rooms: dict[str, dict[str, np.ndarray]] = {}
    for path in find_files(source_directory, "RVB2014_type1_rir_*_angl[ab].wav"):
        room, distance, angle = path.stem.split("_")[-3:]
        response = read_impulse_response(path)
        start = round(response.direct_path_delay)
        padded = np.pad(response.taps, ((0, 0), (DIRECT_PATH_INDEX, RESPONSE_TAP_COUNT)))
        taps = padded[:RESPONSE_CHANNEL_COUNT, start : start + RESPONSE_TAP_COUNT]
        rooms.setdefault(room, {})[f"{distance}_{angle[-1]}"] = taps / np.abs(taps).max()
    rt60s = {room: np.mean(list(map(measure_rt60, positions.values()))) for room, positions in rooms.items()}
    for name, target_rt60 in ROOM_RT60S.items():
        _, room = min((abs(rt60 - target_rt60), room) for room, rt60 in rt60s.items())
        print(f"rooms: {name} is {room}, with an RT60 of {rt60s[room]:.2f} s", file=sys.stderr)
        for position, taps in rooms[room].items():
            soundfile.write(directory / f"{name}_{position}.wav", taps.T, SAMPLE_RATE, subtype="FLOAT")


def convert_sounds(source_directory: Path, directory: Path) -> None:
    """Convert the first clip of each CC0 recording in folds 1 to 3 of ESC-50."""
    root = find_files(source_directory, "meta/esc50.csv")[0].parents[1]
    licence = (root / "LICENSE").read_text("latin-1")  # some titles in it are not UTF-8
    names = set(re.findall(r"^- \[([123]-\d+-A)\.ogg\].*\[CC0\]", licence, re.MULTILINE))
    for row in csv.DictReader((root / "meta/esc50.csv").read_text("utf-8").splitlines()):
        if (name := row["filename"].rpartition("-")[0]) in names and row["category"] in SOUND_CATEGORIES:
            samples = read_samples(root / "audio" / row["filename"])
            write_flac(directory / row["category"] / f"{name}.flac", samples)


def convert_sentences(source_directory: Path, directory: Path) -> None:
    """Convert AN4's training strings, and the answers to three of its census questions."""
    transcription = find_files(source_directory, "etc/an4_train.transcription")[0]
    paths = {path.stem: path for path in find_files(transcription.parents[1], "an4_clstk/*/*.sph")}
    pattern = r"^(?:<s> )?(.*?)(?: </s>)? \(((?:an\d+|cen[358])-(\w+)-b)\)"
    takes = (
        (paths[name], {"path": f"{speaker}/{name}.flac", "word": text.lower(), "speaker": speaker})
        for text, name, speaker in re.findall(pattern, transcription.read_text("utf-8"), re.MULTILINE)
        if name in paths
    )
    write_takes(directory, takes)


def convert_digits(source_directory: Path, directory: Path) -> None:
    """Convert the first takes of the Free Spoken Digit Dataset, at its rate of 8 kHz."""
    takes = []
    for path in find_files(source_directory, "recordings/[0-9]_*_[0-9].wav"):
        digit, speaker, take = path.stem.split("_")
        if int(take) < DIGIT_TAKE_COUNT:
            word = DIGIT_WORDS[int(digit)]
            takes.append((path, {"path": f"{word}/{speaker}_{take}.flac", "word": word, "speaker": speaker}))
    write_takes(directory, takes, 8000)


def convert_speakers(source_directory: Path, directory: Path) -> None:
    """Convert six takes of AudioMNIST's odd-numbered speakers."""
    takes = []
    for path in find_files(source_directory, "data/[0-9][13579]/[0-9]_[0-9][0-9]_*.wav"):
        digit, speaker, take = path.stem.split("_")
        if int(take) in SPEAKER_TAKES:
            labels = {"word": DIGIT_WORDS[int(digit)], "speaker": speaker, "take": take}
            takes.append((path, {"path": f"{speaker}/{digit}_{take}.flac"} | labels))
    write_takes(directory, takes)


def read_measurements(path: Path) -> dict[str, list[float]]:
    """Return the numbers of each recording in one of Hillenbrand's tables, without its prose header."""
    rows = re.findall(
        r"^([mwbg]\d\d[a-z]{2})((?:[ \t]+[\d.]+)+)\s*$", path.read_text("latin-1"), re.MULTILINE
    )
    return {name: list(map(float, numbers.split())) for name, numbers in rows}


def convert_vowels(source_directory: Path, directory: Path) -> None:
    """Convert Hillenbrand's odd-numbered talkers, with the vowel times and steady-state formants."""
    times, formants = (
        read_measurements(find_files(source_directory, name)[0]) for name in ("timedata.dat", "vowdata.dat")
    )
    takes = []
    for path in find_files(source_directory, "[mwbg][0-9][13579][a-z][a-z].wav"):
        name, group = path.stem, VOWEL_GROUPS[path.stem[0]]
        if name not in times or name not in formants:
            raise InputError(f"{path}: has no row in timedata.dat or vowdata.dat")
        seconds = [round(milliseconds / 1000, 4) for milliseconds in times[name][:3]]
        frequencies = [round(frequency) or "" for frequency in formants[name][2:4]]  # 0 is unmeasured
        row = {"path": f"{group}/{name}.flac", "word": VOWEL_WORDS[name[3:]], "speaker": name[:3]}
        columns = ("group", "vowel_start", "vowel_end", "steady_time", "f1", "f2")
        takes.append((path, row | dict(zip(columns, [group, *seconds, *frequencies], strict=True))))
    rows = write_takes(directory, sorted(takes, key=lambda take: take[1]["path"]))
    write_csv(directory / "men.csv", [row for row in rows if row["group"] == "men"], list(rows[0]))
    write_csv(directory / "others.csv", [row for row in rows if row["group"] != "men"], list(rows[0]))


def convert_array_clips(source_directory: Path, directory: Path) -> None:
    """Convert nine clips of Multi_SSL, with one to three sources."""
    takes = (
        (find_files(source_directory, f"*cm/*_{name}.wav")[0], {"path": f"{name}.flac", "azimuths": azimuths})
        for azimuths, names in ARRAY_CLIPS.items()
        for name in names
    )
    write_takes(directory, takes)


CONVERTERS: dict[str, Callable[[Path, Path], None]] = {
    "commands": convert_commands,
    "noise": convert_noise,
    "rooms": convert_rooms,
    "sounds": convert_sounds,
    "sentences": convert_sentences,
    "digits": convert_digits,
    "speakers": convert_speakers,
    "vowels": convert_vowels,
    "array": convert_array_clips,
}


def convert_dataset(name: str, source_directory: Path, data_directory: Path) -> None:
    """Create `data_directory / name`, unless it exists. An interrupted conversion leaves nothing."""
    if (data_directory / name).exists():
        return
    data_directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=data_directory) as temporary_directory:
        (directory := Path(temporary_directory, name)).mkdir()
        CONVERTERS[name](source_directory, directory)
        if not any(directory.iterdir()):
            raise InputError(f"{name}: the data set has none of the selected recordings")
        directory.rename(data_directory / name)
