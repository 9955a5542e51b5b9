"""The normal ways in which a command that runs indefinitely is stopped."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def exit_normally_on_shutdown() -> Iterator[None]:
    """Unwind the `with` block with exit status 0 on SIGTERM, or when standard output's reader has gone.

    A second SIGTERM ends the process at once.
    """

    def raise_exit(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        sys.exit(0)

    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handler = signal.signal(signal.SIGTERM, raise_exit) if is_main_thread else None
    try:
        yield
    except BrokenPipeError:
        # The interpreter flushes the unwritten row at exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        if is_main_thread:
            signal.signal(signal.SIGTERM, previous_handler)
