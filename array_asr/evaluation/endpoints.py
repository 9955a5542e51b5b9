"""Evaluation of detected endpoints against reference marks (Hasegawa-Johnson, section 3)."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import inf
from pathlib import Path
from statistics import median
from typing import NamedTuple

from array_asr.audio.files import MICROPHONE_PLACEHOLDER, open_audio
from array_asr.core.errors import InputError
from array_asr.core.types import Seconds
from array_asr.corpus.manifest import read_manifest
from array_asr.corpus.tables import Row, parse_table, read_table
from array_asr.corpus.take import Take
from array_asr.corpus.textgrids import is_label_file, read_word_intervals
from array_asr.frontend.inspection import TimeSpan
from array_asr.io.specs import read_text

# In order of precedence: beside any of the others, `start` and `end` only delimit the take's segment.
MARK_COLUMN_SETS = (
    ("soft_start", "true_start", "true_end", "soft_end"),
    ("speech_start", "speech_end"),
    ("true_start", "true_end"),
    ("start", "end"),
)
ENDPOINT_TOLERANCES_MS = {
    "start_10ms": (0, -10, 10),
    "start_30ms": (0, -30, 30),
    "end_10ms": (1, -10, 10),
    "end_usable": (1, -50, 150),
}
"""The endpoint index (0 for start, 1 for end), and the minimum and maximum error in milliseconds."""
SUMMARY_COLUMNS = ("words", "missed", *ENDPOINT_TOLERANCES_MS, "start_median_ms", "end_median_ms")

_MAX_SEARCH_MARGIN: Seconds = 1.0
_LABEL_SUFFIXES = (".textgrid", ".txt")


class ReferenceMark(NamedTuple):
    """A word's reference endpoints. Each is an interval, of zero length if only one time is marked."""

    earliest_start: Seconds
    start: Seconds
    end: Seconds
    latest_end: Seconds

    def errors(self, span: TimeSpan | None) -> tuple[float, float] | None:
        """Compute the distance of each detected endpoint from its reference interval.

        Parameters
        ----------
        span : (float, float) or None
            The detected start and end in seconds, or None for no speech.

        Returns
        -------
        (float, float) or None
            The start and end errors in milliseconds, negative if early. None if `span` is None.
        """
        if span is None:
            return None
        start_error, end_error = (
            round(1000 * (time - min(max(time, low), high)), 1) + 0.0
            for time, (low, high) in zip(span, (self[:2], self[2:]), strict=True)
        )
        return start_error, end_error


def match_marks(
    takes: Sequence[Take], reference: str | os.PathLike[str]
) -> list[tuple[Take, ReferenceMark | None]]:
    """Pair each reference mark with the audio segment in which to detect its word.

    Parameters
    ----------
    takes : sequence of Take
    reference : path-like
        A CSV file, one recording's TextGrid or Audacity labels, or a directory of label files.

    Returns
    -------
    list of (Take, ReferenceMark or None)
        One pair for each mark, and a pair with None for each take without a mark.
    """
    marks_by_path = _read_marks(Path(reference), list(dict.fromkeys(take.path for take in takes)))
    pairs: list[tuple[Take, ReferenceMark | None]] = []
    for take in takes:
        file_marks, start, end = (
            sorted(set(marks_by_path.get(take.path, ()))),
            take.start or 0,
            take.end or inf,
        )
        take_marks = [mark for mark in file_marks if start <= (mark.start + mark.end) / 2 <= end]
        # A segment that equals the mark would leak the reference to the detector.
        if len(take_marks) == 1 and (take.start, take.end) == (take_marks[0].start, take_marks[0].end):
            take = replace(take, start=None, end=None)
        elif len(take_marks) == 1 and take.end is not None:
            file_marks = take_marks
        pairs += [(_crop_to_mark(take, mark, file_marks), mark) for mark in take_marks] or [(take, None)]
    if not any(mark for _, mark in pairs):
        raise InputError(f"{reference}: marks none of the recordings; check its paths or file names")
    return pairs


def summarise(errors: Iterable[tuple[float, float] | None]) -> dict[str, float | None]:
    """Compute the summary statistics of one detector.

    Parameters
    ----------
    errors : iterable of (float, float) or None
        The result of `ReferenceMark.errors` for each word.

    Returns
    -------
    dict
        Keyed by `SUMMARY_COLUMNS`. Percentages are of all words, so a miss is outside every tolerance.
    """
    errors = list(errors)
    detected = [pair for pair in errors if pair is not None]
    summary: dict[str, float | None] = {"words": len(errors), "missed": len(errors) - len(detected)}
    for name, (index, low, high) in ENDPOINT_TOLERANCES_MS.items():
        summary[name] = round(100 * sum(low <= pair[index] <= high for pair in detected) / len(errors), 1)
    for index, name in enumerate(SUMMARY_COLUMNS[-2:]):
        summary[name] = median(abs(pair[index]) for pair in detected) if detected else None
    return summary


