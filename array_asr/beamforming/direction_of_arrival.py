"""Source directions, as the peaks of a histogram of per-bin direction estimates."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d

from array_asr.audio.excerpts import AudioExcerpt
from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.recording import Recording
from array_asr.beamforming.direction_grid import DirectionGrid
from array_asr.beamforming.direction_votes import DirectionVotes, iter_direction_votes, smooth_over_azimuth
from array_asr.beamforming.excerpt_input import find_position_indices, open_excerpt
from array_asr.core.errors import ChoiceError, InputError, convert_memory_error
from array_asr.core.types import Array, ProgressCallback, Seconds
from array_asr.corpus.take import Take

MAX_SOURCE_COUNT = 8
MIN_WINDOW_SECONDS: Seconds = 0.1

# In grid steps, of 3 degrees on a circle.
_SMOOTHING_WIDTH, _PEAK_RADIUS = 1.4, 4
_MIN_RELATIVE_HEIGHT = 0.16
_MIN_COUNT_TO_BACKGROUND, _MIN_EXCESS_DEVIATIONS = 1.7, 6.0


@dataclass(frozen=True)
class SourceDirection:
    """The direction of one source, in degrees."""

    azimuth: float
    """From 0 to 360, anticlockwise from the array's x axis."""
    elevation: float | None
    """Above the x-y plane; None for a line array."""
    strength: float
    """The source's share of the histogram, from 0 to 1. It reflects activity, not level."""


@dataclass(frozen=True)
class LocalizationWindow:
    """The sources of one interval, strongest first. Times are in seconds from the start of the file."""

    start: Seconds
    end: Seconds
    sources: tuple[SourceDirection, ...]


@dataclass(frozen=True, eq=False)
class Localization:
    """The result of `locate_sources`."""

    name: str
    windows: tuple[LocalizationWindow, ...]
    grid: DirectionGrid
    histogram: Array
    """The smoothed weight of each of the grid's azimuths over the whole recording, with a maximum of 1."""
    notes: tuple[str, ...]


def check_localization_options(source_count: int | None, window: Seconds | None) -> None:
    """Raise ChoiceError if an option is out of range.

    Parameters
    ----------
    source_count, window
        As in `locate_sources`.
    """
    if source_count is not None and not 1 <= source_count <= MAX_SOURCE_COUNT:
        raise ChoiceError(f"source_count must be from 1 to {MAX_SOURCE_COUNT}, got {source_count}")
    if window is not None and not MIN_WINDOW_SECONDS <= window < math.inf:
        raise ChoiceError(f"window must be finite and at least {MIN_WINDOW_SECONDS} s, got {window}")


def locate_sources(
    source: Recording | Take,
    array: MicrophoneArray | str,
    *,
    source_count: int | None = None,
    window: Seconds | None = None,
    channels: Sequence[int] | None = None,
    progress: ProgressCallback | None = None,
) -> Localization:
    """Estimate the directions of the sources in a recording of any length.

    Parameters
    ----------
    source : Recording or Take
    array : MicrophoneArray or str
        A shipped name, a TOML file or an instance.
    source_count : int, optional
        The number of sources, up to `MAX_SOURCE_COUNT`. By default it is estimated.
    window : float, optional
        Report consecutive intervals of this duration, in seconds. An interval without a directional
        sound has no source, even with `source_count`.
    channels : sequence of int, optional
        Microphone numbers to use.
    progress : callable, optional
        Called with the number of completed frames and the total.

    Returns
    -------
    Localization
    """
    check_localization_options(source_count, window)
    array = MicrophoneArray.load(array)
    with convert_memory_error(source.name), open_excerpt(source, channels, array) as excerpt:
        positions = _get_positions(excerpt, array)
        grid = DirectionGrid.from_positions(positions, array.name)
        duration, offset = excerpt.duration, excerpt.offset
        step = window or duration
        starts = step * np.arange(max(1, math.ceil(duration / step - 1e-6)))
        windows, total = [], np.zeros(len(grid.azimuths))
        votes = iter_direction_votes(excerpt, positions, grid, progress)
        for start, (weights, counts) in zip(starts.tolist(), _sum_votes(votes, starts, grid), strict=True):
            sources = _find_sources(weights, counts, grid, source_count, allow_empty=window is not None)
            windows.append(LocalizationWindow(offset + start, offset + min(start + step, duration), sources))
            total += weights.sum(axis=1)
    histogram, notes = smooth_over_azimuth(total, _SMOOTHING_WIDTH, grid), excerpt.notes
    found_count = max(len(interval.sources) for interval in windows)
    if not found_count:
        notes += (f"{excerpt.name}: has no sound with a distinct direction",)
    elif found_count < (source_count or 0):
        notes += (f"{excerpt.name}: has only {found_count} distinct direction(s), not {source_count}",)
    return Localization(excerpt.name, tuple(windows), grid, histogram / (histogram.max() or 1), notes)


