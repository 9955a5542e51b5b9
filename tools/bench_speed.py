"""Time every feature against its baselines and targets. Run it on an idle machine with two or more cores.

    python tools/bench_speed.py SCENES DATA [--peers SCRIPT] [--only A,B] [--write docs/speed.md]

SCENES contains <scene>/<talker>/train.csv and test.csv, including the scene `desk`. DATA contains
digits/all.csv and vowels/all.csv. SCRIPT, by default bench_peers.py, is run as `SCRIPT FRONT BACK DIRECTORY`,
and prints a JSON object with `words`, `wer` and `test_s`, in CPU seconds. The baselines need the bench extra.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from speed import commands, libraries, recognition, scale
from speed.measuring import Benchmark, describe_machine
from threadpoolctl import threadpool_limits

SECTIONS = {
    "recognition": recognition.compare_with_peers,
    "stages": recognition.time_stages,
    "libraries": libraries.compare_with_libraries,
    "choices": recognition.time_options,
    "startup": commands.time_startup,
    "commands": commands.time_commands,
    "jobs": scale.time_parallel_jobs,
    "scale": scale.measure_scaling,
}
# These results belong to other pages, so --write does not apply to them.
OTHER_TOOLS = {
    "simulation": lambda benchmark: ["bench_simulation.py", benchmark.data / "digits/all.csv"],
    "svm": lambda benchmark: ["bench_svm.py", "speed", benchmark.data / "digits/all.csv"],
    "split-hour": lambda benchmark: [
        "bench_split.py",
        benchmark.talker_directory,
        "--hour",
        benchmark.temporary_directory,
    ],
}
DEFAULT_SECTIONS = [*SECTIONS, "simulation", "svm"]


def format_table(rows):
    """Format rows as a Markdown table; the first is the header."""
    header, *body = rows
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *body))


def write_section(page, name, text):
    """Print a section, and replace the text between its two markers in `page` if that is given."""
    print(f"\n## {name}\n\n{text}", flush=True)
    if page:
        pattern = re.compile(f"(<!-- {name} -->\n).*?(<!-- /{name} -->)", re.DOTALL)
        content, count = pattern.subn(lambda match: f"{match[1]}{text}\n{match[2]}", page.read_text("utf-8"))
        if not count:
            sys.exit(f"{page}: has no <!-- {name} --> and <!-- /{name} -->")
        page.write_text(content, "utf-8")


def main():
    """Parse the command line and print the measurements."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--peers", type=Path, default=Path(__file__).with_name("bench_peers.py"), metavar="SCRIPT"
    )
    parser.add_argument(
        "--only", default=",".join(DEFAULT_SECTIONS), help=f"of {', '.join(SECTIONS | OTHER_TOOLS)}"
    )
    parser.add_argument("--write", type=Path, metavar="PAGE", help="replace the tables in this page")
    arguments = parser.parse_args()
    names = arguments.only.split(",")
    if unknown := set(names) - {*SECTIONS, *OTHER_TOOLS}:
        parser.error(f"unknown section {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as temporary_directory, threadpool_limits(1):
        benchmark = Benchmark(
            arguments.scenes.resolve(), arguments.data.resolve(), arguments.peers, Path(temporary_directory)
        )
        write_section(arguments.write, "machine", describe_machine())
        for name in names:
            if name in SECTIONS:
                write_section(arguments.write, name, format_table(SECTIONS[name](benchmark)))
            else:
                script, *script_arguments = OTHER_TOOLS[name](benchmark)
                print(f"\n## {name}\n", flush=True)
                command: list = [sys.executable, Path(__file__).with_name(script), *script_arguments]
                subprocess.run(command, env=benchmark.environment, check=True)


if __name__ == "__main__":
    main()
