"""Measurements of how well one word explains a stream, which a `RejectionModel` turns into a confidence.

They are ratios, mostly as logarithms, and are clipped to the range that occurs in the fitting data.
"""

from math import log
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from array_asr.core.types import Array, Hertz, Seconds
from array_asr.frontend.stream import Stream
from array_asr.hmm.compensation import BandPowers
from array_asr.hmm.partial_matches import compute_alternative_costs
from array_asr.hmm.topology import SILENCE_INDEX
from array_asr.recognizers.confidence import SearchResult
from array_asr.recognizers.rejection_model import Features
from array_asr.recognizers.two_pass_search import CohortMatch

_HALF_PRESENCE_LEVEL = 0.05  # relative to the word level
_EDGE_FRAME_COUNT = 2
_MIN_PART_GAIN = -0.4
_SPEECH_BAND: tuple[Hertz, Hertz] = (100, 3400)
_MIN_WIDEBAND_FREQUENCY: Hertz = 5000


class EnrolmentStatistics(NamedTuple):
    """The properties of the trained words that the measurements are relative to."""

    word_count: int
    mean_word_frame_count: float
    typical_distance: float
    frame_shift: Seconds


def compute_hmm_features(
    stream: Stream,
    match: CohortMatch,
    word_index: int,
    enrolment: EnrolmentStatistics,
) -> Features:
    """Measure the match between a stream and a word.

    Parameters
    ----------
    stream : Stream
    match : CohortMatch
    word_index : int
        Index among all models. If that word was not rescored, the path is that of the best rescored one.
    enrolment : EnrolmentStatistics

    Returns
    -------
    dict of str to float
    """
    result, models, word_count = match.result, match.models, enrolment.word_count
    cohort_ratio, margin, typicality = result.compute_score_ratios(
        word_index, word_count, enrolment.typical_distance
    )
    path = result.get_path(word_index)
    distances = match.compute_state_distances(path.warps)
    presence = _compute_speech_presence(match.observations.bands)[result.frames]
    alignment = _AlignedFrames.from_path(models.source_rows.searchsorted(path.rows), distances, presence)
    word_boundaries = np.array(
        [SILENCE_INDEX + 1, *(rows.stop for rows in models.word_rows[: match.word_count])]
    )
    features = {
        "cohort_ratio": min(cohort_ratio, 1.5),
        "margin": float(np.arcsinh(margin / 4)),
        "typicality": typicality,
        "state_typicality": _compute_log_ratio(enrolment.typical_distance, path.state_averaged_distance),
        "correlation": -log(max(path.correlation_distance, 0.05)),
        "word_count": log(min(word_count, 40)),
        "noise_level": _measure_noise_level(stream),
        "missing_bands": float(stream.max_frequency < _MIN_WIDEBAND_FREQUENCY),
        **measure_secondary_sound(stream),
        **_measure_durations(alignment, models.self_loop_probabilities, enrolment),
        **_measure_local_match(alignment, distances[:, : word_boundaries[-1]]),
        **_measure_alternatives(alignment, distances, word_boundaries),
    }
    # Products let a linear model require two kinds of evidence together.
    is_start_cut = stream.span.start <= _EDGE_FRAME_COUNT
    is_end_cut = len(stream.power) - stream.span.stop <= _EDGE_FRAME_COUNT
    return features | {
        "cut_start_gain": is_start_cut * (features["suffix_gain"] - _MIN_PART_GAIN),
        "cut_end_gain": is_end_cut * (features["prefix_gain"] - _MIN_PART_GAIN),
        "false_start_mismatch": features["speech_in_false_starts"] * features["outside_mismatch"],
        "noisy_gain": (features["noise_level"] + 4) * (features["average_state_gain"] - 1),
    }


def measure_secondary_sound(stream: Stream) -> Features:
    """Compare the level and duration of a stream's secondary sound with those of its word.

    Parameters
    ----------
    stream : Stream

    Returns
    -------
    dict of str to float
        Zeros if there is no secondary sound.
    """
    if (sound := stream.secondary_sound) is None:
        return dict.fromkeys(("has_secondary", "secondary_level", "secondary_duration"), 0.0)
    amplitudes, word_amplitudes = (
        np.sqrt((one.power[one.span] - one.noise).sum(axis=1, dtype=float).clip(1e-30))
        for one in (sound, stream)
    )
    duration = amplitudes.sum() / amplitudes.max() * stream.framing.shift
    return {
        "has_secondary": 1.0,
        "secondary_level": min(_compute_log_ratio(amplitudes.max() / word_amplitudes.max(), 0.3), 1.0),
        "secondary_duration": _compute_log_ratio(duration, 0.15, 1.0),
    }


