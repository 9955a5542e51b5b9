"""Ranking of systems or conditions that were scored on the same takes, with significance tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from array_asr.core.types import Array
from array_asr.evaluation.statistics import (
    SIGNIFICANCE_LEVEL,
    apply_holm_correction,
    compute_error_rate_interval,
    compute_paired_p_value,
    compute_relative_improvement,
)

_MAX_LISTED_NAME_COUNT = 24


class RankingEntry(NamedTuple):
    """The statistics of one system or condition. Rates are in percent, and bounds have 95% confidence."""

    input_index: int
    """The index before sorting. Index 0 is the baseline of `relative_improvement`."""
    name: str
    wer: float
    wer_lower_bound: float
    wer_upper_bound: float
    error_count: int
    test_count: int
    relative_improvement: float | None
    p_value_against_best: float | None
    """With Holm's correction. None for the best entry."""

    @property
    def is_significantly_worse(self) -> bool:
        """Whether the difference from the best entry is significant."""
        return self.p_value_against_best is not None and self.p_value_against_best < SIGNIFICANCE_LEVEL


class PairwiseTest(NamedTuple):
    """A paired permutation test between two entries."""

    first_name: str
    second_name: str
    wer_difference: float
    """The first word error rate minus the second, in percentage points."""
    p_value: float
    corrected_p_value: float


@dataclass(frozen=True)
class Ranking:
    """Entries in ascending order of word error rate, and the tests between all pairs."""

    entries: tuple[RankingEntry, ...]
    pairwise_tests: tuple[PairwiseTest, ...]

    @property
    def baseline_name(self) -> str:
        """The name of the entry to which improvements are relative."""
        return next(entry.name for entry in self.entries if entry.input_index == 0)

    def get_reference_cells(self, entry: RankingEntry) -> dict[str, str | None]:
        """Name the entries that an entry's improvement and p-value refer to.

        Parameters
        ----------
        entry : RankingEntry

        Returns
        -------
        dict
            `improvement_over` and `p_against`. Each is None if the entry lacks that statistic.
        """
        return {
            "improvement_over": None if entry.relative_improvement is None else self.baseline_name,
            "p_against": None if entry.p_value_against_best is None else self.entries[0].name,
        }

    @property
    def verdict(self) -> str:
        """The conclusion. It recommends an entry only if that is significantly better than every other."""
        best, *others = self.entries
        interval = f"{best.wer_lower_bound:.1f} to {best.wer_upper_bound:.1f}"
        rate = f"{best.wer:.1f}% word errors (95% interval {interval})"
        tied_names = [entry.name for entry in others if not entry.is_significantly_worse]
        worse_labels = [
            f"{entry.name} ({entry.wer:.1f}%)" for entry in others if entry.is_significantly_worse
        ]
        if not others:
            return f"{best.name} makes {rate}."
        if not tied_names:
            return (
                f"Use {best.name}: it makes {rate}, significantly fewer than any other; "
                f"the next is {others[0].name} with {others[0].wer:.1f}%."
            )
        tied_description = tied_names[0] if len(tied_names) == 1 else "each of the others"
        return (
            f"No clear winner: {join_names([best.name, *tied_names])} are tied. {best.name} makes {rate}, "
            f"and the difference from {tied_description} is not significant."
        ) + (f" Significantly worse: {join_names(worse_labels, 6)}." if worse_labels else "")


def rank_by_error_rate(
    names: Sequence[str], error_counts: Array, test_counts: Array, rendering_count: int = 1
) -> Ranking:
    """Rank systems or conditions, and test the difference between each pair.

    The best entry is selected from the data, so Holm's correction must cover all pairs.

    Parameters
    ----------
    names : sequence of str
        The first is the baseline.
    error_counts : ndarray of shape (names, units), int
        The number of errors in each independent unit.
    test_counts : ndarray of shape (units,)
        The number of predictions in each unit.
    rendering_count : int
        The number of predictions for each take. The intervals count the take once.

    Returns
    -------
    Ranking
    """
    error_totals, test_total = error_counts.sum(axis=1), int(test_counts.sum())
    rates = (100 * error_totals / test_total).tolist()
    pairs = list(combinations(range(len(names)), 2))
    p_values = [compute_paired_p_value(error_counts[i] - error_counts[j]) for i, j in pairs]
    corrected_p_values = dict(zip(pairs, apply_holm_correction(p_values).tolist(), strict=True))
    order = np.argsort(error_totals, kind="stable").tolist()

    def build_entry(index: int) -> RankingEntry:
        lower_bound, upper_bound = compute_error_rate_interval(
            error_counts[index] / rendering_count, test_counts / rendering_count
        )
        return RankingEntry(
            index,
            names[index],
            rates[index],
            100 * lower_bound,
            100 * upper_bound,
            int(error_totals[index]),
            test_total,
            compute_relative_improvement(rates[0], rates[index]) if index else None,
            corrected_p_values.get((min(index, order[0]), max(index, order[0]))),
        )

    tests = (
        PairwiseTest(names[i], names[j], rates[i] - rates[j], p_value, corrected_p_values[i, j])
        for (i, j), p_value in zip(pairs, p_values, strict=True)
    )
    return Ranking(tuple(map(build_entry, order)), tuple(tests))


def format_p_value(p_value: float | None) -> str | None:
    """Format a p-value with three decimals, or as "<0.001".

    Parameters
    ----------
    p_value : float or None

    Returns
    -------
    str or None
        None if `p_value` is None.
    """
    return None if p_value is None else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def join_names(names: list[str], max_count: int = _MAX_LISTED_NAME_COUNT) -> str:
    """Join names as "a, b and c".

    Parameters
    ----------
    names : list of str
        Semicolons separate them if one contains a comma.
    max_count : int
        A longer list ends with the number of omitted names.

    Returns
    -------
    str
    """
    if len(names) > max_count:
        names = [*names[: max_count - 2], f"{len(names) - max_count + 2} others"]
    separator = "; " if any("," in name for name in names) else ", "
    return " and ".join(filter(None, [separator.join(names[:-1]), names[-1]]))
