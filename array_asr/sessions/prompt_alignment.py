"""Grouping of a session's speech segments into words, and alignment of the words with the prompts."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from array_asr.audio.streams import NoteCallback
from array_asr.core.types import Seconds
from array_asr.corpus.textgrids import Interval
from array_asr.sessions.segmentation import format_times
from array_asr.streaming.segmentation import AudioSegment

type TonePosition = Literal["before", "after", "ignore"]
UNCERTAIN_LABEL_PREFIX = "?"
"""Marks a label as tentative."""

_MAX_INTRAWORD_PAUSE_SECONDS: Seconds = 1.0
_MIN_GAP_RATIO = 1.4
_MIN_WORD_SECONDS: Seconds = 0.06
_MAX_OUTLIER_COUNT = 5


@dataclass(frozen=True)
class PromptAlignment:
    """The labelled word intervals of a session."""

    words: list[Interval]
    problem: str | None = None
    """Why the labels are tentative."""
    has_tone_per_prompt: bool = False
    """Whether tones, and not only the number of words, determine the labels."""


@dataclass(frozen=True)
class _Slot:
    """The interval between two tones, and the speech segments in it."""

    start: Seconds
    end: Seconds
    segments: list[Interval]

    @property
    def word(self) -> Interval:
        """The interval that spans all the segments."""
        return Interval(self.segments[0].start, self.segments[-1].end)


def align_prompts(
    tones: Sequence[Interval],
    segments: Sequence[AudioSegment],
    prompts: Sequence[str] | None,
    *,
    duration: Seconds,
    pause: Seconds | None,
    tone_position: TonePosition | None,
    notify: NoteCallback,
) -> PromptAlignment:
    """Split at the tones if there is about one per word, otherwise at pauses, and label the words.

    Parameters
    ----------
    tones : sequence of Interval
    segments : sequence of AudioSegment
        The detected speech.
    prompts : sequence of str or None
        The words in the order of presentation.
    duration : float
        The session's duration in seconds.
    pause : float or None
        The minimum gap between two words, in seconds; None to estimate it.
    tone_position : {"before", "after", "ignore"} or None
        The position of each tone relative to its word; None to infer it.
    notify : callable
        Receives each diagnostic message.

    Returns
    -------
    PromptAlignment
    """
    slots = _build_slots(tones, segments, duration)
    intervals = [segment for slot in slots for segment in slot.segments]
    min_gap = pause or _estimate_pause(intervals)
    words = _group_words(slots, min_gap)
    if tones and tone_position != "ignore" and (tone_position or len(tones) + 1 > len(words) / 2.5):
        notify(f"splitting at {len(tones)} tones")
        return _align_slots(
            _select_word_slots(slots, prompts, tone_position, notify), prompts, min_gap, notify
        )
    if (
        prompts
        and pause is None
        and len(words) != len(prompts)
        and (fitted := _fit_pause(intervals, len(prompts), min_gap)) is not None
    ):
        low, high = sorted((min_gap, fitted))
        times = [right.start for left, right in pairwise(intervals) if low <= right.start - left.end < high]
        notify(
            f"pauses of {min_gap:.2f} s give {len(words)} words for {len(prompts)} prompts; the counts agree "
            f"if segments are {'merged' if fitted > min_gap else 'split'} at {format_times(times)}"
        )
        min_gap, words = fitted, _group_words(slots, fitted)
    notify(f"splitting at pauses of {min_gap:.2f} s or more")
    if prompts and len(prompts) == len(words):
        _report_compensating_errors(words, prompts, notify)
    return assign_labels_in_order(words, prompts)


def assign_labels_in_order(words: Sequence[Interval], prompts: Sequence[str] | None) -> PromptAlignment:
    """Label each word with the prompt of the same index.

    Parameters
    ----------
    words : sequence of Interval
    prompts : sequence of str or None
        With None, existing labels are kept and empty ones become `UNCERTAIN_LABEL_PREFIX`.

    Returns
    -------
    PromptAlignment
        If the counts differ, the labels are tentative and `problem` is set.
    """
    if prompts is None or len(words) == len(prompts):
        labels = prompts or [word.text or UNCERTAIN_LABEL_PREFIX for word in words]
        return PromptAlignment([word._replace(text=label) for word, label in zip(words, labels, strict=True)])
    cause = f"found {len(words)} words for {len(prompts)} prompts"
    return assign_tentative_labels(
        words, prompts, cause, _format_locations(_describe_outliers(words, prompts))
    )


def assign_tentative_labels(
    words: Sequence[Interval], prompts: Sequence[str], cause: str, hint: str
) -> PromptAlignment:
    """Label the words in order with prompts that are marked as tentative.

    Parameters
    ----------
    words : sequence of Interval
    prompts : sequence of str
    cause, hint : str
        The parts of the problem message.

    Returns
    -------
    PromptAlignment
    """
    labelled_words = [
        word._replace(text=UNCERTAIN_LABEL_PREFIX + _get_prompt(prompts, index))
        for index, word in enumerate(words)
    ]
    return PromptAlignment(labelled_words, f"{cause}, so all labels are tentative. {hint}".strip())


def _format_locations(locations: Sequence[str]) -> str:
    """Format the suspected error locations as an indented list."""
    return "\n  ".join(["The most likely error locations are:", *locations]) if locations else ""


def _build_slots(
    tones: Sequence[Interval], segments: Sequence[AudioSegment], duration: Seconds
) -> list[_Slot]:
    """Divide the session at the tones, and clip each segment to the slots that it overlaps."""
    starts, ends = [0.0, *(tone.end for tone in tones)], [*(tone.start for tone in tones), duration]
    slots = [_Slot(start, end, []) for start, end in zip(starts, ends, strict=True)]
    for segment in segments:
        overlapped = slots[bisect_right(starts, segment.start) - 1 : bisect_right(starts, segment.end)]
        overlaps = [
            Interval(max(segment.start, slot.start), min(segment.end, slot.end)) for slot in overlapped
        ]
        max_duration = max(overlap.end - overlap.start for overlap in overlaps)
        for slot, overlap in zip(overlapped, overlaps, strict=True):
            # A short remainder of a word that overlaps a tone must not count as the next word.
            if overlap.end - overlap.start >= max(_MIN_WORD_SECONDS, min(max_duration, 0.2)):
                slot.segments.append(overlap)
    return slots


def _select_word_slots(
    slots: list[_Slot],
    prompts: Sequence[str] | None,
    tone_position: TonePosition | None,
    notify: NoteCallback,
) -> list[list[_Slot]]:
    """Return the hypotheses of which slots belong to prompts: two if the tone position is ambiguous."""
    if tone_position is not None:
        unused, selected = (slots[0], slots[1:]) if tone_position == "before" else (slots[-1], slots[:-1])
        if unused.segments:
            notify(f"ignored speech at {unused.word.start:.1f} s, which has no tone {tone_position} it")
        return [selected]
    if len(slots) % 2 and len(slots) > 3 and not any(slot.segments for slot in slots[2:-1:2]):
        return [slots[1::2]]  # a tone on each side of every word
    trimmed = slots[not slots[0].segments : len(slots) - (not slots[-1].segments)]
    if prompts and len(prompts) == len(slots) - 1 != len(trimmed):
        return [slots[1:], slots[:-1]]
    if len(trimmed) == len(slots) - 1:
        notify(
            f"each word is assumed to {'precede' if slots[0].segments else 'follow'} its tone; see --tones"
        )
    return [trimmed]


def _align_slots(
    hypotheses: list[list[_Slot]], prompts: Sequence[str] | None, pause: Seconds, notify: NoteCallback
) -> PromptAlignment:
    """Assign one prompt to each slot, or tentative labels if the slots and `prompts` do not correspond."""
    slots = hypotheses[0]
    words = [slot.word for slot in slots if slot.segments]
    mismatches = _describe_slot_mismatches(slots, prompts or (), pause)
    if prompts is None or (len(slots) == len(prompts) and len(hypotheses) == 1):
        for mismatch in mismatches:
            notify(mismatch)
        # An empty slot and one with several utterances may be due to a spurious tone and a missed one.
        if prompts and len(words) < len(slots) and len(mismatches) > len(slots) - len(words):
            notify("check the labels between these words: a spurious tone and a missed one would shift them")
        pairs = zip(slots, prompts or [UNCERTAIN_LABEL_PREFIX] * len(slots), strict=True)
        labelled_words = [slot.word._replace(text=label) for slot, label in pairs if slot.segments]
        return PromptAlignment(labelled_words, has_tone_per_prompt=not mismatches)
    if len(hypotheses) > 1:
        words = [slot.word for slot in (hypotheses[1][0], *slots) if slot.segments]
        ends = "both ends" if hypotheses[1][0].segments else "neither end"
        cause = f"there is a tone for each prompt, but speech at {ends} of the session"
        return assign_tentative_labels(words, prompts, cause, "Specify --tones before or --tones after.")
    utterances = _group_words(slots, pause)
    if len(utterances) == len(prompts) and _is_consistent_with_missed_tones(slots, pause):
        for mismatch in mismatches:
            notify(f"{mismatch}; assuming a spurious or missed tone, because the counts then agree")
        return assign_labels_in_order(utterances, prompts)
    cause = f"found {len(words)} words in {len(slots)} intervals between tones, for {len(prompts)} prompts"
    outliers = _describe_outliers(words, prompts) if len(mismatches) < _MAX_OUTLIER_COUNT else []
    hint = _format_locations(mismatches[: 4 * _MAX_OUTLIER_COUNT] + outliers)
    return assign_tentative_labels(words, prompts, cause, hint)


def _is_consistent_with_missed_tones(slots: Sequence[_Slot], pause: Seconds) -> bool:
    """Return whether no slot has over two utterances, and those with two outlast those with one."""
    # Otherwise a false start or a cough may be compensating in the count for a tone missed elsewhere.
    counts = np.array([len(_group_words([slot], pause)) for slot in slots])
    durations = np.array([slot.end - slot.start for slot in slots])
    # The first and last slots may be bounded by the recording, so they do not measure the tone interval.
    max_single_duration = durations[1:-1][counts[1:-1] == 1].max(initial=0)
    return bool(counts.max() <= 2 and (durations[counts == 2] > max_single_duration).all())


def _describe_slot_mismatches(slots: Sequence[_Slot], prompts: Sequence[str], pause: Seconds) -> list[str]:
    """Return a message for each slot that does not contain exactly one utterance."""
    return [
        f"{format_location(prompts, index, slot.start)}: "
        + (f"{count} utterances before the next tone" if count else "no speech detected")
        for index, slot in enumerate(slots)
        if (count := len(_group_words([slot], pause))) != 1
    ]


def _group_words(slots: Sequence[_Slot], pause: Seconds) -> list[Interval]:
    """Merge the segments within each slot that are separated by less than `pause`."""
    words: list[Interval] = []
    for slot in slots:
        for index, segment in enumerate(slot.segments):
            is_continuation = index and segment.start - words[-1].end < pause
            words.append(Interval(words.pop().start, segment.end) if is_continuation else segment)
    return words


def _compute_gaps(intervals: Sequence[Interval]) -> list[Seconds]:
    """Return the duration between each pair of consecutive intervals."""
    return [right.start - left.end for left, right in pairwise(intervals)]


def _estimate_pause(segments: Sequence[Interval]) -> Seconds:
    """Return a threshold well below the typical gap between words, which bridges pauses inside a word."""
    typical_gap = float(np.quantile(_compute_gaps(segments) or [np.inf], 0.6, method="higher"))
    return min(_MAX_INTRAWORD_PAUSE_SECONDS, 0.45 * typical_gap)


def _fit_pause(segments: Sequence[Interval], word_count: int, estimated_pause: Seconds) -> Seconds | None:
    """Return the pause that gives `word_count` words, if it separates the gaps by `_MIN_GAP_RATIO`."""
    gaps = [np.inf, *sorted(_compute_gaps(segments), reverse=True), 0.0]
    if word_count >= len(gaps) or gaps[word_count - 1] < _MIN_GAP_RATIO * gaps[word_count] or word_count == 1:
        return None
    # A gap much shorter than the other gaps between words is inside a word; the speaker skipped a prompt.
    if _MIN_GAP_RATIO * gaps[word_count - 1] < min(gap for gap in gaps if gap >= estimated_pause) < np.inf:
        return None
    return (gaps[word_count - 1] + gaps[word_count]) / 2


def _describe_outliers(words: Sequence[Interval], prompts: Sequence[str]) -> list[str]:
    """Describe the longest gaps and words if there are fewer words than prompts, otherwise the shortest."""
    if len(words) < 2:
        return []
    gaps = np.array(_compute_gaps(words)) + 0.05
    durations = np.array([word.end - word.start for word in words]) + 0.05
    has_deficit = len(words) < len(prompts)
    adjective = "long" if has_deficit else "short"
    ratios = [
        *(
            (gap / np.median(gaps), index, f"follows a {adjective} pause")
            for index, gap in enumerate(gaps, 1)
        ),
        *((value / np.median(durations), index, f"is {adjective}") for index, value in enumerate(durations)),
    ]
    outliers = sorted(ratios, reverse=has_deficit)[
        : min(_MAX_OUTLIER_COUNT, 2 + abs(len(words) - len(prompts)))
    ]
    return [f"{format_location(prompts, index, words[index].start)}: {text}" for _, index, text in outliers]


def _report_compensating_errors(
    words: Sequence[Interval], prompts: Sequence[str], notify: NoteCallback
) -> None:
    """Warn if the onset intervals suggest a deletion and an insertion that cancel in the word count."""
    steps = np.diff([word.start for word in words])
    if len(steps) > 3 and steps.max() > 1.8 * np.median(steps) and steps.min() < 0.6 * np.median(steps):
        indices = int(steps.argmax()) + 1, int(steps.argmin()) + 1
        late, early = (format_location(prompts, index, words[index].start) for index in indices)
        notify(
            f"{late} starts late and {early} early; "
            "a skipped prompt and a spurious segment would shift the labels between them"
        )


def format_location(prompts: Sequence[str], index: int, time: Seconds) -> str:
    """Format a word's number, prompt and time for a message.

    Parameters
    ----------
    prompts : sequence of str
    index : int
    time : float
        In seconds.

    Returns
    -------
    str
    """
    prompt = _get_prompt(prompts, index)
    return f"word {index + 1}{f' ({prompt})' if prompt else ''} at {time:.1f} s"


def _get_prompt(prompts: Sequence[str], index: int) -> str:
    """Return the prompt at `index`, or "" beyond the last one."""
    return prompts[index] if index < len(prompts) else ""
