"""Scoring the results of `listen` against the commands that were spoken.

Read the reference first, so that an invalid one is reported before any audio is processed::

    commands = read_reference_commands("streams/manifest.csv", "streams/001_ana.wav")
    score = score_stream(listen(estimator, "streams/001_ana.wav"), commands)
    print(score)
"""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from array_asr.core.errors import InputError
from array_asr.core.types import Seconds
from array_asr.corpus.manifest import MANIFEST_FILENAME, read_manifest
from array_asr.corpus.tables import read_table
from array_asr.corpus.time_columns import find_time_columns, parse_segment
from array_asr.pipeline.result import Result


class ReferenceCommand(NamedTuple):
    """A spoken command. Times are seconds from the start of the recording."""

    start: Seconds
    end: Seconds
    word: str


@dataclass(frozen=True)
class StreamScore:
    """The outcomes in one stream. `success`, `wrong_words`, `rejected` and `missed` sum to `commands`.

    `str` gives a one-line summary, and `dataclasses.asdict` a row.
    """

    commands: int
    success: int
    """Commands that were accepted as the right word."""
    wrong_words: int
    """Commands that were accepted only as another word."""
    rejected: int
    """Commands that gave only rejected results."""
    missed: int
    """Commands that gave no result of their own."""
    false_accepts: int
    """Accepted results that are no success: a wrong word, a repetition, or a sound that is no command."""

    def __str__(self) -> str:
        percentage = f" ({self.success / self.commands:.1%})" if self.commands else ""
        return (
            f"commands {self.commands}, success {self.success}{percentage}, wrong words {self.wrong_words}, "
            f"rejected {self.rejected}, missed {self.missed}, false accepts {self.false_accepts}"
        )


def read_reference_commands(
    manifest: str | os.PathLike[str], recording: str | os.PathLike[str] | None = None
) -> list[ReferenceCommand]:
    """Read the commands of one recording.

    Parameters
    ----------
    manifest : path-like
        A table with the columns `start`, `end` and `word`, or the directory of a `manifest.csv`. Without a
        `path` column, all rows apply. Rows with an empty `word` are no commands.
    recording : path-like or None
        The audio file whose rows to select. For a pipe ("-") or a device (None), the manifest must list
        only one recording.

    Returns
    -------
    list of ReferenceCommand
        In the manifest's order.

    Raises
    ------
    InputError
        If the manifest is invalid, has no row for `recording`, or lacks a command's times.
    """
    manifest = Path(manifest) / MANIFEST_FILENAME if Path(manifest).is_dir() else Path(manifest)
    table = read_table(manifest, required_columns=("word",))
    rows = _select_rows(manifest, list(table), recording) if "path" in table.columns else list(table)
    time_columns, _ = find_time_columns(table)
    commands = []
    for row in rows:
        if word := row.get_label("word"):
            start, end = parse_segment(row, time_columns)
            if start is None or end is None:
                raise row.create_error(
                    "a reference command needs start and end, in seconds, as `simulate --stream` writes them"
                )
            commands.append(ReferenceCommand(start, end, word))
    return commands


def score_stream(results: Iterable[Result], commands: Iterable[ReferenceCommand]) -> StreamScore:
    """Match results to commands by overlap in time, and count the outcomes.

    In time order, each accepted result is matched to the first unmatched command that it overlaps and whose
    word it names. A matched result counts for no other command.

    Parameters
    ----------
    results : iterable of Result
        Accepted and rejected results, as `listen` yields them. Those without times are ignored.
    commands : iterable of ReferenceCommand
        In any order; they may overlap.

    Returns
    -------
    StreamScore
    """
    commands = sorted(commands)
    starts = [command.start for command in commands]
    latest_ends = list(accumulate((command.end for command in commands), max))
    detections = sorted(
        (result.start, result.end, result.word or "")
        for result in results
        if result.start is not None and result.end is not None
    )
    matched, misrecognized, rejected = set[int](), set[int](), set[int]()
    false_accept_count = 0
    for start, end, word in detections:
        candidates = range(bisect_right(latest_ends, start), bisect_left(starts, end))
        overlapping = [index for index in candidates if commands[index].end > start]
        correct = [index for index in overlapping if commands[index].word == word and index not in matched]
        if not word:
            rejected.update(overlapping)
        elif correct:
            matched.add(correct[0])
        else:
            misrecognized.update(overlapping)
            false_accept_count += 1
    return StreamScore(
        commands=len(commands),
        success=len(matched),
        wrong_words=len(misrecognized - matched),
        rejected=len(rejected - misrecognized - matched),
        missed=len(commands) - len(matched | misrecognized | rejected),
        false_accepts=false_accept_count,
    )


def _select_rows[T](manifest: Path, rows: Sequence[T], recording: str | os.PathLike[str] | None) -> list[T]:
    """Return those `rows` of `manifest` whose path is `recording`."""
    paths = [take.path for take in read_manifest(manifest)[0]]
    resolved_paths = {path: os.path.realpath(path) for path in set(paths)}
    if recording is None or recording == "-":
        if (recording_count := len(set(resolved_paths.values()))) > 1:
            raise InputError(
                f"{manifest}: lists {recording_count} recordings, and a pipe or device identifies none; "
                "give the audio file as the input, or a manifest of one recording"
            )
        return list(rows)
    target = os.path.realpath(recording)
    if target not in resolved_paths.values():
        raise InputError(
            f"{manifest}: has no row for {recording}; its paths, such as {paths[0]}, must name the input, "
            "or the path column must be omitted"
        )
    return [row for row, path in zip(rows, paths, strict=True) if resolved_paths[path] == target]
