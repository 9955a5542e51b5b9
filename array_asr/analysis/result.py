"""The result type of all analyses, and the iteration and grouping that fill it."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from array_asr.audio.recording import Recording
from array_asr.core.errors import ChoiceError, InputError, convert_memory_error
from array_asr.core.types import ProgressCallback, Seconds
from array_asr.corpus.corpus import Corpus, Take
from array_asr.corpus.textgrids import Interval
from array_asr.io.relative_names import PathArgument, RelativeNames
from array_asr.parallel import map_in_order

type Rows = list[dict[str, Any]]
type Tiers = dict[str, list[Interval]]

DEFAULT_LABEL = "all"
"""The speaker or group of a take that specifies none."""


@dataclass
class AnalysisResult:
    """The tables and diagnostics of one analysis.

    Attributes
    ----------
    kind : {"durations", "vowels", "listeners"}
    tables : dict of str to list of dict
        The rows of each table, as `pandas.DataFrame` accepts them. The main table is first.
    notes : list of str
    failures : list of str
        Each unusable input and the cause.
    alignments : dict of Path to dict
        The tiers from forced alignment, by relative TextGrid path.
    """

    kind: str
    tables: dict[str, Rows] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    alignments: dict[Path, Tiers] = field(default_factory=dict)

    def measure_takes[Measurement](
        self,
        measure_take: Callable[[Take, Recording], Measurement],
        takes: Sequence[Take],
        names: RelativeNames,
        n_jobs: int | None,
        progress: ProgressCallback | None,
        seconds_per_take: Seconds | None = None,
    ) -> list[tuple[Take, Measurement]]:
        """Load and measure every take. An unusable take is added to `failures` and skipped.

        Parameters
        ----------
        measure_take : callable
            Receives a take and its recording, and raises InputError if it is unusable.
        takes : sequence of Take
        names : RelativeNames
            Applied to the notes and failures.
        n_jobs : int or None
            The number of workers, as in joblib.
        progress : callable or None
            Receives the number of processed takes and the total.
        seconds_per_take : float, optional
            The estimated duration of one measurement.

        Returns
        -------
        list of tuple
            Each usable take and its measurement, in input order.
        """
        measurements = []
        outcomes = map_in_order(
            partial(_load_and_measure, measure_take), takes, n_jobs=n_jobs, seconds_per_item=seconds_per_take
        )
        for completed_count, (take, (outcome, notes)) in enumerate(zip(takes, outcomes, strict=True), 1):
            self.notes += map(names.strip_roots, notes)
            if isinstance(outcome, InputError):
                message = str(outcome) if take.name in str(outcome) else f"{take.name}: {outcome}"
                self.failures.append(names.strip_roots(message))
            else:
                measurements.append((take, outcome))
            if progress:
                progress(completed_count, len(takes))
        if not measurements:
            raise self.create_error("no take could be measured")
        return measurements

    def create_error(self, message: str) -> InputError:
        """Create the error for an analysis without usable input.

        Parameters
        ----------
        message : str
            The first line, which up to 10 of `failures` follow.

        Returns
        -------
        InputError
        """
        return InputError("\n".join([message, *self.failures[:10]]))


def create_result(
    kind: str, corpus: Corpus, source_paths: Sequence[PathArgument], other_paths: Iterable[Path] = ()
) -> tuple[AnalysisResult, RelativeNames]:
    """Create the empty result for a corpus, with its notes.

    Parameters
    ----------
    kind : str
    corpus : Corpus
    source_paths, other_paths : sequence of path-like
        As for `RelativeNames`.

    Returns
    -------
    result : AnalysisResult
    names : RelativeNames
        The names of the takes in the result.
    """
    paths = [take.path for take in corpus]
    names = RelativeNames(paths, set(corpus.words), source_paths, other_paths, corpus.notes)
    return AnalysisResult(kind, notes=list(map(names.strip_roots, corpus.notes))), names


def _load_and_measure[Measurement](
    measure_take: Callable[[Take, Recording], Measurement], take: Take
) -> tuple[Measurement | InputError, Sequence[str]]:
    """Return the measurement or the InputError, and the recording's notes."""
    try:
        with convert_memory_error(take.name):
            recording = take.load()
            return measure_take(take, recording), recording.notes
    except InputError as error:
        return error, ()


def filter_by_speaker[Item](
    items: list[Item], get_speaker: Callable[[Item], str], speakers: Sequence[str] | None
) -> list[Item]:
    """Select the items of the requested speakers.

    Parameters
    ----------
    items : list
    get_speaker : callable
        Returns an item's speaker.
    speakers : sequence of str or None
        Each must occur in `items`. None selects all.

    Returns
    -------
    list
    """
    if speakers is None:
        return items
    available = dict.fromkeys(map(get_speaker, items))
    if unknown := [name for name in speakers if name not in available]:
        raise ChoiceError(f"unknown speaker {', '.join(unknown)}; choose from {', '.join(available)}")
    return [item for item in items if get_speaker(item) in speakers]


def group_by_key[Item, Key: Hashable](
    items: Iterable[Item], key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    """Group items by a key.

    Parameters
    ----------
    items : iterable
    key : callable
        Returns an item's key.

    Returns
    -------
    dict
        The items of each key. Keys are in order of first occurrence.
    """
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
