"""The plots of a comparison, as matplotlib figures."""

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from array_asr.core.errors import ChoiceError
from array_asr.evaluation.comparison import Comparison
from array_asr.evaluation.conditions import SWEEP_LABELS
from array_asr.report.style import COLOURS, GREY, MARKERS, apply_plot_style, create_figure, truncate_label
from array_asr.simulation.scene import Scene

NO_SPEECH_LABEL = "(no speech)"
_WER_LABEL = "Word errors (%)"
MAX_CONDITION_BAR_COUNT = 100
_LINE_STYLES = ("-", "--", ":", "-.")
_CATEGORICAL_SWEEP_NAMES = ("array", "seed")
_MAX_PANEL_COLUMN_COUNT = 3
_MAX_CONFUSION_ROW_COUNT = 20
_MAX_CONFUSION_COLUMN_COUNT = 30


@apply_plot_style
def plot_ranking(comparison: Comparison) -> Figure:
    """Plot word error rates with 95% intervals. Grey bars are significantly worse than the best.

    Parameters
    ----------
    comparison : Comparison

    Returns
    -------
    Figure
    """
    max_count = MAX_CONDITION_BAR_COUNT if comparison.is_ranked_by_condition else None
    entries = comparison.overall_ranking.entries[:max_count]
    figure = create_figure(0.7 + 0.27 * len(entries))
    axes = _add_category_axes(figure, [entry.name for entry in entries])
    for row, entry in enumerate(entries):
        bounds = entry.wer_lower_bound, entry.wer_upper_bound
        axes.barh(row, entry.wer, 0.66, color="#c3c9cf" if entry.is_significantly_worse else COLOURS[5])
        axes.plot(bounds, [row, row], color="#222222", marker="|", linewidth=1)
        axes.annotate(f"{entry.wer:.1f}", (bounds[1], row), (5, 0), textcoords="offset points", va="center")
    axes.set_xlim(0, 1.08 * max(entry.wer_upper_bound for entry in entries))
    return figure


def plot_sweep(comparison: Comparison, name: str) -> Figure:
    """Plot every system's word error rates against a swept parameter.

    Parameters
    ----------
    comparison : Comparison
    name : str
        The swept parameter. Each combination of the other conditions has its own panel.

    Returns
    -------
    Figure
    """
    return _plot_sweep_curves(
        [(comparison.systems[index].name, comparison, index) for index in comparison.ranked_system_indices],
        name,
    )


def plot_best_system_sweeps(comparisons: Mapping[str, Comparison], name: str) -> Figure:
    """Plot the word error rate of each comparison's best system against a swept parameter.

    Parameters
    ----------
    comparisons : mapping of str to Comparison
        Keyed by legend label.
    name : str
        The swept parameter.

    Returns
    -------
    Figure
    """
    return _plot_sweep_curves([(label, c, c.best_system_index) for label, c in comparisons.items()], name)


@apply_plot_style
def plot_speakers(comparison: Comparison) -> Figure:
    """Plot each speaker's word error rate for every system, pooled over the conditions.

    Parameters
    ----------
    comparison : Comparison

    Returns
    -------
    Figure
    """
    system_indices, speakers = comparison.ranked_system_indices, comparison.indices_by_speaker
    figure = create_figure(0.9 + 0.3 * len(system_indices))
    axes = _add_category_axes(figure, [comparison.systems[index].name for index in system_indices])
    rows, has_legend = np.arange(len(system_indices)), len(speakers) <= len(COLOURS)
    offsets = np.linspace(-0.25, 0.25, len(speakers) + 2)[1:-1]
    for speaker_index, (speaker, indices) in enumerate(speakers.items()):
        style_index = speaker_index if has_legend else 0
        axes.scatter(
            100 * comparison.error_mask[:, :, indices].mean(axis=(0, 2))[system_indices],
            rows + offsets[speaker_index],
            22,
            color=COLOURS[style_index],
            marker=MARKERS[style_index],
            alpha=1 if has_legend else 0.4,
            clip_on=False,
            label=truncate_label(speaker),
        )
    axes.set_xlim(left=0)
    if has_legend:
        figure.legend(loc="outside right upper")
    return figure


