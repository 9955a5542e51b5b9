"""Location of a take's vowels from manifest columns, a TextGrid or the word's energy peak."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from array_asr.core.errors import InputError
from array_asr.core.types import Seconds
from array_asr.corpus.phones import is_vowel, strip_stress
from array_asr.corpus.tables import parse_number
from array_asr.corpus.take import Take
from array_asr.corpus.textgrids import Interval
from array_asr.frontend.scan import ScanResult

_TIME_COLUMNS = ("vowel_start", "vowel_end", "steady_time")
_TIER_NAME_SUBSTRINGS = ("vowel", "phon", "segment")
_VOWEL_BAND_HZ = (250, 2500)
_SMOOTHING_FRAME_COUNT = 7


class VowelLocation(NamedTuple):
    """A vowel's measurement time and boundaries, in seconds. An empty label defaults to the take's."""

    time: Seconds
    start: Seconds | None = None
    end: Seconds | None = None
    label: str = ""


def locate_vowel_from_columns(take: Take) -> VowelLocation | None:
    """Locate a vowel at `steady_time`, or else midway between `vowel_start` and `vowel_end`.

    Parameters
    ----------
    take : Take

    Returns
    -------
    VowelLocation or None
        None if all three manifest columns are empty.
    """
    if not any(take.extra.get(column) for column in _TIME_COLUMNS):
        return None
    start, end, time = (_parse_time_column(take, column) for column in _TIME_COLUMNS)
    if start is not None and end is not None:
        if end <= start:
            raise InputError(f"vowel_end must be greater than vowel_start ({start:g}), got {end:g}")
        time = (start + end) / 2 if time is None else time
    if time is None:
        raise InputError("requires steady_time, or both vowel_start and vowel_end")
    return VowelLocation(time, start, end)


def locate_vowels_in_tiers(
    tiers: Mapping[str, Sequence[Interval]], take: Take, tier: str | None = None
) -> list[VowelLocation]:
    """Locate the midpoints of the vowel intervals inside a take's time range.

    Parameters
    ----------
    tiers : mapping of str to sequence of Interval
    take : Take
        If it has a `vowel` column, that selects the intervals with its label, or else the longest one.
    tier : str, optional
        The name of the vowel or phone tier. The default is inferred from the names.

    Returns
    -------
    list of VowelLocation
        Empty if there are only word tiers.
    """
    name = tier or _select_vowel_tier(list(tiers))
    if name is None:
        return []
    if name not in tiers:
        raise InputError(f"its TextGrid has no tier {name!r}; choose from {', '.join(map(repr, tiers))}")
    # A tier of only vowels may use arbitrary labels, such as "V" or the word.
    only_vowels = "vowel" in name.lower() or (len(tiers[name]) == 1 and "phon" not in name.lower())
    locations = [
        VowelLocation((start + end) / 2, start, end, strip_stress(text))
        for start, end, text in tiers[name]
        if (only_vowels or is_vowel(text)) and (take.start or 0) <= (start + end) / 2 <= (take.end or np.inf)
    ]
    if locations and (vowel := take.extra.get("vowel")):
        matches = [location for location in locations if location.label.casefold() == vowel.casefold()]
        return matches or [max(locations, key=lambda location: (location.end or 0) - (location.start or 0))]
    return locations


def locate_energy_peak(scan_result: ScanResult) -> VowelLocation | None:
    """Locate the word's 70 ms of maximum energy in the F1 and F2 band, usually its stressed vowel.

    Parameters
    ----------
    scan_result : ScanResult

    Returns
    -------
    VowelLocation or None
        None if no speech was detected.
    """
    if (span := scan_result.span) is None:
        return None
    low_bin, high_bin = np.searchsorted(scan_result.framing.frequencies, _VOWEL_BAND_HZ)
    power = scan_result.power[scan_result.health.usable_channels, span, low_bin:high_bin].sum(axis=(0, 2))
    envelope = np.convolve(np.sqrt(power), np.hanning(_SMOOTHING_FRAME_COUNT + 2))
    frame = span.start + int(envelope[_SMOOTHING_FRAME_COUNT // 2 + 1 :][: len(power)].argmax())
    return VowelLocation(sum(scan_result.convert_span_to_seconds(slice(frame, frame + 1))) / 2)


def get_sidecar_textgrid_path(audio_path: Path) -> Path:
    """Return the path of the TextGrid in an audio file's directory.

    Parameters
    ----------
    audio_path : Path
        Any `{mic}` placeholder is removed, because per-microphone files share one TextGrid.

    Returns
    -------
    Path
    """
    return audio_path.with_name(audio_path.stem.replace("{mic}", "") + ".TextGrid")


def get_relative_textgrid_paths(takes: Sequence[Take]) -> dict[Path, Path]:
    """Map audio files to TextGrid paths in a directory with the corpus's layout.

    Parameters
    ----------
    takes : sequence of Take

    Returns
    -------
    dict of Path to Path
        The TextGrid of each audio path, relative to the takes' common directory.
    """
    sidecar_paths = {
        take.path: take.path.parent.resolve() / get_sidecar_textgrid_path(take.path).name for take in takes
    }
    root = os.path.commonpath([path.parent for path in sidecar_paths.values()])
    return {audio_path: path.relative_to(root) for audio_path, path in sidecar_paths.items()}


def find_textgrids(relative_paths: Mapping[Path, Path], directory: Path) -> dict[Path, Path]:
    """Resolve relative TextGrid paths in a directory.

    Parameters
    ----------
    relative_paths : mapping of Path to Path
        The result of `get_relative_textgrid_paths`.
    directory : Path
        A TextGrid whose file name is unique may also be at its top level.

    Returns
    -------
    dict of Path to Path
        The TextGrid of each audio path, which need not exist.
    """
    if not directory.is_dir():
        raise InputError(f"{directory}: is not a directory of TextGrids")
    name_counts = Counter(path.name for path in relative_paths.values())
    flat_names = {name for name, count in name_counts.items() if count == 1 and (directory / name).is_file()}
    return {
        audio_path: directory / (path.name if path.name in flat_names else path)
        for audio_path, path in relative_paths.items()
    }


def _select_vowel_tier(names: Sequence[str]) -> str | None:
    """Return the tier whose name indicates vowels or phones, or else the only one that is not of words."""
    if matches := [name for text in _TIER_NAME_SUBSTRINGS for name in names if text in name.lower()]:
        return matches[0]
    candidates = [name for name in names if "word" not in name.lower()]
    if len(candidates) > 1:
        raise InputError(
            f"its TextGrid has the tiers {', '.join(map(repr, candidates))}; select one with --tier"
        )
    return candidates[0] if candidates else None


def _parse_time_column(take: Take, column: str) -> Seconds | None:
    """Return a manifest column in seconds, or None if it is empty."""
    text = take.extra.get(column, "")
    if (value := parse_number(text)) is None and text:
        raise InputError(f"{column} must be a number of seconds, got {text!r}")
    return value
