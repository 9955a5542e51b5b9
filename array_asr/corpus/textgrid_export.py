"""Export of takes and recognition results as one Praat TextGrid per recording."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from array_asr.audio.files import MICROPHONE_PLACEHOLDER
from array_asr.core.errors import ChoiceError, InputError
from array_asr.corpus.interchange import Segment, resolve_segments
from array_asr.corpus.take import Take
from array_asr.corpus.textgrids import Interval, write_textgrid
from array_asr.io.overwrite_protection import OutputDirectory

MAX_OVERLAP_COUNT = 32


def export_textgrids(output: Path, takes: Sequence[Take]) -> tuple[list[Path], list[str]]:
    """Write a TextGrid for each recording, after checking that none exists.

    Parameters
    ----------
    output : Path
        A directory, which mirrors the recordings' subdirectories, or a `.TextGrid` file for one recording.
    takes : sequence of Take

    Returns
    -------
    paths : list of Path
    notes : list of str
    """
    recordings = defaultdict(list)
    for segment in resolve_segments(takes):
        recordings[segment.header.path].append(segment)
    paths = _assign_output_paths(output, list(recordings))
    OutputDirectory(output).check_replaceable(*paths, hint="choose another output")
    tiers = [_build_tiers(segments) for segments in recordings.values()]
    for path, recording_tiers, segments in zip(paths, tiers, recordings.values(), strict=True):
        write_textgrid(path, recording_tiers, max(segment.header.duration for segment in segments))
    return paths, []


def _assign_output_paths(output: Path, audio_paths: Sequence[Path]) -> list[Path]:
    """Return a distinct TextGrid path for each recording."""
    if output.suffix.lower() == ".textgrid":
        if len(audio_paths) > 1:
            raise ChoiceError(f"{output}: must be a directory, as the data has {len(audio_paths)} recordings")
        return [output]
    root = os.path.commonpath([path.parent for path in audio_paths])
    sources: dict[Path, Path] = {}
    for audio_path in audio_paths:
        name = str(audio_path.relative_to(root).with_suffix(".TextGrid"))
        path = output / name.replace(MICROPHONE_PLACEHOLDER, "mic" * name.startswith("{mic}/"))
        if sources.setdefault(path, audio_path) != audio_path:
            raise InputError(f"{sources[path]} and {audio_path} would both be written to {path}; rename one")
    return list(sources)


def _get_labels(take: Take) -> dict[str, str]:
    """Return a take's text by tier. A rejected result is kept out of the tier "words"."""
    is_rejected = take.extra.get("status") == "rejected" and not take.word
    reason = take.extra.get("reason")
    return {
        "words": take.word,
        "speakers": take.speaker,
        "rejected": f"{take.extra.get('best', '')}?{f' ({reason})' if reason else ''}" if is_rejected else "",
        "confidence": take.extra.get("confidence", ""),
    }


def _build_tiers(segments: Sequence[Segment]) -> dict[str, list[Interval]]:
    """Return the tiers of one recording; overlapping takes go to "words 2", "speakers 2" and so on."""
    rows = {
        (round(item.start, 4), round(item.end, 4), tuple(_get_labels(item.take).items())) for item in segments
    }
    tiers: dict[str, list[Interval]] = {"words": []}
    tier_ends = [0.0] * MAX_OVERLAP_COUNT
    name, duration = segments[0].take.name, segments[0].header.duration
    for start, end, labels in sorted(rows):
        if not any(text for _, text in labels):
            continue
        if start >= min(end, duration):
            raise InputError(f"{name}: the take at {start:g} s is shorter than a TextGrid's step of 0.1 ms")
        index = next((index for index, tier_end in enumerate(tier_ends) if tier_end <= start), None)
        if index is None:
            raise InputError(f"{name}: more than {MAX_OVERLAP_COUNT} takes overlap at {start:g} s")
        tier_ends[index] = end
        for tier, text in labels:
            if text:
                tiers.setdefault(f"{tier} {index + 1}" if index else tier, []).append(
                    Interval(start, end, text)
                )
    return tiers
