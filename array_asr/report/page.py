"""Self-contained HTML pages. Templates escape every value, and a page loads no external resource."""

import base64
import math
import os
from collections.abc import Iterable, Mapping
from functools import cache
from numbers import Real

import jinja2
from matplotlib.figure import Figure

from array_asr.core.version import __version__
from array_asr.io.atomic_write import write_atomically
from array_asr.report.style import RenderedFigure, render_svg


def write_page(path: str | os.PathLike[str], template_name: str, **context: object) -> None:
    """Render a template and write the page atomically.

    Parameters
    ----------
    path : path-like
    template_name : str
        A file in `report/templates`.
    **context
        The template's variables. Reading an undefined one raises an error.
    """
    html = _get_environment().get_template(template_name).render(version=__version__, **context)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8", errors="replace")


def encode_data_uri(content: bytes, media_type: str) -> str:
    """Encode bytes as a base64 data URI.

    Parameters
    ----------
    content : bytes
    media_type : str
        For example "audio/wav".

    Returns
    -------
    str
    """
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _encode_figure(figure: Figure | RenderedFigure) -> str:
    """Return a figure as an SVG data URI."""
    svg = figure.svg if isinstance(figure, RenderedFigure) else render_svg(figure)
    return encode_data_uri(svg.encode(errors="replace"), "image/svg+xml")


def format_cell(value: object, digits: int = 1) -> object:
    """Format a float with `digits` decimals, and a missing value as a dash.

    Parameters
    ----------
    value : object
    digits : int

    Returns
    -------
    object
        Any other value is unchanged.
    """
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "\N{EN DASH}"
    return f"{value:z.{digits}f}" if isinstance(value, float) else value


def find_numeric_keys(rows: Iterable[Mapping[str, object]]) -> set[str]:
    """Return the keys of the columns that contain a number.

    Parameters
    ----------
    rows : iterable of mapping

    Returns
    -------
    set of str
    """
    return {key for row in rows for key, value in row.items() if isinstance(value, Real)}


@cache
def _get_environment() -> jinja2.Environment:
    """Return the shared template environment."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("array_asr.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        encode_figure=_encode_figure, format_cell=format_cell, find_numeric_keys=find_numeric_keys
    )
    return environment
