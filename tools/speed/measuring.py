"""Timers, and the data and model that the sections share."""

import json
import os
import platform
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from array_asr import ArrayRecognizer, Corpus
from array_asr.corpus.manifest import write_manifest
from array_asr.recognizers import DEFAULT_RECOGNIZER

# A child's peak memory starts from its parent's, so a small launcher process runs the command.
LAUNCHER = """
import json, resource, subprocess, sys, time
start_time = time.perf_counter()
process = subprocess.run(sys.argv[1:], capture_output=True, text=True)
wall, usage = time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN)
if process.returncode:
    sys.exit(process.stderr)
megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(json.dumps([wall, usage.ru_utime + usage.ru_stime, megabytes, process.stdout]))
"""


class ProcessMeasurement(NamedTuple):
    """Wall and CPU time in seconds, peak memory, and standard output."""

    wall: float
    cpu: float
    megabytes: float
    output: str


@dataclass
class Benchmark:
    """The input paths, and cached data of the first talker in the desk scene."""

    scenes: Path
    data: Path
    peer_script: Path
    temporary_directory: Path

    @cached_property
    def talker_directory(self):
        return min(self.scenes.glob("desk/*/train.csv")).parent

    @cached_property
    def train(self):
        return Corpus.load(self.talker_directory / "train.csv").takes

    @cached_property
    def test(self):
        return Corpus.load(self.talker_directory / "test.csv").takes

    @cached_property
    def model_path(self):
        """A model of the default system. Naming its recognizer makes missing weights an error."""
        return self.create_model(DEFAULT_RECOGNIZER)

    @property
    def environment(self):
        """Without cached bytecode, start-up times would mostly measure Python's compiler."""
        return os.environ | {
            "OPENBLAS_NUM_THREADS": "1",
            "OMP_NUM_THREADS": "1",
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def create_path(self, suffix=""):
        """Return an unused path in the temporary directory."""
        return self.temporary_directory / f"{time.monotonic_ns()}{suffix}"

    def create_model(self, recognizer):
        """Train and save a model, which compiles and caches the kernels, and return its path."""
        estimator, path = ArrayRecognizer(recognizer).fit(self.train), self.create_path(".model")
        estimator.recognize(self.test[0])
        estimator.save(path)
        return path

    def create_manifest(self, takes, count=None):
        """Write a manifest of `takes`, repeated or truncated to `count`, and return its path."""
        path = self.create_path(".csv")
        write_manifest(path, islice(cycle(takes), count or len(takes)))
        return path

    def run_python(self, *arguments):
        """Measure a Python process with the given arguments."""
        command = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, *map(str, arguments)]
        return ProcessMeasurement(*json.loads(subprocess.check_output(command, env=self.environment)))

    def run_command(self, *arguments):
        """Measure an array-asr command."""
        return self.run_python("-m", "array_asr", *arguments)


def measure_cpu_seconds(function, *arguments, **options):
    """Return the CPU time of a call."""
    start_time = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start_time


def measure_ms_per_item(function, items, rounds=2):
    """Return the CPU time per item in the fastest round, after an untimed call that loads the code."""
    function(items[0])
    min_seconds = min(sum(measure_cpu_seconds(function, item) for item in items) for _ in range(rounds))
    return 1000 * min_seconds / len(items)


def measure_min_wall_times(rounds, *runs):
    """Return each run's minimum wall time. The runs are interleaved, so that load affects them equally."""
    return [min(times) for times in zip(*([run().wall for run in runs] for _ in range(rounds)), strict=True)]


def format_verdict(target, met):
    """Format a target and whether it was met."""
    return f"{target}: {'met' if met else 'missed'}"


def describe_machine():
    """Return a sentence that names the processor and the software versions."""
    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = match[1] if match else platform.machine()
    return (
        f"Measured on {os.cpu_count()} cores of {processor}, {platform.system()}, "
        f"Python {platform.python_version()}, numpy {version('numpy')}, numba {version('numba')}."
    )
