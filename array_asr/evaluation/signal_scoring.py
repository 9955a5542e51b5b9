"""Scoring of audio files or manifests against their clean references."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from array_asr.audio.files import MICROPHONE_PLACEHOLDER
from array_asr.audio.recording import Recording
from array_asr.beamforming.excerpt_input import open_excerpt
from array_asr.core.errors import ChoiceError, InputError, convert_memory_error
from array_asr.corpus.corpus import Corpus, Take
from array_asr.corpus.manifest import get_reference_path
from array_asr.metrics.signal_quality import SignalQuality, measure_signal_quality


@dataclass(frozen=True)
class SignalPairs:
    """Each estimate with its reference, or with None if it has no match."""

    pairs: Sequence[tuple[Take, Take | None]]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class SignalScore:
    """The measures of one estimate."""

    estimate: Take
    quality: SignalQuality | None
    """None if the estimate could not be scored; `notes` then gives the cause."""
    notes: tuple[str, ...]


def pair_signals(estimate: str | os.PathLike[str], reference: str | os.PathLike[str]) -> SignalPairs:
    """Match the recordings of two audio files or of two manifests.

    Rows match by the file name in their column `reference`, which `enhance` copies, or else by the stem of
    `path`. Without unique common names, manifests of equal length and equal words match by row order.

    Parameters
    ----------
    estimate, reference : path-like
        A directory stands for its manifest. The clean signal of a row of `reference` is the file in its
        column `reference` if the manifest has that column, and otherwise `path`.

    Returns
    -------
    SignalPairs
    """
    estimates, references = Corpus.load(estimate), Corpus.load(reference)
    is_file, is_reference_file = estimates[0].path == Path(estimate), references[0].path == Path(reference)
    if is_file != is_reference_file:
        raise ChoiceError(
            f"estimate and reference must be two audio files or two manifests, got {estimate} and {reference}"
        )
    notes = estimates.notes + references.notes
    clean_takes = list(map(_get_clean_take, references))
    get_keys: tuple[Callable[[Take], str], ...] = (_get_reference_name, _get_stem)
    for get_key in get_keys:
        key_counts = Counter(map(get_key, references))
        indices = {get_key(take): index for index, take in enumerate(references)}
        matches = [indices.get(key) if key else None for key in map(get_key, estimates)]
        is_unique = all(count == 1 for key, count in key_counts.items() if key)
        if is_unique and any(index is not None for index in matches):
            matched = [None if index is None else clean_takes[index] for index in matches]
            return SignalPairs(list(zip(estimates, matched, strict=True)), notes)
    if len(estimates) != len(references) or any(
        left.word and right.word and left.word != right.word
        for left, right in zip(estimates, references, strict=True)
    ):
        raise InputError(
            f"{estimate}: its {len(estimates)} rows match the {len(references)} rows of {reference} "
            "neither by file name, nor by order and word"
        )
    if len(estimates) > 1:
        notes += (f"{estimate}: shares no unique file names with {reference}; rows are matched by order",)
    return SignalPairs(list(zip(estimates, clean_takes, strict=True)), notes)


def score_pairs(
    signals: SignalPairs, *, channels: Sequence[int] | None = None, align: bool = False
) -> Iterator[SignalScore]:
    """Measure each estimate. An unusable one gets a note, and does not stop the others.

    Parameters
    ----------
    signals : SignalPairs
    channels : sequence of int, optional
        The microphone numbers to use from files with several channels.
    align : bool
        As in `measure_signal_quality`.

    Yields
    ------
    SignalScore
        In the order of the estimates.
    """
    for take, reference_take in signals.pairs:
        try:
            if reference_take is None:
                raise InputError(f"{take.name}: has no clean signal in the reference manifest")
            with convert_memory_error(take.name):
                estimate, reference = _load_signal(take, channels), _load_signal(reference_take, channels)
                quality = measure_signal_quality(estimate, reference, align=align)
        except InputError as error:
            yield SignalScore(take, None, (str(error),))
        else:
            yield SignalScore(take, quality, estimate.notes + reference.notes + quality.notes)


def _get_reference_name(take: Take) -> str:
    """Return the file name in the column `reference`, or an empty string."""
    return Path(take.extra.get("reference", "")).name


def _get_stem(take: Take) -> str:
    """Return the stem of the take's file, as `enhance` names its output."""
    return take.path.stem.replace(MICROPHONE_PLACEHOLDER, "")


def _get_clean_take(take: Take) -> Take | None:
    """Return the take in the column `reference`, None if that is empty, or `take` without that column."""
    if "reference" not in take.extra:
        return take
    path = get_reference_path(take.extra)
    return replace(take, path=path, mic_files=()) if path else None


def _load_signal(take: Take, channels: Sequence[int] | None) -> Recording:
    """Read a take without the duration limit of `Take.load`, and apply `channels` unless it is mono."""
    with open_excerpt(take, None, None) as excerpt:
        recording = Recording.from_audio_file(excerpt)
    return recording.select(channels) if len(recording.microphones) > 1 else recording
