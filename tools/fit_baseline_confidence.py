"""Fit the weights of recognizers/template_verifier.py, or measure rejection on held-out talkers and sounds.

python tools/fit_baseline_confidence.py fit DATA SCENES         print the weights
python tools/fit_baseline_confidence.py evaluate DATA SCENES    print the acceptance rates of each recognizer

docs/benchmark-data.md describes DATA. SCENES is the output directory of render_scenes.py.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from array_asr import ArrayRecognizer, Corpus, Recording
from array_asr.corpus.lexicon import Lexicon
from array_asr.frontend.features import FeatureSettings
from array_asr.pipeline.preprocessing import PreparedUtterance, Source
from array_asr.recognizers.protocol import Example
from array_asr.recognizers.template_verifier import TemplateVerifier

TALKERS = {
    "fit": {
        "speakers": "07 09 11 13 15 17 19 21",
        "digits": "george jackson lucas nicolas",
        "commands": "t25 t26 t27",
        "far": "t17 t21",
        "impaired": "t22",
        "drift": "t23 t24",
    },
    "evaluate": {"speakers": "01 03 05", "commands": "t01 t07", "far": "t09", "drift": "t12"},
}
RECOGNIZERS = ("phone-hmm", "triphone-hmm", "hmmlearn", "word-svm", "feature-svm")
WORD_PRIOR, SPEECH_PRIOR = 0.8, 0.9
RATE = 16_000

type TakesByWord = dict[str, list[PreparedUtterance]]


class Trial(NamedTuple):
    """A training set, and test takes of trained and of unknown words."""

    corpus: str
    train: list[tuple[str, PreparedUtterance]]
    known: list[tuple[str, PreparedUtterance]]
    unknown: list[PreparedUtterance]


def prepare_sources(sources: Iterable[Source]) -> list[PreparedUtterance]:
    """Return the utterances of the sources in which speech is detected."""
    return [utterance for utterance in map(ArrayRecognizer().prepare_utterance, sources) if utterance.streams]


def load_talker(data_directory: Path, scene_directory: Path, corpus: str, talker: str) -> TakesByWord:
    """Return up to six takes of each word. The first two takes of a scene are its training takes."""
    sources: dict[str, list[Source]] = defaultdict(list)
    if corpus == "commands":
        for path in sorted(data_directory.glob(f"commands/*/{talker}_*")):
            sources[path.parent.name].append(Recording.load(path))
    elif corpus in ("speakers", "digits"):
        for take in Corpus.load(data_directory / corpus / "all.csv"):
            if take.speaker == talker:
                sources[take.word].append(take)
    else:
        for split in ("train", "test"):
            for take in Corpus.load(scene_directory / corpus / talker / f"{split}.csv"):
                sources[take.word].append(take)
        sources = {word: sources[word][:4] for word in sorted(sources)[::2]}  # beamforming is slow
    return {word: prepare_sources(takes[:6]) for word, takes in sources.items()}


def load_sounds(data_directory: Path, task: str, rng: np.random.Generator) -> list[PreparedUtterance]:
    """Return recorded sounds, and synthetic tones and hums. The coughs are held out for evaluation."""
    paths = sorted(data_directory.glob("sounds/*/*"))
    recordings = [
        Recording.load(path) for path in paths if (path.parent.name == "coughing") != (task == "fit")
    ]
    for harmonic_count in (1, 8) * 5:
        frequency = rng.uniform(200, 2500) if harmonic_count == 1 else rng.uniform(50, 220)
        phases = 2 * np.pi * frequency * np.arange(rng.integers(RATE // 4, RATE)) / RATE
        signal = np.pad(sum(np.sin(n * phases) / n**2 for n in range(1, harmonic_count + 1)), RATE // 2)
        recordings.append(Recording(0.2 * signal[None] + 1e-4 * rng.standard_normal(len(signal)), RATE))
    return prepare_sources(recordings)


def sample_items[Item](items: list[Item], count: int, rng: np.random.Generator) -> list[Item]:
    """Return at most `count` items in random order."""
    return [items[index] for index in rng.permutation(len(items))[:count]]


def draw_trials(
    corpus: str, takes: TakesByWord, take_counts: Iterable[int], rng: np.random.Generator
) -> Iterator[Trial]:
    """Yield vocabularies of 2, 3, 10 and 40 words, reduced if necessary to leave two unknown words."""
    word_counts = sorted({min(count, len(takes) - 2) for count in (2, 3, 10, 40)})
    for word_count, take_count in product(word_counts, take_counts):
        words = sample_items(list(takes), len(takes), rng)
        train = [(word, take) for word in words[:word_count] for take in takes[word][:take_count]]
        known = [(word, take) for word in words[:word_count] for take in takes[word][max(2, take_count) :]]
        unknown = [take for word in words[word_count:] for take in takes[word][2:]]
        yield Trial(corpus, train, sample_items(known, 12, rng), sample_items(unknown, 8, rng))


def fit_logistic_regression(positives: list, negatives: list, prior: float) -> list[float]:
    """Return the weights that minimise the cross-entropy if positives have the probability `prior`."""
    positive_rows, negative_rows = np.array(positives), np.array(negatives)

    def compute_loss(weights: np.ndarray) -> float:
        positive_loss = np.logaddexp(0, -positive_rows @ weights).mean()
        return prior * positive_loss + (1 - prior) * np.logaddexp(0, negative_rows @ weights).mean()

    return minimize(compute_loss, np.zeros(positive_rows.shape[1])).x.round(2).tolist()


def fit_weights(trials: list[Trial], sounds: list[PreparedUtterance], rng: np.random.Generator) -> None:
    """Print both weight vectors. A negative is verified as its nearest word, which is the worst case."""
    known, unknown, speech, non_speech = [], [], [], []
    for trial in trials:
        examples = [Example(word, index, take.streams[0]) for index, (word, take) in enumerate(trial.train)]
        verifier = TemplateVerifier.fit(examples, FeatureSettings().limit_bandwidth(trial.train[0][1].rate))
        unknown_streams = [take.streams[0] for take in trial.unknown]
        sound_streams = [sound.streams[0] for sound in sample_items(sounds, 4, rng)]
        known += [verifier.compute_word_statistics(take.streams[0], word) for word, take in trial.known]
        for stream in unknown_streams + sound_streams:
            nearest_word = verifier.words[verifier.compute_word_distances(stream).argmin()]
            unknown.append(verifier.compute_word_statistics(stream, nearest_word))
        # Phone models also recognise other talkers on other microphones.
        other_streams = [other.unknown[0].streams[0] for other in sample_items(trials, 3, rng)]
        speech += map(verifier.compute_speech_statistics, unknown_streams + other_streams)
        non_speech += map(verifier.compute_speech_statistics, sound_streams)
    print(f"WORD_WEIGHTS = np.array({fit_logistic_regression(known, unknown, WORD_PRIOR)})")
    print(f"SPEECH_WEIGHTS = np.array({fit_logistic_regression(speech, non_speech, SPEECH_PRIOR)})")


def evaluate_recognizer(name: str, trials: list[Trial], sounds: list[PreparedUtterance]) -> None:
    """Print the percentages of correct answers, unknown words and sounds that are accepted."""
    outcomes = defaultdict(list)
    for trial in trials:
        words, lexicon = {word for word, _ in trial.train}, None
        if "phone" in name and trial.corpus != "speakers":  # the Arabic words have no lexicon
            lexicon = Lexicon({word: [tuple(word + suffix for suffix in "abcde")] for word in words})
        estimator = ArrayRecognizer(name, lexicon=lexicon).fit_prepared(trial.train)
        condition = "clean" if trial.corpus in ("speakers", "commands") else trial.corpus
        condition += ", 2 or 3 words" * (condition == "clean" and len(words) <= 3)
        for word, take in trial.known:
            if (result := estimator.recognize_prepared(take)).best == word:
                outcomes[f"correct ({condition})"].append(result.status == "accepted")
        for label, takes in (("unknown words", trial.unknown), ("sounds", sounds)):
            outcomes[label] += [estimator.recognize_prepared(take).status == "accepted" for take in takes]
    print(name, *(f"{label}: {np.mean(outcomes[label]):.0%}" for label in sorted(outcomes)), sep="; ")


def main() -> None:
    """Parse the command line and run the task."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=TALKERS)
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument("scene_directory", type=Path, metavar="SCENES")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    sounds, trials = load_sounds(arguments.data_directory, arguments.task, rng), []
    for corpus, names in TALKERS[arguments.task].items():
        for name in names.split():
            takes = load_talker(arguments.data_directory, arguments.scene_directory, corpus, name)
            take_counts = (1, 2, 3, 5) if corpus in ("speakers", "digits", "commands") else (1, 2, 2)
            trials += draw_trials(corpus, takes, take_counts if arguments.task == "fit" else (1, 2), rng)
    if arguments.task == "fit":
        fit_weights(trials, sounds, rng)
    else:
        for name in RECOGNIZERS:
            evaluate_recognizer(name, trials, sounds)


if __name__ == "__main__":
    main()
