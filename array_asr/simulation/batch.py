"""Simulating a corpus into an output directory."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from array_asr.audio.files import open_audio
from array_asr.audio.recording import Recording
from array_asr.audio.writer import contains_recording, open_audio_writer, write_audio
from array_asr.core.errors import InputError, convert_memory_error
from array_asr.core.types import Array, ProgressCallback, Seconds
from array_asr.corpus.corpus import Corpus, Take
from array_asr.corpus.manifest import MANIFEST_FILENAME, get_reference_path, write_manifest
from array_asr.corpus.tables import parse_number
from array_asr.io.overwrite_protection import OutputDirectory
from array_asr.parallel import map_in_order
from array_asr.simulation.diffuse import SAMPLE_RATE
from array_asr.simulation.simulator import DryTake, GroundTruth, Rendering, Simulator
from array_asr.simulation.stream import StreamRenderer

# `Corpus.load` skips a directory whose name starts with an underscore, so references are never takes.
_REFERENCE_DIRECTORY = "_references"
# Low estimates of the time per take, so that workers start only when they shorten the run.
_RENDER_SECONDS = 0.003
_IMPAIRMENT_SECONDS = 0.003
# The times within a take that `endpoints --reference` and `analyze vowels` read.
_ANNOTATION_COLUMNS = (
    "soft_start",
    "true_start",
    "true_end",
    "soft_end",
    "vowel_start",
    "vowel_end",
    "steady_time",
)

type _Outcome = tuple[Take, tuple[str, ...]] | str
"""A take's manifest row and notes, or an error message."""


@dataclass(frozen=True)
class SimulationResult:
    """The output of `simulate_corpus`."""

    corpus: Corpus
    """The takes of the output manifest."""
    failures: tuple[str, ...]
    """One error message for each unusable input take."""


def simulate_corpus(
    corpus: Corpus,
    output_directory: str | os.PathLike[str],
    simulator: Simulator,
    *,
    references: bool = False,
    stream: bool = False,
    channels: tuple[int, ...] | None = None,
    n_jobs: int | None = 1,
    progress: ProgressCallback | None = None,
) -> SimulationResult:
    """Write a 16-bit WAV file for each take, or for each speaker, then `manifest.csv`.

    Only the calling process writes, and no file is overwritten. An interrupted run can be repeated with the
    same `output_directory`.

    Parameters
    ----------
    corpus : Corpus
    output_directory : path-like
    simulator : Simulator
    references : bool
        Also write each file's `Rendering.reference`, named in the column `reference`.
    stream : bool
        Write one continuous recording for each speaker, with the takes in random order. Memory does not
        depend on its length.
    channels : tuple of int or None
        The microphone number to read from multichannel takes.
    n_jobs : int or None
        Maximum number of worker processes; -1 uses all cores.
    progress : callable or None
        Called with the number of completed takes and the total.

    Returns
    -------
    SimulationResult
    """
    takes, failures, notes = [], [], list[str]()
    write_files = _write_streams if stream else _write_takes
    with OutputDirectory(output_directory).lock() as output:
        output.check_replaceable(manifest := output.path / MANIFEST_FILENAME)
        for number, outcome in enumerate(
            write_files(corpus, output, simulator, references, channels, n_jobs), 1
        ):
            if isinstance(outcome, str):
                failures.append(outcome)
            else:
                takes.append(outcome[0])
                notes += outcome[1]
            if progress:
                progress(number, len(corpus))
        if takes:
            write_manifest(manifest, takes)
    return SimulationResult(Corpus(takes, tuple(dict.fromkeys(notes))), tuple(failures))


def _write_takes(
    corpus: Corpus,
    output: OutputDirectory,
    simulator: Simulator,
    references: bool,
    channels: tuple[int, ...] | None,
    n_jobs: int | None,
) -> Iterator[_Outcome]:
    """Write a file for each take."""
    render = partial(simulator.render, channels=channels, reference=references)
    seconds_per_take = _RENDER_SECONDS + (_IMPAIRMENT_SECONDS if simulator.impairment else 0)
    renderings: Iterator[Rendering | str] = map_in_order(
        partial(_process_take, render), corpus.takes, n_jobs=n_jobs, seconds_per_item=seconds_per_take
    )
    for number, (take, rendering) in enumerate(zip(corpus, renderings, strict=True), 1):
        if isinstance(rendering, str):
            yield rendering
            continue
        paths = _build_paths(output, f"{number:05d}_{_slugify(take.word) or 'take'}.wav", references)
        for path, recording in zip(
            paths, filter(None, (rendering.recording, rendering.reference)), strict=True
        ):
            _write_unless_identical(output, path, Recording(_quantize(recording.samples), SAMPLE_RATE))
        yield _build_take(take, simulator, rendering, *paths), rendering.recording.notes