def _crop_to_mark(take: Take, mark: ReferenceMark, all_marks: Sequence[ReferenceMark]) -> Take:
    """Limit `take` to the midpoints between `mark` and the adjacent marks, if there are other marks."""
    try:
        with open_audio(take.path, take.mic_files) as file:
            duration = file.duration
    except InputError:
        return take  # the error is reported when the take is loaded
    if mark.start >= duration:
        raise InputError(
            f"{take.name}: lasts {duration:.2f} s, but a mark starts at {mark.start:g}; give marks in seconds"
        )
    if len(all_marks) == 1:
        return take
    start_limits = [(other.end + mark.start) / 2 for other in all_marks if other.end <= mark.start]
    end_limits = [(mark.end + other.start) / 2 for other in all_marks if other.start >= mark.end]
    return replace(
        take,
        start=max(take.start or 0, mark.start - _MAX_SEARCH_MARGIN, *start_limits),
        end=min(take.end or inf, duration, mark.end + _MAX_SEARCH_MARGIN, *end_limits),
    )


def _read_marks(reference: Path, audio_paths: Sequence[Path]) -> Mapping[Path, Sequence[ReferenceMark]]:
    """Return the marks in `reference`, by audio path."""
    if reference.is_dir():
        label_paths = _find_label_files(reference, audio_paths)
    elif reference.suffix.lower() in _LABEL_SUFFIXES and not _is_text_table(reference):
        if len(audio_paths) > 1:
            raise InputError(
                f"{reference}: marks one recording, but there are {len(audio_paths)}; "
                "give the directory of label files"
            )
        label_paths = dict.fromkeys(audio_paths, reference)
    else:
        return _read_mark_table(reference, audio_paths)
    return {
        audio_path: [ReferenceMark(start, start, end, end) for start, end, _ in read_word_intervals(path)]
        for audio_path, path in label_paths.items()
    }


def _is_text_table(path: Path) -> bool:
    """Return whether `path` is a spreadsheet's .txt export, and not Audacity's."""
    return path.suffix.lower() == ".txt" and parse_table(read_text(path), str(path), ("path",)) is not None


def _find_label_files(directory: Path, audio_paths: Sequence[Path]) -> dict[Path, Path]:
    """Match label files to audio paths by stem and, if the stem is ambiguous, by parent directory name."""
    paths_by_stem = defaultdict(list)
    for suffix in _LABEL_SUFFIXES[::-1]:  # the last match takes precedence, so a TextGrid overrides a .txt
        for path in sorted(directory.rglob("*")):
            if path.suffix.lower() == suffix and is_label_file(path):
                paths_by_stem[path.stem].append(path)
    stems = [path.stem.replace(MICROPHONE_PLACEHOLDER, "") for path in audio_paths]
    stem_counts = Counter(stems)
    return {
        audio_path: path
        for audio_path, stem in zip(audio_paths, stems, strict=True)
        for path in paths_by_stem[stem]
        if stem_counts[stem] == len({other.parent for other in paths_by_stem[stem]}) == 1
        or path.resolve().parent.name == audio_path.resolve().parent.name
    }


def _read_mark_table(path: Path, audio_paths: Sequence[Path]) -> dict[Path, list[ReferenceMark]]:
    """Return the marks in a CSV file, by audio path."""
    table = read_table(path, required_columns=("path",))
    columns = next((names for names in MARK_COLUMN_SETS if set(names) <= set(table.columns)), None)
    if columns is None:
        raise InputError(f"{path}: needs the columns start and end, or speech_start and speech_end")
    marks_by_path, missing_paths_by_name = defaultdict(list), defaultdict(list)
    for row, take in zip(table, read_manifest(path)[0], strict=True):
        if mark := _parse_mark(row, columns):
            marks_by_path[take.path.resolve()].append(mark)
    # The relative paths of a table in another directory do not resolve, but a unique file name still matches.
    for marked_path in marks_by_path:
        if not marked_path.exists():
            missing_paths_by_name[marked_path.name].append(marked_path)
    name_counts, marks = Counter(audio_path.name for audio_path in audio_paths), {}
    for audio_path in audio_paths:
        marked_path, candidates = audio_path.resolve(), missing_paths_by_name[audio_path.name]
        if marked_path not in marks_by_path and len(candidates) == name_counts[audio_path.name] == 1:
            marked_path = candidates[0]
        marks[audio_path] = marks_by_path.get(marked_path, [])
    return marks


def _parse_mark(row: Row, columns: Sequence[str]) -> ReferenceMark | None:
    """Return the mark in two or four `columns` of `row`, or None if they are all empty."""
    times = [time for time in map(row.get_number, columns) if time is not None]
    if not times:
        return None
    if len(times) < len(columns) or times[0] < 0 or times != sorted(times):
        raise row.create_error(f"{', '.join(columns)} must all be ascending seconds from 0, got {times}")
    return ReferenceMark(*times) if len(times) == 4 else ReferenceMark(times[0], times[0], times[1], times[1])
