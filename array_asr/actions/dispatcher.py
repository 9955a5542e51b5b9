"""Execution of actions in the background, with a timeout and a limit on their number."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from array_asr.actions.bindings import ActionBindings
from array_asr.audio.streams import NoteCallback, ignore_note
from array_asr.core.types import Seconds
from array_asr.pipeline.result import Result

MAX_ACTIVE_COUNT = 32
_ORDERING_TIMEOUT: Seconds = 1.0
_GRACE_PERIOD: Seconds = 2.0
_POLL_INTERVAL: Seconds = 0.1
_STDERR_DESCRIPTOR = 2


class ActionDispatcher:
    """Runs the action of each accepted word without a shell, and never waits for it.

    An action starts when the previous one has ended, or after 1 s, so short actions keep their order.
    Use it as a context manager. A normal exit waits for the actions; an exception kills those that do not
    end within 2 s.

    Parameters
    ----------
    bindings : ActionBindings
    notify : callable
        Receives a note, from another thread, for each action that fails, times out or is skipped.
    """

    def __init__(self, bindings: ActionBindings, notify: NoteCallback = ignore_note) -> None:
        self._bindings, self._notify = bindings, notify
        self._threads: list[threading.Thread] = []
        self._is_stopping = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        try:
            self._join_threads(_GRACE_PERIOD if exception_type else None)
        finally:
            self._is_stopping = True
            self._join_threads(None)

    def dispatch_result(self, result: Result) -> None:
        """Start the action of a result, if it is accepted and its word has one.

        Parameters
        ----------
        result : Result
        """
        if result.word not in self._bindings.commands:
            return
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) >= MAX_ACTIVE_COUNT:
            self._notify(f"action {result.word!r}: skipped, because {MAX_ACTIVE_COUNT} actions are active")
            return
        previous = self._threads[-1] if self._threads else None
        thread = threading.Thread(target=self._run_action, args=(result.word, previous))
        thread.start()
        self._threads.append(thread)

    def _join_threads(self, timeout: Seconds | None) -> None:
        """Wait for all actions, for at most `timeout` in total."""
        start_time = time.monotonic()
        for thread in self._threads:
            thread.join(timeout and start_time + timeout - time.monotonic())

    def _run_action(self, word: str, previous: threading.Thread | None) -> None:
        """Run the action of `word` after the thread `previous`, and report a failure."""
        if previous:
            previous.join(_ORDERING_TIMEOUT)
        if failure := self._run_program(self._bindings.commands[word]):
            self._notify(f"action {word!r}: {failure}")

    def _run_program(self, arguments: Sequence[str]) -> str | None:
        """Run a program to its end, and describe its failure."""
        try:
            # Standard input may carry the audio, and standard output carries the rows.
            process = subprocess.Popen(
                arguments, stdin=subprocess.DEVNULL, stdout=_STDERR_DESCRIPTOR, start_new_session=True
            )
        except OSError as error:
            return f"cannot start {arguments[0]} ({error.strerror})"
        deadline = time.monotonic() + self._bindings.timeout
        while not self._is_stopping and time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                if (status := process.wait(_POLL_INTERVAL)) < 0:
                    return f"failed; ended by signal {-status}"
                return f"failed with exit status {status}" if status else None
        if sys.platform == "win32":
            process.kill()
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # the group includes the program's children
        process.wait()
        if self._is_stopping:
            return "killed, because listening has stopped"
        return f"timed out after {self._bindings.timeout:g} s, and was killed"