def _write_streams(
    corpus: Corpus,
    output: OutputDirectory,
    simulator: Simulator,
    references: bool,
    channels: tuple[int, ...] | None,
    n_jobs: int | None,
) -> Iterator[_Outcome]:
    """Write a continuous recording for each speaker who has a usable take."""
    takes_by_speaker = defaultdict(list)
    for take in corpus:
        takes_by_speaker[take.speaker].append(take)
    prepare = partial(_process_take, partial(simulator.prepare_take, channels=channels))
    for number, (speaker, takes) in enumerate(takes_by_speaker.items(), 1):
        paths = _build_paths(output, f"{number:03d}_{_slugify(speaker) or 'stream'}.wav", references)
        order_rng, stream_rng = simulator.create_rng("stream", speaker).spawn(2)
        takes = [takes[index] for index in order_rng.permutation(len(takes))]
        dry_takes: Iterator[DryTake | str] = map_in_order(
            prepare, takes, n_jobs=n_jobs if simulator.impairment else 1, seconds_per_item=_IMPAIRMENT_SECONDS
        )
        with ExitStack() as stack:
            renderer = None
            for take, dry in zip(takes, dry_takes, strict=True):
                if isinstance(dry, str):
                    yield dry
                    continue
                if renderer is None:
                    channel_count = len(simulator.output_indices)
                    writers = [
                        stack.enter_context(_open_writer(output, path, channel_count)) for path in paths
                    ]
                    renderer = StreamRenderer(simulator, stream_rng, *writers)
                truth = renderer.append_take(dry)
                row = _build_take(take, simulator, truth, *paths)
                start, end = round(truth.start, 4), round(truth.end, 4)
                yield replace(row, start=start, end=end), dry.source.notes
            if renderer:
                renderer.finish_stream()


def _process_take[Output](function: Callable[[Take], Output], take: Take) -> Output | str:
    """Return `function(take)`, or the error message if `take` is unusable."""
    try:
        with convert_memory_error(take.name):
            return function(take)
    except InputError as error:
        return str(error)


def _slugify(label: str) -> str:
    """Reduce `label` to at most 40 characters that are valid in any file name."""
    return re.sub(r"[^a-z0-9]+", "-", label.lower())[:40].strip("-")


def _build_paths(output: OutputDirectory, file_name: str, references: bool) -> list[Path]:
    """Return the path of a mixture and, with `references`, that of its reference."""
    return [output.path / file_name, *[output.path / _REFERENCE_DIRECTORY / file_name] * references]


def _build_take(
    take: Take, simulator: Simulator, truth: GroundTruth, path: Path, reference_path: Path | None = None
) -> Take:
    """Return the manifest row of the rendering of `take`."""
    impairments = (take.extra.get("impairment"), simulator.impairment.label if simulator.impairment else None)
    # Without `scene`, a column named `source` is the user's, and does not identify the utterance.
    previous_fingerprint = take.extra.get("source") if "scene" in take.extra else None
    # The input's reference does not describe the new recording.
    has_reference = get_reference_path(take.extra)
    extra = {name: text for name, text in take.extra.items() if not (name == "reference" and has_reference)}
    columns = {
        **_shift_annotations(extra, truth.time_shift),
        "speech_start": f"{truth.start:.4f}",
        "speech_end": f"{truth.end:.4f}",
        "scene": simulator.scene.name,
        "impairment": "; ".join(filter(None, impairments)),
        "position": str(truth.position_index + 1),
        "faults": " ".join(f"{number}:{kind}" for number, kind in truth.faults.items()),
        "source": previous_fingerprint or truth.source_fingerprint,
        **({"reference": str(reference_path.absolute())} if reference_path else {}),
    }
    return Take(path, take.word, take.speaker, take.group, take.take, take.split, extra=columns)


def _quantize(samples: Array) -> Array:
    """Clip `samples` to full scale, and round them to multiples of the 16-bit step."""
    return np.rint(samples.clip(-1, 1) * 32767) / 32768


def _shift_annotations(extra: Mapping[str, str], time_shift: Seconds | None) -> dict[str, str]:
    """Return `extra` with `time_shift` added to its `_ANNOTATION_COLUMNS`, or without them if it is None."""
    if time_shift is None:
        return {name: text for name, text in extra.items() if name not in _ANNOTATION_COLUMNS}
    times = {name: parse_number(extra.get(name, "")) for name in _ANNOTATION_COLUMNS}
    return {**extra, **{name: f"{time + time_shift:.4f}" for name, time in times.items() if time is not None}}


def _write_unless_identical(output: OutputDirectory, path: Path, recording: Recording) -> None:
    """Write `recording`, unless `path` already contains the same samples."""
    if not contains_recording(path, recording):
        output.check_replaceable(path)
        write_audio(path, recording)


@contextmanager
def _open_writer(
    output: OutputDirectory, path: Path, channel_count: int
) -> Iterator[Callable[[Array], None]]:
    """Yield a function that appends a block to `path`, or that verifies the block if `path` exists."""
    if not path.exists():
        with open_audio_writer(path, SAMPLE_RATE, channel_count) as append_block:
            yield lambda block: append_block(_quantize(block))
        return
    with ExitStack() as stack:
        try:
            file = stack.enter_context(open_audio(path))
        except InputError:
            output.check_replaceable(path)
            raise
        frame_count = 0

        def verify_block(block: Array) -> None:
            nonlocal frame_count
            start, frame_count = frame_count, frame_count + block.shape[1]
            if frame_count > file.frame_count or not np.array_equal(
                file.read_frames(start, frame_count), _quantize(block)
            ):
                output.check_replaceable(path)

        yield verify_block
        if (file.frame_count, file.rate) != (frame_count, SAMPLE_RATE):
            output.check_replaceable(path)
