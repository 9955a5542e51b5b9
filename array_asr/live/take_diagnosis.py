"""Identification of the takes of an enrolment that are worth recording again."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from array_asr.core.errors import InputError
from array_asr.core.types import Decibels
from array_asr.corpus.take import Take
from array_asr.live.take_screening import MAX_PITCH_OFFSET
from array_asr.pipeline.estimator import ArrayRecognizer
from array_asr.pipeline.preprocessing import PreparedUtterance
from array_asr.pipeline.voice_tracks import VoiceTrack
from array_asr.recognizers import DEFAULT_HMM_RECOGNIZER

_MIN_SNR_DB: Decibels = 10.0


def prepare_usable_takes(takes: Iterable[Take], notes: list[str]) -> Iterator[tuple[str, PreparedUtterance]]:
    """Preprocess takes as training does.

    Parameters
    ----------
    takes : iterable of Take
    notes : list of str
        Receives the cause for each take that is unreadable or has no speech.

    Yields
    ------
    word : str
    utterance : PreparedUtterance
    """
    estimator = ArrayRecognizer(DEFAULT_HMM_RECOGNIZER)
    for take in takes:
        try:
            utterance = estimator.prepare_utterance(take)
        except InputError as error:
            notes.append(str(error))
            continue
        if utterance.streams:
            yield take.word, utterance
        else:
            notes.append(f"{take.name}: looks empty, with no speech for {take.word!r}")


def diagnose_takes(takes: Sequence[Take]) -> list[str]:
    """Name the takes that are unusable, noisy, in another voice or unlike the other takes of their word.

    Parameters
    ----------
    takes : sequence of Take
        The takes of one speaker.

    Returns
    -------
    list of str
        One note for each finding, which names the files or words.
    """
    notes: list[str] = []
    if not (utterances := list(prepare_usable_takes(takes, notes))):
        return notes
    pitches = [VoiceTrack.from_stream(item.streams[0]).compute_median_log_pitch() for _, item in utterances]
    for (word, utterance), offset in zip(utterances, np.subtract(pitches, np.median(pitches)), strict=True):
        if (snr := utterance.streams[0].quality) < _MIN_SNR_DB:
            notes.append(f"{utterance.name}: {word!r} is only {snr:.0f} dB above the background")
        elif abs(offset) > MAX_PITCH_OFFSET:
            notes.append(f"{utterance.name}: {word!r} has an unusual pitch, and may be another person's")
    # The HMM's cross-validation needs no download, and takes a fraction of the time of default training.
    estimator = ArrayRecognizer(DEFAULT_HMM_RECOGNIZER).fit_prepared(utterances)
    return [*notes, *estimator.model_.recognizer.notes]