def _get_positions(excerpt: AudioExcerpt, array: MicrophoneArray) -> Array:
    """Return the position of each channel."""
    indices = find_position_indices(excerpt, array)
    if len(excerpt.microphones) < 2:
        raise InputError(f"{excerpt.name}: has 1 channel in use; a direction requires at least 2")
    return array.positions[indices]


def _sum_votes(
    blocks: Iterable[DirectionVotes], starts: Array, grid: DirectionGrid
) -> Iterator[tuple[Array, Array]]:
    """Yield each interval's weights, shaped (azimuths, elevations), and its vote count for each azimuth."""
    shape, index = (len(grid.azimuths), len(grid.elevations)), 0
    weights, counts = np.zeros(shape), np.zeros(shape[0])
    for votes in blocks:
        interval_indices = np.searchsorted(starts, votes.times, "right") - 1
        while True:
            is_selected = (interval_indices == index) & (votes.weights > 0)
            azimuth_indices, elevation_indices = grid.indices[:, votes.directions[is_selected]]
            np.add.at(weights, (azimuth_indices, elevation_indices), votes.weights[is_selected])
            counts += np.bincount(azimuth_indices, minlength=shape[0])
            if index + 1 == len(starts) or starts[index + 1] > votes.stop_time:
                break
            yield weights, counts
            weights, counts, index = np.zeros(shape), np.zeros(shape[0]), index + 1
    yield weights, counts


def _find_sources(
    weights: Array, counts: Array, grid: DirectionGrid, source_count: int | None, *, allow_empty: bool
) -> tuple[SourceDirection, ...]:
    """Return the strongest `source_count` peaks of the histogram, or by default the significant ones."""
    histogram = smooth_over_azimuth(weights.sum(axis=1), _SMOOTHING_WIDTH, grid)
    maxima = maximum_filter1d(histogram, 2 * _PEAK_RADIUS + 1, mode="constant" if grid.is_line else "wrap")
    peaks = np.flatnonzero((histogram == maxima) & (histogram > 0))
    peaks = peaks[np.argsort(-histogram[peaks])]
    # Noise also has peaks, so a source must have many more votes than the typical direction.
    neighbours = [_get_neighbours(index, grid) for index in range(len(counts))]
    local_counts = np.array([counts[indices].sum() for indices in neighbours])
    background = np.median(local_counts[np.unique(grid.indices[0])])
    min_count = max(
        _MIN_COUNT_TO_BACKGROUND * background, background + _MIN_EXCESS_DEVIATIONS * np.sqrt(background + 4)
    )
    has_source = bool((local_counts[peaks] > min_count).any())
    if not has_source and (source_count is None or allow_empty):
        return ()
    if source_count is None:
        peaks = peaks[histogram[peaks] >= _MIN_RELATIVE_HEIGHT * histogram.max()]
    sources = []
    for peak in peaks[: source_count or MAX_SOURCE_COUNT]:
        elevation_weights = weights[neighbours[peak]].sum(axis=0)
        elevation = None if grid.is_line else _compute_median_elevation(elevation_weights, grid)
        strength = float(elevation_weights.sum() / weights.sum())
        sources.append(SourceDirection(_interpolate_azimuth(histogram, peak, grid), elevation, strength))
    return tuple(sorted(sources, key=lambda source: -source.strength))


def _get_neighbours(index: int, grid: DirectionGrid) -> Array:
    """Return the azimuth indices within `_PEAK_RADIUS` of `index`."""
    indices, count = index + np.arange(-_PEAK_RADIUS, _PEAK_RADIUS + 1), len(grid.azimuths)
    return indices[(indices >= 0) & (indices < count)] if grid.is_line else indices % count


def _interpolate_azimuth(histogram: Array, peak: int, grid: DirectionGrid) -> float:
    """Return the azimuth of the vertex of a parabola through `peak` and the adjacent values."""
    left, centre, right = np.pad(histogram, 1, "reflect" if grid.is_line else "wrap")[peak : peak + 3]
    position = peak + (right - left) / (2 * (2 * centre - left - right) or 1)
    azimuths = np.pad(grid.azimuths, 1, "reflect", reflect_type="odd")
    return round(float(np.interp(position + 1, np.arange(len(azimuths)), azimuths)) % 360, 1) % 360


def _compute_median_elevation(weights: Array, grid: DirectionGrid) -> float:
    """Return the interpolated median of the elevations, without the votes' weighting by their cosine."""
    is_used = weights > 0
    elevations = grid.elevations[is_used]
    masses = weights[is_used] / np.cos(np.radians(elevations))
    return round(float(np.interp(masses.sum() / 2, np.cumsum(masses) - masses / 2, elevations)), 1)
