"""The mapping between takes and the audio files and fields that other toolkits list."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from array_asr.audio.files import MICROPHONE_PLACEHOLDER, find_microphone_files, open_audio
from array_asr.audio.limits import MAX_CHANNEL_COUNT
from array_asr.audio.recording import find_channel_indices
from array_asr.core.errors import InputError
from array_asr.core.types import Seconds
from array_asr.corpus.tables import normalize_label
from array_asr.corpus.take import Take
from array_asr.corpus.time_columns import is_endpoint_column

_LABEL_FIELDS = ("group", "take", "split")


@dataclass(frozen=True, eq=False)
class AudioHeader:
    """The files and format of a recording. Takes of the same recording share one instance."""

    path: Path
    """Absolute; may contain `{mic}`."""
    microphone_files: Mapping[int, str]
    """Paths by microphone number; empty unless there is one file per microphone."""
    microphones: tuple[int, ...]
    rate: int
    frame_count: int

    @property
    def duration(self) -> Seconds:
        """Duration in seconds."""
        return self.frame_count / self.rate


class Segment(NamedTuple):
    """A take with explicit times and zero-based channel indices, all within its recording."""

    take: Take
    header: AudioHeader
    start: Seconds
    end: Seconds
    channel_indices: list[int]


def resolve_segments(takes: Sequence[Take]) -> list[Segment]:
    """Check each take against its recording's header, which is read once.

    Parameters
    ----------
    takes : sequence of Take

    Returns
    -------
    list of Segment
    """
    headers: dict[tuple[Path, tuple[int, ...]], AudioHeader] = {}
    segments = []
    for take in takes:
        path = Path(take.base_directory, take.path)
        key = path, take.mic_files if MICROPHONE_PLACEHOLDER in str(path) else ()
        if key not in headers:
            headers[key] = _read_header(*key)
        header = headers[key]
        start, end = take.start or 0.0, min(take.end or header.duration, header.duration)
        if start >= end:
            raise InputError(f"{take.name}: lasts {header.duration:.3f} s, but a take starts at {start:g} s")
        indices, _ = find_channel_indices(take.name, header.microphones, take.mic_files or None)
        segments.append(Segment(take, header, start, end, indices))
    return segments


def find_audio_path(text: str, directory: Path) -> Path:
    """Resolve a path that Kaldi or Lhotse would open relative to the working directory.

    Parameters
    ----------
    text : str
    directory : Path
        The data directory. It and its two parents are the fallbacks, because a recipe's working directory
        usually contains `data/<name>`.

    Returns
    -------
    Path
        The first candidate that exists, or else `text`.
    """
    if (path := Path(text)).is_absolute() or os.access(path, os.F_OK):
        return path
    candidates = (root / path for root in (directory, *directory.resolve().parents[:2]))
    return next((candidate for candidate in candidates if os.access(candidate, os.F_OK)), path)


def infer_microphone_pattern(paths: Sequence[Path]) -> tuple[Path, list[int]] | None:
    """Express paths that differ only in a microphone number as a `{mic}` pattern.

    Parameters
    ----------
    paths : sequence of Path

    Returns
    -------
    tuple of (Path, list of int) or None
        The pattern and each path's number. None if there is no such pattern, or only one path.
    """
    tokens = [re.split(r"([0-9]+)", str(path)) for path in paths]
    if len(set(map(len, tokens))) > 1:
        return None
    columns = list(zip(*tokens, strict=True))
    varying_columns = {column for column in columns if len(set(column)) > 1}
    if len(varying_columns) != 1:
        return None
    digits = varying_columns.pop()
    if not all(re.fullmatch(r"[0-9]{1,3}", text) and int(text) <= MAX_CHANNEL_COUNT for text in digits):
        return None
    pattern = "".join(MICROPHONE_PLACEHOLDER if column == digits else column[0] for column in columns)
    return Path(pattern), list(map(int, digits))


def get_optional_fields(take: Take) -> dict[str, str]:
    """Return a take's non-empty `group`, `take`, `split` and extra columns.

    Parameters
    ----------
    take : Take

    Returns
    -------
    dict of str to str
    """
    fields = {**take.extra, **{name: getattr(take, name) for name in _LABEL_FIELDS}}
    return {name: value for name, value in fields.items() if value}


def create_take(
    path: Path,
    fields: Mapping[str, str],
    start: Seconds | None,
    end: Seconds | None,
    microphones: Sequence[int],
) -> Take:
    """Create a take from another toolkit's fields.

    Parameters
    ----------
    path : Path
    fields : mapping of str to str
        `word`, `speaker` and those of `get_optional_fields`. A name that a manifest would read as
        the path or a time gets the prefix `original_`.
    start, end : float or None
        In seconds.
    microphones : sequence of int
        Empty selects all.

    Returns
    -------
    Take
    """
    extra = {
        f"original_{name}" if name == "path" or is_endpoint_column(name) else name: value
        for name, value in fields.items()
    }
    word, speaker, group, take, split = (
        normalize_label(extra.pop(name, "")) for name in ("word", "speaker", *_LABEL_FIELDS)
    )
    return Take(path, word, speaker, group, take, split, start, end, extra, tuple(microphones))


def _read_header(path: Path, microphones: tuple[int, ...]) -> AudioHeader:
    """Open a recording without reading its samples."""
    path = path.parent.resolve() / path.name
    with open_audio(path, microphones) as file:
        paths = find_microphone_files(str(path)) if MICROPHONE_PLACEHOLDER in str(path) else {}
        files = {number: paths[number] for number in file.microphones if paths}
        return AudioHeader(path, files, file.microphones, file.rate, file.frame_count)
