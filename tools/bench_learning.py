"""Measure what training on the takes of `listen --save` gains, and print the table of docs/learning.md.

    python tools/bench_learning.py SCENES/drift [--talkers NAME...] [--conditions NAME...] [--rounds N]

The directory has one subdirectory for each talker, with train.csv and test.csv. Half of each word's test
takes are streamed through `listen` into a log, and the model is trained again on the enrolment and the log.
A failure is a take of the other half that is not accepted as its word.

Conditions:
  unreviewed  the log as saved. Each further round streams the same half again, with the latest model.
  reviewed    every row is corrected or discarded.
  mislabelled as `reviewed`, but 5% of the words are wrong.
"""

import argparse
import random
import shutil
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from bench_speed import format_table

from array_asr import ArrayRecognizer, Corpus, Recording
from array_asr.live.listening import listen
from array_asr.live.saved_directory import SavedDirectory
from array_asr.live.utterance_log import UtteranceLog

CONDITIONS = ("unreviewed", "reviewed", "mislabelled")
HEADER = ("Training data", "Failures, percent", "Fewer than enrolment, percent", "Accepted as another word")
MISLABEL_FRACTION = 0.05
GAP_SECONDS = 1.0


def split_takes(takes):
    """Return alternate takes of each word, as the streamed half and the held-out half."""
    ordered = sorted(takes, key=lambda take: take.word)
    return ordered[::2], ordered[1::2]


def stream_takes(estimator, takes, directory, seed):
    """Stream the shuffled takes into a log, and return the true word of each saved file ("" for none)."""
    takes = random.Random(seed).sample(takes, len(takes))
    recordings = [take.load() for take in takes]
    rate, blocks = recordings[0].rate, []
    for recording in recordings:
        # A take may start within its word, so its final background is copied in front of it.
        blocks += [recording.samples[:, -round(GAP_SECONDS * rate) :], recording.samples]
    ends = np.cumsum([block.shape[1] for block in blocks])[1::2] / rate
    stream, log, rows = np.hstack(blocks), UtteranceLog(directory), defaultdict(list)

    def save_take(result, recording, *run_results):
        path = log.save(result, recording, *run_results)
        samples = stream[:, round(result.start * rate) : round(result.end * rate)]
        rows[ends.searchsorted((result.start + result.end) / 2)].append((np.square(samples).sum(), path.name))

    list(listen(estimator, Recording(stream, rate), audio_callback=save_take))
    # A breath or a knock beside the word may have a row of its own, with less energy.
    return {
        name: takes[index].word if name == max(take_rows)[1] else ""
        for index, take_rows in rows.items()
        for _, name in take_rows
    }


def mislabel_words(words):
    """Return a copy of a mapping from files to words, with `MISLABEL_FRACTION` of the words replaced."""
    rng, vocabulary = random.Random(0), set(words.values()) - {""}
    names = [name for name, word in words.items() if word]
    selected = rng.sample(names, round(MISLABEL_FRACTION * len(names)))
    return words | {name: rng.choice(sorted(vocabulary - {words[name]})) for name in selected}


def write_reviewed_copy(source, target, words):
    """Copy a log, and set the reviewed word of each file."""
    directory = SavedDirectory(shutil.copytree(source, target))
    with directory.lock():
        directory.synchronize_manifest(words)


def count_failures(estimator, takes):
    """Count the takes, the failures, and the failures that were accepted."""
    pairs = [
        (take.word, result.word) for take, result in zip(takes, estimator.recognize_all(takes), strict=True)
    ]
    failures = [word for expected, word in pairs if word != expected]
    return Counter(takes=len(pairs), failures=len(failures), accepted=sum(map(bool, failures)))


def measure_talker(talker, work_directory, conditions, round_count):
    """Yield the name and the counts of each condition."""
    enrolment, saved = talker / "train.csv", work_directory / "saved"
    streamed, held_out = split_takes(Corpus.load(talker / "test.csv"))
    estimator = ArrayRecognizer().fit(Corpus.load(enrolment))
    yield "enrolment", count_failures(estimator, held_out)
    true_words = stream_takes(estimator, streamed, saved, seed=0)
    for condition, words in ("reviewed", true_words), ("mislabelled", mislabel_words(true_words)):
        if condition in conditions:
            write_reviewed_copy(saved, work_directory / condition, words)
            estimator.fit(Corpus.load(enrolment, work_directory / condition))
            yield condition, count_failures(estimator, held_out)
    for index in range(round_count if "unreviewed" in conditions else 0):
        if index:
            stream_takes(estimator, streamed, saved, seed=index)
        estimator.fit(Corpus.load(enrolment, saved))
        if index in (0, round_count - 1):
            yield f"unreviewed, round {index + 1}", count_failures(estimator, held_out)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scene_directory", type=Path)
    parser.add_argument("--talkers", nargs="+", help="default: all")
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=CONDITIONS)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    talkers = options.talkers or sorted(
        path.parent.name for path in options.scene_directory.glob("*/test.csv")
    )
    if not talkers:
        parser.error(f"{options.scene_directory} has no subdirectory with a test.csv")
    warnings.simplefilter("ignore", UserWarning)
    totals = defaultdict(Counter)
    for talker in talkers:
        with tempfile.TemporaryDirectory() as work_directory:
            for condition, counts in measure_talker(
                options.scene_directory / talker, Path(work_directory), options.conditions, options.rounds
            ):
                print(talker, condition, dict(counts), file=sys.stderr)
                totals[condition].update(counts)
    baseline = max(1, totals["enrolment"]["failures"])
    rows = [
        (
            condition,
            f"{100 * counts['failures'] / counts['takes']:.1f}",
            "" if condition == "enrolment" else f"{100 - 100 * counts['failures'] / baseline:.0f}",
            f"{counts['accepted']} of {counts['takes']}",
        )
        for condition, counts in totals.items()
    ]
    print(format_table([HEADER, *rows]))


if __name__ == "__main__":
    main()
