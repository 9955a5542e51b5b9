"""The plots of `locate`: a polar histogram, or azimuth against time."""

import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from array_asr.beamforming.direction_of_arrival import Localization
from array_asr.core.errors import ChoiceError
from array_asr.io.atomic_write import write_atomically
from array_asr.io.overwrite_protection import OutputDirectory
from array_asr.report.style import COLOURS, GREY, apply_plot_style, create_figure, truncate_label

MAX_PANEL_COUNT = 12

_POLAR_COLUMN_COUNT, _POLAR_PANEL_INCHES = 3, 4.0
# Without dates, equal results give equal files.
_METADATA_BY_SUFFIX: dict[str, dict[str, Any]] = {
    ".png": {},
    ".svg": {"Date": None},
    ".pdf": {"CreationDate": None},
}


@apply_plot_style
def plot_directions(localizations: Sequence[Localization]) -> Figure:
    """Plot one panel for each recording: polar, or against time if any has several windows.

    Parameters
    ----------
    localizations : sequence of Localization

    Returns
    -------
    Figure
    """
    panel_count = len(localizations)
    is_polar = all(len(localization.windows) == 1 for localization in localizations)
    column_count = min(panel_count, _POLAR_COLUMN_COUNT) if is_polar else 1
    row_count = math.ceil(panel_count / column_count)
    if is_polar:
        figure = create_figure(_POLAR_PANEL_INCHES * row_count, _POLAR_PANEL_INCHES * column_count)
    else:
        figure = create_figure(0.5 + 2.6 * row_count)
    for number, localization in enumerate(localizations, 1):
        axes = figure.add_subplot(row_count, column_count, number, polar=is_polar)
        (_draw_histogram if is_polar else _draw_timeline)(axes, localization)
        # A directory's name can identify a person.
        axes.set_title(truncate_label(Path(localization.name).name))
    return figure


def check_plot_output(path: str | os.PathLike[str], panel_count: int) -> None:
    """Check, before the analysis, that a plot can be written without overwriting a file.

    Parameters
    ----------
    path : path-like
    panel_count : int
        The number of recordings.
    """
    if Path(path).suffix.lower() not in _METADATA_BY_SUFFIX:
        raise ChoiceError(f"{path}: the suffix of a plot must be one of {', '.join(_METADATA_BY_SUFFIX)}")
    if panel_count > MAX_PANEL_COUNT:
        raise ChoiceError(f"{path}: a plot shows at most {MAX_PANEL_COUNT} recordings, got {panel_count}")
    OutputDirectory(Path(path).parent).check_replaceable(Path(path), hint="choose another name")


@apply_plot_style
def write_direction_plot(path: str | os.PathLike[str], localizations: Sequence[Localization]) -> None:
    """Write the figure of `plot_directions` to a new file.

    Parameters
    ----------
    path : path-like
        The suffix selects the format: .png, .svg or .pdf.
    localizations : sequence of Localization
        At most `MAX_PANEL_COUNT`.
    """
    check_plot_output(path, len(localizations))
    suffix = Path(path).suffix.lower()
    with write_atomically(path) as temporary_path, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        plot_directions(localizations).savefig(
            temporary_path, format=suffix[1:], dpi=150, metadata=_METADATA_BY_SUFFIX[suffix]
        )


def _draw_histogram(axes: Axes, localization: Localization) -> None:
    """Draw the histogram and the sources on polar axes, with the mirror image for a line array."""
    angles, radii = np.radians(localization.grid.azimuths), localization.histogram
    axes.fill(np.r_[angles, angles[0]], np.r_[radii, radii[0]], fc=(COLOURS[0], 0.3), ec=COLOURS[0])
    caption = "Azimuth from the array's x axis"
    if localization.grid.is_line:
        axes.fill(2 * angles[0] - angles, radii, fc=(GREY, 0.15), ec=GREY, ls=":")
        caption += "\nGrey: the mirror image, which a line array cannot exclude"
    for number, source in enumerate(localization.windows[0].sources, 1):
        angle = np.radians(source.azimuth)
        axes.plot([angle, angle], [0, 1], color=COLOURS[1], lw=0.8, marker="o", markevery=[1])
        label = f"{number}: {round(source.azimuth) % 360}\N{DEGREE SIGN}"
        box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        axes.text(angle, 1.35, label, color=COLOURS[1], ha="center", va="center", bbox=box)
    axes.set(ylim=(0, 1.65), yticks=[], xlabel=caption)


def _draw_timeline(axes: Axes, localization: Localization) -> None:
    """Draw each window's sources at its centre, with an area that grows with their strength."""
    windows, grid = localization.windows, localization.grid
    lower, span = (round(grid.azimuths[0]), 180) if grid.is_line else (0, 360)
    # The margin keeps an azimuth at the lower limit of a line from wrapping around.
    margin = (360 - span) / 2
    points = [
        (
            (window.start + window.end) / 2,
            (source.azimuth - lower + margin) % 360 + lower - margin,
            source.strength,
        )
        for window in windows
        for source in window.sources
    ]
    times, azimuths, strengths = np.reshape(points, (-1, 3)).T
    max_area = np.clip(4000 / len(windows), 4, 40)
    axes.scatter(times, azimuths, max_area * (0.15 + strengths), COLOURS[0], linewidths=0, clip_on=False)
    ticks = lower + np.arange(0, span + 1, 45)
    axes.set_yticks(ticks, [f"{tick % 360 if grid.is_line else tick}\N{DEGREE SIGN}" for tick in ticks])
    axes.set(xlim=(windows[0].start, windows[-1].end), ylim=(lower, lower + span))
    axes.set(xlabel="Seconds", ylabel="Azimuth")
    axes.grid(axis="y")
