"""A protocol's results in the table layout of its paper."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from array_asr.evaluation.comparison import Comparison
from array_asr.evaluation.protocols import ExperimentProtocol, ProtocolColumn
from array_asr.evaluation.statistics import compute_relative_improvement
from array_asr.evaluation.tables import compute_system_metrics

type ComparisonsByPart = Mapping[str, Comparison]
"""Keyed by `ProtocolPart.name`."""


class PaperTable(NamedTuple):
    """A table with rates in percent."""

    caption: str
    headings: list[str]
    rows: list[list[Any]]
    """A cell is None if its system could not be trained."""


def build_paper_tables(protocol: ExperimentProtocol, comparisons: ComparisonsByPart) -> list[PaperTable]:
    """Arrange a protocol's results according to `protocol.layout`.

    Parameters
    ----------
    protocol : ExperimentProtocol
    comparisons : mapping of str to Comparison
        The result of each part that was run, by name.

    Returns
    -------
    list of PaperTable
    """
    if protocol.layout == "improvement":
        return list(_iter_decoder_tables(protocol, comparisons))
    build_table = _build_state_count_table if protocol.layout == "curve" else _build_speaker_table
    return [build_table(protocol, comparisons)]


def _build_speaker_table(protocol: ExperimentProtocol, comparisons: ComparisonsByPart) -> PaperTable:
    """Build Hasegawa-Johnson's table 3, with a row per speaker and the columns of all parts."""
    columns = [(part.name, c) for part in protocol.parts if part.name in comparisons for c in part.columns]
    speakers = sorted({name for part in comparisons.values() for name in part.indices_by_speaker} - {""})
    rows = []
    for speaker in [*speakers, None] if len(speakers) != 1 else speakers:
        rates = [_compute_wer(comparisons[name], column, speaker) for name, column in columns]
        if protocol.layout == "accuracy":
            rates = [None if rate is None else 100 - rate for rate in rates]
        rows.append([speaker or "All", *rates])
    heading_counts = Counter(column.heading for _, column in columns)
    headings = [
        f"{c.heading} ({name})" if heading_counts[c.heading] > 1 else c.heading for name, c in columns
    ]
    return PaperTable(protocol.caption, ["Speaker", *headings], rows)


def _iter_decoder_tables(
    protocol: ExperimentProtocol, comparisons: ComparisonsByPart
) -> Iterator[PaperTable]:
    """Yield Saz's tables 4 to 6: one per decoder, with a row per pair of training and test group."""
    baseline, *_ = columns = protocol.parts[0].columns
    for column in columns:
        headings = ["Training set", "Test set", "Mean WER", "STDV WER"]
        headings += [] if column is baseline else ["Improvement"]
        rows = []
        for name, comparison in comparisons.items():
            mean, deviation = _compute_fold_statistics(comparison, column)
            baseline_mean, _ = _compute_fold_statistics(comparison, baseline)
            improvement = None if mean is None else compute_relative_improvement(baseline_mean or 0, mean)
            rows.append([*name.split(" to "), mean, deviation, improvement][: len(headings)])
        yield PaperTable(f"{column.heading}. {protocol.caption}", headings, rows)


def _build_state_count_table(protocol: ExperimentProtocol, comparisons: ComparisonsByPart) -> PaperTable:
    """Build the data of Saz's figure 2: each part's word error rate against the states per word."""
    rows = [
        [
            condition.sweep_values["states"],
            *(comparison.condition_rankings[index].entries[0].wer for comparison in comparisons.values()),
        ]
        for index, condition in enumerate(protocol.parts[0].experiment.conditions)
    ]
    return PaperTable(protocol.caption, ["States", *comparisons], rows)


def _find_system_index(comparison: Comparison, column: ProtocolColumn) -> int | None:
    """Return the index of the column's system, or None if its training failed."""
    return next((i for i, system in enumerate(comparison.systems) if system.name == column.system_name), None)


def _compute_wer(comparison: Comparison, column: ProtocolColumn, speaker: str | None) -> float | None:
    """Return a column's word error rate in percent for `speaker`, or for all speakers if that is None."""
    indices = (
        comparison.indices_by_speaker.get(speaker) if speaker else np.flatnonzero(comparison.scored_mask)
    )
    if (system_index := _find_system_index(comparison, column)) is None or indices is None:
        return None
    rates = column.is_scored_per_channel and comparison.compute_channel_error_rates(0, system_index, indices)
    return rates.pooled_wer if rates else 100 * float(comparison.error_mask[0, system_index, indices].mean())


def _compute_fold_statistics(
    comparison: Comparison, column: ProtocolColumn
) -> tuple[float | None, float | None]:
    """Return the mean and standard deviation of a column's word error rate over the folds."""
    if (system_index := _find_system_index(comparison, column)) is None:
        return None, None
    metrics = compute_system_metrics(comparison, [0], system_index)
    return metrics["fold_mean"], metrics["fold_deviation"]
