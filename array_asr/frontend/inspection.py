"""Model-free inspection of takes: channel faults, levels and endpoints."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from array_asr.audio.channel_selection import select_microphones
from array_asr.audio.geometry import MicrophoneArray
from array_asr.core.errors import InputError, convert_memory_error
from array_asr.core.types import Decibels, Seconds
from array_asr.corpus.take import Take
from array_asr.frontend.scan import ScanResult, scan
from array_asr.parallel import map_in_order

type TimeSpan = tuple[Seconds, Seconds]


class ChannelInspection(NamedTuple):
    """Measurements of one channel."""

    microphone: int
    fault: str | None
    peak_db: Decibels | None
    """Relative to full scale; None for a channel of zeros."""
    snr_db: Decibels | None
    """Ratio of speech to noise level; None if there are no speech frames or no noise frames."""
    span: TimeSpan | None
    """Endpoints from this channel's detector."""


@dataclass(frozen=True)
class Inspection:
    """Measurements of one take."""

    name: str
    rate: int | None = None
    duration: Seconds | None = None
    channels: tuple[ChannelInspection, ...] = ()
    """Empty if the take could not be loaded or scanned."""
    span: TimeSpan | None = None
    """`ScanResult.endpoints`: the vote of the usable channels, refined on their beam."""
    notes: tuple[str, ...] = ()

    @property
    def faults(self) -> dict[int, str]:
        """The fault of each faulty channel, by microphone number."""
        return {channel.microphone: channel.fault for channel in self.channels if channel.fault}

    @property
    def status(self) -> str:
        """One of "error", "faulty", "ok" and "no-speech", in that order of precedence."""
        if not self.channels:
            return "error"
        return "faulty" if self.faults else "ok" if self.span else "no-speech"

    @classmethod
    def from_scan(cls, scanned: ScanResult, *, refine: bool = True) -> Inspection:
        """Summarize a scan.

        Parameters
        ----------
        scanned : ScanResult
        refine : bool
            False keeps the voted endpoints, which is faster.

        Returns
        -------
        Inspection
        """
        recording = scanned.recording
        peaks = [float(20 * np.log10(peak)) if peak else None for peak in abs(recording.samples).max(axis=1)]
        # Extract separately, so that the digital silence of a dead channel does not mask the others' noise.
        spans = scanned.span, scanned.find_secondary_spans(scanned.span)
        streams = [*scanned.extract_channel_streams([index], *spans) for index in range(len(peaks))]
        snrs = [stream.quality if stream.noise.any() else None for stream in streams] or [None] * len(peaks)
        columns = recording.microphones, scanned.health.faults, peaks, snrs, scanned.channel_endpoints
        channels = map(ChannelInspection, *columns, strict=True)
        span = scanned.span and scanned.convert_span_to_seconds(scanned.span)
        if refine and scanned.endpoints:
            span = scanned.endpoints.start, scanned.endpoints.end
        return cls(recording.name, recording.rate, recording.duration, tuple(channels), span, recording.notes)


def inspect_takes(
    takes: Iterable[Take],
    *,
    channels: Sequence[int] | None = None,
    array: MicrophoneArray | str | None = None,
    n_jobs: int | None = 1,
    refine: bool = True,
) -> Iterator[Inspection]:
    """Load and inspect takes.

    Parameters
    ----------
    takes : iterable of Take
    channels : sequence of int, optional
        Microphone numbers to use.
    array : MicrophoneArray or str, optional
        Selects its raw microphones if `channels` is None.
    n_jobs : int or None
        Number of workers, as in joblib.
    refine : bool
        See `Inspection.from_scan`.

    Returns
    -------
    iterator of Inspection
        In input order. An unusable take has the status "error" and the cause as its note.
    """
    geometry = None if array is None else MicrophoneArray.load(array)
    return map_in_order(partial(_inspect_take, channels, geometry, refine), list(takes), n_jobs=n_jobs)


def count_faults(inspections: Iterable[Inspection]) -> dict[tuple[int, str], int]:
    """Count the takes in which each microphone has each fault.

    Parameters
    ----------
    inspections : iterable of Inspection

    Returns
    -------
    dict of (int, str) to int
        Take counts by microphone number and fault, sorted by key.
    """
    return dict(sorted(Counter(*inspection.faults.items() for inspection in inspections).items()))


def _inspect_take(
    channels: Sequence[int] | None, array: MicrophoneArray | None, refine: bool, take: Take
) -> Inspection:
    """Inspect one take, converting an InputError to a note."""
    try:
        with convert_memory_error(take.name):
            scanned = scan(select_microphones(take.load(), channels, array), keep_spectra=refine)
            return Inspection.from_scan(scanned, refine=refine)
    except InputError as error:
        return Inspection(take.name, notes=(str(error),))
