"""Intelligibility and error types of listeners and recognizers (Hasegawa-Johnson et al., tables 1 and 2)."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import itemgetter
from statistics import fmean
from typing import Any

from array_asr.analysis.phonology import ERROR_TYPES, count_phonological_errors
from array_asr.analysis.result import DEFAULT_LABEL, AnalysisResult, Rows, filter_by_speaker, group_by_key
from array_asr.core.errors import InputError
from array_asr.corpus.lexicon import Lexicon, normalize_word
from array_asr.corpus.tables import Row, read_table
from array_asr.evaluation.conditions import SWEEP_LABELS
from array_asr.io.relative_names import RelativeNames

HUMAN_JUDGE_LABEL = "listeners"
"""The `judge` value of all human listeners, who are pooled. Each recognizer is a separate judge."""

MAX_LABEL_LENGTH = 100
_NO_RESPONSE_LABELS = ("wd", "n/a", "na")
_SYSTEM_COLUMNS = ("recognizer", "decoder", "combiner", "settings", "scene", "impairment")


def analyze_listeners(
    *paths: str | os.PathLike[str],
    lexicon: Lexicon | str | os.PathLike[str] | None = None,
    speakers: Sequence[str] | None = None,
) -> AnalysisResult:
    """Score listeners' or recognizers' answers, and classify their errors.

    Parameters
    ----------
    *paths : str or path-like
        CSV files with the columns `speaker,listener,word,heard`, or the `predictions.csv` of `compare`.
    lexicon : Lexicon, str or path-like, optional
        The pronunciations of the spoken words and of the responses.
    speakers : sequence of str, optional
        The speakers to include. The default is all.

    Returns
    -------
    AnalysisResult
        The tables `intelligibility`, `errors` (by speaker), `groups` and `answers`.
    """
    result, lexicon = AnalysisResult("listeners"), Lexicon.load(lexicon)
    answers = [answer for path in paths for answer in _read_answers(path, result)]
    if not answers:
        raise result.create_error(f"{', '.join(map(str, paths))}: no usable answers")
    names = RelativeNames(paths)
    result.notes = list(map(names.strip_roots, result.notes))
    result.failures = list(map(names.strip_roots, result.failures))
    answers = filter_by_speaker(answers, itemgetter("speaker"), speakers)
    group_by_speaker = {answer["speaker"]: answer["group"] for answer in answers if answer["group"]}
    unknown_words: list[str] = []
    for (word, response), identical_answers in group_by_key(answers, itemgetter("word", "heard")).items():
        errors = _classify_errors(word, response, lexicon)
        if errors == "unclassified":
            unknown_words += lexicon.find_missing_words([word, response])
        for answer in identical_answers:
            group = answer["group"] or group_by_speaker.get(answer["speaker"], DEFAULT_LABEL)
            answer.update(group=group, correct=int(not errors), errors=errors)
    if unknown_words:
        result.notes.append(
            f"the lexicon {lexicon.name} has no pronunciation for "
            f"{', '.join(map(repr, dict.fromkeys(unknown_words)))}; "
            "these answers count as incorrect, and their errors are unclassified"
        )
    result.tables = {
        "intelligibility": _tabulate_intelligibility(answers),
        "errors": _tabulate_errors(answers, "speaker"),
        "groups": _tabulate_errors(answers, "group"),
        "answers": answers,
    }
    return result


def _read_answers(path: str | os.PathLike[str], result: AnalysisResult) -> Iterator[dict[str, Any]]:
    """Yield the valid answers in a CSV file, and record its notes and failures in `result`."""
    try:
        table = read_table(path, required_columns=("word",))
        is_human = "heard" in table.columns
        # The output of `recognize` also has `word` and `best`, but its `word` is not the reference.
        if not is_human and not {"best", "recognizer"} <= set(table.columns):
            raise InputError(f"{path}: must have the columns word and heard, or be compare's predictions.csv")
    except InputError as error:
        result.failures.append(str(error))
        return
    scored_rows = [row for row in table if is_human or row["scored"] != "0"]
    if unscored_count := len(table) - len(scored_rows):
        result.notes.append(f"{path}: skipped {unscored_count} answers to words outside the vocabulary")
    for row in scored_rows:
        word, response = row.get_label("word"), row.get_label("heard" if is_human else "best")
        if not word or max(len(word), len(response)) > MAX_LABEL_LENGTH:
            cause = f"a label exceeds {MAX_LABEL_LENGTH} characters" if word else "the word is empty"
            result.failures.append(str(row.create_error(cause)))
            continue
        is_placeholder = normalize_word(response) in _NO_RESPONSE_LABELS or not any(
            map(str.isalnum, response)
        )
        listener = (row.get_label("listener") or "listener") if is_human else _format_system_name(row)
        yield {
            "speaker": row.get_label("speaker") or DEFAULT_LABEL,
            "group": row.get_label("group"),
            "judge": HUMAN_JUDGE_LABEL if is_human else listener,
            "listener": listener,
            "word": word,
            "heard": "" if is_human and is_placeholder and response != word else response,
        }


def _format_system_name(row: Row) -> str:
    """Join the system, condition and sweep columns of a row of predictions.csv."""
    sweep_values = (f"{name}={row[name]}" for name in SWEEP_LABELS if row[name])
    return " ".join(filter(None, (*map(row.get_label, _SYSTEM_COLUMNS), *sweep_values)))


def _classify_errors(word: str, response: str, lexicon: Lexicon) -> str:
    """Return the space-separated error types, or "unclassified" if a pronunciation is missing."""
    if not response:
        return "word_deletion"
    if lexicon.split_label(word) == lexicon.split_label(response):
        return ""
    if lexicon.find_missing_words([word, response]):
        return "unclassified"
    return " ".join(count_phonological_errors(*map(lexicon.get_pronunciations, (word, response))).elements())


def _compute_accuracy(answers: Rows) -> dict[str, Any]:
    """Return the columns `answers`, `correct` and `percent`."""
    correct_count = sum(answer["correct"] for answer in answers)
    return {"answers": len(answers), "correct": correct_count, "percent": 100 * correct_count / len(answers)}


def _tabulate_intelligibility(answers: Rows) -> Rows:
    """Return the accuracy per speaker and listener, and each speaker's mean over human listeners."""
    table: Rows = []
    for (judge, speaker), speaker_answers in group_by_key(answers, itemgetter("judge", "speaker")).items():
        rows = [
            {"speaker": speaker, "listener": listener, **_compute_accuracy(listener_answers)}
            for listener, listener_answers in group_by_key(speaker_answers, itemgetter("listener")).items()
        ]
        table += rows
        if judge == HUMAN_JUDGE_LABEL and len(rows) > 1:
            average = _compute_accuracy(speaker_answers) | {"percent": fmean(row["percent"] for row in rows)}
            table.append({"speaker": speaker, "listener": "average", **average})
    return table


def _tabulate_errors(answers: Rows, grouping_column: str) -> Rows:
    """Count each judge's error types per group or speaker, after a total if there are several."""
    table = []
    for judge, judge_answers in group_by_key(answers, itemgetter("judge")).items():
        subsets = list(group_by_key(judge_answers, itemgetter(grouping_column)).items())
        for name, subset in [(DEFAULT_LABEL, judge_answers), *subsets] if len(subsets) > 1 else subsets:
            counts = Counter(error for answer in subset for error in answer["errors"].split())
            error_columns = {error: counts[error] for error in (*ERROR_TYPES, "unclassified")}
            table.append(
                {"judge": judge, grouping_column: name, **_compute_accuracy(subset), **error_columns}
            )
    return table
