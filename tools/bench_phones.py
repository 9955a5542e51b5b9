"""Measure phone models that are trained on other words, talkers and microphones than they are tested on.

python tools/bench_phones.py words TRAIN TEST      word error among TEST's words, for every decoder
python tools/bench_phones.py scenes TRAIN TEST     the same in simulated rooms with noise
python tools/bench_phones.py own DIGITS            a talker's own two takes: word error and rejection
python tools/bench_phones.py vowels TRAIN VOWELS   forced alignment against marked vowels

TRAIN is a manifest of AN4, TEST one of Speech Commands, DIGITS one of the Free Spoken Digit Dataset,
and VOWELS the one that bench_formants.py takes. The settings were tuned on the talkers of TEST with an
even index in sorted order, on half of the adults in VOWELS, on DIGITS and on AudioMNIST.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from array_asr import ArrayRecognizer, Corpus
from array_asr.analysis.alignment import ForcedAligner
from array_asr.analysis.vowels import analyze_vowels
from array_asr.hmm.decoders import DECODERS
from array_asr.io.relative_names import RelativeNames
from array_asr.pipeline.result import Result
from array_asr.simulation.simulator import Simulator

RECOGNIZERS = ("phone-hmm", "triphone-hmm")
SCENES = ("desk", "living-room")


def iter_estimators(
    train: Corpus, vocabulary: list[str], decoders: Iterable[str]
) -> Iterator[tuple[str, ArrayRecognizer]]:
    """Yield a label and a trained estimator for each recognizer and decoder, and with `plain` for viterbi."""
    for plain in (False, True):
        preprocessor = ArrayRecognizer(RECOGNIZERS[0], plain=plain)
        examples = [(take.word, preprocessor.prepare_utterance(take)) for take in train]
        for name, decoder in product(RECOGNIZERS, ["viterbi"] if plain else decoders):
            estimator = ArrayRecognizer(name, decoder, plain=plain, words=vocabulary)
            label = f"{name} {decoder}" + " --plain" * plain
            yield label, estimator.fit_prepared(examples, speakers=train.speakers)


def format_error_rates(results: list[Result], test: Corpus) -> str:
    """Format the error rate over all takes, and over those of the talkers not tuned on."""
    is_error = np.array([result.best != take.word for result, take in zip(results, test, strict=True)])
    is_held_out = [take.speaker in sorted(test.speakers)[1::2] for take in test]
    return f"{100 * is_error.mean():.1f} ({100 * is_error[is_held_out].mean():.1f})"


def measure_word_errors(train: Corpus, test: Corpus) -> None:
    """Print the word error rate of each phone recognizer and decoder on the vocabulary of `test`."""
    print("system | word error % (of talkers not tuned on) | accepted % | wrong % of those")
    for label, estimator in iter_estimators(train, sorted(test.words), DECODERS):
        results = list(estimator.recognize_all(test))
        errors = [result.word != take.word for result, take in zip(results, test, strict=True) if result.word]
        rejection = f"{100 * len(errors) / len(test):.0f} | {100 * np.mean(errors):.0f}"
        print(label, format_error_rates(results, test), rejection, sep=" | ", flush=True)


def measure_errors_in_scenes(train: Corpus, test: Corpus) -> None:
    """Print the word error rates at one microphone of each simulated scene."""
    print("system", *SCENES, sep=" | ")
    scenes = [[simulator.render(take).recording for take in test] for simulator in map(Simulator, SCENES)]
    for label, estimator in iter_estimators(train, sorted(test.words), ["viterbi"]):
        estimator.set_params(channels=[1])
        cells = (format_error_rates(list(estimator.recognize_all(takes)), test) for takes in scenes)
        print(label, *cells, sep=" | ", flush=True)


def measure_speaker_dependent_errors(digits: Corpus) -> None:
    """Print error and rejection rates with two training takes of each word from the same speaker."""
    print("A take counts as unknown when its word is left out of the vocabulary.")
    print("speech | choices | takes | word error % | right and rejected % | unknown and accepted %")
    for impairment, plain in product((None, "stutter"), (False, True)):
        simulator, outcomes = Simulator("dry", impairment), []
        for speaker in digits.speakers:
            estimator, utterances = ArrayRecognizer("phone-hmm", plain=plain), defaultdict(list)
            for take in digits.of_speakers([speaker]):
                utterances[take.word].append(
                    estimator.prepare_utterance(simulator.render(take).recording if impairment else take)
                )
            estimator.fit_prepared((word, item) for word in utterances for item in utterances[word][:2])
            for word in utterances:
                for utterance in utterances[word][2:]:
                    in_vocabulary = estimator.set_params(words=list(utterances)).recognize_prepared(utterance)
                    other_words = [candidate for candidate in utterances if candidate != word]
                    out_of_vocabulary = estimator.set_params(words=other_words).recognize_prepared(utterance)
                    outcomes.append(
                        (
                            in_vocabulary.best != word,
                            in_vocabulary.best == word != in_vocabulary.word,
                            bool(out_of_vocabulary.word),
                        )
                    )
        cells = (f"{percentage:.1f}" for percentage in 100 * np.mean(outcomes, axis=0))
        print(impairment or "as recorded", "--plain" * plain, len(outcomes), *cells, sep=" | ", flush=True)


def measure_vowel_alignment(train: Corpus, test: Corpus) -> None:
    """Print the boundary and formant errors of each vowel locator."""
    columns = ("vowel_start", "vowel_end", "f1", "f2")
    reference = np.array([[take.extra[name] or "nan" for name in columns] for take in test], float)
    unannotated = Corpus([replace(take, group="", extra={}) for take in test])
    names = RelativeNames([take.path for take in test], set(test.words))
    print("located by | inside the vowel % | median start ms | end ms | median F1 % | F2 %")
    for locator in (*RECOGNIZERS, "loudness"):
        aligner = ForcedAligner(ArrayRecognizer(locator).fit(train)) if locator in RECOGNIZERS else None
        rows = {row["path"]: row for row in analyze_vowels(unannotated, aligner=aligner).tables["tokens"]}
        estimates = np.array(
            [
                [rows.get(names.get_name(take.path), {}).get(name) for name in (*columns, "time")]
                for take in test
            ],
            float,
        )
        inside = (reference[:, 0] <= estimates[:, 4]) & (estimates[:, 4] <= reference[:, 1])
        errors = np.abs(estimates[:, :4] - reference) * np.hstack(
            [np.full((len(reference), 2), 1000), 100 / reference[:, 2:]]
        )
        medians = (f"{np.nanmedian(column):.1f}" if np.isfinite(column).any() else "" for column in errors.T)
        print(locator, f"{100 * inside.mean():.1f}", *medians, sep=" | ", flush=True)


def main() -> None:
    """Parse the command line and print the measurements."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    tasks: dict[str, Callable] = {
        "words": measure_word_errors,
        "scenes": measure_errors_in_scenes,
        "own": measure_speaker_dependent_errors,
        "vowels": measure_vowel_alignment,
    }
    parser.add_argument("task", choices=tasks)
    parser.add_argument("manifests", nargs="+")
    arguments = parser.parse_args()
    tasks[arguments.task](*map(Corpus.load, arguments.manifests))


if __name__ == "__main__":
    main()