@apply_plot_style
def plot_confusions(comparison: Comparison, system: int | None = None) -> Figure:
    """Plot the confusion matrix of the words with the most errors.

    Parameters
    ----------
    comparison : Comparison
    system : int, optional
        An index into `comparison.systems`. The default is the best system.

    Returns
    -------
    Figure
    """
    confusions = comparison.count_confusions(comparison.best_system_index if system is None else system)
    reference_counts = Counter(reference for reference, _ in confusions.elements())
    rows = [word for word, _ in reference_counts.most_common(_MAX_CONFUSION_ROW_COUNT)]
    prediction_counts = Counter(word for reference, word in confusions.elements() if reference in rows)
    columns = [word for word, _ in prediction_counts.most_common(_MAX_CONFUSION_COLUMN_COUNT)]
    figure = create_figure(1.3 + 0.22 * len(rows), max(3, 1.6 + 0.22 * len(columns)))
    axes = figure.subplots()
    max_count = max(confusions.values(), default=1)
    for row, column in np.ndindex(len(rows), len(columns)):
        if count := confusions[rows[row], columns[column]]:
            alpha = 0.15 + 0.6 * count / max_count
            axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, color=COLOURS[0], alpha=alpha, lw=0))
            axes.text(column, row, str(count), ha="center", va="center", fontsize=8)
    column_labels = [truncate_label(word or NO_SPEECH_LABEL, 14) for word in columns]
    axes.set_xticks(range(len(columns)), column_labels, rotation=90)
    axes.set_yticks(range(len(rows)), [truncate_label(word, 14) for word in rows])
    axes.set(
        xlim=(-0.6, len(columns) - 0.4), ylim=(len(rows) - 0.4, -0.6), xlabel="Recognised as", ylabel="Spoken"
    )
    axes.grid(linewidth=0.4)
    return figure


@apply_plot_style
def plot_room(scene: Scene) -> Figure:
    """Plot the floor plan of a simulated room, with its microphones and sources.

    Parameters
    ----------
    scene : Scene
        Its `room` must not be None.

    Returns
    -------
    Figure
    """
    if scene.room is None:
        raise ChoiceError(f"{scene.name}: has no simulated room to plot")
    width, depth, _ = scene.room
    figure = create_figure(3.2, 6)
    axes = figure.subplots()
    axes.add_patch(Rectangle((0, 0), width, depth, facecolor="#f6f7f8", edgecolor=GREY, linewidth=2))
    for label, positions, marker, size, colour_index in (
        ("Microphones", scene.microphone_positions, ".", 12, 6),
        ("Talker positions", scene.talkers, "o", 40, 0),
        ("Noise", [noise.position for noise in scene.noises if noise.kind == "point"], "X", 60, 1),
        (
            "Competing talker",
            [noise.position for noise in scene.noises if noise.kind == "talker"],
            "^",
            60,
            3,
        ),
    ):
        if len(positions):
            x, y, _ = np.array(positions).T
            axes.scatter(x, y, size, color=COLOURS[colour_index], marker=marker, label=label)
    axes.set(aspect="equal", xlabel="Metres", xlim=(-0.1, width + 0.1), ylim=(-0.1, depth + 0.1))
    axes.spines[:].set_visible(False)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def group_sweep_conditions(comparison: Comparison, name: str) -> dict[str, list[int]]:
    """Group the conditions that differ only in one swept parameter.

    Parameters
    ----------
    comparison : Comparison
    name : str
        The swept parameter.

    Returns
    -------
    dict of str to list of int
        The condition indices of each panel of `plot_sweep`, by title. Numeric values are ascending.
    """
    conditions, sweep_names = comparison.experiment.conditions, comparison.experiment.sweep_names
    if name not in sweep_names:
        raise ChoiceError(f"name must be one of the sweeps {sweep_names}, got {name!r}")
    groups: dict[str, list[int]] = {}
    for index, condition in enumerate(conditions):
        groups.setdefault(condition.format_name(name), []).append(index)
    if name not in _CATEGORICAL_SWEEP_NAMES:
        for indices in groups.values():
            indices.sort(key=lambda index: conditions[index].sweep_values[name])
    return groups