def measure_secondary_match(
    result: SearchResult | None, word_distance: float, enrolment: EnrolmentStatistics
) -> Features:
    """Measure how well any word explains a stream's secondary sound.

    Parameters
    ----------
    result : SearchResult or None
        The result of searching the secondary sound.
    word_distance : float
        The distance between the stream itself and its best word.
    enrolment : EnrolmentStatistics

    Returns
    -------
    dict of str to float
        Zeros if `result` is None.
    """
    values = 0.0, 0.0, 0.0
    if result is not None:
        word_count = enrolment.word_count
        index = int(result.values[:word_count].argmax())
        values = (
            min(result.compute_score_ratios(index, word_count, enrolment.typical_distance)[0], 1.0),
            _compute_log_ratio(word_distance, result.distances[index], 1.0),
            _compute_log_ratio(0.5, result.get_path(index).correlation_distance, 1.0),
        )
    names = "secondary_cohort_ratio", "secondary_distance_ratio", "secondary_correlation"
    return dict(zip(names, values, strict=True))


class _AlignedFrames(NamedTuple):
    """A word's path. The first three fields have the shape (frames,)."""

    rows: Array
    distances: Array
    presence: Array
    word_frames: Array
    """Indices of the frames of the final attempt, without its pauses."""
    thirds: Array
    """The third of the word in which the state of each word frame lies."""

    @classmethod
    def from_path(cls, rows: Array, distances: Array, presence: Array) -> _AlignedFrames:
        """Select the distances along a path. The final attempt starts where the state index last falls."""
        (frames,) = (rows != SILENCE_INDEX).nonzero()
        (restarts,) = (rows[frames[1:]] < rows[frames[:-1]]).nonzero()
        frames = frames[restarts[-1] + 1 if len(restarts) else 0 :]
        states = rows[frames] - rows[frames[0]]
        thirds = (6 * states + 3) // (2 * states[-1] + 2)
        return cls(rows, distances[np.arange(len(rows)), rows], presence, frames, thirds)


def _compute_log_ratio(numerator: float, denominator: float, limit: float = 1.5) -> float:
    """Return the logarithm of a ratio of non-negative numbers, clipped to plus or minus `limit`."""
    return min(max(log((numerator + 1e-9) / (denominator + 1e-9)), -limit), limit)


def _compute_speech_presence(bands: BandPowers) -> Array:
    """Return a value for each frame that is near 1 for speech and near 0 for the background."""
    level = np.maximum(bands.speech[:, bands.unwarped_index].sum(axis=1) / len(bands.noise), 0)
    return level / (level + _HALF_PRESENCE_LEVEL + min(median(bands.noise.tolist()), 0.3))


def _measure_noise_level(stream: Stream) -> float:
    """Return the log ratio of the noise to the word within the speech band."""
    bins = slice(*stream.framing.frequencies.searchsorted(_SPEECH_BAND))
    word_power = float(stream.power[stream.span, bins].sum()) / (stream.span.stop - stream.span.start)
    return log(min(stream.noise[bins].sum() / (word_power + 1e-30), 1) + 0.003)


