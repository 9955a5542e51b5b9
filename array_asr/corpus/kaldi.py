"""Kaldi data directories, as Kaldi's "Data preparation" page and utils/validate_data_dir.sh define them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from array_asr.core.errors import InputError
from array_asr.corpus.interchange import (
    Segment,
    create_take,
    find_audio_path,
    get_optional_fields,
    infer_microphone_pattern,
    resolve_segments,
)
from array_asr.corpus.tables import parse_number
from array_asr.corpus.take import Take
from array_asr.io.atomic_write import write_atomically
from array_asr.io.specs import read_text

SCRIPT_FILENAME = "wav.scp"

_MAP_FILENAME = re.compile(r"(reco|spk|utt)2([\w%-]+)")
# These maps are structural, or derived from the audio; every other map is a column.
_RESERVED_MAPS = ("spk", "utt", "dur", "num_frames", "num_samples", "array")
# Kaldi would read these as a pipeline, standard input, an archive offset or a range.
_EXTENDED_FILENAME = re.compile(r"\||^-?$|:\d+$|\]$")
_RESERVED_WORD = re.compile(r"(?<!\w)(</?s>|#0)(?!\w)")


class _Utterance(NamedTuple):
    """The keys and fields of one written utterance."""

    speaker_id: str
    recording_id: str
    segment: Segment
    fields: dict[str, str]


def read_kaldi(directory: Path) -> tuple[list[Take], list[str]]:
    """Read the takes of a Kaldi data directory. No command is run.

    Parameters
    ----------
    directory : Path
        Contains `wav.scp`, and optionally `text`, `segments` and maps such as `utt2spk`.

    Returns
    -------
    takes : list of Take
    notes : list of str
        Utterances that `text` or `utt2spk` omits, or that have no audio.
    """
    paths = _read_script(directory / SCRIPT_FILENAME)
    if (directory / "segments").exists():
        segments = {
            key: _parse_segment(f"{directory / 'segments'}, utterance {key}", value, paths)
            for key, value in _read_map(directory / "segments").items()
        }
    else:
        segments = {key: (key, None, None, ()) for key in paths}
    if not segments:
        raise InputError(f"{directory}: lists no utterances")
    notes = []
    words, speakers, array_ids = (_read_map(directory / name) for name in ("text", "utt2spk", "utt2array"))
    for name, values in (("text", words), ("utt2spk", speakers)):
        missing = [key for key in segments if key not in values]
        if missing and (directory / name).exists():
            notes.append(f"{directory / name}: omits {len(missing)} utterance(s); the first is {missing[0]}")
        if unused := [key for key in values if key not in segments]:
            notes.append(
                f"{directory / name}: skipped {len(unused)} id(s) without audio; the first is {unused[0]}"
            )
    columns = [
        (match[1], unquote(match[2]), _read_map(path))
        for path in sorted(directory.iterdir())
        if (match := _MAP_FILENAME.fullmatch(path.name)) and match[2] not in _RESERVED_MAPS and path.is_file()
    ]
    groups = defaultdict(list)
    for key, (recording_id, start, end, microphones) in segments.items():
        ids = {"reco": recording_id, "spk": speakers.get(key, key), "utt": key}
        # By Kaldi's convention, an utterance whose speaker is unknown is its own speaker.
        fields = {"word": words.get(key, ""), "speaker": "" if ids["spk"] == key else ids["spk"]}
        fields |= {name: values[ids[kind]] for kind, name, values in columns if ids[kind] in values}
        numbers = fields.pop("mic_files", "").split()
        if not all(map(str.isdecimal, numbers)):
            raise InputError(f"{directory / 'utt2mic_files'}, utterance {key}: expected integers, as in 2 3")
        take = create_take(paths[recording_id], fields, start, end, microphones or tuple(map(int, numbers)))
        groups[array_ids.get(key, key)].append(take)
    return [take for group in groups.values() for take in _merge_microphones(group)], notes


def write_kaldi(directory: Path, takes: Sequence[Take]) -> tuple[list[Path], list[str]]:
    """Write a Kaldi data directory whose `wav.scp` has only absolute file names.

    Parameters
    ----------
    directory : Path
    takes : sequence of Take

    Returns
    -------
    paths : list of Path
    notes : list of str
        Audio files that Kaldi's own programs cannot use as they are.
    """
    segments = resolve_segments(takes)
    utterances, script = _assign_ids(segments)
    speaker_utterances = defaultdict(list)
    for key in sorted(utterances):
        speaker_utterances[utterances[key].speaker_id].append(key)
    maps = _build_column_maps(utterances) | {
        "text": {key: item.segment.take.word for key, item in utterances.items()},
        "utt2spk": {key: item.speaker_id for key, item in utterances.items()},
        "spk2utt": {speaker_id: " ".join(keys) for speaker_id, keys in speaker_utterances.items()},
    }
    if any(segment.header.microphone_files for segment in segments):
        maps["utt2array"] = {key: re.sub(r"-mic\d+$", "", key) for key in utterances}
    if any(take.start or take.end for take in takes):
        maps["segments"] = {
            key: f"{item.recording_id} {item.segment.start:.6f} {item.segment.end:.6f}"
            for key, item in utterances.items()
        }
    # wav.scp is last, so an interrupted run leaves no directory that reads as complete.
    maps[SCRIPT_FILENAME] = script
    for name, values in maps.items():
        # Code point order equals the byte order of UTF-8, which is the C locale's.
        lines = (f"{key} {' '.join(values[key].splitlines())}".rstrip() + "\n" for key in sorted(values))
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_text("".join(lines), "utf-8", "backslashreplace", newline="\n")
    conditions = {
        "Kaldi's programs read only WAV": any(not path.lower().endswith(".wav") for path in script.values()),
        "some paths have spaces or shell metacharacters, which Kaldi's scripts do not quote": any(
            re.search(r"""[ ;&$`<>()'"*?]""", path) for path in script.values()
        ),
        "some files have several channels, and Kaldi's programs process only one": any(
            len(item.header.microphones) > 1 and not item.header.microphone_files for item in segments
        ),
    }
    notes = [f"{directory / SCRIPT_FILENAME}: {text}" for text, applies in conditions.items() if applies]
    return [directory / name for name in maps], notes


def _read_map(path: Path) -> dict[str, str]:
    """Return the rest of each line by its first field; empty if the file does not exist."""
    values: dict[str, str] = {}
    for line_number, line in enumerate(read_text(path).split("\n") if path.exists() else (), 1):
        if fields := line.strip().split(maxsplit=1):
            if fields[0] in values:
                raise InputError(f"{path}, line {line_number}: the id {fields[0][:60]!r} is a duplicate")
            values[fields[0]] = "".join(fields[1:])
    return values


def _read_script(path: Path) -> dict[str, Path]:
    """Return the audio file of each id in wav.scp; raise InputError for any other kind of entry."""
    entries = _read_map(path)
    for key, text in entries.items():
        if "|" in text:
            raise InputError(
                f"{path}, id {key}: {text[:80]!r} is a shell pipeline, which is never run; "
                "replace it with the path of an audio file (WAV, FLAC and SPHERE need no conversion)"
            )
        if _EXTENDED_FILENAME.search(text):
            raise InputError(f"{path}, id {key}: expected an id and an audio file's path, got {text[:80]!r}")
    paths = {text: find_audio_path(text, path.parent) for text in set(entries.values())}
    return {key: paths[text] for key, text in entries.items()}


def _parse_segment(
    location: str, text: str, paths: Mapping[str, Path]
) -> tuple[str, float | None, float | None, tuple[int, ...]]:
    """Return the recording id, start, end and microphone of a line, as Kaldi's extract-segments reads it."""
    if not (match := re.fullmatch(r"(\S+)\s+(\S+)\s+(\S+)(?:\s+(\d{1,3}))?", text)):
        raise InputError(
            f"{location}: expected a recording id, start, end and optional channel index, got {text[:80]!r}"
        )
    if match[1] not in paths:
        raise InputError(f"{location}: the recording id {match[1]!r} is not in {SCRIPT_FILENAME}")
    start, end = parse_number(match[2]), parse_number(match[3])
    if start is None or end is None or start < 0 or (end <= start and end != -1):
        raise InputError(
            f"{location}: expected seconds with 0 <= start < end, or end -1, got {match[2]} and {match[3]}"
        )
    return match[1], start, None if end == -1 else end, (int(match[4]) + 1,) if match[4] else ()


def _merge_microphones(takes: list[Take]) -> list[Take]:
    """Merge the utterances that share an id in utt2array, if their paths form a `{mic}` pattern."""
    if len(takes) > 1 and (pattern := infer_microphone_pattern([take.path for take in takes])):
        return [replace(takes[0], path=pattern[0], mic_files=tuple(sorted(pattern[1])))]
    return takes


def _assign_ids(segments: Sequence[Segment]) -> tuple[dict[str, _Utterance], dict[str, str]]:
    """Return the utterances by id, one for each audio file of a take, and the entries of wav.scp."""
    has_segments = any(item.take.start or item.take.end for item in segments)
    speaker_ids = _assign_speaker_ids({item.take.speaker for item in segments} - {""})
    digit_count = len(str(len(segments)))
    utterances, script = {}, {}
    recording_ids: dict[str, str] = {}
    for number, segment in enumerate(segments, 1):
        take, files = segment.take, segment.header.microphone_files
        if match := _RESERVED_WORD.search(take.word):
            raise InputError(f"{take.name}: its word contains {match[0]}, which Kaldi reserves")
        fields = get_optional_fields(take)
        if take.speaker and speaker_ids[take.speaker] != take.speaker:
            fields["speaker"] = take.speaker
        if take.mic_files and not files:
            fields["mic_files"] = " ".join(map(str, take.mic_files))
        prefix = f"{speaker_ids[take.speaker]}-" if take.speaker else "utterance"
        paths = {f"-mic{microphone:02}": path for microphone, path in files.items()}
        for suffix, path in (paths or {"": str(segment.header.path)}).items():
            if _EXTENDED_FILENAME.search(path) or not path.isprintable() or path.endswith(" "):
                raise InputError(f"{path!r}: Kaldi would not read this path as a file name; rename the file")
            key = f"{prefix}{number:0{digit_count}}{suffix}"
            if has_segments and path not in recording_ids:
                recording_ids[path] = f"{_sanitize_id(Path(path).stem)}-{len(recording_ids) + 1}"
            recording_id = recording_ids.get(path, key)
            script[recording_id] = path
            utterances[key] = _Utterance(speaker_ids.get(take.speaker, key), recording_id, segment, fields)
    return utterances, script


def _sanitize_id(text: str) -> str:
    """Replace punctuation and spaces, so that every character sorts after the separator "-"."""
    return re.sub(r"[^\w.]", "_", text)


def _assign_speaker_ids(speakers: set[str]) -> dict[str, str]:
    """Return a distinct id for each speaker, with which utterances and speakers sort in the same order."""
    ids, used_ids = {}, set(speakers)
    for number, speaker in enumerate(sorted(speakers), 1):
        speaker_id = _sanitize_id(speaker)
        while speaker_id != speaker and speaker_id in used_ids:
            speaker_id += f"_{number}"
        used_ids.add(speaker_id)
        ids[speaker] = speaker_id
    return ids


def _build_column_maps(utterances: Mapping[str, _Utterance]) -> dict[str, dict[str, str]]:
    """Return a map for each column by file name: Kaldi's own where the values are valid for it."""
    columns: dict[str, dict[str, str]] = defaultdict(dict)
    for key, item in utterances.items():
        for name, value in item.fields.items():
            columns[name][key] = value
    maps = {}
    for filename, id_name, pattern in (
        ("spk2gender", "speaker_id", "[mf]"),
        ("reco2file_and_channel", "recording_id", r"\S+ [AB1]"),
    ):
        name = filename.partition("2")[2]
        pairs = {(getattr(item, id_name), item.fields.get(name, "")) for item in utterances.values()}
        if len(dict(pairs)) == len(pairs) and all(re.fullmatch(pattern, value) for _, value in pairs):
            maps[filename] = dict(pairs)
            del columns[name]
    for name, values in columns.items():
        # Percent-encoding makes any column name a file name, and distinguishes it from Kaldi's maps.
        encoded_name = quote(name, safe="").replace(".", "%2E").replace("~", "%7E")
        if name in _RESERVED_MAPS:
            encoded_name = f"%{ord(name[0]):X}{name[1:]}"
        maps[f"utt2{encoded_name}"] = values
    return maps
