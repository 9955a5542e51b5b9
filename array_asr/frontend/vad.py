"""Per-channel Gaussian voice activity detection and majority vote (Hasegawa-Johnson, section 3)."""

from dataclasses import dataclass

import numpy as np

from array_asr.core.jit import jit_kernel
from array_asr.core.types import Array, Decibels, Seconds

BAND_EDGES = (125, 250, 375, 500, 688, 875, 1125, 1375, 1750, 2125, 2750, 3500, 4375, 5500, 6500, 8000)

# The noise level of a band in dB is modelled as Gaussian, initialized from low quantiles.
_MAX_INITIAL_STD: Decibels = 4.75
_MAX_STD: Decibels = 8.6
_STD_OFFSET: Decibels = 0.43
_DECAY_GUARD_SECONDS: Seconds = 0.03
_MIN_NOISE_FRAMES = 12
# In a tightly cropped clip the low quantiles are speech, so the mean is limited to near the minimum.
_MEAN_MARGIN: Decibels = 4.9
_MEAN_MARGIN_PER_SECOND: Decibels = 5.2
_DYNAMIC_RANGE: Decibels = 48.5
_WIDE_DYNAMIC_RANGE: Decibels = 60.0
_FULL_WEIGHT_SNR: Decibels = 10.9
# The score of a band is z^2 / 2, the log-likelihood ratio against noise, with z limited by these.
_MIN_Z, _MAX_Z = 0.2, 2.5
_FRAME_PENALTY, _SWITCH_PENALTY, _MIN_RUN_SCORE = 0.41, 0.52, 5.7
# A run near the main run is kept even at a low level. A more distant one needs a similar level.
_NEAR_GAP: Seconds = 0.2
_FAR_GAP: Seconds = 1.2
_NEAR_LEVEL_DROP: Decibels = 48
_FAR_LEVEL_DROP: Decibels = 10
_FAR_SCORE_FRACTION = 0.09
_LEVEL_PER_Z: Decibels = 0.77
# Noise masks the onset, which is therefore advanced for each dB of peak SNR below this value.
_UNMASKED_ONSET_SNR: Decibels = 35
_ADVANCE_PER_DB: Seconds = 0.0017
_SHORT_CLIP_SECONDS: Seconds = 0.42
_MAX_STATIONARY_RANGE: Decibels = 5.5
_MIN_SILENCE_DEPTH: Decibels = 60
_BEAT_PERIOD: Seconds = 0.1  # a whole number of cycles of both 50 Hz and 60 Hz
_LOG_ZERO = -1e30


@dataclass(frozen=True)
class Endpoints:
    """The start and end of the speech in a recording."""

    start: Seconds
    end: Seconds


def detect_speech(levels: Array, shift: Seconds) -> Array:
    """Detect the frames of one word in each channel independently.

    Parameters
    ----------
    levels : ndarray of shape (channels, frames, bands)
        Levels in dB, in the bands of `BAND_EDGES`.
    shift : float
        Frame shift in seconds.

    Returns
    -------
    ndarray of shape (channels, frames), bool
    """
    levels = _smooth_beating_bands(levels, shift)
    # Exclude digital silence from the noise estimate, unless no speech is found without it.
    max_level = levels.max(axis=0)[:, 1]
    has_signal = max_level > min(max_level.min() + 0.01, levels.max() - _MIN_SILENCE_DEPTH)
    if 2 < len(has_signal) - np.count_nonzero(has_signal) < len(has_signal):
        speech = np.zeros(levels.shape[:2], bool)
        speech[:, has_signal] = _detect_in_all_frames(np.ascontiguousarray(levels[:, has_signal]), shift)
        if speech.any():
            return speech
    return _detect_in_all_frames(levels, shift)


def compute_majority_vote(speech: Array) -> Array:
    """Select the frames that more than half of the channels classify as speech.

    Parameters
    ----------
    speech : ndarray of shape (channels, frames), bool

    Returns
    -------
    ndarray of shape (frames,), bool
    """
    return 2 * speech.sum(axis=0) > len(speech)


def find_speech_span(speech: Array) -> slice | None:
    """Find the range from the first to the last speech frame.

    Parameters
    ----------
    speech : ndarray of shape (frames,), bool

    Returns
    -------
    slice or None
        None if no frame is speech.
    """
    indices = speech.nonzero()[0]
    return slice(int(indices[0]), int(indices[-1]) + 1) if len(indices) else None


def measure_longest_pause(speech: Array) -> int:
    """Measure the longest gap between two speech frames.

    Parameters
    ----------
    speech : ndarray of shape (frames,), bool

    Returns
    -------
    int
        In frames.
    """
    return int(np.diff(speech.nonzero()[0]).max(initial=1)) - 1


