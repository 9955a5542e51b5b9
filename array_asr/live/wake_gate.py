"""The wake word and the sleep word, which decide whether a result is reported."""

import math

from array_asr.audio.streams import NoteCallback, ignore_note
from array_asr.core.errors import ChoiceError
from array_asr.core.types import Seconds
from array_asr.corpus.tables import normalize_label
from array_asr.pipeline.result import Result

WAKE_TIMEOUT_SECONDS: Seconds = 10.0


class WakeGate:
    """Admits the results that follow a wake word.

    Parameters
    ----------
    wake : str or None
        None admits every result.
    wake_timeout : float, optional
        Admit results until no word has been accepted for this many seconds. The default is to admit them
        until `sleep`, or without `sleep`, up to the first accepted word within 10 s.
    sleep : str, optional
        A word that closes the gate at once.
    notify : callable
        Receives a note for each wake word, and for each sleep word that closes the gate.

    Attributes
    ----------
    control_words : dict of str to str
        The normalized `wake` and `sleep` that are set, by parameter name. They are never admitted.
    """

    def __init__(
        self,
        wake: str | None,
        wake_timeout: Seconds | None = None,
        sleep: str | None = None,
        notify: NoteCallback = ignore_note,
    ) -> None:
        words = {"wake": wake, "sleep": sleep}
        self.control_words = {name: normalize_label(word) for name, word in words.items() if word is not None}
        if wake is None and (wake_timeout is not None or sleep is not None):
            raise ChoiceError(f"{'--wake-timeout' if sleep is None else '--sleep'} requires --wake")
        if wake_timeout is not None and not wake_timeout > 0:
            raise ChoiceError(f"wake_timeout must be a positive number of seconds, got {wake_timeout:g}")
        if len(set(self.control_words.values())) < len(self.control_words):
            raise ChoiceError(f"wake and sleep must be different words, got {wake!r} for both")
        self._renewal = wake_timeout or (None if sleep is None else math.inf)
        self._deadline, self._notify = -math.inf, notify

    def admit_result(self, result: Result) -> bool:
        """Update the state with the next result of a stream, and return whether it is to be reported.

        Parameters
        ----------
        result : Result
            With times.

        Returns
        -------
        bool
        """
        if not self.control_words:
            return True
        assert result.start is not None and result.end is not None
        if result.word == self.control_words["wake"]:
            self._deadline = result.end + (self._renewal or WAKE_TIMEOUT_SECONDS)
            self._notify(f"wake word detected at {result.end:.1f} s")
            return False
        if result.start > self._deadline:
            return False
        if result.word in self.control_words.values():
            self._deadline = -math.inf
            self._notify(f"sleep word detected at {result.end:.1f} s")
            return False
        if result.word:
            self._deadline = result.end + self._renewal if self._renewal else -math.inf
        return True
