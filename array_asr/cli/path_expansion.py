"""Expansion of `~` and wildcards on Windows, whose shells pass them unexpanded.

click's `windows_expand_args` would expand every argument, including words and speaker names.
"""

import glob
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click


def install_path_expansion(command: click.Command) -> None:
    """Add the expansion to each parameter that has a path type or FILE in its metavar.

    Parameters
    ----------
    command : click.Command
        Its subcommands are included.
    """
    for param in command.params:
        if isinstance(param.type, click.Path) or "FILE" in (param.metavar or ""):
            param.callback = partial(_expand_parameter, param.callback)
    for subcommand in getattr(command, "commands", {}).values():
        install_path_expansion(subcommand)


def _expand_parameter(callback: Any, ctx: click.Context, param: click.Parameter, value: Any) -> Any:
    """Apply the parameter's own `callback`, and expand the result on Windows."""
    value = callback(ctx, param, value) if callback else value
    if sys.platform != "win32" or value is None:
        return value
    if isinstance(value, tuple):
        return tuple(match for pattern in value for match in _expand_path(pattern))
    if len(matches := _expand_path(value)) > 1:
        raise click.BadParameter(f"must be one path, but {value} matches {len(matches)}")
    return matches[0]


def _expand_path(pattern: str | Path) -> list[str | Path]:
    """Return the matches in the type of `pattern`; an existing or unmatched path is literal."""
    text = os.path.expanduser(pattern)  # noqa: PTH111 (Path's method raises on "~take.wav")
    matches = [] if os.path.lexists(text) else sorted(glob.glob(text, recursive=True))  # noqa: PTH207
    return list(map(type(pattern), matches or [text]))
