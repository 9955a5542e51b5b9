"""Scaling of the commands with the number of cores, the size of the input and the vocabulary."""

import json
from dataclasses import replace
from functools import partial
from itertools import cycle

from array_asr import Corpus
from speed import python_calls
from speed.commands import build_command_line, write_concatenated_takes
from speed.measuring import format_verdict, measure_min_wall_times

LARGE_CORPUS_SIZE = 2560
VOCABULARY_SIZE, TRAINING_TAKE_COUNT = 500, 510
MIN_REAL_TIME_MULTIPLE = 30
COMPARED_TAKE_COUNT, STREAM_SECONDS, CONVERTED_ROW_COUNT = 20, 30, 1000
SIZE_FACTORS, MAX_GROWTH = (1, 10), 11
# Ratios that allow for measurement noise.
TIME_TOLERANCE, MEMORY_TOLERANCE = 1.05, 1.05


def time_parallel_jobs(benchmark):
    """Yield the wall times of `recognize` with one job and with two."""
    yield "`recognize`", "`--jobs 1` (s)", "`--jobs 2` (s)", "Times as fast", "Target"
    for name, data, rounds, target, min_speedup in (
        ("One recording", benchmark.test[0].path, 5, "not slower", 1 / TIME_TOLERANCE),
        (
            f"{LARGE_CORPUS_SIZE:,} recordings",
            benchmark.create_manifest(benchmark.test, LARGE_CORPUS_SIZE),
            2,
            "1.7",
            1.7,
        ),
    ):
        runs = [
            partial(benchmark.run_command, "recognize", benchmark.model_path, data, "--jobs", n_jobs)
            for n_jobs in (1, 2)
        ]
        serial_seconds, parallel_seconds = measure_min_wall_times(rounds, *runs)
        yield (
            name,
            f"{serial_seconds:.2f}",
            f"{parallel_seconds:.2f}",
            f"{serial_seconds / parallel_seconds:.2f}",
            format_verdict(target, serial_seconds / parallel_seconds >= min_speedup),
        )


def build_large_vocabulary(benchmark, count):
    """Return training takes of `count` words, treating each (scene, talker, word) as a distinct word."""
    manifests = sorted(benchmark.scenes.glob("*/*/train.csv"), key=lambda path: "desk" not in path.parts)
    takes = [
        replace(take, word=f"{number:03} {take.word}", speaker="")
        for number, path in enumerate(manifests)
        for take in Corpus.load(path)
    ]
    words = set(sorted({take.word for take in takes})[:count])
    if len(words) < count:
        raise SystemExit(
            f"{benchmark.scenes}: has {len(words)} words over all its talkers; {count} are needed"
        )
    return [take for take in takes if take.word in words]


def format_growth_row(work, small, large, max_megabytes=None, max_memory_ratio=MAX_GROWTH):
    """Return the row for the (CPU seconds, megabytes) of an input, and of one ten times as large."""
    time_ratio, memory_ratio = large[0] / small[0], large[1] / small[1]
    target = f"{MAX_GROWTH} times" + ", and the same memory" * (max_memory_ratio < MAX_GROWTH)
    is_met = time_ratio <= MAX_GROWTH and memory_ratio <= max_memory_ratio
    if max_megabytes:
        target, is_met = f"{target}, and {max_megabytes / 1000:g} GB", is_met and large[1] < max_megabytes
    seconds, megabytes = f"{small[0]:.1f} and {large[0]:.1f}", f"{small[1]:.0f} and {large[1]:.0f}"
    outcome = f"{time_ratio:.1f} times the time, {memory_ratio:.2f} times the memory"
    return work, seconds, megabytes, outcome, format_verdict(target, is_met)


def measure_shell_growth(benchmark, arguments, paths):
    """Return the (CPU seconds, megabytes) of a command for each path, which replaces `...` in `arguments`."""
    runs = (
        benchmark.run_command(
            *build_command_line(benchmark, [path if part is ... else part for part in arguments])
        )
        for path in paths
    )
    return [(run.cpu, run.megabytes) for run in runs]


def measure_python_growth(benchmark, command, paths, output_directory):
    """Return the (CPU seconds, megabytes) of a Python function for each path, after an untimed call."""
    output_directory.mkdir()
    arguments = command, benchmark.model_path, output_directory, paths[0], *paths
    run = benchmark.run_python(python_calls.__file__, *arguments)
    _, *measurements = json.loads(run.output)
    return [(seconds, run.megabytes * peak / measurements[-1][1]) for seconds, peak in measurements]


