"""Measure the SVM recognizers and the hybrid, with two takes of each word to train for each talker.

python tools/bench_svm.py accuracy DIGITS    word error, as recorded and through simulated impairments
python tools/bench_svm.py unheard DIGITS     digits excluded from training: rejection and zero-shot errors
python tools/bench_svm.py speed DIGITS       the bank of 170 SVMs against scikit-learn's SVC
"""

import argparse
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np
lazy from sklearn.svm import SVC

from array_asr import ArrayRecognizer, Corpus
from array_asr.recognizers.feature_svm import FeatureSvm
from array_asr.recognizers.kernel_svm import PENALTY
from array_asr.recognizers.superframes import FeatureTrack
from array_asr.simulation.simulator import Simulator

RECOGNIZERS = ("word-svm", "feature-svm", "word-hmm", "hybrid")
SEEDS = (0, 1, 2)
TUNING_SPEAKERS = ("george", "jackson", "lucas")


def split_by_speaker(corpus: Corpus) -> list[tuple[list, list]]:
    """Return each speaker's training set (the first two takes of each word) and test set."""
    take_counts: Counter[tuple[str, str]] = Counter()
    splits: dict[str, tuple[list, list]] = defaultdict(lambda: ([], []))
    for take in corpus:
        take_counts[take.speaker, take.word] += 1
        splits[take.speaker][take_counts[take.speaker, take.word] > 2].append(take)
    return list(splits.values())


def prepare_takes(estimator: ArrayRecognizer, takes: list, simulator: Simulator | None) -> list:
    """Return (word, utterance) pairs, rendered by `simulator` if it is given."""
    return [
        (take.word, estimator.prepare_utterance(simulator.render(take).recording if simulator else take))
        for take in takes
    ]


def compute_error_rates(corpus: Corpus, simulators: Sequence[Simulator | None], plain: bool) -> list[str]:
    """Format each recognizer's error rate over all speakers, and over those not in `TUNING_SPEAKERS`."""
    estimators = [ArrayRecognizer(name, plain=plain) for name in RECOGNIZERS]
    is_error, is_held_out = [], []
    for simulator in simulators:
        for split in split_by_speaker(corpus):
            train, test = (prepare_takes(estimators[0], takes, simulator) for takes in split)
            for estimator in estimators:
                estimator.fit_prepared(train)
            is_error += [
                [estimator.recognize_prepared(utterance).best != word for estimator in estimators]
                for word, utterance in test
            ]
            is_held_out += [take.speaker not in TUNING_SPEAKERS for take in split[1]]
    return [f"{100 * row.mean():.1f} ({100 * row[is_held_out].mean():.1f})" for row in np.transpose(is_error)]


def measure_accuracy(corpus: Corpus) -> None:
    """Print the word error rates with and without simulated impairments."""
    print(f"| Speech | {' | '.join(RECOGNIZERS)} |\n|---|---|---|---|---|")
    for plain in (False, True):
        for impairment in (None, "stutter", "consonants"):
            simulators: list = (
                [Simulator("dry", impairment, seed=seed) for seed in SEEDS] if impairment else [None]
            )
            label = (f"simulated {impairment}" if impairment else "as recorded") + ", --plain" * plain
            print(f"| {label} | {' | '.join(compute_error_rates(corpus, simulators, plain))} |", flush=True)


def measure_unseen_words(corpus: Corpus) -> None:
    """Print rejection and error rates with each pair of words excluded from training in turn."""
    words, outcomes = sorted({take.word for take in corpus}), defaultdict(list)
    for split in split_by_speaker(corpus):
        train, test = (prepare_takes(ArrayRecognizer(), takes, None) for takes in split)
        for excluded_words in combinations(words, 2):
            training_set = [(word, utterance) for word, utterance in train if word not in excluded_words]
            for name in RECOGNIZERS[:2]:
                estimator = ArrayRecognizer(name).fit_prepared(training_set)
                for word, utterance in test:
                    kind = "other words" if word in excluded_words else "trained words"
                    outcomes[f"{name}, {kind} rejected"].append(
                        estimator.recognize_prepared(utterance).status != "accepted"
                    )
            for vocabulary in (excluded_words, words):
                estimator.set_params(words=vocabulary)
                for word, utterance in (pair for pair in test if pair[0] in vocabulary):
                    kind = "new words" if word in excluded_words else "trained words"
                    label = f"feature-svm choosing among {len(vocabulary)}, errors on {kind}"
                    outcomes[label].append(estimator.recognize_prepared(utterance).best != word)
    for label in sorted(outcomes):
        print(f"{label}: {100 * np.mean(outcomes[label]):.1f}%")


def measure_speed(corpus: Corpus) -> None:
    """Time one speaker's seven channels in the desk scene. SVC's time excludes superframe extraction."""
    estimator = ArrayRecognizer("feature-svm", combiner="vote", plain=True)
    train, test = (
        prepare_takes(estimator, takes, Simulator("desk")) for takes in split_by_speaker(corpus)[0]
    )
    estimator.fit_prepared(train).recognize_prepared(test[0][1])  # compilation is not timed
    times = [time.process_time()]
    bank = estimator.fit_prepared(train).model_.recognizer
    assert isinstance(bank, FeatureSvm)
    times.append(time.process_time())
    for _, utterance in test:
        estimator.recognize_prepared(utterance)
    times.append(time.process_time())

    def extract_superframes(takes: list) -> list[np.ndarray]:
        tracks = [
            FeatureTrack.from_stream(stream, estimator.model_.features, plain=True)
            for _, utterance in takes
            for stream in utterance.streams
        ]
        return [
            np.concatenate([superframe.extract_vectors(track) for track in tracks])
            for superframe in bank.superframes
        ]

    targets = bank.build_code_matrix([word for word, utterance in train for _ in utterance.streams]).T > 0
    inputs, trials = extract_superframes(train), [extract_superframes([take]) for take in test]
    times.append(time.process_time())
    baseline = [[SVC(C=PENALTY).fit(vectors, target) for target in targets] for vectors in inputs]
    times.append(time.process_time())
    for trial in trials:
        for classifiers, vectors in zip(baseline, trial, strict=True):
            for classifier in classifiers:
                classifier.decision_function(vectors)
    times.append(time.process_time())
    fit_ms, decision_ms, _, baseline_fit_ms, baseline_decision_ms = 1e3 * np.diff(times)
    print(f"{targets.shape[0] * len(inputs)} machines, {targets.shape[1]} examples")
    print(f"training: {fit_ms:.0f} ms, SVC {baseline_fit_ms:.0f} ms")
    print(f"a recording: {decision_ms / len(test):.1f} ms, SVC {baseline_decision_ms / len(test):.1f} ms")


def main() -> None:
    """Parse the command line and print the measurements."""
    tasks = {"accuracy": measure_accuracy, "unheard": measure_unseen_words, "speed": measure_speed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("data", help="a mono corpus with a speaker column")
    arguments = parser.parse_args()
    corpus = Corpus.load(arguments.data)
    if not all(take.speaker for take in corpus):
        parser.error("data must be a manifest with a speaker in every row")
    tasks[arguments.task](corpus)


if __name__ == "__main__":
    main()
