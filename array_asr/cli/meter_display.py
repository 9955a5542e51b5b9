"""Display of a level meter for each channel, on standard error."""

from collections.abc import Iterable

lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.table import Table
lazy from rich.text import Text

from array_asr.cli.output import format_value
lazy from array_asr.live.level_check import LevelReading

_METER_RANGE_DB = 80
_LABEL_WIDTH = 42


def show_level_meters(readings: Iterable[LevelReading]) -> LevelReading:
    """Show each reading if standard error is a terminal, until the last one or Ctrl-C.

    Parameters
    ----------
    readings : iterable of LevelReading
        At least one.

    Returns
    -------
    LevelReading
        The last reading.
    """
    console, reading = Console(stderr=True), None
    with Live("Measuring...", console=console, transient=True, auto_refresh=False) as display:
        try:
            display.refresh()
            for reading in readings:
                display.update(render_meters(reading, console.width), refresh=True)
        except KeyboardInterrupt:
            if reading is None:
                raise
    assert reading is not None
    return reading


def render_meters(reading: LevelReading, width: int) -> Table:
    """Lay out one line per channel, with a bar from -80 dB to full scale.

    Parameters
    ----------
    reading : LevelReading
    width : int
        The terminal's width, in characters.

    Returns
    -------
    rich.table.Table
    """
    bar_width = max(8, width - _LABEL_WIDTH)
    table = Table(
        title=Text(format_value(reading.inspection.name)),
        caption="Speak from the usual position. Ctrl-C stops.",
        title_justify="left",
        caption_justify="left",
        box=None,
    )
    for heading in ("channel", "level", "dB", "peak"):
        table.add_column(heading, justify="left" if heading == "level" else "right", min_width=4)
    table.add_column("status", min_width=12)
    for channel, level in zip(reading.inspection.channels, reading.levels, strict=True):
        filled_count = round(bar_width * min(1, max(0, 1 + level / _METER_RANGE_DB)))
        table.add_row(
            str(channel.microphone),
            ("█" * filled_count).ljust(bar_width, "·"),
            f"{level:.0f}",
            "" if channel.peak_db is None else f"{channel.peak_db:.0f}",
            Text(channel.fault, "bold red") if channel.fault else "ok",
        )
    return table