def list_growth_cases(benchmark):
    """Return the description, the command line and the two inputs of each command other than `train`."""

    def format_sizes(size, unit):
        return " and ".join(f"{factor * size:,}" for factor in SIZE_FACTORS) + f" {unit}"

    takes = [take for path in sorted(benchmark.scenes.glob("desk/*/train.csv")) for take in Corpus.load(path)]
    words = sorted({take.word for take in takes})[: COMPARED_TAKE_COUNT // 2]
    takes = [take for take in takes if take.word in words]
    corpora, tables = (
        [benchmark.create_manifest(takes, factor * count) for factor in SIZE_FACTORS]
        for count in (COMPARED_TAKE_COUNT, CONVERTED_ROW_COUNT)
    )
    # The model's own talker, because another's words take longer to recognise.
    streams = [
        write_concatenated_takes(benchmark, cycle(benchmark.test), factor * STREAM_SECONDS)
        for factor in SIZE_FACTORS
    ]
    combiners, durations = ",".join(python_calls.COMPARED_COMBINERS), format_sizes(STREAM_SECONDS, "s")
    return [
        (
            format_sizes(COMPARED_TAKE_COUNT, "takes"),
            ["compare", ..., "--combiner", combiners, "-o", None, "--jobs", 1],
            corpora,
        ),
        (durations, ["enhance", ..., "-o", None, "--jobs", 1], streams),
        (durations, ["separate", ..., "-o", None], streams),
        (durations, ["listen", benchmark.model_path, ...], streams),
        (format_sizes(CONVERTED_ROW_COUNT, "rows"), ["convert", ..., "-o", None, "--to", "lhotse"], tables),
    ]


def measure_training_growth(benchmark):
    """Yield the rows of `train`, and of recognition with the largest model."""
    small, large = (build_large_vocabulary(benchmark, TRAINING_TAKE_COUNT // 2 // n) for n in (10, 1))
    arguments = ["train", ..., "-o", None, "--jobs", 1]
    runs = measure_shell_growth(benchmark, arguments, map(benchmark.create_manifest, (small, large)))
    yield format_growth_row(f"`train`, {len(small)} and {len(large)} takes, shell", *runs, max_megabytes=2000)

    counts, directory = (VOCABULARY_SIZE // 10, VOCABULARY_SIZE), benchmark.create_path()
    paths = [benchmark.create_manifest(build_large_vocabulary(benchmark, count)) for count in counts]
    runs = measure_python_growth(benchmark, "train", paths, directory)
    yield format_growth_row(f"`train`, {counts[0]} and {counts[1]} words, Python", *runs)

    model_path = max(directory.iterdir())
    run = benchmark.run_command("recognize", model_path, benchmark.talker_directory / "test.csv", "--jobs", 1)
    real_time_multiple = sum(take.load().duration for take in benchmark.test) / run.cpu
    yield (
        f"`recognize`, {len(benchmark.test)} among {VOCABULARY_SIZE} words", f"{run.cpu:.1f}",
        f"{run.megabytes:.0f}", f"{real_time_multiple:.0f} times real time",
        format_verdict(MIN_REAL_TIME_MULTIPLE, real_time_multiple >= MIN_REAL_TIME_MULTIPLE),
    )  # fmt: skip


def measure_scaling(benchmark):
    """Yield CPU time and peak memory for an input of the usual size, and for one ten times as large."""
    yield "Work", "s", "MB", "Outcome", "Target"
    counts = [factor * len(benchmark.test) for factor in SIZE_FACTORS]
    paths = [benchmark.create_manifest(benchmark.test, count) for count in counts]
    runs = measure_shell_growth(benchmark, ["recognize", benchmark.model_path, ..., "--jobs", 1], paths)
    work = f"`recognize`, {counts[0]} and {counts[1]:,} recordings, shell"
    yield format_growth_row(work, *runs, max_memory_ratio=MEMORY_TOLERANCE)
    yield from measure_training_growth(benchmark)
    for sizes, arguments, paths in list_growth_cases(benchmark):
        work = f"`{arguments[0]}`, {sizes}"
        yield format_growth_row(f"{work}, shell", *measure_shell_growth(benchmark, arguments, paths))
        runs = measure_python_growth(benchmark, arguments[0], paths, benchmark.create_path())
        yield format_growth_row(f"{work}, Python", *runs)
