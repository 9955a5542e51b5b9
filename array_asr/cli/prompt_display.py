"""Display of enrolment prompts in large letters, on standard error."""

import sys

import click
lazy import numpy as np
lazy from matplotlib import get_data_path
lazy from PIL import Image, ImageDraw, ImageFont
lazy from rich.console import Console

from array_asr.cli.output import format_value, print_diagnostics
lazy from array_asr.live.enrolment import Prompt

# In pixels, descending. A character cell shows two pixels, one above the other.
_FONT_SIZES = range(24, 8, -1)


def show_prompt(prompt: Prompt, notes: list[str]) -> None:
    """Show a prompt full-screen on a terminal, or else as one line.

    Parameters
    ----------
    prompt : Prompt
    notes : list of str
        Diagnostics, of which a terminal shows the last two below the word.
    """
    word = format_value(prompt.word)
    instruction = f"Again, please ({prompt.retry_reason}):" if prompt.retry_reason else "Say:"
    header = f"[{prompt.completed_count + 1}/{prompt.total_count}] {format_value(instruction)}"
    if not sys.stderr.isatty():
        print_diagnostics(f"{header} {word}")
        return
    width, height = Console(stderr=True).size
    banner = render_banner_text(word, width - 2)
    lines = [*banner, "", word] if len(banner) < height - 6 else [word]
    top_padding = [""] * max(0, (height - len(lines)) // 2 - 2)
    centred_lines = [click.style(line.center(width - 1).rstrip(), bold=True) for line in lines]
    footer = [
        "",
        "There is no time limit. Ctrl-C stops, and the same command resumes.",
        *map(format_value, notes[-2:]),
    ]
    click.echo("\n".join(["\x1b[2J\x1b[H" + header, *top_padding, *centred_lines, *footer]), err=True)


def render_banner_text(text: str, width: int) -> list[str]:
    """Render text in half-block characters, at the largest font size that fits.

    Parameters
    ----------
    text : str
    width : int
        The maximum line length, in characters.

    Returns
    -------
    list of str
        The lines; empty if the text does not fit or its script requires shaping.
    """
    # The Latin, Greek and Cyrillic blocks precede Hebrew, which starts at U+0590.
    if max(text, default="") >= "\u0590":
        return []
    for font_size in _FONT_SIZES:
        font = ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSans-Bold.ttf", font_size)
        left, top, right, bottom = map(int, font.getbbox(text, mode="1"))
        if right - left <= width:
            image = Image.new("1", (right - left, bottom - top + (bottom - top) % 2))
            ImageDraw.Draw(image).text((-left, -top), text, fill=1, font=font)
            pixels = np.array(image.convert("L")) > 0
            return ["".join(" ▀▄█"[cell] for cell in row) for row in pixels[::2] + 2 * pixels[1::2]]
    return []
