"""The tables of a comparison's report. Rates are in percent."""

from typing import Any

from array_asr.evaluation.comparison import Comparison
from array_asr.evaluation.ranking import format_p_value
from array_asr.evaluation.tables import Row, compute_system_metrics, format_signal_cells, get_signal_cells
from array_asr.report.comparison_plots import NO_SPEECH_LABEL
from array_asr.report.table import ReportTable

_RANKING_HEADINGS = {
    "wer": "WER (%)",
    "interval": "95% interval",
    "folds": "Folds: mean ± SD",
    "improvement": "Improvement (%)",
    "p": "p",
}
_DETAIL_HEADINGS = {
    "rejected": "Rejected (%)",
    "no_speech": "No speech (%)",
    "ms_per_word": "ms per word",
    "improvement_over": "Improvement over",
    "p_against": "p against",
}
_SIGNAL_HEADINGS = {"si_sdr": "SI-SDR (dB)", "sdr": "SDR (dB)", "stoi": "STOI", "estoi": "ESTOI"}
_LISTED_CONFUSION_COUNT = 3


def build_tables(comparison: Comparison) -> dict[str, ReportTable]:
    """Build each table that applies to a comparison.

    Parameters
    ----------
    comparison : Comparison

    Returns
    -------
    dict of str to ReportTable
        By file stem. No table is empty.
    """
    ranking = build_ranking_table(comparison)
    unseen_word_headings = {
        "name": "",
        "seen_wer": "WER, trained words (%)",
        "unseen_wer": "WER, other words (%)",
        "unseen": "Takes of other words",
    }
    tables = {
        "ranking": ranking,
        "unseen-words": ReportTable(
            [row for row in ranking.rows if row["unseen"]],
            unseen_word_headings,
            "Words that were not in training.",
        ),
        "conditions": _build_condition_table(comparison),
        "signal-quality": _build_signal_table(comparison),
        "speakers": _build_speaker_table(comparison),
        "channels": _build_channel_table(comparison),
        "confusions": _build_confusion_table(comparison),
    }
    return {name: table for name, table in tables.items() if table.rows}


def build_ranking_table(comparison: Comparison, *, is_detailed: bool = False) -> ReportTable:
    """Build a row for each entry of the overall ranking.

    Parameters
    ----------
    comparison : Comparison
    is_detailed : bool
        Add the status rates, the latency and the columns that name the reference systems.

    Returns
    -------
    ReportTable
        With the word error rate, and each other column that has a nonzero cell.
    """
    ranking, rows = comparison.overall_ranking, []
    for entry in ranking.entries:
        if comparison.is_ranked_by_condition:
            row = compute_system_metrics(comparison, comparison.condition_groups[entry.name], 0)
        else:
            row = compute_system_metrics(comparison, range(len(comparison.predictions)), entry.input_index)
        mean, deviation = row["fold_mean"], row["fold_deviation"]
        row |= ranking.get_reference_cells(entry) | {
            "name": entry.name,
            "wer": entry.wer,
            "interval": f"{entry.wer_lower_bound:.1f} to {entry.wer_upper_bound:.1f}",
            "folds": None if mean is None else f"{mean:.1f} ± {deviation:.1f}",
            "improvement": entry.relative_improvement,
            "p": format_p_value(entry.p_value_against_best),
        }
        rows.append(row)
    keys = {"wer"} | {key for row in rows for key in row if row[key]}
    headings = _RANKING_HEADINGS | (_DETAIL_HEADINGS if is_detailed else {})
    columns = {"name": "Condition" if comparison.is_ranked_by_condition else "System"}
    columns |= {key: heading for key, heading in headings.items() if key in keys}
    scope = "" if comparison.is_ranked_by_condition else describe_pooling(comparison)
    sentences = [f"Word error rate (WER) on {comparison.scored_mask.sum()} takes{scope}."]
    if pair_count := len(ranking.pairwise_tests):
        sentences += [
            f"Improvement is the relative reduction in errors from {ranking.baseline_name}.",
            f"p is from an exact paired test against {ranking.entries[0].name}, "
            f"with Holm's correction for {pair_count} pair{'s' * (pair_count > 1)}.",
        ]
    caption = " ".join(sentences + ([] if is_detailed else list(comparison.warnings)))
    return ReportTable(rows, columns, caption, ("interval", "folds", "p"))


def describe_pooling(comparison: Comparison) -> str:
    """Return the clause of a caption that discloses the pooling of conditions.

    Parameters
    ----------
    comparison : Comparison

    Returns
    -------
    str
        Empty for one condition.
    """
    count = len(comparison.predictions)
    return f", pooled over all {count} conditions" if count > 1 else ""


def _get_system_columns(comparison: Comparison, first_heading: str) -> dict[Any, str]:
    """Return the heading of the column "name", followed by the names of all systems by index."""
    return {"name": first_heading} | {i: comparison.systems[i].name for i in comparison.ranked_system_indices}