def _smooth_beating_bands(levels: Array, shift: Seconds) -> Array:
    """Average the bands in which harmonics of mains hum beat, so that their level is constant."""
    frame_count, width = levels.shape[1], max(1, round(_BEAT_PERIOD / shift))
    if frame_count * shift < _SHORT_CLIP_SECONDS:
        return levels
    counts = np.zeros((len(levels), levels.shape[2]), np.int32)
    _count_beating_frames(levels, width, counts)
    is_beating = 2 * counts > frame_count - width
    if not is_beating.any():
        return levels
    smoothed = levels.copy()
    for channel, band in np.argwhere(is_beating):
        means = np.convolve(10 ** (levels[channel, :, band] / 10), np.full(width, 1 / width), "valid")
        smoothed[channel, :, band] = np.pad(10 * np.log10(means), (width // 2, (width - 1) // 2), "edge")
    return smoothed


@jit_kernel
def _count_beating_frames(levels: Array, period: int, counts: Array) -> None:
    """Count, for each channel and band, the frames that are nearer to one `period` ago than to the last."""
    channel_count, frame_count, band_count = levels.shape
    for channel in range(channel_count):
        for frame in range(period, frame_count):
            for band in range(band_count):
                level = levels[channel, frame, band]
                step = abs(level - levels[channel, frame - 1, band])
                counts[channel, band] += 3 * abs(level - levels[channel, frame - period, band]) < step


def _detect_in_all_frames(levels: Array, shift: Seconds) -> Array:
    """Run the detector without excluding any frame, with a stationarity test for short clips."""
    frame_count = levels.shape[1]
    ranks = [frame_count // 25, frame_count // 10, frame_count * 3 // 10, -1 - frame_count // 50]
    quantiles = np.sort(levels, axis=1).take(ranks, 1)
    speech = _run_detector(levels, quantiles, shift, _DYNAMIC_RANGE)
    if not speech.any():  # a short word in near silence can have too few bands within the range
        speech = _run_detector(levels, quantiles, shift, _WIDE_DYNAMIC_RANGE)
    if frame_count * shift < _SHORT_CLIP_SECONDS:
        # A short clip may contain no noise-only frames, so classify it by stationarity.
        is_stationary = np.ptp(levels.mean(axis=2), axis=1) < _MAX_STATIONARY_RANGE
        speech[~speech.any(axis=1) & ~is_stationary] = True
        if frame_count * shift < _SHORT_CLIP_SECONDS / 2:  # too few frames for a noise estimate
            speech[:] = ~is_stationary[:, None]
    return speech


def _run_detector(levels: Array, quantiles: Array, shift: float, dynamic_range: float) -> Array:
    """Return the (channels, frames) decisions of `_classify_frames`."""
    speech = np.zeros(levels.shape[:2], bool)
    _classify_frames(levels, quantiles, shift, dynamic_range, speech)
    return speech


@jit_kernel
def _classify_frames(
    levels: Array, quantiles: Array, shift: float, dynamic_range: float, speech: Array
) -> None:
    """Alternate between classifying frames and estimating the noise from the non-speech frames."""
    channel_count, frame_count, band_count = levels.shape
    scores, peak_levels = np.empty(frame_count), np.empty(frame_count)
    mean, std = np.empty(band_count, np.float32), np.empty(band_count, np.float32)
    for channel in range(channel_count):
        level, decision, quantile = levels[channel], speech[channel], quantiles[channel]
        for band in range(band_count):
            # A Gaussian's 10% and 30% quantiles lie 0.76 deviations apart.
            std[band] = min((quantile[2, band] - quantile[1, band]) / 0.76, _MAX_INITIAL_STD)
            mean[band] = quantile[2, band] + 0.42 * std[band]
        for iteration in range(3):
            if iteration:
                _estimate_noise(level, decision, round(_DECAY_GUARD_SECONDS / shift), mean, std)
            peak_snr = 0.0
            for band in range(band_count):
                ceiling = quantile[0, band] + _MEAN_MARGIN + _MEAN_MARGIN_PER_SECOND * frame_count * shift
                mean[band], std[band] = min(mean[band], ceiling), min(std[band], _MAX_STD)
                peak_snr = max(peak_snr, quantile[3, band] - mean[band])
            _score_frames(level, quantile[3], mean, std, shift, dynamic_range, scores, peak_levels)
            _decode_speech_states(scores, decision)
            _select_word_runs(scores, peak_levels, shift, decision)
        onset_advance = int(max(0.0, _UNMASKED_ONSET_SNR - peak_snr) * _ADVANCE_PER_DB / shift + 0.5)
        for onset in range(frame_count):
            if decision[onset]:
                for frame in range(max(0, onset - onset_advance), onset):
                    decision[frame] = True
                break


@jit_kernel
def _score_frames(
    level: Array,
    peak: Array,
    mean: Array,
    std: Array,
    shift: float,
    dynamic_range: float,
    scores: Array,
    peak_levels: Array,
) -> None:
    """Fill `scores` with speech log-likelihood ratios, and `peak_levels` with the top level above noise."""
    frame_count, band_count = level.shape
    log_zero, zero, one = np.float32(_LOG_ZERO), np.float32(0), np.float32(1)
    max_level = log_zero
    for frame in range(frame_count):
        for band in range(band_count):
            value = level[frame, band]
            max_level = max(max_level, value if value > mean[band] + std[band] + std[band] else log_zero)
    weight, centre = np.empty(band_count, np.float32), np.empty(band_count, np.float32)
    slope = np.empty(band_count, np.float32)
    weight_sum = 0.0
    for band in range(band_count):
        weight[band] = min(max((peak[band] - mean[band]) / _FULL_WEIGHT_SNR, 0.1), 1.0)
        slope[band] = 1 / (std[band] + _STD_OFFSET)
        centre[band] = max(mean[band], max_level - dynamic_range) + _MIN_Z / slope[band]
        weight_sum += weight[band]
    for frame in range(frame_count):
        total, frame_peak = zero, log_zero
        for band in range(band_count):
            z = min(max((level[frame, band] - centre[band]) * slope[band], zero), np.float32(_MAX_Z))
            total += weight[band] * z * z
            frame_peak = max(
                frame_peak, level[frame, band] + np.float32(_LEVEL_PER_Z) * z if z > one else log_zero
            )
        scores[frame] = (total / 2 / weight_sum - _FRAME_PENALTY) * shift / 0.01
        peak_levels[frame] = frame_peak


@jit_kernel
def _estimate_noise(level: Array, speech: Array, guard_frames: int, mean: Array, std: Array) -> None:
    """Update `mean` and `std` from the frames that are more than `guard_frames` after speech."""
    frame_count, band_count = level.shape
    sums, square_sums = np.empty(band_count), np.empty(band_count)
    for band in range(band_count):
        sums[band] = square_sums[band] = 0
    noise_count, frames_since_speech = 0, frame_count
    for frame in range(frame_count):
        frames_since_speech = 0 if speech[frame] else frames_since_speech + 1
        if frames_since_speech > guard_frames:
            noise_count += 1
            for band in range(band_count):
                sums[band] += level[frame, band]
                square_sums[band] += level[frame, band] ** 2
    if noise_count > _MIN_NOISE_FRAMES:
        for band in range(band_count):
            mean[band] = sums[band] / noise_count
            std[band] = np.sqrt(max(square_sums[band] / noise_count - mean[band] ** 2, 0.0))


@jit_kernel
def _decode_speech_states(scores: Array, speech: Array) -> None:
    """Fill `speech` with the two-state Viterbi path, tracking only the difference of the state scores."""
    log_odds, penalty = np.empty(len(scores)), _SWITCH_PENALTY
    previous = -penalty
    for frame in range(len(scores)):
        log_odds[frame] = previous = min(max(previous, -penalty), penalty) + scores[frame]
    is_speech = False
    for frame in range(len(scores) - 1, -1, -1):
        speech[frame] = is_speech = log_odds[frame] > (-penalty if is_speech else penalty)


@jit_kernel
def _select_word_runs(scores: Array, peak_levels: Array, shift: float, speech: Array) -> None:
    """Keep in `speech` the run with the highest score, and neighbouring runs within the gap limits."""
    frame_count, run_count = len(speech), 0
    starts, stops = np.empty(frame_count, np.int64), np.empty(frame_count, np.int64)
    totals, peaks = np.empty(frame_count), np.empty(frame_count)
    for frame in range(frame_count):
        if speech[frame]:
            if run_count == 0 or stops[run_count - 1] < frame:
                starts[run_count], totals[run_count], peaks[run_count] = frame, 0.0, _LOG_ZERO
                run_count += 1
            stops[run_count - 1] = frame + 1
            totals[run_count - 1] += scores[frame]
            peaks[run_count - 1] = max(peaks[run_count - 1], peak_levels[frame])
            speech[frame] = False
    main_run = 0
    for run in range(run_count):
        main_run = run if totals[run] > totals[main_run] else main_run
    if run_count == 0 or totals[main_run] < _MIN_RUN_SCORE:
        return
    for direction in (-1, 1):
        last_kept = run = main_run
        while 0 <= run < run_count:
            gap = max(starts[run] - stops[last_kept], starts[last_kept] - stops[run]) * shift
            level_drop = peaks[main_run] - peaks[run]
            is_near = gap < _NEAR_GAP + shift / 2 and level_drop < _NEAR_LEVEL_DROP
            if is_near or (
                gap < _FAR_GAP
                and level_drop < _FAR_LEVEL_DROP
                and totals[run] > _FAR_SCORE_FRACTION * totals[main_run]
            ):
                last_kept = run
                for frame in range(starts[run], stops[run]):
                    speech[frame] = True
            run += direction
