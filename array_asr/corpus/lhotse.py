"""Lhotse manifests: recordings with supervisions, or cuts, as JSON or JSON Lines with optional gzip."""

import gzip
import json
import math
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from array_asr.core.errors import InputError
from array_asr.core.types import Seconds
from array_asr.corpus.interchange import (
    AudioHeader,
    Segment,
    create_take,
    find_audio_path,
    get_optional_fields,
    infer_microphone_pattern,
    resolve_segments,
)
from array_asr.corpus.take import Take
from array_asr.io.atomic_write import write_atomically

type Entry = dict[str, Any]

MAX_MANIFEST_BYTES = 500_000_000
_FILENAME = re.compile(
    r"(?P<prefix>(?:[^.].*[-_.])?)(?P<kind>recordings|supervisions|cuts)(?P<suffix>(?:[-_.].*)?)\.jsonl?(?:\.gz)?"
)
_SPLIT_NAME = re.compile(r"(?<![a-z])(train|dev|test)(?![a-z])")
_SUPERVISION_FIELDS = {"word": "text", "speaker": "speaker", "language": "language", "gender": "gender"}


class _Recording(NamedTuple):
    """A Lhotse recording with resolved paths."""

    channels: dict[int, tuple[Path, int]]
    """The file or `{mic}` pattern, and the microphone number in it, by Lhotse's channel id."""
    duration: Seconds
    rate: int
    has_pattern: bool


def find_lhotse_manifests(path: Path) -> list[Path]:
    """Find the Lhotse manifests that a path denotes, by their names.

    Parameters
    ----------
    path : Path
        A directory, or one manifest. Recordings and supervisions include their counterpart.

    Returns
    -------
    list of Path
        Empty if `path` is not Lhotse data.
    """
    if match := _FILENAME.fullmatch(path.name) if path.is_file() else None:
        return [
            sibling
            for sibling, other in _match_filenames(path.parent).items()
            if other.group("prefix", "suffix") == match.group("prefix", "suffix")
            and (
                sibling.name == path.name
                if other["kind"] == match["kind"]
                else "cuts" not in (match["kind"], other["kind"])
            )
        ]
    matches = _match_filenames(path) if path.is_dir() else {}
    # Other programs also write a recordings.json beside their audio files.
    is_lhotse = any(
        match["kind"] != "recordings" or file.suffix != ".json" for file, match in matches.items()
    )
    return list(matches) if is_lhotse else []


def read_lhotse(paths: Sequence[Path]) -> tuple[list[Take], list[str]]:
    """Read one take for each supervision. No command is run and no URL is fetched.

    Parameters
    ----------
    paths : sequence of Path
        The result of `find_lhotse_manifests`.

    Returns
    -------
    takes : list of Take
        Unlabelled recordings or cuts if there are no supervisions.
    notes : list of str
    """
    subsets: dict[tuple[str, ...], dict[str, Path]] = {}
    notes = []
    for path in paths:
        match = _FILENAME.fullmatch(path.name)
        assert match
        first_path = subsets.setdefault(match.group("prefix", "suffix"), {}).setdefault(match["kind"], path)
        if first_path != path:
            notes.append(f"{path}: skipped, as {first_path.name} has the same name")
    # Cuts are usually derived from the supervisions beside them, so reading both would duplicate takes.
    has_pair = any({"recordings", "supervisions"} <= files.keys() for files in subsets.values())
    takes: list[Take] = []
    for name, files in subsets.items():
        split = _SPLIT_NAME.search(" ".join(name))
        defaults = {"split": split[0]} if split else {}
        if "cuts" in files and not has_pair:
            takes += _read_cuts(files["cuts"], defaults, notes)
            continue
        if "cuts" in files:
            notes.append(f"{files['cuts']}: skipped in favour of the supervisions; give its path to read it")
        if "supervisions" in files:
            shared_files = subsets.get((name[0], ""), {})
            if not (recordings_path := files.get("recordings") or shared_files.get("recordings")):
                raise InputError(f"{files['supervisions']}: has no recordings manifest with a matching name")
            takes += _read_supervisions(files["supervisions"], recordings_path, defaults, notes)
        elif "recordings" in files and not any("supervisions" in other for other in subsets.values()):
            takes += _read_supervisions(None, files["recordings"], defaults, notes)
    if not takes:
        raise InputError(f"{paths[0]}: lists no takes")
    return takes, notes


