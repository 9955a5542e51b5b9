"""Selection of the saved takes to train on, from their manifest rows. Other takes are always used."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from array_asr.core.errors import InputError
from array_asr.corpus.saved_takes import SAVED_COLUMNS, SAVED_FILENAME_PATTERN, is_reviewed
from array_asr.corpus.take import Take
from array_asr.pipeline.preprocessing import Source

MAX_SAVED_TAKES_PER_WORD = 8
_RESERVED_REVIEWED_COUNT = 5  # the other takes are the latest, so old reviews cannot stop adaptation
_EXTRA_COLUMNS = set(SAVED_COLUMNS) - {"path", "word", "speaker"}


class TakeSelection(NamedTuple):
    """The result of `select_takes`."""

    sources: list[Source]
    """The enrolment in its given order, then the selected saved takes from oldest to latest."""
    is_reviewed_by_name: dict[str, bool]
    """For each selected saved take."""
    notes: list[str]

    @property
    def speakers(self) -> set[str]:
        """The speaker labels, with "" for none. A saved take without a label is the enrolled speaker's."""
        return {
            source.speaker if isinstance(source, Take) else ""
            for source in self.sources
            if not isinstance(source, Take) or source.speaker or source.name not in self.is_reviewed_by_name
        }


def select_takes(sources: Sequence[Source]) -> TakeSelection:
    """Select at most `MAX_SAVED_TAKES_PER_WORD` saved takes for each speaker and word. No audio is read.

    Parameters
    ----------
    sources : sequence of Recording or Take
        A saved take is a row that `listen --save` wrote. It is skipped if it has no word or no file.

    Returns
    -------
    TakeSelection
    """
    enrolment = [source for source in sources if not _is_saved(source)]
    saved = _sort_chronologically(
        [source for source in sources if isinstance(source, Take) and _is_saved(source)]
    )
    if not saved:
        return TakeSelection(enrolment, {}, [])
    usable = [take for take in saved if take.word and Path(take.base_directory, take.path).exists()]
    if not usable and not enrolment:
        raise InputError(f"none of the {len(saved)} saved takes has a word and a file; add the enrolment")
    groups = defaultdict(list)
    for take in usable:
        groups[take.speaker, take.word].append(take)
    selected = {take for group in groups.values() for take in _select_latest(group)}
    takes = [take for take in dict.fromkeys(usable) if take in selected]
    note = (
        f"selected {len(takes)} of {len(saved)} saved takes: {len(saved) - len(usable)} have no word or no "
        f"file, and {len(usable) - len(takes)} exceed the limit of {MAX_SAVED_TAKES_PER_WORD} per word"
    )
    return TakeSelection([*enrolment, *takes], {take.name: _is_checked(take) for take in takes}, [note])


def _is_saved(source: Source) -> bool:
    """Return whether `source` has the columns of `listen --save`."""
    return isinstance(source, Take) and source.extra.keys() >= _EXTRA_COLUMNS


def _is_checked(take: Take) -> bool:
    """Return whether a person marked the take as reviewed, or changed its word."""
    return is_reviewed(take.extra) or take.word != take.extra["best"]


def _sort_chronologically(takes: list[Take]) -> list[Take]:
    """Sort by `recorded`. If a spreadsheet reformatted it, sort by the time in the file name."""
    with suppress(ValueError, OverflowError):
        return sorted(takes, key=lambda take: datetime.fromisoformat(take.extra["recorded"]).timestamp())
    # Takes with other names keep the order of their rows.
    return sorted(takes, key=lambda take: take.path.name * bool(SAVED_FILENAME_PATTERN.match(take.path.name)))


def _select_latest(takes: Sequence[Take]) -> list[Take]:
    """Return the latest reviewed takes of a chronological sequence, and then the latest of the others."""
    reviewed = list(filter(_is_checked, takes))[-_RESERVED_REVIEWED_COUNT:]
    return list(dict.fromkeys([*reviewed, *reversed(takes)]))[:MAX_SAVED_TAKES_PER_WORD]
