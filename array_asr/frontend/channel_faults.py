"""Detection of faulty channels from a single recording."""

from collections.abc import Collection
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array, Decibels, Seconds
from array_asr.frontend.overload import count_clipped_samples

BAND_EDGES = (0, 125, 375, 875, 1750, 3500, 8000)
_HUM_BAND_COUNT = 2

_DEAD_THRESHOLD_DB: Decibels = 40
_HISS_THRESHOLD_DB: Decibels = 9
_HUM_THRESHOLD_DB: Decibels = 15
_CRACKLE_THRESHOLD_DB: Decibels = 11
_DROPOUT_THRESHOLD_DB: Decibels = 20
_MAX_CLIPPED_FRACTION = 0.003
_DROPOUT_BLOCK_SECONDS: Seconds = 0.002
_MIN_DROPOUT_BORDER_FRACTION = (
    0.01  # of the peak-to-peak range; a quantized quiet signal also has constant runs
)


@dataclass(frozen=True)
class ChannelHealth:
    """The faults detected in the channels of a recording."""

    faults: tuple[str | None, ...]
    """For each channel: None, or dead, clipped, overflowing, intermittent, humming, hissing, crackling
    or duplicate."""

    @property
    def usable_channels(self) -> list[int]:
        """Indices of the fault-free or repaired channels; if none, of all but the dead and duplicate ones."""
        healthy = [channel for channel, fault in enumerate(self.faults) if fault in (None, "overflowing")]
        return healthy or [n for n, fault in enumerate(self.faults) if fault not in ("dead", "duplicate")]


