"""The rejection tables of docs/accuracy.md, measured on rendered scenes at the default threshold."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from scenes.signals import SAMPLE_RATE

from array_asr import ArrayRecognizer, Corpus, Recording, Result
from calibration.sounds import split_sounds
from calibration.trials import synthesize_tone

_UNKNOWN_WORD_STRIDE = 4  # leaves 30 of 40 words
_NON_COMMAND_STRIDE = 3
_TONE_COUNT = 25
_SCENE_COLUMNS = ("Accepted", "Wrong among the accepted", "Unknown words rejected", "Right answers accepted")
_EXPECTED_REASONS = {
    "First half of a word": "incomplete",
    "Second half of a word": "incomplete",
    "Two words": "multiple-words",
    "Household sounds": "low-confidence",
    "Tones and hum": "low-confidence",
}


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, one row at a time, and an empty line."""
    print("|", " | ".join(header), "|\n|" + " --- |" * len(header))
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()


def format_percentage(outcomes: Iterable[bool]) -> str:
    """Format the fraction of true values; empty if there is no value."""
    values = list(outcomes)
    return f"{100 * np.mean(values):.1f}" if values else ""


def print_report(
    data_directory: Path,
    scene_directory: Path,
    scenes: Sequence[str],
    talkers: Sequence[str],
    recognizer: str,
) -> None:
    """Print the table of scenes and, if `scenes` contains desk, that of inputs without one whole command."""
    non_commands: dict[str, list[Result]] = defaultdict(list)

    def measure_scene(scene: str) -> list[str]:
        full, reduced = [], []
        for directory in (scene_directory / scene / talker for talker in talkers):
            estimator = ArrayRecognizer(recognizer)
            training, test = (
                [(take.word, estimator.prepare_utterance(take)) for take in Corpus.load(directory / name)]
                for name in ("train.csv", "test.csv")
            )
            words = sorted({word for word, _ in training})
            known = set(words) - set(words[::_UNKNOWN_WORD_STRIDE])
            estimator.fit_prepared(pair for pair in training if pair[0] in known)
            reduced += [
                (word if word in known else "", estimator.recognize_prepared(one)) for word, one in test
            ]
            estimator.fit_prepared(training)
            full += [(word, estimator.recognize_prepared(utterance)) for word, utterance in test]
            if scene == "desk":
                for kind, recording in _build_non_commands(data_directory, directory / "test.csv"):
                    non_commands[kind].append(estimator.recognize(recording))
        return [
            f"`{scene}`",
            format_percentage(bool(result.word) for _, result in full),
            format_percentage(result.word != word for word, result in full if result.word),
            format_percentage(not result.word for word, result in reduced if not word),
            format_percentage(bool(result.word) for word, result in reduced if result.best == word),
        ]

    print_table(("", *_SCENE_COLUMNS), map(measure_scene, scenes))
    rows = [
        (
            kind,
            len(results),
            format_percentage(bool(result.word) for result in results),
            f"`{_EXPECTED_REASONS[kind]}`",
            format_percentage(result.reason == _EXPECTED_REASONS[kind] for result in results),
        )
        for kind, results in non_commands.items()
    ]
    if rows:
        print_table(("Input", "Trials", "Accepted", "Expected reason", "With that reason"), rows)


def _build_non_commands(data_directory: Path, manifest_path: Path) -> Iterator[tuple[str, Recording]]:
    """Yield parts and pairs of a manifest's takes, the sounds reserved for reporting, and tones."""
    with manifest_path.open(newline="", encoding="utf-8") as manifest:
        rows = list(csv.DictReader(manifest))
    for row, next_row in list(zip(rows, [*rows[1:], rows[0]], strict=True))[::_NON_COMMAND_STRIDE]:
        first, second = (
            Recording.load(manifest_path.parent / one["path"]).samples for one in (row, next_row)
        )
        middle = round((float(row["true_start"]) + float(row["true_end"])) / 2 * SAMPLE_RATE)
        yield "First half of a word", Recording(first[:, :middle], SAMPLE_RATE)
        yield "Second half of a word", Recording(first[:, middle:], SAMPLE_RATE)
        yield "Two words", Recording(np.hstack([first, second]), SAMPLE_RATE)
    for path in split_sounds(data_directory)[1]:
        yield "Household sounds", Recording.load(path)
    rng = np.random.default_rng(0)
    for _ in range(_TONE_COUNT):
        tone = np.pad(synthesize_tone(rng), SAMPLE_RATE // 2)
        yield "Tones and hum", Recording(0.1 * rng.normal(tone, 0.003), SAMPLE_RATE)
