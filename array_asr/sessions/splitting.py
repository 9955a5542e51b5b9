"""Splitting of a session into one audio file per word, with a manifest and label files for review."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from array_asr.audio.channel_selection import resolve_microphones
from array_asr.audio.files import MICROPHONE_PLACEHOLDER, AudioFile, open_audio
from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.recording import Recording
from array_asr.audio.streams import open_stream
from array_asr.audio.writer import contains_recording, write_audio
from array_asr.core.errors import InputError
from array_asr.core.types import ProgressCallback, Seconds
from array_asr.corpus.manifest import (
    MANIFEST_FILENAME,
    make_relative_path,
    read_manifest,
    strip_external_directories,
    write_manifest,
)
from array_asr.corpus.take import Take
from array_asr.corpus.textgrids import Interval, read_word_intervals, write_audacity_labels, write_textgrid
from array_asr.io.overwrite_protection import OutputDirectory
from array_asr.sessions.label_verification import verify_labels
from array_asr.sessions.prompt_alignment import (
    UNCERTAIN_LABEL_PREFIX,
    PromptAlignment,
    TonePosition,
    align_prompts,
    assign_labels_in_order,
)
from array_asr.sessions.segmentation import format_times, segment_session
from array_asr.sessions.session_identity import choose_stem, select_other_takes
from array_asr.streaming.utterances import validate_pause

_MARGIN_SECONDS: Seconds = 0.5
_CHECKSUM_FILENAME = ".split.json"
_LOCK_TIMEOUT_SECONDS: Seconds = 3600


@dataclass(frozen=True)
class SessionSplitResult:
    """The outputs and diagnostics of `split_session`."""

    takes: list[Take]
    """One per word. `session_start` and `session_end` in `extra` are its times in the session, in seconds."""
    manifest_path: Path
    textgrid_path: Path
    notes: tuple[str, ...]
    problem: str | None
    """Why the takes are unlabelled although prompts were given."""


def split_session(
    session: str | os.PathLike[str],
    output_directory: str | os.PathLike[str],
    *,
    prompts: Sequence[str] | None = None,
    labels: str | os.PathLike[str] | None = None,
    speaker: str = "",
    channels: Sequence[int] | None = None,
    array: str | MicrophoneArray | None = None,
    pause: Seconds | None = None,
    tones: TonePosition | None = None,
    progress: ProgressCallback = lambda count, total: None,
) -> SessionSplitResult:
    """Split a session at its tones or pauses, and write the words, a manifest and label files.

    Parameters
    ----------
    session : path-like
        The audio file.
    output_directory : path-like
        Several sessions may share one directory and its manifest. Concurrent runs wait for each other.
    prompts : sequence of str, optional
        The words in the order of presentation.
    labels : path-like, optional
        A corrected TextGrid or Audacity label file, whose intervals replace the detected ones.
    speaker : str
        The speaker's name, for the manifest.
    channels : sequence of int, optional
        The microphones to write, counted from 1.
    array : str or MicrophoneArray, optional
        Selects the array's raw microphones.
    pause : float, optional
        The minimum gap between two words, in seconds. The default is estimated from the session.
    tones : {"before", "after", "ignore"}, optional
        The position of each tone relative to its word. The default is inferred from the session.
    progress : callable
        Receives the number of processed frames and the total.

    Returns
    -------
    SessionSplitResult
    """
    directory = Path(output_directory)
    manifest_path = directory / MANIFEST_FILENAME
    source = strip_external_directories(make_relative_path(session, directory))
    if pause is not None:
        validate_pause(pause)
    geometry = None if array is None else MicrophoneArray.load(array)
    manual_words = None if labels is None else read_word_intervals(labels)
    output = OutputDirectory(directory, _CHECKSUM_FILENAME)
    notes: list[str] = []
    with open_audio(session) as file, output.lock(_LOCK_TIMEOUT_SECONDS):
        output.check_replaceable(manifest_path, hint="choose another directory, or move the file")
        rows = read_manifest(manifest_path)[0] if manifest_path.exists() else []
        other_takes = select_other_takes(rows, file, source)
        if any(take.extra.get("session") == source for take in other_takes):
            notes.append(f"{manifest_path}: keeps the rows of an earlier {source}, whose audio differs")
        stem = choose_stem(Path(session).stem.replace(MICROPHONE_PLACEHOLDER, ""), rows, other_takes)
        textgrid_path, audacity_path = directory / f"{stem}.TextGrid", directory / f"{stem}.labels.txt"
        if manual_words is None:
            for path in (textgrid_path, audacity_path):
                output.check_replaceable(path, hint=f"to split at its intervals, add --labels {path}")
        with open_stream(session, notes.append) as stream:
            microphones = resolve_microphones(stream, channels, geometry)
            segmentation = segment_session(stream, microphones, notes.append, progress)
        if manual_words is None:
            alignment = align_prompts(
                segmentation.tones, segmentation.speech_segments, prompts,
                duration=file.duration, pause=pause, tone_position=tones, notify=notes.append,
            )  # fmt: skip
            if prompts and not alignment.problem and not alignment.has_tone_per_prompt:
                recordings = (_read_clip(file, word, segmentation.microphones) for word in alignment.words)
                alignment = verify_labels(alignment, recordings, notes.append)
        else:
            alignment = _align_manual_words(manual_words, prompts, file, str(labels))
        if not alignment.words:
            raise InputError(f"{file.name}: no speech was detected")
        take_counts = Counter(take.word for take in other_takes if take.speaker == speaker)
        clips = list(_add_margins(alignment.words, segmentation.tones, file.duration))
        times = [
            word.start for word, clip in clips if min(word.start - clip.start, clip.end - word.end) < 0.01
        ]
        if times and manual_words is None:
            notes.append(
                f"words next to a tone or an end of the session may be truncated, at {format_times(times)}"
            )
        takes = []
        for word, clip in clips:
            recording = _read_clip(file, clip, segmentation.microphones)
            path = _write_clip(recording, directory / f"{stem}_{word.start:08.2f}.wav")
            label = "" if _is_tentative(word.text, prompts) else word.text
            take_counts[label] += 1
            extra = {
                "session": source,
                "session_start": f"{word.start:.3f}",
                "session_end": f"{word.end:.3f}",
            }
            takes.append(
                Take(path, label, speaker, take=str(take_counts[label]) if label else "", extra=extra)
            )
        with output.track_writes():
            if not output.is_protected(textgrid_path):
                tiers = {"words": alignment.words, "tones": segmentation.tones}
                write_textgrid(textgrid_path, tiers, file.duration)
            if not output.is_protected(audacity_path):
                write_audacity_labels(audacity_path, alignment.words)
            write_manifest(manifest_path, other_takes + takes)
    problem = alignment.problem and f"{session}: {alignment.problem}"
    return SessionSplitResult(takes, manifest_path, textgrid_path, tuple(notes), problem)


def _align_manual_words(
    words: list[Interval], prompts: Sequence[str] | None, file: AudioFile, labels_name: str
) -> PromptAlignment:
    """Replace the tentative labels of a label file's `words` with prompts, and keep the others."""
    if words[-1].start >= file.duration or words[-1].end > file.duration + 0.05:
        raise InputError(
            f"{labels_name}: extends to {words[-1].end:.2f} s, but {file.name} ends at {file.duration:.2f} s"
        )
    has_tentative_label = any(_is_tentative(word.text, prompts) for word in words)
    alignment = assign_labels_in_order(words, prompts if has_tentative_label else None)
    pairs = zip(words, alignment.words, strict=True)
    merged = [assigned if _is_tentative(manual.text, prompts) else manual for manual, assigned in pairs]
    return PromptAlignment(merged, alignment.problem)