def detect_channel_faults(
    samples: Array, rate: int, levels: Array, unwrapped_channels: Collection[int]
) -> ChannelHealth:
    """Classify each channel as fault-free or faulty.

    Parameters
    ----------
    samples : ndarray of shape (channels, samples)
    rate : int
        In Hz.
    levels : ndarray of shape (channels, frames, bands)
        Levels in dB, in the bands of `BAND_EDGES`.
    unwrapped_channels : collection of int
        Indices of the channels that `repair_overflow` changed.

    Returns
    -------
    ChannelHealth
    """
    faults: list[str | None] = [None] * len(samples)
    samples, block_length = np.ascontiguousarray(samples), round(_DROPOUT_BLOCK_SECONDS * rate)
    maxima, minima = samples.max(axis=1), samples.min(axis=1)
    block_count = max(0, (samples.shape[1] - 1) // block_length - 1)
    blocks = samples[:, : block_count * block_length].reshape(len(samples), block_count, block_length)
    # Comparing three samples excludes nearly all blocks.
    may_be_constant = (blocks[..., 0] == blocks[..., -1]) & (blocks[..., 0] == blocks[..., block_length // 2])
    may_have_dropout = (may_be_constant[:, 1:] & may_be_constant[:, :-1]).any(axis=1).tolist()
    for channel, (signal, maximum, minimum) in enumerate(zip(samples, maxima, minima, strict=True)):
        if maximum == minimum:
            faults[channel] = "dead"
        elif count_clipped_samples(signal, maximum, minimum) > _MAX_CLIPPED_FRACTION * len(signal):
            faults[channel] = "clipped"
        elif may_have_dropout[channel] and _has_dropout(
            samples, channel, blocks[channel], _MIN_DROPOUT_BORDER_FRACTION * float(maximum - minimum)
        ):
            faults[channel] = "intermittent"
    for channel in _find_duplicate_channels(samples):
        faults[channel] = faults[channel] or "duplicate"
    remaining = [channel for channel, fault in enumerate(faults) if fault is None]
    if len(remaining) > 1:
        for channel, fault in zip(
            remaining, _classify_level_outliers(levels.swapaxes(1, 2).take(remaining, axis=0)), strict=True
        ):
            faults[channel] = fault
    for channel in unwrapped_channels:
        faults[channel] = faults[channel] or "overflowing"
    return ChannelHealth(tuple(faults))


def _has_dropout(samples: Array, channel: int, blocks: Array, min_range: float) -> bool:
    """Test for an interior run of constant `blocks` that borders on signal, while most channels vary."""
    signal, block_length = samples[channel], blocks.shape[1]
    edges = np.flatnonzero(np.diff(np.ptp(blocks, axis=1) == 0, prepend=False, append=False))
    starts, stops = block_length * edges.reshape(-1, 2).T
    is_candidate = (starts > 0) & (stops < blocks.size) & (stops - starts >= 2 * block_length)
    starts, stops = starts[is_candidate, None], stops[is_candidate, None]
    offsets = np.arange(2 * block_length)
    borders = signal.take([starts - 1 - offsets, stops + offsets], mode="clip")
    middles = samples[:, (starts + stops) // 2 - block_length + offsets]
    varying_counts = np.count_nonzero(np.ptp(middles, axis=2), axis=0)
    return bool(
        ((np.ptp(borders, axis=2).max(axis=0) > min_range) & (2 * varying_counts >= len(samples))).any()
    )


def _find_duplicate_channels(samples: Array) -> Array:
    """Return the indices of channels that equal an earlier channel up to a gain."""
    decimated = samples[:, :: 1 + samples.shape[1] // 700].astype(np.float64)
    differences = decimated[:, 1:] - decimated[:, :-1]
    gram = differences @ differences.T
    energy = gram.diagonal()
    rows, columns = (gram * gram > (1 - 1e-6) * energy * energy[:, None]).nonzero()
    return rows[columns < rows]


def _classify_level_outliers(levels: Array) -> list[str | None]:
    """Return each channel's fault from the deviation of its (bands, frames) levels from the median ones."""
    channel_count, _, frame_count = levels.shape
    median_index = (channel_count - 1) // 2  # the lower median, since faults add energy
    sorted_levels = np.sort(levels)
    peak, floor = sorted_levels[..., -1 - frame_count // 20], sorted_levels[..., frame_count // 4]
    max_level = peak[:, 1:].max(axis=1)
    contrast = (peak - floor)[:, 1:].max(axis=1)
    # A low level alone is not a fault: if the channel has contrast, the louder ones may be faulty.
    dead = (max_level < np.sort(max_level)[-1 - median_index] - _DEAD_THRESHOLD_DB) & (
        contrast < contrast.max() - 3
    )
    if dead.any():
        other_faults = iter(_classify_level_outliers(levels[~dead]))
        return ["dead" if is_dead else next(other_faults) for is_dead in dead]
    rows = levels[:, 1:].reshape(channel_count, -1).copy()
    _sort_columns(rows)
    excess = levels[:, 1:] - rows[median_index].reshape(-1, frame_count)
    # Estimate the gain at the highest levels, where additive noise has the least effect.
    peak_count = max(1, frame_count // 8)
    peak_indices = rows[median_index].argpartition(-peak_count)[-peak_count:]
    gain = np.sort(excess.reshape(channel_count, -1).take(peak_indices, axis=1))[:, peak_count // 2, None]
    floor = floor - gain
    floor_excess = floor - np.sort(floor, axis=0)[median_index]
    broadband = excess[:, _HUM_BAND_COUNT - 1 :]
    broadband = broadband.sum(axis=1) / np.float32(broadband.shape[1]) - gain
    has_signal, sorted_broadband = broadband > -_DROPOUT_THRESHOLD_DB, np.sort(broadband)
    burst_peaks, medians = sorted_broadband[:, [-min(2, frame_count), frame_count // 2]].T.tolist()
    hums, hisses = floor_excess[:, :_HUM_BAND_COUNT].tolist(), floor_excess[:, _HUM_BAND_COUNT:].tolist()

    def classify_channel(channel: int) -> str | None:
        hum, hiss, burst_peak = max(hums[channel]), fmean(hisses[channel]), burst_peaks[channel]
        burst = burst_peak - medians[channel] if burst_peak > _CRACKLE_THRESHOLD_DB / 2 else 0
        if burst > _CRACKLE_THRESHOLD_DB and burst > hiss:
            return "crackling"
        if hum > _HUM_THRESHOLD_DB or hiss > _HISS_THRESHOLD_DB:
            return "humming" if floor[channel].argmax() < _HUM_BAND_COUNT and hum > hiss else "hissing"
        # A gap at either end is the padding of a shorter file, and not a dropout.
        (frames,) = has_signal[channel].nonzero()
        return "intermittent" if len(frames) and frames[-1] - frames[0] > len(frames) else None

    return [classify_channel(channel) for channel in range(channel_count)]


@jit_kernel
def _sort_columns(values: Array) -> None:
    """Sort each column in place. A network over whole rows is much faster than one short sort per column."""
    for sweep in range(len(values)):
        for row in range(np.uint64(sweep & 1), np.uint64(len(values) - 1), np.uint64(2)):
            following = row + np.uint64(1)
            for n in range(values.shape[1]):
                first, second = values[row, n], values[following, n]
                values[row, n], values[following, n] = min(first, second), max(first, second)
