"""Batch enhancement of takes into audio files."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from array_asr.audio.files import MICROPHONE_PLACEHOLDER
from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.writer import open_audio_writer
from array_asr.beamforming.enhance import enhance_excerpt, resolve_method
from array_asr.beamforming.excerpt_input import open_excerpt
from array_asr.core.errors import ChoiceError, InputError, convert_memory_error
from array_asr.core.types import ProgressCallback, Seconds
from array_asr.corpus.manifest import MANIFEST_FILENAME, write_manifest
from array_asr.corpus.take import Take
from array_asr.io.overwrite_protection import OutputDirectory
from array_asr.parallel import count_workers, map_in_order

# Low estimates of the time per take, so that workers start only when they shorten the run.
_BEAMFORMING_SECONDS: Seconds = 0.01
_SLOW_METHOD_SECONDS: Seconds = 0.05
_STEPS_PER_TAKE = 1000


@dataclass(frozen=True)
class EnhancementOutput:
    """The output path of one take, with its delays and faults by microphone number."""

    source: Take
    output: Path | None
    """None if the take failed; `notes` then gives the cause."""
    delays: dict[int, Seconds] = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def enhance_takes(
    takes: Sequence[Take],
    output: str | os.PathLike[str],
    method: str | None = None,
    *,
    channels: Sequence[int] | None = None,
    array: MicrophoneArray | str | None = None,
    direction: float | None = None,
    n_jobs: int | None = 1,
    progress: ProgressCallback | None = None,
) -> Iterator[EnhancementOutput]:
    """Enhance takes of any length in bounded memory, into mono files. No file is overwritten.

    Parameters
    ----------
    takes : sequence of Take
    output : path-like
        An audio file for a single take, or a directory. A directory also receives a manifest when the
        returned iterator is exhausted.
    method, array, direction
        As in `enhance`. `array` may be a name, and also selects its raw microphones.
    channels : sequence of int, optional
        Microphone numbers to use.
    n_jobs : int or None
        Number of workers, as in joblib.
    progress : callable, optional
        Receives the completed and the total step count. With one worker, a long take advances it in blocks.

    Returns
    -------
    iterator of EnhancementOutput
        In input order.
    """
    geometry = None if array is None else MicrophoneArray.load(array)
    method = resolve_method(method, geometry, direction)
    process_job = partial(_enhance_take, method, channels, geometry, direction)
    output, total_step_count = Path(output), _STEPS_PER_TAKE * len(takes)

    def report_progress(index: int, completed_count: int = 1, total_count: int = 1) -> None:
        if progress:
            progress(round(_STEPS_PER_TAKE * (index + completed_count / total_count)), total_step_count)

    if output.suffix[1:2].isalpha() and not output.is_dir():
        if len(takes) > 1:
            raise ChoiceError(f"{output}: must be a directory for {len(takes)} recordings, not a file")
        return iter(
            [process_job((take, output, output.absolute(), partial(report_progress, 0))) for take in takes]
        )
    directory = OutputDirectory(output)
    directory.check_replaceable(output / MANIFEST_FILENAME)
    # A worker may have another working directory, so it writes to the absolute path.
    paths = [output / name for name in _build_file_names(takes)]
    seconds_per_take = _BEAMFORMING_SECONDS if method in ("delay-and-sum", "mvdr") else _SLOW_METHOD_SECONDS
    is_serial = count_workers(n_jobs, seconds_per_take * len(takes)) == 1  # a worker cannot call back
    jobs = [
        (take, path, path.absolute(), partial(report_progress, index) if is_serial else None)
        for index, (take, path) in enumerate(zip(takes, paths, strict=True))
    ]
    results = map_in_order(process_job, jobs, n_jobs=n_jobs, seconds_per_item=seconds_per_take)
    return _write_manifest_on_completion(results, directory, report_progress)


def _build_file_names(takes: Sequence[Take]) -> list[str]:
    """Return the source stems with a .wav suffix, prefixed by an index unless they are unique."""
    names = [f"{take.path.stem.replace(MICROPHONE_PLACEHOLDER, '')}.wav" for take in takes]
    if len(set(map(str.casefold, names))) == len(names) and ".wav" not in names:
        return names
    return [f"{number:05d}_{name}" for number, name in enumerate(names, 1)]


def _enhance_take(
    method: str,
    channels: Sequence[int] | None,
    array: MicrophoneArray | None,
    direction: float | None,
    job: tuple[Take, Path, Path, ProgressCallback | None],
) -> EnhancementOutput:
    """Enhance and write one take. An InputError or a MemoryError becomes a note."""
    take, output_path, absolute_path, progress = job
    try:
        OutputDirectory(absolute_path.parent).check_replaceable(absolute_path, hint="choose another name")
        with (
            convert_memory_error(take.name),
            open_excerpt(take, channels, array) as excerpt,
            open_audio_writer(absolute_path, excerpt.rate) as append_block,
        ):
            summary = enhance_excerpt(excerpt, append_block, method, array, direction, progress)
    except InputError as error:
        return EnhancementOutput(
            take, None, notes=(str(error).replace(str(absolute_path), str(output_path)),)
        )
    return EnhancementOutput(take, output_path, summary.delays, summary.faults, summary.notes)


def _write_manifest_on_completion(
    results: Iterator[EnhancementOutput], directory: OutputDirectory, report_completion: Callable[[int], None]
) -> Iterator[EnhancementOutput]:
    """Yield `results`, then write a manifest of the successful ones."""
    takes = []
    with directory.lock():
        directory.check_replaceable(manifest_path := directory.path / MANIFEST_FILENAME)
        for index, result in enumerate(results):
            report_completion(index)
            if result.output:
                take = result.source
                # Time columns refer to the source file, so they are invalid for an excerpt.
                time_suffixes = ("_start", "_end", "_time") if take.start else ()
                extra = {
                    name: value for name, value in take.extra.items() if not name.endswith(time_suffixes)
                }
                takes.append(
                    replace(take, path=result.output, start=None, end=None, extra=extra, mic_files=())
                )
            yield result
        if takes:
            write_manifest(manifest_path, takes)