def _build_condition_table(comparison: Comparison) -> ReportTable:
    """Tabulate each system's rate in each condition, unless the ranking has the same rows."""
    conditions = comparison.experiment.conditions
    is_redundant = len(comparison.systems) == 1 and len(comparison.condition_groups) == len(conditions)
    rows: list[dict[Any, str]] = [
        {"name": condition.name}
        | {e.input_index: f"{e.wer:.1f}{'*' * e.is_significantly_worse}" for e in ranking.entries}
        for condition, ranking in zip(conditions, comparison.condition_rankings, strict=True)
        if len(conditions) > 1 and not is_redundant
    ]
    caption = "Word error rate (%). A star marks those significantly worse than the best in their condition."
    return ReportTable(
        rows, _get_system_columns(comparison, "Condition"), caption, range(len(comparison.systems))
    )


def _build_signal_table(comparison: Comparison) -> ReportTable:
    """Tabulate each system's rate and signal quality, in each condition that has references."""
    rows: list[Row] = []
    for condition_index in dict.fromkeys(index for index, _ in comparison.signal_qualities):
        for entry in comparison.condition_rankings[condition_index].entries:
            cells = get_signal_cells(comparison, condition_index, entry.input_index)
            condition = comparison.experiment.conditions[condition_index]
            labels = {"name": entry.name, "condition": condition.name, "wer": entry.wer}
            rows.append(cells | format_signal_cells(cells) | labels)
    counts = sorted({quality.take_count for quality in comparison.signal_qualities.values()}) or [0]
    count_text = " to ".join(map(str, sorted({counts[0], counts[-1]})))
    caption = (
        f"Signal quality against the clean reference, as the mean of {count_text} of the test takes; "
        "the word error rate (WER) is over all of them. A combiner without one output signal has no measures."
    )
    columns = {"name": "System", "wer": "WER (%)", **_SIGNAL_HEADINGS, "signal": "Signal"}
    return ReportTable(rows, columns, caption, tuple(_SIGNAL_HEADINGS), "condition")


def _build_speaker_table(comparison: Comparison) -> ReportTable:
    """Tabulate each system's rate for each speaker, if there are several."""
    speakers, errors = comparison.indices_by_speaker, comparison.error_mask
    rows: list[dict[Any, Any]] = [
        {"name": speaker} | dict(enumerate(100 * errors[:, :, indices].mean(axis=(0, 2))))
        for speaker, indices in speakers.items()
        if len(speakers) > 1
    ]
    caption = f"Word error rate (%) of each speaker{describe_pooling(comparison)}."
    return ReportTable(rows, _get_system_columns(comparison, "Speaker"), caption)


def _build_channel_table(comparison: Comparison) -> ReportTable:
    """Tabulate the channels' rates of the systems that decode several. The caption names the others."""
    systems, conditions = comparison.systems, comparison.experiment.conditions
    rows: list[Row] = [
        {
            "name": systems[system_index].name,
            "condition": conditions[index].name,
            "pooled": rates.pooled_wer,
            "combined": 100 * comparison.error_mask[index, system_index, comparison.scored_mask].mean(),
            "oracle": rates.oracle_wer,
            **{channel: wer for channel, (wer, _) in rates.per_channel.items()},
        }
        for (index, system_index), rates in comparison.multichannel_error_rates.items()
    ]
    numbers = sorted({int(key) for row in rows for key in row if key.isdecimal()})
    microphones = {str(number): f"Mic {number}" for number in numbers}
    columns = {"name": "System", **microphones, "pooled": "Pooled", "combined": "Combined", "oracle": "Bound"}
    caption = "Word error rate (%) of each microphone, in the takes in which it was usable."
    if names := [s.name for index, s in enumerate(systems) if not comparison.has_channel_predictions(index)]:
        caption += f" These decode only one stream: {', '.join(names)}."
    return ReportTable(rows, columns, caption, group_key="condition")


def _build_confusion_table(comparison: Comparison) -> ReportTable:
    """Tabulate each system's error count and most frequent confusions."""
    rows = []
    for index in comparison.ranked_system_indices:
        confusions = comparison.count_confusions(index)
        descriptions = (
            f"{reference} as {word or NO_SPEECH_LABEL} ({count})"
            for (reference, word), count in confusions.most_common(_LISTED_CONFUSION_COUNT)
        )
        name = comparison.systems[index].name
        rows.append(
            {"name": name, "errors": confusions.total(), "confusions": "; ".join(descriptions) or None}
        )
    columns = {"name": "System", "errors": "Errors", "confusions": "Most frequent confusions"}
    return ReportTable(rows, columns, f"The errors of each system{describe_pooling(comparison)}.")
