"""Labelled intervals of a recording: Praat TextGrids and Audacity label tracks."""

import codecs
import os
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

lazy from praatio import textgrid
lazy from praatio.utilities.errors import PraatioException
lazy from praatio.utilities.textgrid_io import parseTextgridStr

from array_asr.core.errors import InputError
from array_asr.core.types import Seconds
from array_asr.corpus.tables import normalize_label, parse_number
from array_asr.io.atomic_write import write_atomically
from array_asr.io.specs import read_text

_SILENCE_LABELS = ("sil", "sp", "<sil>", "<eps>")
_TIME = re.compile(r"(?m)(?:^|(?<==))( *)(-?\d[\d.]*[eE][-+]?\d{1,3}|-\d[\d.]*)(?=\s*$)")


class Interval(NamedTuple):
    """A labelled time interval."""

    start: Seconds
    end: Seconds
    text: str = ""


def read_tiers(path: str | os.PathLike[str]) -> dict[str, list[Interval]]:
    """Read the labelled intervals of each tier.

    Parameters
    ----------
    path : path-like
        A TextGrid, or an Audacity file, which has the single tier "labels".

    Returns
    -------
    dict of str to list of Interval
    """
    if Path(path).suffix.lower() == ".textgrid":
        return _read_textgrid(path)
    return {"labels": _read_audacity_labels(path)}


def read_word_intervals(path: str | os.PathLike[str]) -> list[Interval]:
    """Read the tier "words", or the only tier, without silence labels.

    Parameters
    ----------
    path : path-like

    Returns
    -------
    list of Interval
        In time order, non-empty and non-overlapping.
    """
    tiers = {name.lower(): _remove_silences(tier) for name, tier in read_tiers(path).items()}
    tiers = {name: tier for name, tier in tiers.items() if tier and name != "tones"}
    word_tiers = [tiers[name] for name in ("words", "word") if name in tiers] or list(tiers.values())
    if not word_tiers:
        raise InputError(f"{path}: has no labelled intervals")
    if len(word_tiers) > 1:
        raise InputError(f'{path}: has the tiers {", ".join(tiers)}; rename the word tier to "words"')
    for previous, word in pairwise([Interval(0, 0), *word_tiers[0]]):
        if word.start == word.end:
            raise InputError(f"{path}: the label at {word.start:.3f} s is a point; extend it over its word")
        if word.start < previous.end:
            raise InputError(f"{path}: the labels at {previous.start:.3f} s and {word.start:.3f} s overlap")
    return word_tiers[0]


def is_label_file(path: str | os.PathLike[str]) -> bool:
    """Test whether a file is a TextGrid or an Audacity label track.

    Parameters
    ----------
    path : path-like

    Returns
    -------
    bool
    """
    if Path(path).suffix.lower() == ".textgrid":
        return True
    try:
        return bool(_read_audacity_labels(path))
    except InputError:
        return False


def write_textgrid(
    path: str | os.PathLike[str], tiers: Mapping[str, Sequence[Interval]], duration: Seconds
) -> None:
    """Write interval tiers in Praat's long text format.

    Parameters
    ----------
    path : path-like
    tiers : mapping of str to sequence of Interval
    duration : float
        Duration of the recording, in seconds.
    """
    grid = textgrid.Textgrid(0, duration)
    for name, intervals in tiers.items():
        entries = [(round(start, 4), min(round(end, 4), duration), text) for start, end, text in intervals]
        grid.addTier(textgrid.IntervalTier(name, entries, 0, duration))
    with write_atomically(path) as temporary_path:
        grid.save(str(temporary_path), format="long_textgrid", includeBlankSpaces=True)


def write_audacity_labels(path: str | os.PathLike[str], intervals: Sequence[Interval]) -> None:
    """Write an Audacity label track.

    Parameters
    ----------
    path : path-like
    intervals : sequence of Interval
    """
    with write_atomically(path) as temporary_path:
        lines = (f"{start:.4f}\t{end:.4f}\t{text}\n" for start, end, text in intervals)
        temporary_path.write_text("".join(lines), encoding="utf-8")


def _remove_silences(tier: list[Interval]) -> list[Interval]:
    """Return the intervals of `tier` that are not labelled as silence."""
    # Praat's silence detector labels every interval "silent" or "sounding"; elsewhere these are words.
    if {interval.text for interval in tier} == {"silent", "sounding"}:
        return [Interval(start, end) for start, end, text in tier if text == "sounding"]
    return [interval for interval in tier if interval.text not in _SILENCE_LABELS]


def _read_textgrid(path: str | os.PathLike[str]) -> dict[str, list[Interval]]:
    """Return the interval tiers of a TextGrid by name."""
    tiers: dict[str, list[Interval]] = {}
    try:
        data = Path(path).read_bytes()
        # Praat writes UTF-16 if a label is not ASCII.
        text = data.decode(
            "utf-16" if data[:2] in (codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE) else "utf-8-sig"
        )
        # praatio rejects exponents, drops minus signs, and ignores a last line without a line break.
        text = _TIME.sub(lambda match: f"{match[1]}{max(Decimal(match[2]), Decimal(0)):f}", text)
        for number, tier in enumerate(parseTextgridStr("\n".join([*text.splitlines(), ""]))["tiers"], 1):
            if tier["class"] == "IntervalTier":
                name = f"{tier['name']}_{number}" if tier["name"] in tiers else tier["name"]
                entries = textgrid.IntervalTier(name, tier["entries"], tier["xmin"], tier["xmax"]).entries
                tiers[name] = [Interval(start, end, normalize_label(label)) for start, end, label in entries]
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from error
    except (PraatioException, ValueError, ArithmeticError, LookupError, AttributeError, TypeError) as error:
        raise InputError(f'{path}: is not a valid TextGrid; in Praat, use "Save as text file"') from error
    return tiers


def _read_audacity_labels(path: str | os.PathLike[str]) -> list[Interval]:
    """Return the sorted intervals of an Audacity label track."""
    intervals = []
    for line_number, line in enumerate(read_text(path).split("\n"), 1):
        # A line that starts with a backslash is the frequency range of the preceding label.
        if not line.strip() or line.lstrip().startswith(("\\", "# ")):
            continue
        start_text, end_text, text = [*line.split(maxsplit=2), "", ""][:3]
        start, end = parse_number(start_text), parse_number(end_text)
        if start is None or end is None or not 0 <= start <= end:
            raise InputError(
                f"{path}, line {line_number}: expected a start and a later end in seconds, then a label, "
                f"separated by tabs; got {line[:60]!r}"
            )
        intervals.append(Interval(start, end, normalize_label(text)))
    return sorted(intervals)
