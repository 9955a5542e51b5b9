"""Mean and deviation of word durations (Saz et al., tables 1 and 2)."""

import math
import os
from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from statistics import fmean, stdev
from typing import Any

from array_asr.analysis.result import DEFAULT_LABEL, AnalysisResult, Rows, create_result, group_by_key
from array_asr.audio.recording import Recording
from array_asr.core.errors import InputError
from array_asr.core.types import ProgressCallback
from array_asr.corpus.corpus import Corpus, Take
from array_asr.corpus.lexicon import Lexicon
from array_asr.corpus.tables import parse_number
from array_asr.frontend.scan import scan


def analyze_durations(
    corpus: Corpus,
    *,
    lexicon: Lexicon | str | os.PathLike[str] | None = None,
    channels: Sequence[int] | None = None,
    source_paths: Sequence[str | os.PathLike[str]] = (),
    n_jobs: int | None = 1,
    progress: ProgressCallback | None = None,
) -> AnalysisResult:
    """Compute each word's mean duration and deviation, then average the words of each syllable count.

    Parameters
    ----------
    corpus : Corpus
    lexicon : Lexicon, str or path-like, optional
        The source of the syllable counts that the manifest's `syllables` column does not give.
    channels : sequence of int, optional
        The microphones to use, counted from 1.
    source_paths : sequence of path-like
        The arguments of `Corpus.load`. The result's file names are relative to them.
    n_jobs : int, optional
        The number of workers, as in joblib.
    progress : callable, optional
        Receives the number of measured takes and the total.

    Returns
    -------
    AnalysisResult
        The tables `groups`, `speakers`, `words` and `takes`. Durations are in milliseconds.
    """
    lexicon = Lexicon.load(lexicon)
    result, names = create_result("durations", corpus, source_paths)
    measurements = result.measure_takes(
        partial(_measure_duration, channels), corpus.takes, names, n_jobs, progress
    )
    measurements = [(take, {"path": names.get_name(take.path)} | row) for take, row in measurements]
    take_rows = [row for _, row in measurements if row["duration_ms"]]
    result.notes += [
        f"{row['path']}: no speech; skipped" for _, row in measurements if not row["duration_ms"]
    ]
    if not take_rows:
        raise result.create_error("no speech was detected in any take")
    # A syllable count on one take of a word is the default for its other takes.
    syllable_counts = {row["word"]: row["syllables"] for row in take_rows if row["syllables"]}
    uncounted_words = {row["word"] for row in take_rows} - syllable_counts.keys()
    syllable_counts |= {word: lexicon.get_syllable_count(word) for word in uncounted_words if word in lexicon}
    if unknown_words := sorted(uncounted_words - syllable_counts.keys()):
        result.notes.append(
            f"no syllable count for {', '.join(map(repr, unknown_words))}; "
            "specify a lexicon or add a syllables column"
        )
    for row in take_rows:
        row["syllables"] = row["syllables"] or syllable_counts.get(row["word"])
    word_rows = _aggregate_by_word(take_rows, "group")
    result.tables = {
        "groups": _aggregate_by_syllable_count(word_rows, "group"),
        "speakers": _aggregate_by_syllable_count(_aggregate_by_word(take_rows, "speaker"), "speaker"),
        "words": word_rows,
        "takes": take_rows,
    }
    return result


def _measure_duration(channels: Sequence[int] | None, take: Take, recording: Recording) -> dict[str, Any]:
    """Return a row of the `takes` table without its path. The times are None if no speech is detected."""
    if not take.word:
        raise InputError("has no word; use a manifest with a word column")
    text = take.extra.get("syllables", "")
    syllable_count = parse_number(text)
    if text and (syllable_count is None or syllable_count < 1 or not syllable_count.is_integer()):
        raise InputError(f"syllables must be a positive integer, got {text!r}")
    endpoints = scan(recording.select(channels)).endpoints
    return {
        "speaker": take.speaker or DEFAULT_LABEL,
        "group": take.group or DEFAULT_LABEL,
        "word": take.word,
        "syllables": syllable_count and int(syllable_count),
        "start": endpoints and endpoints.start,
        "end": endpoints and endpoints.end,
        "duration_ms": endpoints and 1000 * (endpoints.end - endpoints.start),
    }


def _aggregate_by_word(take_rows: Rows, grouping_column: str) -> Rows:
    """Return the mean duration and coefficient of variation of each word of each group or speaker."""
    table, key_columns = [], (grouping_column, "word", "syllables")
    for key, rows in group_by_key(take_rows, itemgetter(*key_columns)).items():
        durations = [row["duration_ms"] for row in rows]
        deviation = 100 * stdev(durations) / fmean(durations) if len(rows) > 1 else None
        table.append(
            dict(zip(key_columns, key, strict=True))
            | {"takes": len(rows), "mean_ms": fmean(durations), "deviation_percent": deviation}
        )
    return table


def _aggregate_by_syllable_count(word_rows: Rows, grouping_column: str) -> Rows:
    """Average the words of each syllable count for each group or speaker; unknown counts sort last."""
    table = []
    for name, group_rows in group_by_key(word_rows, itemgetter(grouping_column)).items():
        group_rows.sort(key=lambda row: row["syllables"] or math.inf)
        for syllable_count, rows in group_by_key(group_rows, itemgetter("syllables")).items():
            deviations = [row["deviation_percent"] for row in rows if row["deviation_percent"] is not None]
            table.append(
                {
                    grouping_column: name,
                    "syllables": syllable_count,
                    "words": len(rows),
                    "takes": sum(row["takes"] for row in rows),
                    "mean_ms": fmean(row["mean_ms"] for row in rows),
                    "deviation_percent": fmean(deviations) if deviations else None,
                }
            )
    return table
