"""Run a command's Python function on each input in turn, and print the CPU times and peak memory as JSON.

    python python_calls.py COMMAND MODEL OUTPUT_DIRECTORY INPUT...

The inputs must be in ascending order of size, because peak memory never decreases.
"""

import json
import resource
import sys
import time
from pathlib import Path

from array_asr import ArrayRecognizer, Corpus, Recording
lazy from array_asr.beamforming.enhance import enhance
lazy from array_asr.beamforming.separation import separate_sources
lazy from array_asr.corpus.conversion import convert_corpus
lazy from array_asr.corpus.splits import make_split
lazy from array_asr.evaluation.experiment import Experiment
lazy from array_asr.evaluation.grid import make_grid
lazy from array_asr.evaluation.runner import run
lazy from array_asr.live.listening import listen

COMPARED_COMBINERS = ["single", "auto"]
FUNCTIONS = {
    "train": lambda path, model, output: ArrayRecognizer().fit(Corpus.load(path)).save(output),
    "compare": lambda path, model, output: run(
        Experiment(make_split(Corpus.load(path)), make_grid(combiner=COMPARED_COMBINERS))
    ),
    "enhance": lambda path, model, output: enhance(Recording.load(path)),
    "separate": lambda path, model, output: separate_sources(Recording.load(path)),
    "listen": lambda path, model, output: list(listen(ArrayRecognizer.load(model), path)),
    "convert": lambda path, model, output: convert_corpus(path, output, to="lhotse"),
}


def main():
    """Print `[seconds, ru_maxrss]` for each input. Input n writes to the file or directory named n."""
    command, model, output_directory, *paths = sys.argv[1:]
    measurements = []
    for index, path in enumerate(paths):
        start_time = time.process_time()
        FUNCTIONS[command](path, model, Path(output_directory, str(index)))
        seconds = time.process_time() - start_time
        measurements.append([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss])
    print(json.dumps(measurements))


if __name__ == "__main__":
    main()
