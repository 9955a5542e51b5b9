"""Vowel tokens, their quality flags, and the columns of tokens.csv."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from array_asr.analysis.formants import FormantEstimate
from array_asr.analysis.result import DEFAULT_LABEL, filter_by_speaker, group_by_key
from array_asr.core.errors import InputError
from array_asr.core.types import Hertz, Seconds
from array_asr.corpus.tables import Row, parse_table, read_table
from array_asr.io.relative_names import strip_stored_directories
from array_asr.io.specs import read_text

_REQUIRED_COLUMNS = ("vowel", "f1", "f2")
_MIN_AGREEMENT_RATIO = 0.5
_PLAUSIBLE_RANGES_HZ = {"f1": (150, 1500), "f2": (450, 4000)}
# Variability is the quantity under study, so only an extreme deviation is an outlier.
_OUTLIER_DEVIATIONS = 5
_OUTLIER_RATIO = 1.3
_MIN_OUTLIER_SAMPLE_SIZE = 8


@dataclass(frozen=True)
class VowelToken:
    """One measured vowel.

    Attributes
    ----------
    path, speaker, group, word, vowel : str
    f1, f2 : float or None
        Formant frequencies in Hz.
    flag : str
        "missing", "implausible", "unstable", "outlier" or empty. Statistics exclude a flagged token.
    time, vowel_start, vowel_end : float or None
        The measurement time and the vowel's boundaries, in seconds from the start of the file.
    located_by : str
        The source of `time`: "textgrid", "alignment", "columns" or "loudness".
    measured_f1, measured_f2 : float or None
        The original estimates in Hz, which identify a manually corrected row.
    """

    path: str
    speaker: str
    group: str
    word: str
    vowel: str
    f1: Hertz | None
    f2: Hertz | None
    flag: str = ""
    time: Seconds | None = None
    vowel_start: Seconds | None = None
    vowel_end: Seconds | None = None
    located_by: str = ""
    measured_f1: Hertz | None = None
    measured_f2: Hertz | None = None


def get_quality_flag(formants: FormantEstimate) -> str:
    """Classify the reliability of a formant estimate.

    Parameters
    ----------
    formants : FormantEstimate

    Returns
    -------
    str
        "missing", "implausible" or "unstable"; empty for a reliable estimate.
    """
    if np.isnan([formants.f1, formants.f2]).any():
        return "missing"
    if not all(low <= getattr(formants, name) <= high for name, (low, high) in _PLAUSIBLE_RANGES_HZ.items()):
        return "implausible"
    return "unstable" if formants.agreement_ratio < _MIN_AGREEMENT_RATIO else ""


def flag_outliers(tokens: list[VowelToken]) -> list[VowelToken]:
    """Flag the tokens that are far from their group's median for the vowel.

    A formant's deviation must exceed both a fixed ratio and a multiple of the robust standard deviation.

    Parameters
    ----------
    tokens : list of VowelToken

    Returns
    -------
    list of VowelToken
        A copy in which the outliers have the flag "outlier".
    """
    updated_tokens = list(tokens)
    unflagged = (index for index, token in enumerate(tokens) if not token.flag)
    for indices in group_by_key(unflagged, lambda index: (tokens[index].group, tokens[index].vowel)).values():
        if len(indices) >= _MIN_OUTLIER_SAMPLE_SIZE:
            log_formants = np.log(np.array([(tokens[index].f1, tokens[index].f2) for index in indices]))
            deviations = np.abs(log_formants - np.median(log_formants, axis=0))
            # 1.4826 converts a median absolute deviation to a Gaussian's standard deviation.
            threshold = np.maximum(
                _OUTLIER_DEVIATIONS * 1.4826 * np.median(deviations, axis=0), np.log(_OUTLIER_RATIO)
            )
            for index in np.compress((deviations > threshold).any(axis=1), indices):
                updated_tokens[index] = replace(tokens[index], flag="outlier")
    return updated_tokens


def is_token_file(path: str | os.PathLike[str]) -> bool:
    """Test whether a path is a tokens.csv file.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    bool
        False for a manifest, which may have `f1` and `f2` columns but has no `flag` or `measured_f1`.
    """
    is_table = Path(path).suffix.lower() in (".csv", ".tsv", ".txt") and Path(path).is_file()
    table = parse_table(read_text(path), str(path), _REQUIRED_COLUMNS) if is_table else None
    return table is not None and bool({"flag", "measured_f1"} & set(table.columns))


def read_tokens(*paths: str | os.PathLike[str], speakers: Sequence[str] | None = None) -> list[VowelToken]:
    """Read tokens.csv files that may have been corrected manually.

    Clearing a token's flag or changing a formant includes it in the statistics. An empty formant excludes it.

    Parameters
    ----------
    *paths : str or path-like
    speakers : sequence of str, optional
        The speakers to include. The default is all.

    Returns
    -------
    list of VowelToken
    """
    rows = (row for path in paths for row in read_table(path, required_columns=_REQUIRED_COLUMNS))
    if not (tokens := list(map(_parse_token, rows))):
        raise InputError(f"{', '.join(map(str, paths))}: contains no vowel tokens")
    return filter_by_speaker(tokens, lambda token: token.speaker, speakers)


def serialize_token(token: VowelToken) -> dict[str, Any]:
    """Convert a token to a row of tokens.csv.

    Parameters
    ----------
    token : VowelToken

    Returns
    -------
    dict
        The keys and their order are the file format.
    """
    return {
        "path": token.path,
        "speaker": token.speaker,
        "group": token.group,
        "word": token.word,
        "vowel": token.vowel,
        "f1": token.f1,
        "f2": token.f2,
        "flag": token.flag,
        "time": token.time,
        "vowel_start": token.vowel_start,
        "vowel_end": token.vowel_end,
        "located_by": token.located_by,
        "measured_f1": token.measured_f1,
        "measured_f2": token.measured_f2,
    }


def _parse_token(row: Row) -> VowelToken:
    """Validate a row of tokens.csv, and clear its automatic flag if a formant was corrected."""
    f1, f2, measured_f1, measured_f2 = map(row.get_number, ("f1", "f2", "measured_f1", "measured_f2"))
    flag = row.get_label("flag")
    if f1 is None or f2 is None:
        flag = flag or "missing"
    elif "measured_f1" in row.cells and (f1, f2) != (measured_f1, measured_f2):
        flag = "" if flag in ("missing", "implausible", "unstable", "outlier") else flag
    if not flag and not 50 <= (f1 or 0) <= (f2 or 0) <= 10_000:
        raise row.create_error(
            f"formants must satisfy 50 <= f1 <= f2 <= 10000 Hz, got f1={row['f1']} and f2={row['f2']}"
        )
    if not row.get_label("vowel"):
        raise row.create_error("the vowel is empty")
    path = PureWindowsPath(row["path"])
    is_outside_root = path.anchor or ".." in path.parts
    return VowelToken(
        strip_stored_directories(row["path"], [row.get_label("word")]) if is_outside_root else row["path"],
        row.get_label("speaker") or DEFAULT_LABEL,
        row.get_label("group") or DEFAULT_LABEL,
        row.get_label("word"),
        row.get_label("vowel"),
        f1,
        f2,
        flag,
        row.get_number("time"),
        row.get_number("vowel_start"),
        row.get_number("vowel_end"),
        row["located_by"],
        measured_f1,
        measured_f2,
    )
