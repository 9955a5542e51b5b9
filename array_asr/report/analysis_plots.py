"""Plots of durations, vowel formants and listeners' errors."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from matplotlib.text import Text

from array_asr.analysis.distances import compute_coverage_ellipse
from array_asr.analysis.phonology import ERROR_TYPES
from array_asr.analysis.result import Rows, group_by_key
from array_asr.analysis.vowel_space import MIN_TOKEN_COUNT
from array_asr.core.types import Array
from array_asr.report.style import (
    COLOURS,
    MARKERS,
    PAGE_WIDTH_INCHES,
    apply_plot_style,
    create_figure,
    truncate_label,
)

MAX_SERIES_COUNT = len(COLOURS)
MAX_PANEL_COUNT = 12
_MAX_VECTOR_MARKER_COUNT = 3000


@apply_plot_style
def plot_durations(rows: Rows, grouping_column: str) -> Figure:
    """Plot the mean and the deviation of word duration against the number of syllables.

    Parameters
    ----------
    rows : list of dict
        The table `groups` or `speakers` of a duration analysis.
    grouping_column : {"group", "speaker"}

    Returns
    -------
    Figure
    """
    figure = create_figure(3.2)
    series = list(group_by_key(rows, itemgetter(grouping_column)).items())[:MAX_SERIES_COUNT]
    syllable_counts = sorted({row["syllables"] for row in rows}, key=lambda count: count or math.inf)
    titles = {"mean_ms": "Mean duration (ms)", "deviation_percent": "Standard deviation (% of the mean)"}
    for axes, (column, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        values = {name: {row["syllables"]: row[column] for row in group} for name, group in series}
        bars = _draw_grouped_bars(axes, syllable_counts, values)
        axes.set_xticks(range(len(syllable_counts)), [str(count or "unknown") for count in syllable_counts])
        axes.set(title=title, xlabel="Syllables")
    figure.legend(bars, [truncate_label(name) for name, _ in series], loc="outside right upper")
    return figure


@apply_plot_style
def plot_vowels(formants: Mapping[str, Mapping[str, Array]]) -> Figure:
    """Plot F1 against F2 with 95% ellipses, in one panel per group or speaker (Saz, figure 1).

    Parameters
    ----------
    formants : mapping of str to mapping of str to ndarray of shape (tokens, 2)
        F1 and F2 in Hz by panel and vowel, as `vowel_space.group_formants` returns them.

    Returns
    -------
    Figure
    """
    groups = list(formants.items())[:MAX_PANEL_COUNT]
    column_count = 3 if len(groups) > 4 else min(2, len(groups))
    row_count = math.ceil(len(groups) / column_count)
    figure = create_figure(row_count * min(5.0, 0.9 * PAGE_WIDTH_INCHES / column_count))
    panels = figure.subplots(row_count, column_count, sharex=True, sharey=True, squeeze=False).ravel()
    vowels = sorted({vowel for _, group in groups for vowel in group})
    rasterized = (
        sum(len(points) for _, group in groups for points in group.values()) > _MAX_VECTOR_MARKER_COUNT
    )
    outline = [withStroke(linewidth=2, foreground="white")]
    labels: dict[Axes, list[Text]] = defaultdict(list)
    for axes, (name, group) in zip(panels, groups, strict=False):
        for vowel, points in group.items():
            marker_index, colour_index = divmod(vowels.index(vowel), len(COLOURS))
            colour, marker = COLOURS[colour_index], MARKERS[marker_index % len(MARKERS)]
            axes.plot(*points.T[::-1], marker, color=colour, ms=3, alpha=0.45, mew=0, rasterized=rasterized)
            if len(points) >= MIN_TOKEN_COUNT:
                # `add_artist` does not autoscale, so a wide ellipse from few tokens cannot extend the limits.
                axes.add_artist(Line2D(*compute_coverage_ellipse(points).T[::-1], color=colour, linewidth=1))
            f1, f2 = points.mean(axis=0)
            labels[axes].append(
                axes.text(f2, f1, truncate_label(vowel, 14), ha="center", va="center", path_effects=outline)
            )
        axes.set_title(truncate_label(name))
        axes.tick_params(labelbottom=True)
        axes.margins(0.1)
        axes.grid()
    for axes in panels[len(groups) :]:
        axes.remove()
    # By convention, front vowels are on the left and high vowels at the top.
    panels[0].set(xinverted=True, yinverted=True)
    figure.supxlabel("F2 (Hz)", fontsize=9)
    figure.supylabel("F1 (Hz)", fontsize=9)
    for axes, texts in labels.items():
        _separate_labels(axes, texts)
    return figure


def _separate_labels(axes: Axes, labels: Sequence[Text]) -> None:
    """Shift labels vertically until they do not overlap, as those of confusable vowels would."""
    axes.autoscale_view()
    x, y = axes.transData.transform([label.get_position() for label in labels]).T
    # The layout engine enlarges the panels slightly, which adds a margin to these sizes in pixels.
    height = 0.9 * float(labels[0].get_fontsize()) * axes.figure.dpi / 72
    widths = 0.6 * height * np.array([len(label.get_text()) for label in labels])
    x_overlap_mask = np.abs(x[:, None] - x) < (widths[:, None] + widths) / 2
    y = y + 1e-6 * np.arange(len(labels))
    for _ in range(50):
        gaps = y[:, None] - y
        y += (x_overlap_mask * np.sign(gaps) * np.maximum(0, height - np.abs(gaps))).sum(axis=1) / 4
    positions = axes.transData.inverted().transform(np.column_stack([x, y]))
    for label, position in zip(labels, positions, strict=True):
        label.set_position(position)


@apply_plot_style
def plot_errors(rows: Mapping[str, Mapping[str, Any]]) -> Figure:
    """Plot the count of each error type per 100 answers.

    Parameters
    ----------
    rows : mapping of str to mapping
        Rows of the table `errors` of a listener analysis, by legend label.

    Returns
    -------
    Figure
    """
    figure = create_figure(3.8)
    axes = figure.subplots()
    rates = {
        name: {error_type: 100 * row[error_type] / row["answers"] for error_type in ERROR_TYPES}
        for name, row in list(rows.items())[:MAX_SERIES_COUNT]
    }
    bars = _draw_grouped_bars(axes, ERROR_TYPES, rates)
    tick_labels = [error_type.replace("_", " ") for error_type in ERROR_TYPES]
    axes.set_xticks(range(len(ERROR_TYPES)), tick_labels, rotation=30, ha="right")
    axes.set_title("Errors per 100 answers")
    labels = [truncate_label(name, 50) for name in rates]
    figure.legend(bars, labels, loc="outside upper right", ncols=2 if max(map(len, rates)) > 12 else 4)
    return figure


def _draw_grouped_bars(
    axes: Axes, categories: Sequence[Any], series: Mapping[str, Mapping[Any, Any]]
) -> list[Any]:
    """Draw one bar per series in each category, and return the legend handles."""
    width = 0.8 / len(series)
    axes.grid(axis="y")
    return [
        axes.bar(
            np.arange(len(categories)) - 0.4 + (index + 0.5) * width,
            [values.get(category) or 0 for category in categories],
            width,
        )
        for index, values in enumerate(series.values())
    ]
