"""Streams of commands, unknown words, household sounds and sentences, and what `listen` observes in them."""

import csv
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scenes import array, signals, stream

from array_asr import ArrayRecognizer, Recording
from array_asr.audio.streams import ignore_note, open_stream
from array_asr.live.stream_recognition import StreamResult, recognize_stream
from calibration.sounds import split_sounds

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
ENROLMENT_TAKE_COUNT = 2
UNKNOWN_WORD_COUNT = 5
SOUND_COUNT = 3
OTHER_VOICE_COUNT, BYSTANDER_VOICE_COUNT = 6, 25
SENTENCE_COUNT = 30


class Session(NamedTuple):
    """One model and one stream. A talker of `speakers/` says digits; one of `commands/` says its words."""

    talker: str
    scene: str
    channel_count: int = 7
    recognizer: str = "ensemble"
    has_one_position: bool = False
    """Whether the other voices and sounds come from the talker's position."""


class Item(NamedTuple):
    """A sound in a stream."""

    path: Path
    kind: str
    """command, unknown, other_voice, sound or sentence."""
    word: str = ""


class Observation(NamedTuple):
    """A result of `recognize_stream` without its audio, and the truth."""

    item: StreamResult
    kind: str
    """That of the overlapping `Item`, or "background"."""
    is_correct: bool


def list_takes(data_directory: Path, talker: str) -> dict[str, list[Path]]:
    """Return a talker's takes of each word."""
    if (directory := data_directory / "speakers" / talker).is_dir():
        return {word: sorted(directory.glob(f"{index}_*.flac")) for index, word in enumerate(DIGITS)}
    word_directories = sorted(data_directory.glob("commands/*/"))
    return {path.name: sorted(path.glob(f"{talker}_*.flac")) for path in word_directories}


def list_sentences(data_directory: Path, half: int | None = None) -> list[Path]:
    """Return the sentences without a digit: of the even (0) or the odd (1) speakers, or of all."""
    with (data_directory / "sentences/all.csv").open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if set(row["word"].split()).isdisjoint(DIGITS)]
    speakers = sorted({row["speaker"] for row in rows})
    speakers = speakers if half is None else speakers[half::2]
    return [data_directory / "sentences" / row["path"] for row in rows if row["speaker"] in speakers]


def train_estimator(
    data_directory: Path, session: Session, takes: dict[str, list[Path]], rng: np.random.Generator
) -> ArrayRecognizer:
    """Enrol the first takes of each word in the enrolment condition of the session's scene."""
    condition, estimator, utterances = (
        stream.SCENES[session.scene].enrolment,
        ArrayRecognizer(session.recognizer),
        [],
    )
    for word, paths in takes.items():
        for path in paths[:ENROLMENT_TAKE_COUNT]:
            dry = signals.trim_silence(signals.read_audio(path))
            audio, _ = array.render_take(data_directory, dry, condition, rng)
            utterances.append(
                (word, estimator.prepare_utterance(_select_channels(audio, session.channel_count)))
            )
    return estimator.fit_prepared(utterances, speakers=[session.talker])


def render_items(
    data_directory: Path, session: Session, items: list[Item], rng: np.random.Generator
) -> tuple[Recording, list[dict]]:
    """Render commands and unknown words at the talker's position, and the other items elsewhere."""
    scene = stream.SCENES[session.scene]
    room = scene.condition.talker_position.partition("_")[0]
    positions = {f"{room}_far_a", f"{room}_far_b", f"{room}_near_b"}
    positions -= {scene.condition.talker_position, scene.condition.noise_position}
    scene = replace(
        scene,
        bystander_position=scene.condition.talker_position if session.has_one_position else min(positions),
    )
    sources = [
        (item.path, "target" if item.kind in ("command", "unknown") else "bystander") for item in items
    ]
    mixture, _, events = stream.render_stream(data_directory, sources, scene, rng)
    return _select_channels(mixture, session.channel_count), events


def observe_session(data_directory: Path, session: Session, seed: int) -> list[Observation]:
    """Train a session's model, render its stream with one command for each word, and recognise it."""
    rng, takes = np.random.default_rng(seed), list_takes(data_directory, session.talker)
    is_digit_session = tuple(takes) == DIGITS
    unknown_words = [] if is_digit_session else rng.choice(list(takes), UNKNOWN_WORD_COUNT, replace=False)
    items = [Item(takes.pop(word)[0], "unknown") for word in unknown_words]
    estimator = train_estimator(data_directory, session, takes, rng)
    items += [
        Item(rng.choice(paths[ENROLMENT_TAKE_COUNT:]), "command", word) for word, paths in takes.items()
    ]
    if session.scene != "sequence":
        items += _draw_distractors(data_directory, session, takes, rng)
    items = [items[index] for index in rng.permutation(len(items))]
    recording, events = render_items(data_directory, session, items, rng)
    return list(_label_results(estimator, recording, items, events))


def _draw_distractors(
    data_directory: Path, session: Session, takes: dict[str, list[Path]], rng: np.random.Generator
) -> list[Item]:
    """Draw sentences for a digit model. For another, draw household sounds and other talkers' commands."""
    if tuple(takes) == DIGITS:
        paths = rng.choice(list_sentences(data_directory, half=0), SENTENCE_COUNT, replace=False)
        return [Item(path, "sentence") for path in paths]
    voices = [path for word in takes for path in sorted(data_directory.glob(f"commands/{word}/*.flac"))]
    voices = [path for path in voices if not path.name.startswith(session.talker)]
    voice_count = BYSTANDER_VOICE_COUNT if session.scene == "bystander" else OTHER_VOICE_COUNT
    return [
        *(Item(path, "sound") for path in rng.choice(split_sounds(data_directory)[0], SOUND_COUNT)),
        *(Item(path, "other_voice") for path in rng.choice(voices, voice_count)),
    ]


def _label_results(
    estimator: ArrayRecognizer, recording: Recording, items: list[Item], events: list[dict]
) -> Iterator[Observation]:
    """Recognise a stream, and match each result to the item that it overlaps most."""
    with open_stream(recording) as source:
        for output in recognize_stream(estimator, source, estimator.model_.pause, ignore_note):
            result = output.result
            overlaps = [min(result.end, event["end"]) - max(result.start, event["start"]) for event in events]
            item = items[np.argmax(overlaps)] if max(overlaps) > 0 else Item(Path(), "background")
            output = output._replace(result=replace(result, warp_path=None), recording=None)
            yield Observation(output, item.kind, item.word == result.best)


def _select_channels(audio: np.ndarray, channel_count: int) -> Recording:
    """Return a recording of evenly spaced channels of (channels, samples)."""
    indices = np.linspace(0, len(audio), channel_count, endpoint=False).astype(int)
    return Recording(audio[indices], signals.SAMPLE_RATE)
