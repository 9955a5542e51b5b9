"""Run the papers' protocols on public corpora, with simulated impairments in place of their talkers.

python tools/bench_papers.py hasegawa DIGITS    table 3's digit columns, in the desk scene
python tools/bench_papers.py saz VOWELS         tables 4 to 6 and figure 2, with every other talker impaired
"""

import argparse
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from array_asr import Corpus
from array_asr.evaluation.conditions import make_conditions
from array_asr.evaluation.paper_tables import PaperTable, build_paper_tables
from array_asr.evaluation.protocols import ExperimentProtocol, plan_protocol
from array_asr.evaluation.runner import run
from array_asr.simulation.batch import simulate_corpus
from array_asr.simulation.simulator import Simulator


def run_protocol(protocol: ExperimentProtocol) -> list[PaperTable]:
    """Run each part of a protocol, print its verdict, and return the paper's tables."""
    comparisons = {part.name: run(part.experiment) for part in protocol.parts}
    for name, comparison in comparisons.items():
        print(f"{name}: {comparison.verdict}")
    return build_paper_tables(protocol, comparisons)


def print_row(cells: Iterable[object]) -> None:
    """Print a Markdown table row."""
    print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells), "|")


def run_hasegawa_protocol(corpus: Corpus) -> None:
    """Print the digit columns of table 3 for three impairment conditions."""
    for condition in make_conditions(["desk"], ["none", "stutter", "consonants"]):
        protocol = plan_protocol("hasegawa-table3", corpus, condition=condition)
        # A corpus of digits has nothing more for the 45-word part.
        (table,) = run_protocol(replace(protocol, parts=protocol.parts[1:]))
        print_row(table.headings)
        print_row([condition.name, *table.rows[-1][1:]])


def run_saz_protocols(corpus: Corpus) -> None:
    """Print tables 4 to 6 and figure 2, with a simulated impairment for every second speaker."""
    speakers, takes = sorted({take.speaker for take in corpus}), []
    with tempfile.TemporaryDirectory() as directory:
        for offset, (group, impairment) in enumerate({"control": None, "impaired": "unsteady"}.items()):
            simulator = Simulator("dry", impairment)
            simulated = simulate_corpus(
                corpus.of_speakers(speakers[offset::2]), Path(directory, group), simulator
            )
            takes += [replace(take, group=group) for take in simulated.corpus]
        for name in ("saz-tables", "saz-figure2"):
            for table in run_protocol(plan_protocol(name, Corpus(takes))):
                print(table.caption)
                for row in (table.headings, *table.rows):
                    print_row(row)


def main() -> None:
    """Parse the command line and print the measurements."""
    tasks = {"hasegawa": run_hasegawa_protocol, "saz": run_saz_protocols}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paper", choices=tasks)
    parser.add_argument("data", help="a mono corpus with a speaker column")
    arguments = parser.parse_args()
    tasks[arguments.paper](Corpus.load(arguments.data))


if __name__ == "__main__":
    main()