def write_lhotse(directory: Path, takes: Sequence[Take]) -> tuple[list[Path], list[str]]:
    """Write `recordings.jsonl.gz` and `supervisions.jsonl.gz`, with absolute audio paths.

    Parameters
    ----------
    directory : Path
    takes : sequence of Take

    Returns
    -------
    paths : list of Path
    notes : list of str
    """
    segments = resolve_segments(takes)
    recordings = {
        header: _serialize_recording(header, number)
        for number, header in enumerate(dict.fromkeys(segment.header for segment in segments), 1)
    }
    supervisions = [
        _serialize_supervision(segment, recordings[segment.header]["id"], number)
        for number, segment in enumerate(segments, 1)
    ]
    manifests = {
        directory / "supervisions.jsonl.gz": supervisions,
        directory / "recordings.jsonl.gz": list(recordings.values()),
    }
    for path, entries in manifests.items():
        text = "".join(json.dumps(entry) + "\n" for entry in entries)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(gzip.compress(text.encode(), mtime=0))
    return list(manifests), []


def _match_filenames(directory: Path) -> dict[Path, re.Match[str]]:
    """Return the files of `directory` that are named like manifests, sorted."""
    paths = sorted(directory.glob("*.json*"))
    return {path: match for path in paths if (match := _FILENAME.fullmatch(path.name))}


def _read_entries(path: Path) -> list[Entry]:
    """Return the JSON objects of a manifest."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            data = file.read(MAX_MANIFEST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read ({error})") from error
    if len(data) > MAX_MANIFEST_BYTES:
        raise InputError(f"{path}: exceeds {MAX_MANIFEST_BYTES // 10**6} MB, the limit for a Lhotse manifest")
    if ".jsonl" not in path.suffixes[-2:]:
        with _translate_errors(str(path)):
            return list(json.loads(data))
    entries = []
    for line_number, line in enumerate(data.splitlines(), 1):
        if line.strip():
            with _translate_errors(f"{path}, line {line_number}"):
                entries.append(json.loads(line))
    return entries


@contextmanager
def _translate_errors(location: str) -> Iterator[None]:
    """Convert the errors that a malformed entry causes to an InputError that names `location`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from error
    except KeyError as error:
        raise InputError(f"{location}: the required field {error} is missing") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{location}: is not a valid Lhotse manifest ({error})") from error


def _read_supervisions(
    path: Path | None, recordings_path: Path, defaults: Mapping[str, str], notes: list[str]
) -> list[Take]:
    """Return a take for each supervision, or for each recording if `path` is None; append to `notes`."""
    recordings: dict[str, _Recording] = {}
    takes, partial_count = [], 0
    for number, entry in enumerate(_read_entries(recordings_path), 1):
        with _translate_errors(f"{recordings_path}, entry {number}"):
            if entry["id"] in recordings:
                raise InputError(f"the id {entry['id']!r} is a duplicate")
            recordings[entry["id"]] = recording = _parse_recording(entry, recordings_path.parent)
            if path is None:
                whole = {"start": 0, "duration": recording.duration}
                takes.append(_parse_supervision(whole, recording, list(recording.channels), defaults))
    for number, entry in enumerate(_read_entries(path) if path else (), 1):
        with _translate_errors(f"{path}, entry {number}"):
            if entry["recording_id"] not in recordings:
                raise InputError(f"the recording {entry['recording_id']!r} is not in {recordings_path.name}")
            recording, channels = recordings[entry["recording_id"]], _list_channels(entry.get("channel", 0))
            takes.append(_parse_supervision(entry, recording, channels, defaults))
            partial_count += len(channels) < len(recording.channels)
    if partial_count:
        notes.append(
            f"{path}: the field channel selects only some channels in {partial_count} supervision(s)"
        )
    return takes


def _read_cuts(path: Path, defaults: Mapping[str, str], notes: list[str]) -> list[Take]:
    """Return a take for each supervision of the cuts, or for each cut if none has one; append to `notes`."""
    takes: dict[tuple[object, Take], Take] = {}
    unlabelled_takes, partial_count = [], 0
    for number, cut in enumerate(_read_entries(path), 1):
        with _translate_errors(f"{path}, entry {number}"):
            if cut["type"] not in ("MonoCut", "MultiCut", "Cut"):
                raise InputError(f"a {cut['type']} has no audio file; save it with Lhotse's save_audios")
            recording = _parse_recording(cut["recording"], path.parent)
            cut_channels = _list_channels(cut["channel"])
            fields = {**defaults, **_parse_custom_fields(cut)}
            if not cut.get("supervisions"):
                unlabelled_takes.append(_parse_supervision(cut, recording, cut_channels, fields))
            for entry in cut.get("supervisions") or ():
                annotated = _list_channels(entry.get("channel", cut_channels))
                channels = [channel for channel in cut_channels if channel in annotated] or cut_channels
                partial_count += len(channels) < len(cut_channels)
                # A supervision's start is relative to its cut, and it recurs in each cut that it overlaps.
                absolute_entry = entry | {"start": cut["start"] + entry["start"]}
                take = _parse_supervision(absolute_entry, recording, channels, fields)
                takes[entry["id"], take] = take
    if partial_count:
        notes.append(
            f"{path}: the field channel selects only some channels in {partial_count} supervision(s)"
        )
    if takes and unlabelled_takes:
        notes.append(f"{path}: skipped {len(unlabelled_takes)} cut(s) without a supervision")
    return list(takes.values()) or unlabelled_takes


