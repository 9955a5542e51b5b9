"""The shared plot style. Figures are created without pyplot, so they need no display."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import matplotlib
from cycler import cycler
from matplotlib.figure import Figure

from array_asr.core.messages import escape_control_characters

# Okabe and Ito's palette, which colour-blind readers can distinguish.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#8c8c8c")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
GREY = "#8c8c8c"
FONT_FAMILY = "DejaVu Sans"
PAGE_WIDTH_INCHES = 8.0
"""The width of a figure that fills the page."""

_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "font.sans-serif": [FONT_FAMILY, "Verdana"],
    "font.size": 9,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # TrueType; many publishers reject the default, Type 3
    "svg.fonttype": "none",  # the browser renders the text, so every script is supported
    "svg.hashsalt": "array_asr",
    "text.parse_math": False,  # a label such as "$5 or $6" is not a formula
}
_INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")

apply_plot_style = matplotlib.rc_context(_STYLE)
"""A decorator that applies the style during a call, and then restores the caller's matplotlib settings."""


class ReportFigure(Figure):
    """A matplotlib figure that a notebook displays as the report's SVG."""

    def _repr_svg_(self) -> str:
        return render_svg(self)


class RenderedFigure(NamedTuple):
    """A figure with its SVG, so that a page and a file share one layout and one rendering."""

    figure: Figure
    svg: str

    @classmethod
    def from_figure(cls, figure: Figure) -> Self:
        """Render `figure` and disable its layout engine."""
        svg = render_svg(figure)
        # With the engine "none", `savefig` would still draw the figure twice.
        with matplotlib.rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
            figure.set_layout_engine(None)
        return cls(figure, svg)


def create_figure(height: float, width: float = PAGE_WIDTH_INCHES) -> Figure:
    """Create an empty figure. Call it inside a function that `apply_plot_style` decorates.

    Parameters
    ----------
    height, width : float
        In inches.

    Returns
    -------
    Figure
    """
    return ReportFigure(figsize=(width, height))


def truncate_label(label: str, max_length: int = 36) -> str:
    """Shorten a label, and prefix a space to a leading "_", which would hide it from a legend.

    Parameters
    ----------
    label : str
    max_length : int
        In characters, including the ellipsis.

    Returns
    -------
    str
    """
    label = escape_control_characters(label)
    label = f" {label}" if label.startswith("_") else label
    return label if len(label) <= max_length else f"{label[: max_length - 1]}\N{HORIZONTAL ELLIPSIS}"


@apply_plot_style
def render_svg(figure: Figure) -> str:
    """Render a figure as reproducible SVG.

    Parameters
    ----------
    figure : Figure

    Returns
    -------
    str
        Valid XML: control characters in labels are replaced by spaces.
    """
    buffer = io.StringIO()
    with _ignore_missing_glyphs():
        figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
    return _INVALID_XML_CHARACTERS.sub(" ", buffer.getvalue())


@apply_plot_style
def render_pdf(figure: Figure) -> bytes:
    """Render a figure as reproducible PDF, with its TrueType font embedded.

    Parameters
    ----------
    figure : Figure

    Returns
    -------
    bytes
    """
    buffer = io.BytesIO()
    with _ignore_missing_glyphs():
        figure.savefig(buffer, format="pdf", dpi=300, metadata={"CreationDate": None})
    return buffer.getvalue()


@contextmanager
def _ignore_missing_glyphs() -> Iterator[None]:
    """Suppress the warnings about characters of users' labels that the font lacks."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield
