"""Identification of a session's manifest rows by audio content, because its path may change or be reused."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, count

import numpy as np
lazy import scipy.signal

from array_asr.audio.files import AudioFile
from array_asr.corpus.manifest import strip_external_directories
from array_asr.corpus.take import Take

_MAX_RESIDUAL_RATIO = 1e-6
"""The energy fraction that requantization may leave unexplained."""
_SEARCH_MARGIN_SECONDS = 0.01


def select_other_takes(takes: Sequence[Take], file: AudioFile, source: str) -> list[Take]:
    """Remove the rows of an earlier split of a session.

    Parameters
    ----------
    takes : sequence of Take
        The rows of the manifest.
    file : AudioFile
        The session.
    source : str
        Its value in the column `session`, which identifies only rows whose clips were all deleted.

    Returns
    -------
    list of Take
        The rows of the other sessions, in order.
    """
    sessions = defaultdict(list)
    for take in takes:
        sessions[strip_external_directories(take.extra.get("session", "")), _get_stem(take)].append(take)
    matched_takes = set()
    for (stored_source, _), rows in sessions.items():
        clips = [take for take in rows if take.path.exists()]
        if all(_contains_clip(file, take) for take in clips) and (clips or stored_source == source):
            matched_takes.update(rows)
    return [take for take in takes if take not in matched_takes]


def choose_stem(default: str, takes: Iterable[Take], other_takes: Iterable[Take]) -> str:
    """Return the prefix of a session's output files, which no other session uses.

    Parameters
    ----------
    default : str
        The session's file name without its suffix. It is numbered if necessary.
    takes, other_takes : iterable of Take
        All the rows of the manifest, and those of the other sessions.

    Returns
    -------
    str
        The prefix of the session's earlier split, if there is one.
    """
    used_stems = {_get_stem(take).casefold() for take in other_takes}
    candidates = chain(map(_get_stem, takes), [default], (f"{default}-{number}" for number in count(2)))
    return next(stem for stem in candidates if stem.casefold() not in used_stems)


def _get_stem(take: Take) -> str:
    """Return a clip's file name without its start time."""
    return take.path.stem.rpartition("_")[0]


def _contains_clip(file: AudioFile, take: Take) -> bool:
    """Return whether `file` has the clip's first non-silent channel at its time, up to a gain."""
    recording = take.load()
    clip = recording.samples[recording.samples.any(axis=1).argmax()].astype(float)
    start = float(take.extra["session_start"])
    radius = recording.duration + _SEARCH_MARGIN_SECONDS
    start_frame = max(0, round((start - radius) * file.rate))
    stop_frame = min(file.frame_count, round((start + radius) * file.rate))
    if recording.rate != file.rate or stop_frame - start_frame < len(clip):
        return False
    for channel in np.nan_to_num(file.read_frames(start_frame, stop_frame), posinf=0, neginf=0).astype(float):
        products = scipy.signal.correlate(channel, clip, "valid", method="fft")
        cumulative_energy = np.cumulative_sum(channel**2, include_initial=True)
        energies = (cumulative_energy[len(clip) :] - cumulative_energy[: -len(clip)]) * (clip @ clip)
        if (products**2 > (1 - _MAX_RESIDUAL_RATIO) * energies + 1e-20).any():
            return True
    return False
