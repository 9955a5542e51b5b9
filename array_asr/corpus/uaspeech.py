"""The UA-Speech layout: <speaker>_B<block>_<code>_M<microphone>.wav, in one directory per speaker."""

import os
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

from array_asr.audio.files import MICROPHONE_PLACEHOLDER, open_audio
from array_asr.core.errors import InputError
from array_asr.core.types import Seconds
from array_asr.corpus.directories import get_natural_sort_key
from array_asr.corpus.take import Take
from array_asr.io.specs import SPECS_DIRECTORY, read_text, read_toml

_SPEAKER_NAME = re.compile(r"C?[FM]\d+")
_FILE_NAME = re.compile(r"((C?[FM]\d+)_(B\d)_([A-Z]+\d*))_M(\d)(\.(?i:wav|flac))")
_TONE_MICROPHONE = 1
_MIN_WORD_DURATION: Seconds = 0.15
# A larger file exceeds the minimum duration in all of the corpus's formats, so it is not opened.
_MAX_INSPECTED_BYTES = 16_000
_MAX_DEPTH = 4  # UASpeech/audio/<variant>/control/<speaker>
_PREFERRED_VARIANTS = ("original", "normalized", "noisereduce")


def read_uaspeech(root: Path) -> tuple[list[Take], list[str]] | None:
    """List the takes of a UA-Speech tree.

    Parameters
    ----------
    root : Path
        The corpus root, or any directory below it down to one speaker's.

    Returns
    -------
    tuple of (list of Take, list of str) or None
        The takes and a note for each skipped file. None if `root` contains no UA-Speech files.
    """
    variants = defaultdict(list)
    for directory in _find_speaker_directories(root, _MAX_DEPTH):
        variant = directory.parent.parent if directory.parent.name.lower() == "control" else directory.parent
        variants[variant].append(directory)
    if not variants:
        return None
    selected_variant, notes = _select_variant(root, list(variants))
    labels = _read_label_files(selected_variant)
    takes: list[Take] = []
    for directory in sorted(variants[selected_variant], key=lambda directory: directory.name):
        takes += _read_speaker_takes(directory, labels, notes)
    if not takes:
        raise InputError("\n".join([f"{root}: contains no usable UA-Speech recordings", *notes]))
    return takes, notes


@cache
def load_word_codes() -> dict[tuple[str, str], str]:
    """Load the word of each UA-Speech file code.

    Returns
    -------
    dict of (str, str) to str
        Keyed by block and code, such as ("B2", "UW1").
    """
    spec = read_toml(SPECS_DIRECTORY / "uaspeech" / "codes.toml")
    repeated = {f"D{index}": word for index, word in enumerate(spec["digits"])}
    repeated |= {f"L{word[0].upper()}": word for word in spec["letters"]}
    repeated |= {f"C{index}": word for index, word in enumerate(spec["commands"], 1)}
    repeated |= {f"CW{index}": word for index, word in enumerate(spec["common"], 1)}
    return {
        (block, code): word
        for block, uncommon in spec["uncommon"].items()
        for code, word in (repeated | {f"UW{index}": word for index, word in enumerate(uncommon, 1)}).items()
    }


def _find_speaker_directories(directory: Path, depth: int) -> list[Path]:
    """Return the speaker directories at most `depth` levels below `directory`."""
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    except OSError:
        return []
    subdirectories = [
        Path(entry) for entry in entries if entry.is_dir() and not entry.name.startswith((".", "_"))
    ]
    # UA-Speech file names in directories named after words are word directories, not a UA-Speech tree.
    is_candidate = depth == _MAX_DEPTH or _SPEAKER_NAME.fullmatch(directory.name)
    if is_candidate and any(_FILE_NAME.fullmatch(entry.name) for entry in entries):
        return [directory]
    return [path for child in subdirectories if depth for path in _find_speaker_directories(child, depth - 1)]


def _select_variant(root: Path, variants: list[Path]) -> tuple[Path, list[str]]:
    """Select one audio variant, since all contain the same takes; return it with a note."""
    if len(variants) == 1:
        return variants[0], []
    for name in _PREFERRED_VARIANTS:
        matches = [variant for variant in variants if variant.name.lower() == name]
        if len(matches) == 1:
            others = ", ".join(str(variant) for variant in variants if variant != matches[0])
            return matches[0], [f"{root}: read the audio variant {name}; the others are {others}"]
    raise InputError(f"{root}: has several audio variants; specify one of {', '.join(map(str, variants))}")


def _read_label_files(variant: Path) -> dict[str, str]:
    """Return the word of each file stem, from the HTK label files mlf/<speaker>/<speaker>_word.mlf."""
    variant = variant.absolute()
    labels = {}
    for directory in (ancestor / "mlf" for ancestor in (variant, *variant.parents[:2])):
        for path in sorted(directory.rglob("*word.mlf")):
            for stem, body in re.findall(r'(\w+)_M\d\.lab"\s*\n(.*?)^\.\s*$', read_text(path), re.S | re.M):
                # A line is the word alone, or a start, an end and the word.
                rows = [line.split() for line in body.splitlines() if line.strip()]
                words = [row[2] if len(row) > 2 and row[0].isdecimal() else " ".join(row) for row in rows]
                labels[stem] = " ".join(words).lower()
    return labels


def _read_speaker_takes(directory: Path, labels: dict[str, str], notes: list[str]) -> list[Take]:
    """Return the takes in a speaker directory, and append skipped files to `notes`."""
    files: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for entry in sorted(os.scandir(directory), key=lambda entry: get_natural_sort_key(entry.name)):
        match = _FILE_NAME.fullmatch(entry.name)
        if match is None:
            if not entry.name.startswith("."):
                notes.append(f"{entry.path}: skipped, as it is not named like a UA-Speech recording")
        elif int(match[5]) != _TONE_MICROPHONE:
            usable_microphones = files[match.group(1, 2, 3, 4, 6)]
            if fault := _diagnose_file(entry):
                notes.append(f"{fault}; skipped")
            else:
                usable_microphones.append(int(match[5]))
    takes = []
    for (stem, speaker, block, code, suffix), microphones in files.items():
        path = directory / f"{stem}_M{MICROPHONE_PLACEHOLDER}{suffix}"
        word = labels.get(stem) or load_word_codes().get((block, code))
        if not word:
            notes.append(f"{path}: skipped, as no label file or known code specifies its word")
        elif not microphones:
            notes.append(f"{path}: the take is skipped, as none of its files can be used")
        else:
            group = "control" if speaker.startswith("C") else "dysarthric"
            extra = {"block": block, "code": code}
            takes.append(Take(path, word, speaker, group, block, extra=extra, mic_files=tuple(microphones)))
    for microphone in range(2, 9):
        if missing_count := sum(microphone not in take.mic_files for take in takes):
            notes.append(f"{directory}: {missing_count} of {len(takes)} takes lack microphone M{microphone}")
    return takes


def _diagnose_file(entry: os.DirEntry[str]) -> str | None:
    """Return the reason why a file is unusable, or None."""
    try:
        if entry.is_file() and entry.stat().st_size > _MAX_INSPECTED_BYTES:
            return None
        with open_audio(entry) as file:
            if file.duration < _MIN_WORD_DURATION:
                return f"{file.name}: lasts only {1000 * file.duration:.0f} ms, too short for a word"
    except InputError as error:
        return str(error)
    return None
