"""A comparison's files for a paper: tables as LaTeX, and figures as PDF and SVG with embedded fonts."""

import io
import re
from collections.abc import Mapping
from pathlib import Path

from fontTools import subset  # type: ignore[import-untyped]
from matplotlib.font_manager import findfont

from array_asr.io.atomic_write import translate_write_errors, write_atomically
from array_asr.report.latex import render_latex_table
from array_asr.report.page import encode_data_uri
from array_asr.report.style import FONT_FAMILY, RenderedFigure, render_pdf
from array_asr.report.table import ReportTable

# Other files in the two directories are the user's.
_FILENAME_PATTERNS = {
    "tables": r"(ranking|conditions|signal-quality|speakers|channels|confusions|unseen-words"
    r"|(ranking|paper)-\d+)\.tex",
    "figures": r"(ranking|conditions|sweep-[a-z0-9]+|speakers|confusions|(room|example)-\d+)\.(pdf|svg)",
}


def list_publication_files(directory: Path) -> list[Path]:
    """List the existing files that `write_publication_files` would replace or delete.

    Parameters
    ----------
    directory : Path
        A comparison's output directory.

    Returns
    -------
    list of Path
    """
    return [
        path
        for name, pattern in _FILENAME_PATTERNS.items()
        for path in sorted((directory / name).glob("*"))
        if re.fullmatch(pattern, path.name)
    ]


def write_publication_files(
    directory: Path, tables: Mapping[str, ReportTable], figures: Mapping[str, RenderedFigure]
) -> None:
    """Write tables/ and figures/, and delete the stale files of an earlier run.

    Parameters
    ----------
    directory : Path
        The caller must have checked that `list_publication_files` are replaceable.
    tables : mapping of str to ReportTable
        By file stem.
    figures : mapping of str to RenderedFigure
        By file stem.
    """
    contents = {
        directory / "tables" / f"{name}.tex": render_latex_table(table, name).encode(errors="replace")
        for name, table in tables.items()
    }
    font_rule = figures and _build_font_rule("".join(figure.svg for figure in figures.values()))
    for name, (figure, svg) in figures.items():
        contents[directory / "figures" / f"{name}.pdf"] = render_pdf(figure)
        svg = svg.replace("</style>", f"{font_rule}</style>", 1)
        contents[directory / "figures" / f"{name}.svg"] = svg.encode(errors="replace")
    for path, content in contents.items():
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    for path in set(list_publication_files(directory)) - contents.keys():
        with translate_write_errors(path):
            path.unlink()


def _build_font_rule(text: str) -> str:
    """Return a CSS rule that embeds the plots' TrueType font, with the glyphs of `text`."""
    # fontTools logs a warning for each table that it cannot subset, such as FontForge's FFTM.
    options = subset.Options(layout_features=["kern"], hinting=False)
    options.drop_tables += ["FFTM", "MATH", "GSUB"]
    subsetter, buffer = subset.Subsetter(options), io.BytesIO()
    subsetter.populate(text=text)
    with subset.load_font(str(findfont(FONT_FAMILY)), options) as font:
        subsetter.subset(font)
        font.save(buffer)
    source = encode_data_uri(buffer.getvalue(), "font/ttf")
    return f"@font-face{{font-family:'{FONT_FAMILY}';src:url({source})}}"