def _list_channels(value: int | list[int]) -> list[int]:
    """Return a `channel` field as a sorted list."""
    return sorted(set(value)) if isinstance(value, list) else [value]


def _parse_recording(entry: Entry, directory: Path) -> _Recording:
    """Resolve the sources of a recording; raise InputError unless they are unprocessed files."""
    sources = entry["sources"]
    for source in sources:
        if source["type"] != "file":
            raise InputError(
                f"the recording {entry['id']!r} has a source of type {source['type']!r}; commands are never "
                "run and URLs are never fetched, so save its audio and use the type 'file'"
            )
    # Resampling changes neither the times nor the content.
    if names := [item["name"] for item in entry.get("transforms") or () if item["name"] != "Resample"]:
        raise InputError(
            f"the recording {entry['id']!r} has the transform {names[0]}; save it with Lhotse's save_audios"
        )
    paths = [find_audio_path(source["source"], directory) for source in sources]
    is_mono = len(sources) > 1 and all(len(source["channels"]) == 1 for source in sources)
    pattern = infer_microphone_pattern(paths) if is_mono else None
    channels = {
        channel: (pattern[0], pattern[1][index]) if pattern else (paths[index], number)
        for index, source in enumerate(sources)
        for number, channel in enumerate(source["channels"], 1)
    }
    return _Recording(channels, float(entry["duration"]), int(entry["sampling_rate"]), bool(pattern))


def _parse_custom_fields(entry: Entry) -> dict[str, str]:
    """Return the scalar values in `custom`, as text."""
    items = (entry.get("custom") or {}).items()
    return {name: str(value) for name, value in items if isinstance(value, str | int | float)}


def _parse_supervision(
    entry: Entry, recording: _Recording, channels: Sequence[int], defaults: Mapping[str, str]
) -> Take:
    """Convert a supervision, with its start relative to the recording, to a take."""
    if not channels or not recording.channels.keys() >= set(channels):
        raise InputError(f"channel is {channels}, but the recording has {list(recording.channels)}")
    paths, microphones = zip(*(recording.channels[channel] for channel in channels), strict=True)
    if len(set(paths)) > 1:
        raise InputError(
            f"cannot combine {', '.join(dict.fromkeys(path.name for path in paths))}; several sources must "
            "be mono files whose paths differ only in a microphone number, as in a_ch1.wav and a_ch2.wav"
        )
    start = round(float(entry["start"]), 6)
    end = round(float(entry["start"]) + float(entry["duration"]), 6)
    if not 0 <= start < end < math.inf:
        raise InputError(f"expected start >= 0 and duration > 0, got {start:g} and {entry['duration']}")
    fields = {**defaults, **_parse_custom_fields(entry)}
    fields |= {
        name: str(entry[key]) for name, key in _SUPERVISION_FIELDS.items() if entry.get(key) is not None
    }
    file_channel_count = sum(path == paths[0] for path, _ in recording.channels.values())
    selection = sorted(microphones) if recording.has_pattern or len(channels) < file_channel_count else []
    if start == 0 and abs(end - recording.duration) * recording.rate < 0.5:
        return create_take(paths[0], fields, None, None, selection)
    return create_take(paths[0], fields, start, end, selection)


def _serialize_recording(header: AudioHeader, number: int) -> Entry:
    """Return the entry of a recording, with one source for each file."""
    channels = list(range(len(header.microphones)))
    sources = [([index], path) for index, path in enumerate(header.microphone_files.values())]
    return {
        "id": f"{re.sub(r'{mic}|[^\w.-]', '', header.path.stem)}-{number}",
        "sources": [
            {"type": "file", "channels": source_channels, "source": path}
            for source_channels, path in sources or [(channels, str(header.path))]
        ],
        "sampling_rate": header.rate,
        "num_samples": header.frame_count,
        "duration": header.duration,
        "channel_ids": channels,
    }


def _serialize_supervision(segment: Segment, recording_id: str, number: int) -> Entry:
    """Return the entry of a take. Columns that Lhotse does not define are in `custom`."""
    take, channels = segment.take, sorted(segment.channel_indices)
    fields = get_optional_fields(take) | {"word": take.word, "speaker": take.speaker}
    standard_fields = {key: fields.pop(name, "") for name, key in _SUPERVISION_FIELDS.items()}
    return {
        "id": f"{recording_id}-{number}",
        "recording_id": recording_id,
        "start": segment.start,
        "duration": round(segment.end - segment.start, 8),
        "channel": channels if len(channels) > 1 else channels[0],
        **{key: value for key, value in (standard_fields | {"custom": fields}).items() if value},
    }
