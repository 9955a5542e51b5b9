"""Formatting of notes and error messages."""

import re
from collections.abc import Sequence

# C0 except the line feed, DEL, C1, bidirectional controls, and the surrogates of undecodable bytes.
_CONTROL_CHARACTER = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def escape_control_characters(text: str) -> str:
    """Replace the characters that a terminal would interpret, or UTF-8 cannot encode, by JSON escapes.

    Parameters
    ----------
    text : str
        Its line feeds are kept.

    Returns
    -------
    str
    """
    return _CONTROL_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def format_truncated_list(items: Sequence[str], max_item_count: int = 8) -> str:
    """Join items with commas, and replace the excess by its count.

    Parameters
    ----------
    items : sequence of str
    max_item_count : int
        The number of items that are shown.

    Returns
    -------
    str
    """
    omitted_count = len(items) - max_item_count
    return ", ".join(items[:max_item_count]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
