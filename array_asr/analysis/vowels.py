"""Measurement of the vowel formants in a corpus (Saz et al., section 3.2)."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from array_asr.analysis.formants import measure_formants
from array_asr.analysis.result import DEFAULT_LABEL, AnalysisResult, Tiers, create_result
from array_asr.analysis.tokens import VowelToken, flag_outliers, get_quality_flag
from array_asr.analysis.vowel_location import (
    VowelLocation,
    find_textgrids,
    get_relative_textgrid_paths,
    get_sidecar_textgrid_path,
    locate_energy_peak,
    locate_vowel_from_columns,
    locate_vowels_in_tiers,
)
from array_asr.analysis.vowel_space import select_reference_group, summarize_vowels
from array_asr.audio.recording import Recording
from array_asr.core.errors import InputError
from array_asr.core.types import Hertz, ProgressCallback, Seconds
from array_asr.corpus.corpus import Corpus, Take
from array_asr.corpus.tables import normalize_label
from array_asr.corpus.textgrids import read_tiers
from array_asr.frontend.scan import check_channel_health, scan

type Aligner = Callable[[Recording, str], Tiers]

_SECONDS_PER_ALIGNED_TAKE: Seconds = 0.03


def analyze_vowels(
    corpus: Corpus,
    *,
    aligner: Aligner | None = None,
    textgrids: str | os.PathLike[str] | None = None,
    tier: str | None = None,
    reference: str | None = None,
    order: int | None = None,
    ceiling: Hertz | None = None,
    speakers: Sequence[str] | None = None,
    channels: Sequence[int] | None = None,
    source_paths: Sequence[str | os.PathLike[str]] = (),
    n_jobs: int | None = 1,
    progress: ProgressCallback | None = None,
) -> AnalysisResult:
    """Locate the vowels of each take, and measure their formants.

    The first available source locates them: a TextGrid in `textgrids`, `aligner`, the manifest's columns,
    a TextGrid in the audio file's directory, the word's energy peak.

    Parameters
    ----------
    corpus : Corpus
    aligner : callable, optional
        Maps a recording and its transcript to tiers, as `ForcedAligner` does.
    textgrids : str or path-like, optional
        A directory of TextGrids.
    tier : str, optional
        The name of the TextGrids' vowel or phone tier.
    reference : str, optional
        The group that the others are compared with.
    order : int, optional
        The LPC order.
    ceiling : float, optional
        The upper edge of the band that LPC models, in Hz.
    speakers : sequence of str, optional
        The speakers to include. The default is all.
    channels : sequence of int, optional
        The microphones to use, counted from 1.
    source_paths : sequence of path-like
        The arguments of `Corpus.load`. The result's file names are relative to them.
    n_jobs : int, optional
        The number of workers, as in joblib.
    progress : callable, optional
        Receives the number of measured takes and the total.

    Returns
    -------
    AnalysisResult
        The tables of `summarize_vowels`, and the alignments from `aligner`.
    """
    selection = corpus.of_speakers(speakers)
    takes, corpus = selection.takes, replace(corpus, notes=selection.notes)
    reference = select_reference_group([take.group or DEFAULT_LABEL for take in takes], reference)
    # Paths are relative to the whole corpus, so that they do not depend on `speakers`.
    relative_paths = get_relative_textgrid_paths(corpus.takes) if aligner or textgrids else {}
    directory = Path(textgrids).absolute() if textgrids else None
    textgrid_paths = find_textgrids(relative_paths, directory) if directory else None
    other_paths = [*textgrid_paths.values(), directory / "*"] if textgrid_paths and directory else []
    result, names = create_result("vowels", corpus, source_paths, other_paths)
    if relative_paths and names.root_count > 1:
        # The takes' common directory is above their roots, so its layout is read but never written.
        relative_paths = {
            path: get_sidecar_textgrid_path(Path(names.get_name(path))) for path in relative_paths
        }
        if textgrid_paths and directory:
            candidates = find_textgrids(relative_paths, directory)
            textgrid_paths |= {
                path: candidate for path, candidate in candidates.items() if candidate.is_file()
            }
    extractor = _TokenExtractor(aligner, textgrid_paths, tier, order, ceiling, channels)
    seconds_per_take = _SECONDS_PER_ALIGNED_TAKE if aligner else None
    measurements = result.measure_takes(
        extractor.extract_tokens, takes, names, n_jobs, progress, seconds_per_take
    )
    tokens = [token for _, (take_tokens, _) in measurements for token in take_tokens]
    tokens = flag_outliers([replace(token, path=names.get_name(token.path)) for token in tokens])
    summary = summarize_vowels(
        tokens, reference_group=reference if any(token.group == reference for token in tokens) else None
    )
    result.tables, result.notes = summary.tables, result.notes + summary.notes
    if unannotated_count := sum(token.located_by == "loudness" for token in tokens):
        result.notes.append(
            f"{unannotated_count} takes have no vowel times, TextGrid or model, "
            "so they were measured at their energy peak"
        )
    for take, (_, tiers) in measurements:
        for name, intervals in tiers.items():
            result.alignments.setdefault(relative_paths[take.path], {}).setdefault(name, []).extend(intervals)
    return result


@dataclass(frozen=True)
class _TokenExtractor:
    """The per-take step of `analyze_vowels`, which is pickled for worker processes."""

    aligner: Aligner | None
    textgrid_paths: dict[Path, Path] | None
    tier: str | None
    order: int | None
    ceiling: Hertz | None
    channels: Sequence[int] | None
    _textgrid_cache: dict[Path, Tiers] = field(default_factory=dict)

    def extract_tokens(self, take: Take, recording: Recording) -> tuple[list[VowelToken], Tiers]:
        """Return a take's tokens, and its tiers if forced alignment located them."""
        recording = recording.select(self.channels)
        located_by, locations, aligned_tiers = self._locate_vowels(take, recording)
        samples = recording.samples
        if len(samples) > 1:
            samples = samples[check_channel_health(recording).usable_channels or slice(None)]
        labels = take.name, take.speaker or DEFAULT_LABEL, take.group or DEFAULT_LABEL, take.word
        tokens = []
        for file_time, start, end, interval_label in locations:
            if not (vowel := normalize_label(take.extra.get("vowel", "")) or interval_label or take.word):
                raise InputError("has no label; use a manifest with a word or vowel column")
            if not 0 <= (time := file_time - recording.offset) <= recording.duration:
                raise InputError(
                    f"the vowel at {file_time:g} s is outside the take, which spans {recording.offset:.3f} "
                    f"to {recording.offset + recording.duration:.3f} s of the file"
                )
            estimate = measure_formants(samples, recording.rate, time, order=self.order, ceiling=self.ceiling)
            f1, f2 = (None if math.isnan(value) else round(value) for value in (estimate.f1, estimate.f2))
            flag = get_quality_flag(estimate)
            tokens.append(VowelToken(*labels, vowel, f1, f2, flag, file_time, start, end, located_by, f1, f2))
        return tokens, aligned_tiers

    def _locate_vowels(self, take: Take, recording: Recording) -> tuple[str, list[VowelLocation], Tiers]:
        """Return the `located_by` value, the locations, and any tiers from forced alignment."""
        if self.textgrid_paths:
            if (path := self.textgrid_paths[take.path]).is_file():
                if not (locations := self._read_locations(path, take)):
                    raise InputError(f"{path} has no vowel interval for this take")
                return "textgrid", locations, {}
            if not self.aligner:
                raise InputError(f"has no TextGrid at {path}")
        if self.aligner:
            tiers = self.aligner(recording, take.word)
            if not (locations := locate_vowels_in_tiers(tiers, take)):
                raise InputError(f"the pronunciation of {take.word!r} has no vowel")
            return "alignment", locations, tiers
        if location := locate_vowel_from_columns(take):
            return "columns", [location], {}
        path = get_sidecar_textgrid_path(Path(take.base_directory, take.path))
        if path.is_file() and (locations := self._read_locations(path, take)):
            return "textgrid", locations, {}
        if location := locate_energy_peak(scan(recording)):
            return "loudness", [location], {}
        raise InputError("contains no speech")

    def _read_locations(self, path: Path, take: Take) -> list[VowelLocation]:
        """Return a take's vowels in a TextGrid. The last file is cached, since a session's takes share it."""
        if path not in self._textgrid_cache:
            self._textgrid_cache.clear()
            self._textgrid_cache[path] = read_tiers(path)
        return locate_vowels_in_tiers(self._textgrid_cache[path], take, self.tier)
