"""The plots and the template context of each analysis page."""

import os
from collections import Counter
from collections.abc import Mapping
from operator import itemgetter
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from array_asr.analysis.listeners import HUMAN_JUDGE_LABEL
from array_asr.analysis.phonology import ERROR_TYPES
from array_asr.analysis.result import AnalysisResult, Rows, group_by_key
from array_asr.analysis.tokens import VowelToken
from array_asr.analysis.vowel_space import MAX_VOWEL_COUNT, group_formants
from array_asr.report.analysis_plots import (
    MAX_PANEL_COUNT,
    MAX_SERIES_COUNT,
    plot_durations,
    plot_errors,
    plot_vowels,
)
from array_asr.report.page import write_page


def build_analysis_plots(result: AnalysisResult) -> dict[str, Figure]:
    """Draw the plots of an analysis.

    Parameters
    ----------
    result : AnalysisResult

    Returns
    -------
    dict of str to Figure
        The plot "speakers" is present only if there are several speakers and all of them fit.
    """
    tables, plots = result.tables, {}
    if result.kind == "durations":
        plots["groups"] = plot_durations(tables["groups"], "group")
        if 1 < len({row["speaker"] for row in tables["speakers"]}) <= MAX_SERIES_COUNT:
            plots["speakers"] = plot_durations(tables["speakers"], "speaker")
    elif result.kind == "vowels":
        tokens = [VowelToken(**row) for row in tables["tokens"]]
        if tables["groups"] and len({token.vowel for token in tokens}) <= MAX_VOWEL_COUNT:
            plots["groups"] = plot_vowels(group_formants(tokens, "group"))
            if 1 < len(formants_by_speaker := group_formants(tokens, "speaker")) <= MAX_PANEL_COUNT:
                plots["speakers"] = plot_vowels(formants_by_speaker)
    else:
        # Each judge's first row is the total over the speakers.
        errors_by_judge = group_by_key(tables["errors"], itemgetter("judge"))
        plots["errors"] = plot_errors({judge: rows[0] for judge, rows in errors_by_judge.items()})
        if 1 < len(speaker_rows := next(iter(errors_by_judge.values()))[1:]) <= MAX_SERIES_COUNT:
            plots["speakers"] = plot_errors({row["speaker"]: row for row in speaker_rows})
    return plots


def write_analysis_page(
    path: str | os.PathLike[str], result: AnalysisResult, plots: Mapping[str, Figure]
) -> None:
    """Write the HTML page of an analysis.

    Parameters
    ----------
    path : path-like
    result : AnalysisResult
    plots : mapping of str to Figure
        The result of `build_analysis_plots`.
    """
    context = {
        "durations": _build_duration_context,
        "vowels": _build_vowel_context,
        "listeners": _build_listener_context,
    }[result.kind](result.tables)
    write_page(path, f"{result.kind}.html", result=result, tables=result.tables, plots=plots, **context)


def _build_duration_context(tables: dict[str, Rows]) -> dict[str, Any]:
    """Return each group's mean duration in ms and mean deviation in percent."""
    group_means = []
    for group, rows in group_by_key(tables["words"], itemgetter("group")).items():
        deviations = [row["deviation_percent"] for row in rows if row["deviation_percent"] is not None]
        mean_deviation = fmean(deviations) if deviations else None
        group_means.append((group, fmean(row["mean_ms"] for row in rows), mean_deviation))
    return {"group_means": group_means}


def _build_vowel_context(tables: dict[str, Rows]) -> dict[str, Any]:
    """Return the flagged tokens, and the vowel pairs in order of Kullback-Leibler distance."""
    get_distance = itemgetter("kl")
    pairs_by_group = group_by_key(tables["distances"], itemgetter("group"))
    pairs_by_speaker = group_by_key(tables["speaker-distances"], itemgetter("speaker"))
    return {
        "flagged_tokens": [row for row in tables["tokens"] if row["flag"]],
        "closest_pair": min(tables["distances"], key=get_distance, default=None),
        "pairs_by_group": {group: sorted(rows, key=get_distance) for group, rows in pairs_by_group.items()},
        "closest_speaker_pairs": [min(rows, key=get_distance) for rows in pairs_by_speaker.values()],
    }


def _build_listener_context(tables: dict[str, Rows]) -> dict[str, Any]:
    """Return the errors by judge, the intelligibility by speaker and listener, and frequent confusions."""
    errors_by_judge = group_by_key(tables["errors"], itemgetter("judge"))
    listeners = dict.fromkeys(row["listener"] for row in tables["intelligibility"])
    # A listener's name could collide with the key "speaker".
    column_keys = {name: f"listener{index}" for index, name in enumerate(listeners)}
    confusions = Counter(
        (row["word"], row["heard"], row["errors"]) for row in tables["answers"] if row["errors"]
    )
    return {
        "judge_totals": [rows[0] for rows in errors_by_judge.values()],
        "human_judge": HUMAN_JUDGE_LABEL,
        "error_types": ERROR_TYPES,
        "errors_by_judge": errors_by_judge,
        "groups_by_judge": group_by_key(tables["groups"], itemgetter("judge")),
        "intelligibility_columns": {"speaker": "Talker"} | {key: name for name, key in column_keys.items()},
        "intelligibility_rows": [
            {"speaker": speaker} | {column_keys[row["listener"]]: row["percent"] for row in rows}
            for speaker, rows in group_by_key(tables["intelligibility"], itemgetter("speaker")).items()
        ],
        "confusions": [
            {
                "word": word,
                "response": response or None,
                "errors": errors.replace(" ", ", ").replace("_", " "),
                "count": count,
            }
            for (word, response, errors), count in confusions.most_common(20)
        ],
    }
