"""Unattended listening: a model file that may be replaced, actions, and a log of utterances."""

import os
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from array_asr.audio.channel_selection import select_microphones
from array_asr.audio.pipes import RawFormat
from array_asr.audio.recording import Recording
from array_asr.audio.streams import AudioSource, NoteCallback, ignore_note
from array_asr.core.errors import InputError
from array_asr.core.types import Seconds
from array_asr.live.listening import Listener, ListeningEvent, get_available_words
from array_asr.live.model_reloading import ModelReloader
from array_asr.live.wake_gate import WakeGate
from array_asr.pipeline.estimator import ArrayRecognizer
lazy from array_asr.actions.bindings import ActionBindings
lazy from array_asr.actions.dispatcher import ActionDispatcher
lazy from array_asr.live.utterance_log import UtteranceLog


class ListeningService:
    """The `listen` command. The constructor loads and validates everything except the audio input.

    Parameters
    ----------
    model : path-like
        The model file. A replacement is loaded while listening, if the service could have started with it.
    source, device, raw, pause, wake, wake_timeout, sleep, notify
        As for `listen`.
    params : mapping, optional
        Parameters of `ArrayRecognizer` that override those of each model.
    actions : path-like, optional
        A TOML file that binds words to programs.
    save : path-like, optional
        The directory of an `UtteranceLog`, which receives each event's audio.
    speaker : str
        The speaker's name in that log.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        source: AudioSource | None = None,
        *,
        device: str | int | None = None,
        raw: RawFormat | None = None,
        pause: Seconds | None = None,
        wake: str | None = None,
        wake_timeout: Seconds | None = None,
        sleep: str | None = None,
        params: Mapping[str, Any] | None = None,
        actions: str | os.PathLike[str] | None = None,
        save: str | os.PathLike[str] | None = None,
        speaker: str = "",
        notify: NoteCallback = ignore_note,
    ) -> None:
        gate = WakeGate(wake, wake_timeout, sleep, notify)
        self._listener = Listener(source, device, raw, pause, gate, notify)
        self._bindings = None if actions is None else ActionBindings.load(actions)
        for name, word in gate.control_words.items():
            if self._bindings and word in self._bindings.commands:
                raise InputError(f"{actions}: binds {word!r}, but the {name} word runs no action")
        # A bound method would form a cycle, which would keep the model in memory after the service ends.
        prepare = partial(_prepare_estimator, params or {}, self._bindings, self._listener)
        self._reloader = ModelReloader(model, prepare, notify)
        self._log = None if save is None else UtteranceLog(save, speaker=speaker, notify=notify)

    @property
    def estimator(self) -> ArrayRecognizer:
        """The model that is in use."""
        return self._reloader.estimator

    def run(self) -> Generator[ListeningEvent]:
        """Listen until the input ends or the generator is closed.

        Yields
        ------
        ListeningEvent
            After its action has been started and its audio saved.
        """
        with ExitStack() as stack:
            dispatcher = None
            if self._bindings:
                dispatcher = stack.enter_context(ActionDispatcher(self._bindings, self._listener.notify))
            events = self._listener.iter_events(self._reloader.get_current_estimator)
            for event in stack.enter_context(closing(events)):
                if dispatcher:
                    dispatcher.dispatch_result(event.result)
                if self._log:
                    self._log.save(
                        event.result, self._match_training_layout(event.recording), event.run_results
                    )
                yield event

    def _match_training_layout(self, recording: Recording) -> Recording:
        """Return the channels that the enrolment takes have, so that one `train` command reads both."""
        if len(recording.microphones) == self.estimator.model_.channel_count:
            return recording
        config = self.estimator.config.preprocessing
        return select_microphones(recording, config.channels, config.array)


def _prepare_estimator(
    params: Mapping[str, Any], bindings: ActionBindings | None, listener: Listener, estimator: ArrayRecognizer
) -> ArrayRecognizer:
    """Apply the overrides to a loaded model, and check that it has every word that is referred to."""
    estimator.set_params(**params)
    if bindings:
        bindings.check_vocabulary(get_available_words(estimator))
    return listener.prepare_estimator(estimator)