@apply_plot_style
def _plot_sweep_curves(curves: Sequence[tuple[str, Comparison, int]], name: str) -> Figure:
    """Plot the word error rate against the sweep `name`, for each (label, comparison, system index)."""
    titles = list(group_sweep_conditions(curves[0][1], name))
    row_count = ceil(len(titles) / _MAX_PANEL_COLUMN_COUNT)
    column_count = ceil(len(titles) / row_count)
    labels = [truncate_label(label, 45) for label, _, _ in curves]
    legend_column_count = min(len(labels), max(1, 105 // (max(map(len, labels)) + 8)))
    legend_height = 0.2 * ceil(len(labels) / legend_column_count)
    figure = create_figure(0.8 + 2.1 * row_count + legend_height)
    panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False).ravel().tolist()
    for index, (_, comparison, system_index) in enumerate(curves):
        for axes, indices in zip(panels, group_sweep_conditions(comparison, name).values(), strict=False):
            _draw_sweep_curve(axes, comparison, indices, system_index, name, index)
    for axes, title in zip(panels, titles, strict=False):
        axes.set(
            title=textwrap.fill(truncate_label(title, 90), 90 // column_count), xlabel=SWEEP_LABELS[name]
        )
        axes.grid(True, axis="y")
    for axes in panels[::column_count]:
        axes.set_ylabel(_WER_LABEL)
    panels[0].set_ylim(0, 1.05 * max(1, *(axes.dataLim.y1 for axes in panels)))
    for axes in panels[len(titles) :]:
        axes.remove()
    figure.legend(panels[0].lines, labels, loc="outside lower center", ncols=legend_column_count)
    return figure


def _draw_sweep_curve(
    axes: Axes,
    comparison: Comparison,
    condition_indices: list[int],
    system_index: int,
    name: str,
    style_index: int,
) -> None:
    """Draw a system's rates and, for the best system, their intervals."""
    values = [comparison.experiment.conditions[index].sweep_values[name] for index in condition_indices]
    entries = [
        entry
        for index in condition_indices
        for entry in comparison.condition_rankings[index].entries
        if entry.input_index == system_index
    ]
    wer, lower_bound, upper_bound = np.transpose(
        [(e.wer, e.wer_lower_bound, e.wer_upper_bound) for e in entries]
    )
    is_categorical = name in _CATEGORICAL_SWEEP_NAMES
    x = np.arange(len(values)) if is_categorical else np.array(values)
    cycle, colour_index = divmod(style_index, len(COLOURS))
    colour, marker = COLOURS[colour_index], MARKERS[(style_index + cycle) % len(MARKERS)]
    line_style = _LINE_STYLES[cycle % len(_LINE_STYLES)]
    axes.plot(x, wer, color=colour, marker=marker, markersize=4, linestyle=line_style, clip_on=False)
    if system_index == comparison.best_system_index:
        axes.fill_between(x, lower_bound, upper_bound, color=colour, alpha=0.12, linewidth=0)
    if name == "array":
        labels = [truncate_label(value, 20) for value in values]
        axes.set_xticks(x, labels, rotation=25, ha="right", rotation_mode="anchor")
    elif is_categorical or len(x) <= 12:
        axes.set_xticks(x, [f"{value:g}" for value in values])


def _add_category_axes(figure: Figure, names: Sequence[str]) -> Axes:
    """Add axes with a row for each name, and the word error rate on the x axis."""
    axes = figure.subplots()
    axes.set_yticks(range(len(names)), [truncate_label(name, 45) for name in names])
    axes.set(ylim=(len(names) - 0.5, -0.5), xlabel=_WER_LABEL)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    return axes
