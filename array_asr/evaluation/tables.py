"""A comparison as rows of plain values, for CSV files and data frames. Rates are in percent.

The keys are literals, in column order, so that renaming a field cannot change the files.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from array_asr.core.types import Array
from array_asr.evaluation.comparison import Comparison
from array_asr.evaluation.statistics import compute_error_rate_interval

type Row = dict[str, Any]

SIGNAL_COLUMNS = ("signal", "si_sdr", "sdr", "stoi", "estoi", "signal_takes")
"""The columns of the fields of `MeanSignalQuality`."""


def summary(comparison: Comparison) -> Iterator[Row]:
    """Yield the rows of summary.csv.

    Parameters
    ----------
    comparison : Comparison

    Yields
    ------
    dict
        The statistics of one system in one condition. Each condition's best system is first.
    """
    for condition_index, ranking in enumerate(comparison.condition_rankings):
        for entry in ranking.entries:
            channel_rates = comparison.multichannel_error_rates.get((condition_index, entry.input_index))
            yield {
                **_get_label_cells(comparison, condition_index, entry.input_index),
                "wer": entry.wer,
                "low": entry.wer_lower_bound,
                "high": entry.wer_upper_bound,
                "errors": entry.error_count,
                "tested": entry.test_count,
                "improvement": entry.relative_improvement,
                "p_against_best": entry.p_value_against_best,
                "channels_wer": channel_rates and channel_rates.pooled_wer,
                "best_channel_bound": channel_rates and channel_rates.oracle_wer,
                **compute_system_metrics(comparison, [condition_index], entry.input_index),
                "system": entry.name,
                **ranking.get_reference_cells(entry),
                **get_signal_cells(comparison, condition_index, entry.input_index),
            }


def get_signal_cells(comparison: Comparison, condition_index: int, system_index: int) -> Row:
    """Return a system's signal quality in one condition.

    Parameters
    ----------
    comparison : Comparison
    condition_index, system_index : int

    Returns
    -------
    dict
        Keyed by `SIGNAL_COLUMNS`. The cells are None if no signal was scored.
    """
    quality = comparison.signal_qualities.get((condition_index, system_index))
    return dict(zip(SIGNAL_COLUMNS, quality, strict=True)) if quality else dict.fromkeys(SIGNAL_COLUMNS)


def format_signal_cells(row: Row) -> Row:
    """Format the measures of `get_signal_cells` for display.

    Parameters
    ----------
    row : dict

    Returns
    -------
    dict
        Decibels with one decimal, and STOI and ESTOI with two. A missing measure stays None.
    """
    formats = {"si_sdr": "z.1f", "sdr": "z.1f", "stoi": "z.2f", "estoi": "z.2f"}
    return {key: None if row[key] is None else format(row[key], spec) for key, spec in formats.items()}


def compute_system_metrics(
    comparison: Comparison, condition_indices: Sequence[int], system_index: int
) -> Row:
    """Compute a system's fold statistics, status rates, seen and unseen word error rates, and latency.

    Parameters
    ----------
    comparison : Comparison
    condition_indices : sequence of int
        The conditions to pool.
    system_index : int

    Returns
    -------
    dict
        The columns of summary.csv from `fold_mean` to `ms_per_word`.
    """
    errors, scored_mask = comparison.error_mask[list(condition_indices), system_index], comparison.scored_mask
    predictions = [p for index in condition_indices for p in comparison.predictions[index][system_index]]
    statuses = np.reshape([prediction.status for prediction in predictions], errors.shape)[:, scored_mask]
    seen_mask = np.array([item.is_seen_word for item in comparison.items])
    fold_rates = [100 * errors[:, indices].mean() for indices in comparison.indices_by_fold.values()]
    return {
        "fold_mean": float(np.mean(fold_rates)) if len(fold_rates) > 1 else None,
        "fold_deviation": float(np.std(fold_rates, ddof=1)) if len(fold_rates) > 1 else None,
        "rejected": _compute_percentage(statuses == "rejected"),
        "no_speech": _compute_percentage(statuses == "no-speech"),
        "seen_wer": _compute_percentage(errors[:, seen_mask & scored_mask]),
        "unseen_wer": _compute_percentage(errors[:, ~seen_mask]),
        "unseen": int(np.count_nonzero(~seen_mask)),
        # The median excludes the JIT compilation during the first word.
        "ms_per_word": 1000 * float(np.median([prediction.elapsed_seconds for prediction in predictions])),
    }


def iter_prediction_rows(comparison: Comparison) -> Iterator[Row]:
    """Yield the rows of predictions.csv.

    Parameters
    ----------
    comparison : Comparison

    Yields
    ------
    dict
        One prediction. `word` is the reference, and `best` is the top candidate.
    """
    for condition_index, system_index in np.ndindex(comparison.error_mask.shape[:2]):
        predictions = comparison.predictions[condition_index][system_index]
        label_cells = _get_label_cells(comparison, condition_index, system_index)
        for item, prediction in zip(comparison.items, predictions, strict=True):
            yield {
                "path": comparison.experiment.relative_names.get_name(item.take.path),
                "speaker": item.take.speaker,
                "word": item.take.word,
                "best": prediction.best,
                "status": prediction.status,
                "confidence": prediction.confidence,
                **label_cells,
                "fold": item.fold.name,
                "take": item.take.take,
                "start": item.take.start,
                "end": item.take.end,
                "seen": int(item.is_seen_word),
                "scored": int(item.is_scored),
                "channel_words": " | ".join(f"{n}: {word}" for n, word in prediction.channel_words.items()),
            }


def iter_speaker_rows(comparison: Comparison) -> Iterator[Row]:
    """Yield the rows of speakers.csv.

    Parameters
    ----------
    comparison : Comparison

    Yields
    ------
    dict
        One speaker's word error rate and its 95% interval, for one system in one condition.
    """
    for speaker, indices in comparison.indices_by_speaker.items():
        units = np.unique_inverse(comparison.utterance_ids[indices]).inverse_indices
        for condition_index, system_index in np.ndindex(comparison.error_mask.shape[:2]):
            errors = comparison.error_mask[condition_index, system_index, indices]
            lower_bound, upper_bound = compute_error_rate_interval(
                np.bincount(units, errors), np.bincount(units)
            )
            yield {
                "speaker": speaker,
                **_get_label_cells(comparison, condition_index, system_index),
                "wer": _compute_percentage(errors),
                "low": 100 * lower_bound,
                "high": 100 * upper_bound,
                "tested": len(errors),
            }


def iter_channel_rows(comparison: Comparison) -> Iterator[Row]:
    """Yield the rows of channels.csv.

    Parameters
    ----------
    comparison : Comparison

    Yields
    ------
    dict
        One channel's word error rate in one condition, for a system that decodes several channels.
    """
    for indices, rates in comparison.multichannel_error_rates.items():
        for channel, (wer, count) in rates.per_channel.items():
            yield {"channel": channel, **_get_label_cells(comparison, *indices), "wer": wer, "tested": count}


def iter_pairwise_test_rows(comparison: Comparison) -> Iterator[Row]:
    """Yield the rows of pairs.csv.

    Parameters
    ----------
    comparison : Comparison

    Yields
    ------
    dict
        One paired test. Each condition, and their pool "all", is a separate family in Holm's correction.
    """
    rankings = {"all": comparison.overall_ranking}
    if len(comparison.condition_rankings) > 1:
        names = [condition.name for condition in comparison.experiment.conditions]
        rankings.update(zip(names, comparison.condition_rankings, strict=True))
    for name, ranking in rankings.items():
        for test in ranking.pairwise_tests:
            yield {
                "condition": name,
                "first": test.first_name,
                "second": test.second_name,
                "difference": test.wer_difference,
                "p": test.p_value,
                "p_corrected": test.corrected_p_value,
            }


def _get_label_cells(comparison: Comparison, condition_index: int, system_index: int) -> Row:
    """Return the cells that identify a system and a condition."""
    condition = comparison.experiment.conditions[condition_index]
    return comparison.systems[system_index].column_values | condition.column_values


def _compute_percentage(mask: Array) -> float | None:
    """Return the percentage of true elements, or None if `mask` is empty."""
    return 100 * float(mask.mean()) if mask.size else None
