"""Go from the public data sets to the accuracy and speed figures of the README, peers included.

    python tools/reproduce_figures.py SOURCES OUTPUT [--only BENCHMARK...]

SOURCES has the unpacked data sets, or is already in the layout of docs/benchmark-data.md. OUTPUT receives
data/, scenes/ and streams/, which a later run reuses. The tables go to standard output.
"""

import argparse
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from convert_datasets import CONVERTERS, convert_dataset
from render_scenes import SCENES
from scenes import stream

from array_asr import InputError

type Command = list[str | Path]


@dataclass(frozen=True)
class Benchmark:
    """The inputs of one tool, bench_<name>.py."""

    datasets: Sequence[str] = ()
    """Besides those that its scenes and streams are rendered from."""
    scenes: Sequence[str] = ()
    streams: Sequence[str] = ()


BENCHMARKS = {
    "accuracy": Benchmark(("digits", "vowels"), scenes=SCENES),
    "peers": Benchmark(scenes=SCENES),
    "speed": Benchmark(("digits", "vowels"), scenes=("desk",)),
    "listen": Benchmark(streams=tuple(stream.SCENES)),
    "enhance": Benchmark(streams=("far", "tv")),
    "separate": Benchmark(streams=("tv",)),
    "locate": Benchmark(("sentences", "array")),
}


def list_datasets(benchmark: Benchmark) -> list[str]:
    """Return the subdirectories of the data that a benchmark and its rendering read."""
    return [
        *(("commands", "noise", "rooms") if benchmark.scenes or benchmark.streams else ()),
        *(("sounds",) if "drift" in benchmark.scenes else ()),
        *(("sentences",) if benchmark.streams else ()),
        *benchmark.datasets,
    ]


def iter_rendering_commands(
    benchmarks: Sequence[Benchmark], data_directory: Path, output_directory: Path, talkers: Sequence[str]
) -> Iterator[Command]:
    """Yield a command for each scene or stream that lacks a talker's last file."""
    for kind, last_file, flags in (("scenes", "test.csv", []), ("streams", "events.csv", ["--streams"])):
        directory = output_directory / kind
        for scene in dict.fromkeys(scene for benchmark in benchmarks for scene in getattr(benchmark, kind)):
            if missing := [name for name in talkers if not (directory / scene / name / last_file).exists()]:
                selection = ["--scenes", scene, "--talkers", *missing]
                yield ["render_scenes.py", data_directory, directory, *flags, *selection]


def iter_benchmark_commands(
    name: str, data_directory: Path, options: argparse.Namespace
) -> Iterator[Command]:
    """Yield the commands that print one benchmark's tables."""
    script, scenes = f"bench_{name}.py", options.output_directory / "scenes"
    streams = [
        [options.output_directory / "streams" / scene / talker for talker in options.talkers]
        for scene in BENCHMARKS[name].streams
    ]
    all_streams = [directory for directories in streams for directory in directories]
    match name:
        case "accuracy":
            tables = [] if options.all_tables else ["--tables", "default"]
            yield [script, scenes, data_directory, "--talkers", *options.talkers, *tables]
        case "peers":
            back_ends = ["--back-ends", "hmm", "dtw"] if options.without_whisper_peer else []
            yield [script, "table", scenes, "--talkers", *options.talkers, *back_ends]
        case "speed":
            yield [script, scenes, data_directory]
        case "listen":
            yield [script, *all_streams, "--data", data_directory]
        case "enhance":  # it pools its arguments
            yield from ([script, *directories] for directories in streams)
        case "separate" | "locate":
            yield [script, data_directory, *all_streams]


def run_tool(command: Command, is_dry_run: bool) -> bool:
    """Print a command as the heading of its output, run it, and return whether it succeeded."""
    script, *arguments = map(str, command)
    print(f"\n$ python tools/{script} {shlex.join(arguments)}", flush=True)
    path = Path(__file__).with_name(script)
    return is_dry_run or subprocess.run([sys.executable, path, *arguments], check=False).returncode == 0


def parse_options() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source_directory", type=Path, metavar="SOURCES")
    parser.add_argument("output_directory", type=Path, metavar="OUTPUT")
    parser.add_argument(
        "--only", nargs="+", choices=[*BENCHMARKS, "data"], default=list(BENCHMARKS),
        help="default: every benchmark; data converts all data sets",
    )  # fmt: skip
    parser.add_argument("--talkers", nargs="+", default=["t01", "t07", "t09", "t12"], metavar="TALKER")
    parser.add_argument("--all-tables", action="store_true", help="add the other tables of bench_accuracy.py")
    parser.add_argument(
        "--without-whisper-peer", action="store_true", help="omit the peer that needs PyTorch"
    )
    parser.add_argument("--dry-run", action="store_true", help="print the commands, and write nothing")
    options = parser.parse_args()
    if not options.source_directory.is_dir():
        parser.error(f"SOURCES must be a directory, got {options.source_directory}")
    return options


def main() -> None:
    """Convert, render and measure. A failed benchmark does not stop the others."""
    options = parse_options()
    source_directory, output_directory = options.source_directory, options.output_directory
    benchmarks = {name: BENCHMARKS[name] for name in options.only if name != "data"}
    required = [dataset for benchmark in benchmarks.values() for dataset in list_datasets(benchmark)]
    is_converted = any(source_directory.glob("commands/*/t*.flac"))
    data_directory = source_directory if is_converted else output_directory / "data"
    try:
        for dataset in CONVERTERS if "data" in options.only else dict.fromkeys(required):
            if is_converted and not (data_directory / dataset).is_dir():
                raise InputError(f"{source_directory}: has no directory {dataset}")
            if not options.dry_run:
                convert_dataset(dataset, source_directory, data_directory)
    except (InputError, OSError) as error:
        sys.exit(str(error))
    selected = list(benchmarks.values())
    for command in iter_rendering_commands(selected, data_directory, output_directory, options.talkers):
        if not run_tool(command, options.dry_run):
            sys.exit("rendering failed")
    failed_names = [
        name
        for name in benchmarks
        for command in iter_benchmark_commands(name, data_directory, options)
        if not run_tool(command, options.dry_run)
    ]
    if failed_names:
        sys.exit(f"failed: {' '.join(dict.fromkeys(failed_names))}")


if __name__ == "__main__":
    main()
