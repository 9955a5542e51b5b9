"""A heat map of a comparison's word error rates, with a cell for each system in each condition."""

from itertools import batched
from math import ceil

import numpy as np
from matplotlib.figure import Figure

from array_asr.evaluation.comparison import Comparison
from array_asr.report.style import apply_plot_style, create_figure, truncate_label

_MAX_COLUMN_COUNT = 12
_ROW_INCHES, _CHARACTER_INCHES = 0.24, 0.04


@apply_plot_style
def plot_conditions(comparison: Comparison) -> Figure:
    """Plot every system's word error rate in every condition, as a heat map.

    Parameters
    ----------
    comparison : Comparison

    Returns
    -------
    Figure
        A star marks a rate that is significantly worse than the best of its condition.
    """
    system_indices, conditions = comparison.ranked_system_indices, comparison.experiment.conditions
    entries = [{e.input_index: e for e in ranking.entries} for ranking in comparison.condition_rankings]
    rates = np.array([[column[index].wer for column in entries] for index in system_indices])
    labels = [truncate_label(condition.name, 60) for condition in conditions]
    column_count = ceil(len(conditions) / ceil(len(conditions) / _MAX_COLUMN_COUNT))
    blocks = list(batched(range(len(conditions)), column_count, strict=False))
    height = 0.35 + _ROW_INCHES * len(system_indices) + _CHARACTER_INCHES * max(map(len, labels))
    figure, max_rate = create_figure(0.3 + height * len(blocks)), max(rates.max(), 1)
    figure.suptitle("Word errors (%)", fontsize=10)
    for axes, columns in zip(figure.subplots(len(blocks), squeeze=False)[:, 0], blocks, strict=True):
        block = rates[:, columns]
        axes.pcolormesh(block, cmap="Blues", vmin=0, vmax=max_rate, edgecolors="white", linewidth=1)
        for (row, column), rate in np.ndenumerate(block):
            star = "*" * entries[columns[column]][system_indices[row]].is_significantly_worse
            colour = "white" if rate > 0.6 * max_rate else "#222222"
            axes.text(
                column + 0.5, row + 0.5, f"{rate:.1f}{star}", color=colour, ha="center", va="center",
                fontsize=8, in_layout=False,
            )  # fmt: skip
        column_labels = [labels[index] for index in columns]
        axes.set_xticks(
            np.arange(len(columns)) + 0.5, column_labels, rotation=35, ha="right", rotation_mode="anchor"
        )
        names = [truncate_label(comparison.systems[index].name, 45) for index in system_indices]
        axes.set_yticks(np.arange(len(names)) + 0.5, names)
        axes.set(xlim=(0, column_count), ylim=(len(names), 0))
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    return figure