def _is_tentative(label: str, prompts: Sequence[str] | None) -> bool:
    """Return whether `label` is empty, or has the uncertainty prefix without being a prompt."""
    return not label or (label.startswith(UNCERTAIN_LABEL_PREFIX) and label not in (prompts or ()))


def _add_margins(
    words: Sequence[Interval], tones: Sequence[Interval], duration: Seconds
) -> Iterator[tuple[Interval, Interval]]:
    """Yield each word and its clip, whose margins stop at a tone or halfway to the adjacent word."""
    tone_starts, tone_ends = np.array([tone[:2] for tone in tones]).reshape(-1, 2).T
    bounds = [0.0, *((left.end + right.start) / 2 for left, right in pairwise(words)), duration]
    for word, (min_start, max_end) in zip(words, pairwise(bounds), strict=True):
        start = tone_ends[tone_starts < word.start].max(initial=max(min_start, word.start - _MARGIN_SECONDS))
        end = tone_starts[tone_ends > word.end].min(initial=min(max_end, word.end + _MARGIN_SECONDS))
        yield word, Interval(min(start, word.start), min(duration, max(end, word.end)))


def _read_clip(file: AudioFile, clip: Interval, microphones: Sequence[int]) -> Recording:
    """Read `microphones` over the interval `clip`, with non-finite samples replaced by zeros."""
    samples = file.read_frames(round(clip.start * file.rate), round(clip.end * file.rate))
    channels = [file.microphones.index(number) for number in microphones]
    return Recording(np.nan_to_num(samples[channels], copy=False, posinf=0, neginf=0), file.rate, file.name)


def _write_clip(clip: Recording, path: Path) -> Path:
    """Write `clip` to `path` or a numbered variant of it, reusing a file that has the same samples."""
    for attempt in range(1, 10_000):
        candidate = path if attempt == 1 else path.with_stem(f"{path.stem}-{attempt}")
        if not candidate.exists():
            write_audio(candidate, clip)
            break
        if contains_recording(candidate, clip):
            break
    return candidate