def _measure_durations(
    alignment: _AlignedFrames, self_loops: Array, enrolment: EnrolmentStatistics
) -> Features:
    """Compare the durations along the path with the enrolment, and total the speech outside the word."""
    rows, _, presence, frames, thirds = alignment
    word_rows, shift = rows[frames], enrolment.frame_shift
    expected = float((1 / (1 - self_loops[word_rows[0] : word_rows[-1] + 1])).sum())
    third_counts = (np.bincount(thirds, minlength=3) + 1).tolist()
    duration_ratio = _compute_log_ratio(len(frames), expected)
    silence_speech = float(np.square(presence[rows == SILENCE_INDEX]).sum())
    false_start_speech = float(presence[: frames[0]] @ (rows[: frames[0]] != SILENCE_INDEX))
    return {
        "expected_duration": _compute_log_ratio(expected * shift, 0.6, 0.8),
        # Half of a long word may match a short word best, so the other words' durations count too.
        "relative_duration": _compute_log_ratio(
            frames[-1] + 1 - frames[0], enrolment.mean_word_frame_count, 1.2
        ),
        "shortness": min(max(0.0, -duration_ratio), 0.6),
        "excess_length": max(0.0, duration_ratio),
        "head_shortness": max(0.0, _compute_log_ratio(expected / 3 + 1, third_counts[0])),
        "tail_shortness": max(0.0, _compute_log_ratio(expected / 3 + 1, third_counts[2])),
        "skip_fraction": np.count_nonzero(word_rows[1:] > word_rows[:-1] + 1)
        / float(word_rows[-1] - word_rows[0] + 1),
        "longest_pause": min(float((frames[1:] - frames[:-1]).max(initial=1) - 1) * shift, 1.0),
        "speech_in_silence": log(1 + min(silence_speech * shift, 0.5) / 0.05),
        "speech_in_false_starts": log(1 + min(false_start_speech * shift, 0.6) / 0.1),
        "start_level": fmean(presence[:_EDGE_FRAME_COUNT].tolist()),
        "end_level": fmean(presence[-_EDGE_FRAME_COUNT:].tolist()),
    }


def _measure_local_match(alignment: _AlignedFrames, distances: Array) -> Features:
    """Compare parts of the path with the nearest state of any word, and with the average state."""
    _, path_distances, presence, frames, thirds = alignment
    nearest_distances = distances.min(axis=1)
    mean_distances = distances @ np.full(distances.shape[1], 1 / distances.shape[1], np.float32)
    path_sums, average_sums, nearest_sums = (
        np.bincount(thirds, values[frames], 3).tolist()
        for values in (path_distances, mean_distances, nearest_distances)
    )
    outside = presence.copy()
    outside[frames] = 0
    word_distance = sum(path_sums) / len(frames)
    mismatch = np.log(path_distances / word_distance).clip(0, 1.5)
    outside_losses = (np.log(path_distances / nearest_distances) - 0.4).clip(0, 1.5)
    return {
        "average_state_gain": _compute_log_ratio(sum(average_sums), sum(path_sums)),
        "worst_third_gain": min(map(_compute_log_ratio, average_sums, path_sums, strict=True)),
        "nearest_state_loss": _compute_log_ratio(sum(path_sums), sum(nearest_sums)),
        "worst_third_loss": max(map(_compute_log_ratio, path_sums, nearest_sums, strict=True)),
        "outside_loss": log(1 + min(float(outside @ outside_losses) / len(frames), 0.5) / 0.03),
        "outside_mismatch": log(1 + min(float(outside @ mismatch) / len(frames), 0.5) / 0.03),
    }


def _measure_alternatives(alignment: _AlignedFrames, distances: Array, word_boundaries: Array) -> Features:
    """Compare the path with the best part of a word, and with the best sequence of two words."""
    costs, total = compute_alternative_costs(distances, word_boundaries), float(alignment.distances.sum())
    # Pauses cost the same under each hypothesis, so a gain is relative to the word's own frames.
    scale = float(alignment.distances[alignment.word_frames].sum())
    prefix, suffix, two_words = (
        min(max((total - cost) / scale, -1.0), 1.0)
        for cost in (costs.prefix, costs.suffix, costs.first_word + costs.second_word)
    )
    # A cough beside the word also favours two words, but matches its word no better than silence does.
    silence = distances[:, SILENCE_INDEX]
    weaker_word_gain = min(
        float(silence[: costs.boundary].sum()) - costs.first_word,
        float(silence[costs.boundary :].sum()) - costs.second_word,
    )
    return {
        "prefix_gain": max(prefix, _MIN_PART_GAIN),
        "suffix_gain": max(suffix, _MIN_PART_GAIN),
        "two_word_gain": min(max(two_words, -0.1), 0.5),
        "weaker_word_gain": log(1 + min(max(weaker_word_gain / scale, 0), 2) / 0.1),
    }
