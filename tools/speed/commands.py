"""Run times of the commands, from the shell and in a running interpreter."""

import os
from functools import partial
from math import inf
from unittest.mock import patch

import numpy as np
from bench_split import SAMPLE_RATE, iter_session_blocks
from click.testing import CliRunner

from array_asr import Corpus, Recording
from array_asr.audio.writer import write_audio
from array_asr.cli.main import cli
from array_asr.io.csv_writer import write_csv
from array_asr.recognizers import DEFAULT_RECOGNIZER
from speed.measuring import format_verdict, measure_cpu_seconds, measure_min_wall_times

MAX_COLD_DEMO_SECONDS = 30
IMPORTS = "import numpy, scipy.fft, soundfile, numba"


def time_startup(benchmark):
    """Yield the wall times of short commands, and of importing their dependencies."""
    yield "From the shell", "s", "Target"
    model_paths = {DEFAULT_RECOGNIZER: benchmark.model_path, "word-hmm": benchmark.create_model("word-hmm")}
    help_seconds, import_seconds, *recognize_times = measure_min_wall_times(
        5,
        lambda: benchmark.run_command("--help"),
        lambda: benchmark.run_python("-c", IMPORTS),
        *(
            partial(benchmark.run_command, "recognize", path, benchmark.test[0].path)
            for path in model_paths.values()
        ),
    )
    yield "`array-asr --help`", f"{help_seconds:.2f}", ""
    yield f'`python -c "{IMPORTS}"`', f"{import_seconds:.2f}", ""
    for name, seconds in zip(model_paths, recognize_times, strict=True):
        yield (
            f"`recognize`, one file, `{name}`",
            f"{seconds:.2f} ({seconds / import_seconds:.2f} times the imports)",
            format_verdict("twice the imports", seconds <= 2 * import_seconds),
        )
    for name, max_seconds in ((DEFAULT_RECOGNIZER, 15), ("word-hmm", 5)):
        arguments = benchmark.talker_directory / "train.csv", "--recognizer", name, "-o"
        run = min(benchmark.run_command("train", *arguments, benchmark.create_path()) for _ in range(2))
        yield (
            f"`train`, {len(benchmark.train)} takes, `{name}`",
            f"{run.wall:.2f} ({run.megabytes:.0f} MB)",
            format_verdict(f"{max_seconds} s and 1 GB", run.wall < max_seconds and run.megabytes < 1000),
        )


def write_concatenated_takes(benchmark, takes, seconds=inf):
    """Write the takes as one recording, truncated to `seconds`, and return its path."""
    path, blocks, remaining_count = benchmark.create_path(".wav"), [], seconds * SAMPLE_RATE
    for take in takes:
        samples = take.load().samples
        blocks.append(samples[:, : min(samples.shape[1], remaining_count)])
        if (remaining_count := remaining_count - samples.shape[1]) <= 0:
            break
    write_audio(path, Recording(np.hstack(blocks), SAMPLE_RATE))
    return path


def build_command_line(benchmark, arguments):
    """Return the arguments as strings, with a new output path for each None."""
    return [str(benchmark.create_path() if part is None else part) for part in arguments]


def build_command_arguments(benchmark, count):
    """Return each command's arguments for `count` recordings. None denotes a new output path."""
    words = sorted({take.word for take in benchmark.test})[: max(2, count // 4)]
    takes = [take for take in benchmark.test if take.word in words]
    array_manifest = benchmark.create_manifest(takes, count)
    digits, vowels = (
        benchmark.create_manifest(Corpus.load(benchmark.data / name / "all.csv").takes, count)
        for name in ("digits", "vowels")
    )
    session, answers, simulated = map(benchmark.create_path, (".wav", ".csv", ""))
    stream = write_concatenated_takes(benchmark, takes)
    benchmark.run_command("simulate", digits, "--references", "-o", simulated)
    write_audio(
        session,
        Recording(
            np.hstack([audio for audio, _ in iter_session_blocks(takes, "beep", "before", None)]), SAMPLE_RATE
        ),
    )
    rows = [
        {"speaker": "ana", "listener": number, "word": take.word, "heard": takes[number - 1].word}
        for number, take in enumerate(takes)
    ]
    write_csv(answers, rows, list(rows[0]))
    single_job = ("--jobs", 1)
    return {
        "check": [array_manifest, *single_job],
        "endpoints": [array_manifest, "--reference", array_manifest, *single_job],
        "enhance": [array_manifest, "-o", None, *single_job],
        "separate": [stream, "-o", None],
        "locate": [array_manifest, "--array", "uma-8"],
        "score": [simulated, "--reference", simulated],
        "convert": [array_manifest, "-o", None, "--to", "lhotse"],
        "info": [benchmark.model_path],
        "train": [array_manifest, "-o", None, *single_job],
        "recognize": [benchmark.model_path, array_manifest, *single_job],
        "listen": [benchmark.model_path, stream],
        "split": [session, "-o", None],
        "simulate": [digits, "-o", None, *single_job],
        "compare": [
            array_manifest,
            "--split",
            "folds:2",
            "--combiner",
            "single,vote,auto",
            "-o",
            None,
            *single_job,
        ],
        "analyze durations": [array_manifest, *single_job],
        "analyze vowels": [vowels, *single_job],
        "analyze listeners": [answers],
    }


def time_commands(benchmark):
    """Yield each command's CPU time for two input sizes."""
    sizes = (8, len(benchmark.test))
    yield "Command", *(f"{size} words, {mode} (s)" for size in sizes for mode in ("shell", "Python"))

    def invoke_in_process(arguments):
        outcome = CliRunner().invoke(cli, arguments, catch_exceptions=False)
        if outcome.exit_code:
            raise SystemExit(outcome.output)

    def build_arguments(name, arguments):
        return build_command_line(benchmark, [*name.split(), *arguments])

    small, large = (build_command_arguments(benchmark, size) for size in sizes)
    for name in small:
        invoke_in_process(build_arguments(name, small[name]))  # loads its code
        times = []
        for arguments in (small[name], large[name]):
            times += [
                benchmark.run_command(*build_arguments(name, arguments)).cpu,
                measure_cpu_seconds(invoke_in_process, build_arguments(name, arguments)),
            ]
        yield f"`{name}`", *(f"{seconds:.2f}" for seconds in times)
    with patch.dict(os.environ, NUMBA_CACHE_DIR=str(benchmark.create_path())):
        cold_seconds = benchmark.run_command("demo", "-o", benchmark.create_path()).wall
        warm_seconds = benchmark.run_command("demo", "-o", benchmark.create_path()).wall
    verdict = format_verdict(f"{MAX_COLD_DEMO_SECONDS} s", cold_seconds < MAX_COLD_DEMO_SECONDS)
    yield "`demo`, first run (wall time, all cores)", "", "", f"{cold_seconds:.1f} ({verdict})", ""
    yield "`demo`, later runs (wall time, all cores)", "", "", f"{warm_seconds:.1f}", ""
