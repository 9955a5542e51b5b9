"""Removal of temporary files, also when the process is terminated."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_active_paths: list[Path] = []


@contextmanager
def remove_on_exit(path: Path) -> Iterator[None]:
    """Delete a file when the block ends, or when SIGTERM terminates the process inside the block.

    Parameters
    ----------
    path : Path
        Need not exist.
    """
    _active_paths.append(path)
    try:
        _swap_sigterm_handler(signal.SIG_DFL, _terminate_process)
        yield
    finally:
        _remove_file(path)
        _active_paths.remove(path)
        if not _active_paths:
            _swap_sigterm_handler(_terminate_process, signal.SIG_DFL)


def _swap_sigterm_handler(expected: object, handler: signal._HANDLER) -> None:
    """Install `handler` only in place of `expected`, so that an application keeps its own handler."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is expected:
        signal.signal(signal.SIGTERM, handler)


def _terminate_process(signal_number: int, frame: object) -> None:
    """Delete the active files, then take the signal's default action."""
    for path in _active_paths[::-1]:
        _remove_file(path)
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)


def _remove_file(path: Path) -> None:
    """Delete `path` if possible, without masking the exception that is being handled."""
    with suppress(OSError):
        path.unlink()
