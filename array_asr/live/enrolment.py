"""Hands-free enrolment from a stream: one prompt at a time, with each take saved immediately."""

import os
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from array_asr.audio.channel_selection import extract_raw_microphones, resolve_microphones
from array_asr.audio.files import MICROPHONE_PLACEHOLDER
from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.recording import Recording, find_channel_indices
from array_asr.audio.streams import AudioSource, NoteCallback, ignore_note, open_stream
from array_asr.audio.writer import write_audio
from array_asr.core.errors import ChoiceError, InputError
from array_asr.core.types import Seconds
from array_asr.corpus.manifest import MANIFEST_FILENAME, read_manifest, write_manifest
from array_asr.corpus.tables import normalize_label
from array_asr.corpus.take import Take
from array_asr.frontend.scan import check_channel_health
from array_asr.io.overwrite_protection import OutputDirectory
from array_asr.live.stream_preprocessing import prepare_detected_utterance
from array_asr.live.take_diagnosis import diagnose_takes, prepare_usable_takes
from array_asr.live.take_screening import Attempt, TakeScreen
from array_asr.pipeline.config import PreprocessingConfig
from array_asr.pipeline.estimator import ArrayRecognizer
from array_asr.pipeline.voice_tracks import VoiceTrack
from array_asr.recognizers import DEFAULT_HMM_RECOGNIZER
from array_asr.streaming.detectors import Detector, create_detector
from array_asr.streaming.utterances import validate_pause

_MAX_WORD_SECONDS: Seconds = 7.0
_MAX_REFERENCE_COUNT = 40


@dataclass(frozen=True)
class Prompt:
    """The next word to record, and the progress of the current run."""

    word: str
    completed_count: int
    """The number of takes that this run has saved."""
    total_count: int
    retry_reason: str | None = None
    """Why the previous attempt was discarded, if the prompt is a retry."""


