"""Preprocessing with known endpoints in place of the detected ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from array_asr.combiners.auto import Auto
from array_asr.combiners.protocol import Combiner
from array_asr.core.errors import InputError
from array_asr.core.types import Array, Seconds
from array_asr.corpus.tables import parse_number
from array_asr.corpus.take import Take
from array_asr.evaluation.endpoints import MARK_COLUMN_SETS
from array_asr.frontend.scan import ScanResult
from array_asr.frontend.stream import Stream

# The last set, `start` and `end`, crops the take, so it marks nothing within the loaded samples.
_COLUMN_PAIRS = [columns[1:3] if len(columns) == 4 else columns for columns in MARK_COLUMN_SETS[:-1]]
MARK_COLUMNS_DESCRIPTION = "speech_start and speech_end, or true_start and true_end"


def get_mark_cells(take: Take) -> dict[str, str]:
    """Return the manifest cells that mark a take's word.

    Parameters
    ----------
    take : Take

    Returns
    -------
    dict of str to str
        The start and the end by column name. Empty if the take has no marks.
    """
    for columns in _COLUMN_PAIRS:
        if any((cells := {name: take.extra.get(name, "") for name in columns}).values()):
            return cells
    return {}


def parse_marks(take: Take) -> tuple[Seconds, Seconds]:
    """Parse a take's reference endpoints.

    Parameters
    ----------
    take : Take

    Returns
    -------
    start, end : float
        In seconds from the start of the file.

    Raises
    ------
    InputError
        If the marks are absent or invalid.
    """
    if not (cells := get_mark_cells(take)):
        raise InputError(f"{take.name}: has no reference endpoints in {MARK_COLUMNS_DESCRIPTION}")
    start, end = map(parse_number, cells.values())
    if start is None or end is None or not 0 <= start < end < np.inf:
        raise InputError(
            f"{take.name}: {' and '.join(cells)} must be ascending seconds from 0, got {list(cells.values())}"
        )
    return start, end


@dataclass(frozen=True, eq=False)
class ReferenceEndpointCombiner(Combiner):
    """Gives a combiner one recording's reference endpoints as the result of voice activity detection."""

    combiner: Combiner
    start: Seconds
    """Like `end`, from the start of the source file."""
    end: Seconds

    def prepare(self, scan: ScanResult) -> list[Stream]:
        if not scan.health.usable_channels:
            return []
        span, speech_mask = self._convert_to_span(scan), np.zeros_like(scan.speech_mask)
        speech_mask[:, span] = True
        combiner = _AutoWithoutDetection() if type(self.combiner) is Auto else self.combiner
        streams = combiner.prepare(replace(scan, span=span, speech_mask=speech_mask))
        return [_replace_span(stream, span) for stream in streams]

    def decide(self, scores: Array, streams: Sequence[Stream]) -> Array:
        return self.combiner.decide(scores, streams)

    def _convert_to_span(self, scan: ScanResult) -> slice:
        """Return the frames between the endpoints; raise InputError if there is none."""
        recording = scan.recording
        frames = np.rint((np.array([self.start, self.end]) - recording.offset) / scan.framing.shift)
        start, stop = frames.clip(0, scan.speech_mask.shape[1]).astype(int).tolist()
        if start == stop:
            raise InputError(
                f"{recording.name}: has no frame between the reference endpoints {self.start:g} and "
                f"{self.end:g} s; the take is from {recording.offset:g} to "
                f"{recording.offset + recording.duration:g} s"
            )
        return slice(start, stop)


class _AutoWithoutDetection(Auto):
    """`Auto` without its second detection of the endpoints."""

    @override
    def find_spans(self, scan: ScanResult, split_spectra: Array) -> tuple[slice | None, tuple[slice, ...]]:
        return super(Auto, self).find_spans(scan, split_spectra)


def _replace_span(stream: Stream, span: slice) -> Stream:
    """Apply `span` within the stream's frames, since a user's combiner can have its own detector."""
    start, stop = max(0, span.start - stream.first_frame), span.stop - stream.first_frame
    stop = min(stop, len(stream.power))
    return replace(stream, span=slice(start, stop)) if start < stop else stream
