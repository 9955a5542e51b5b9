"""Tables of formant means and pairwise vowel distances (Saz et al., table 3)."""

from collections.abc import Sequence
from itertools import combinations
from operator import attrgetter, itemgetter
from statistics import fmean, median

import numpy as np

from array_asr.analysis.distances import fisher_ratio, symmetric_kl
from array_asr.analysis.result import AnalysisResult, Rows, group_by_key
from array_asr.analysis.tokens import VowelToken, serialize_token
from array_asr.core.errors import ChoiceError, InputError
from array_asr.core.types import Array

MIN_TOKEN_COUNT = 3
MAX_VOWEL_COUNT = 60
_REFERENCE_GROUP_PREFIXES = ("control", "typical", "non-path", "healthy", "reference")


def summarize_vowels(tokens: Sequence[VowelToken], *, reference_group: str | None = None) -> AnalysisResult:
    """Compute formant means and pairwise vowel distances by group and by speaker.

    Parameters
    ----------
    tokens : sequence of VowelToken
    reference_group : str, optional
        The baseline of the `changes` table; see `select_reference_group`.

    Returns
    -------
    AnalysisResult
        The tables `groups` and `speakers` (means in Hz), `distances`, `speaker-distances`, `changes` and
        `tokens`.
    """
    if not tokens:
        raise InputError("there are no vowel tokens to summarise")
    result = AnalysisResult("vowels")
    reference_group = select_reference_group([token.group for token in tokens], reference_group)
    by_group, by_speaker = group_formants(tokens, "group"), group_formants(tokens, "speaker")
    if too_many_vowels := len({token.vowel for token in tokens}) > MAX_VOWEL_COUNT:
        result.notes.append(
            f"more than {MAX_VOWEL_COUNT} vowel labels, so pairs are not compared; add a vowel column"
        )
    if flagged_count := sum(bool(token.flag) for token in tokens):
        result.notes.append(f"{flagged_count} of {len(tokens)} tokens are flagged as unreliable and excluded")
    distances = [] if too_many_vowels else _tabulate_distances(by_group, "group")
    result.tables = {
        "groups": _tabulate_means(by_group, "group"),
        "speakers": _tabulate_means(by_speaker, "speaker"),
        "distances": distances,
        "speaker-distances": [] if too_many_vowels else _tabulate_distances(by_speaker, "speaker"),
        "changes": _compare_groups(distances, reference_group),
        "tokens": list(map(serialize_token, tokens)),
    }
    return result


def select_reference_group(groups: Sequence[str], reference: str | None) -> str:
    """Select the group that the others are compared with.

    Parameters
    ----------
    groups : sequence of str
        The group of each take or token.
    reference : str or None
        One of `groups`. None selects the first with a name such as "control", or else the first.

    Returns
    -------
    str
    """
    if reference is not None and reference not in groups:
        raise ChoiceError(
            f"unknown reference group {reference!r}; choose from {', '.join(dict.fromkeys(groups))}"
        )
    control_groups = (group for group in groups if group.lower().startswith(_REFERENCE_GROUP_PREFIXES))
    return reference or next(control_groups, groups[0])


def group_formants(tokens: Sequence[VowelToken], grouping_column: str) -> dict[str, dict[str, Array]]:
    """Collect the formants of the unflagged tokens by group or speaker, then by vowel.

    Parameters
    ----------
    tokens : sequence of VowelToken
    grouping_column : {"group", "speaker"}

    Returns
    -------
    dict of str to dict of str to ndarray of shape (tokens, 2)
        F1 and F2 in Hz. Vowels are sorted.
    """
    subsets = group_by_key((token for token in tokens if not token.flag), attrgetter(grouping_column))
    return {
        name: {
            vowel: np.array([(token.f1, token.f2) for token in vowel_tokens], float)
            for vowel, vowel_tokens in sorted(group_by_key(subset, attrgetter("vowel")).items())
        }
        for name, subset in subsets.items()
    }


def _tabulate_means(grouped_formants: dict[str, dict[str, Array]], grouping_column: str) -> Rows:
    """Return the mean and standard deviation of F1 and F2 for each vowel of each group or speaker."""
    table = []
    for name, vowels in grouped_formants.items():
        for vowel, formants in vowels.items():
            f1, f2 = formants.mean(axis=0).tolist()
            f1_sd, f2_sd = formants.std(axis=0, ddof=1).tolist() if len(formants) > 1 else (None, None)
            statistics = {"f1": f1, "f2": f2, "f1_sd": f1_sd, "f2_sd": f2_sd}
            table.append({grouping_column: name, "vowel": vowel, "tokens": len(formants), **statistics})
    return table


def _tabulate_distances(grouped_formants: dict[str, dict[str, Array]], grouping_column: str) -> Rows:
    """Return both distances for each pair of vowels that have at least `MIN_TOKEN_COUNT` tokens each."""
    return [
        {
            grouping_column: name,
            "first": first,
            "second": second,
            "kl": symmetric_kl(vowels[first], vowels[second]),
            "fisher": fisher_ratio(vowels[first], vowels[second]),
        }
        for name, vowels in grouped_formants.items()
        for first, second in combinations(vowels, 2)
        if min(len(vowels[first]), len(vowels[second])) >= MIN_TOKEN_COUNT
    ]


def _compare_groups(distances: Rows, reference: str) -> Rows:
    """Add each pair's change from the reference to `distances`, and return each group's mean changes."""
    get_pair = itemgetter("first", "second")
    reference_rows = {get_pair(row): row for row in distances if row["group"] == reference}
    for row in distances:
        for metric in ("kl", "fisher"):
            baseline = (
                reference_rows.get(get_pair(row), {}).get(metric) if row["group"] != reference else None
            )
            row[f"{metric}_change_percent"] = 100 * (row[metric] / baseline - 1) if baseline else None
    # The paper averages over the most confusable pairs: here, each vowel and its nearest neighbour.
    nearest_pairs = {
        get_pair(min((row for pair, row in reference_rows.items() if vowel in pair), key=itemgetter("kl")))
        for vowel in {vowel for pair in reference_rows for vowel in pair}
    }
    change_columns = ("kl_change_percent", "fisher_change_percent")
    comparable_rows = (row for row in distances if None not in itemgetter(*change_columns)(row))
    return [
        {"group": group, "reference": reference, "over": subset_name, "pairs": len(rows)}
        | {column: fmean(row[column] for row in rows) for column in change_columns}
        | {"median_kl_change_percent": median(row["kl_change_percent"] for row in rows)}
        for group, group_rows in group_by_key(comparable_rows, itemgetter("group")).items()
        for subset_name, rows in (
            ("nearest pairs", [row for row in group_rows if get_pair(row) in nearest_pairs]),
            ("all pairs", group_rows),
        )
        if rows
    ]