class Enrolment:
    """Records the takes that are missing from a directory, in shuffled rounds.

    Parameters
    ----------
    words : sequence of str
        The vocabulary.
    output_directory : path-like
        Receives the audio files and the manifest. An existing manifest is resumed. `run` locks it.
    takes : int
        The number of takes of each word.
    redo : sequence of str
        Words to record again. Each old take is removed from the manifest when its replacement is saved;
        its file is kept.
    speaker : str
        The speaker's name. The default is the only speaker in the manifest.
    seed : int
        The random seed of the prompt order.

    Attributes
    ----------
    manifest_path : Path
    takes : list of Take
        The rows of the manifest.
    remaining_words : list of str
        The outstanding prompts, in order.
    """

    def __init__(
        self,
        words: Sequence[str],
        output_directory: str | os.PathLike[str],
        *,
        takes: int = 2,
        redo: Sequence[str] = (),
        speaker: str = "",
        seed: int = 0,
    ) -> None:
        self.manifest_path = Path(output_directory) / MANIFEST_FILENAME
        rows = self._read_rows()
        speakers = {take.speaker for take in rows}
        if not speaker and len(speakers) > 1:
            raise ChoiceError(f"{self.manifest_path}: has {len(speakers)} speakers, so --speaker is required")
        self.speaker = speaker or next(iter(speakers), "")
        self.takes = [take for take in rows if not self._is_deleted(take)]
        speaker_takes = [take for take in self.takes if take.speaker == self.speaker]
        take_counts = Counter(take.word for take in speaker_takes)
        words, redo = list(map(normalize_label, words)), list(map(normalize_label, redo))
        if unknown := [word for word in redo if word not in words and word not in take_counts]:
            raise ChoiceError(f"cannot redo {unknown[0]!r}: it is in neither the word list nor the manifest")
        self._takes_to_replace = [take for take in speaker_takes if take.word in redo]
        missing_rounds = {
            word: range(0 if word in redo else take_counts[word], max(takes, take_counts[word]))
            for word in (*words, *redo)
        }
        self.remaining_words = _schedule_prompts(missing_rounds, random.Random(seed))

    def run(
        self,
        source: AudioSource,
        *,
        pause: Seconds = 1.0,
        channels: Sequence[int] | None = None,
        array: str | MicrophoneArray | None = None,
        notify: NoteCallback = ignore_note,
    ) -> Iterator[Prompt]:
        """Yield each prompt, then wait without a timeout for its utterance and save it.

        Parameters
        ----------
        source : path-like, "-", binary file, Recording or AudioStream
        pause : float
            The duration of inactivity that ends a take, in seconds.
        channels : sequence of int, optional
            The microphones to save, counted from 1.
        array : str or MicrophoneArray, optional
            Selects the array's raw microphones.
        notify : callable
            Receives each diagnostic message.

        Yields
        ------
        Prompt
        """
        validate_pause(pause)
        geometry = None if array is None else MicrophoneArray.load(array)
        config = ArrayRecognizer(
            DEFAULT_HMM_RECOGNIZER, channels=channels, array=geometry
        ).config.preprocessing
        total_count, retry_reason = len(self.remaining_words), None
        screen, reported_faults = self._create_screen(), set()
        with (
            OutputDirectory(self.manifest_path.parent).lock() as output,
            open_stream(source, notify) as stream,
        ):
            microphones = resolve_microphones(stream, channels, geometry)
            channel_indices, notes = find_channel_indices(stream.name, stream.microphones, microphones)
            for note in notes:
                notify(note)
            detector = create_detector(stream, channel_indices, pause, _MAX_WORD_SECONDS, notify)
            attempts = _iter_attempts(detector, channel_indices, config)
            while remaining_count := len(self.remaining_words):
                word = self.remaining_words[0]
                yield Prompt(word, total_count - remaining_count, total_count, retry_reason)
                if (attempt := next(attempts, None)) is None:
                    raise InputError(f"{stream.name}: ended with {remaining_count} takes still to record")
                if retry_reason := screen.screen_attempt(word, attempt):
                    detector.report_interference(attempt.utterance)
                    continue
                recording = attempt.recording
                self._save_take(output, word, recording)
                del self.remaining_words[0]
                for microphone, fault in zip(
                    recording.microphones, check_channel_health(recording).faults, strict=True
                ):
                    if fault and (microphone, fault) not in reported_faults:
                        reported_faults.add((microphone, fault))
                        notify(f"{stream.name}: channel {microphone} is {fault}")

    def diagnose_takes(self) -> list[str]:
        """Return a note for each of the speaker's takes that is worth recording again."""
        return diagnose_takes([take for take in self.takes if take.speaker == self.speaker])

    def _create_screen(self) -> TakeScreen:
        """Return a screen that knows the speaker's voice from the last takes of earlier runs."""
        screen = TakeScreen()
        takes = [
            take for take in self.takes if take.speaker == self.speaker and take not in self._takes_to_replace
        ]
        for word, utterance in prepare_usable_takes(takes[-_MAX_REFERENCE_COUNT:], []):
            screen.add_reference(word, VoiceTrack.from_stream(utterance.streams[0]))
        return screen

    def _read_rows(self) -> list[Take]:
        """Return the manifest's current rows."""
        return read_manifest(self.manifest_path)[0] if self.manifest_path.exists() else []

    def _is_deleted(self, take: Take) -> bool:
        """Return whether `take` is the speaker's and its file was deleted from the output directory."""
        return (
            take.speaker == self.speaker
            and take.path.parent == self.manifest_path.parent
            and MICROPHONE_PLACEHOLDER not in take.name
            and not take.path.exists()
        )

    def _save_take(self, output: OutputDirectory, word: str, recording: Recording) -> None:
        """Write `recording` to an unused file name, and update the manifest."""
        replaced = next((take for take in self._takes_to_replace if take.word == word), None)
        # An editor, or a run that held the lock earlier, may have changed the manifest since it was read.
        retained = [take for take in self._read_rows() if take != replaced and not self._is_deleted(take)]
        used_numbers = {take.take for take in retained if (take.word, take.speaker) == (word, self.speaker)}
        take_number = next(number for number in map(str, count(1)) if number not in used_numbers)
        stem = re.sub(r"\W+", "-", f"{self.speaker} {word}").strip("-")[:48] or "word"
        candidates = (self.manifest_path.with_name(f"{stem}_{number}.wav") for number in count(1))
        path = next(candidate for candidate in candidates if not output.is_protected(candidate))
        write_audio(path, recording)
        self.takes = [*retained, Take(path, word, self.speaker, take=take_number)]
        self._takes_to_replace = [take for take in self._takes_to_replace if take is not replaced]
        write_manifest(self.manifest_path, self.takes)


def _schedule_prompts(missing_rounds: dict[str, range], rng: random.Random) -> list[str]:
    """Return the prompt order: each round is a shuffle of the words whose range contains its index."""
    prompts: list[str] = []
    for round_index in range(max((rounds.stop for rounds in missing_rounds.values()), default=0)):
        words = [word for word, rounds in missing_rounds.items() if round_index in rounds]
        rng.shuffle(words)
        # Two consecutive prompts for the same word would look like a retry.
        prompts += words[::-1] if words[:1] == prompts[-1:] else words
    return prompts


def _iter_attempts(
    detector: Detector, channel_indices: Sequence[int], config: PreprocessingConfig
) -> Iterator[Attempt]:
    """Yield each utterance that is not a fluctuation of the background."""
    for utterance in detector.detect_utterances():
        if utterance.is_weak:
            detector.report_interference(utterance)
            continue
        audio = utterance.recording
        recording = extract_raw_microphones(audio, config.array) if config.array else audio
        streams = prepare_detected_utterance(utterance, channel_indices, config).streams
        yield Attempt(utterance, recording.select(config.channels), streams[0] if streams else None)
