"""Rendering of enrolments, and of positive and negative trials, from dry recordings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from scenes import array, drift, signals
from scenes.array import render_noise
from scipy.signal import chirp, square

from calibration.channel_effects import apply_gain_control, apply_noise_gate, limit_bandwidth

SCENES = (*array.CONDITIONS, "drift", "close")
"""`close` is one microphone without reverberation."""
_TAKE_COUNTS = (2, 1, 3, 2, 5, 1, 2, 4, 1, 2, 3)
_WORD_COUNTS = (10, 2, 40, 10, 2)
_MAX_LARGE_VOCABULARY_TAKE_COUNT = 3  # limits the time of a run
_DIGIT_SPEAKER_COUNT = 8
_NOISE_COUNT, _NOISE_SECONDS = 6, 7
TRIAL_COUNTS = {
    "command": 20, "paused": 6, "stuttered": 6, "narrowband": 4, "automatic_gain": 4, "gated": 3,
    "degraded": 8, "unknown": 16, "shared_prefix": 5, "incomplete": 12, "multiple": 12, "sound": 10,
    "tone": 2,
}  # fmt: skip
_CHANNEL_EFFECTS = {
    "narrowband": limit_bandwidth,
    "automatic_gain": apply_gain_control,
    "gated": apply_noise_gate,
}
_NEGATIVE_EFFECT_PROBABILITY = 0.2
"""An effect must occur in negative trials too, or it would become evidence of a command."""


class Session(NamedTuple):
    """The parameters of one model and its trials."""

    scene: str
    talker: str
    """A talker of commands/, or a directory of speakers/."""
    word_count: int
    take_count: int


class Trial(NamedTuple):
    """One rendered recording."""

    kind: str
    """A key of `TRIAL_COUNTS`, or "enrolment"."""
    label: str
    """The expected command; empty if the recording is to be rejected."""
    samples: np.ndarray
    """(channels, samples) int16."""


def plan_sessions(data_directory: Path, talkers: Sequence[str], session_count: int) -> list[Session]:
    """Cycle through talkers, scenes, vocabulary sizes and take counts, and add sessions of English digits."""
    sessions = []
    for index in range(session_count):
        # The offsets prevent cycles whose lengths have a common divisor from staying in phase.
        word_count = _WORD_COUNTS[index % len(_WORD_COUNTS)]
        talker = talkers[(index + index // len(talkers)) % len(talkers)]
        take_count = _TAKE_COUNTS[index % len(_TAKE_COUNTS)]
        if word_count == max(_WORD_COUNTS):
            take_count = min(take_count, _MAX_LARGE_VOCABULARY_TAKE_COUNT)
        sessions.append(Session(SCENES[index % len(SCENES)], talker, word_count, take_count))
    for index, path in enumerate(sorted(data_directory.glob("speakers/*/"))[:_DIGIT_SPEAKER_COUNT]):
        scene = ("close", "desk", "close", "drift")[index % 4]
        sessions.append(Session(scene, path.name, (6, 6, 2)[index % 3], _TAKE_COUNTS[index]))
    return sessions


def render_session(data_directory: Path, session: Session) -> list[Trial]:
    """Render the enrolment takes of a session, followed by its trials."""
    renderer = _SessionRenderer(data_directory, session, np.random.default_rng(list(repr(session).encode())))
    # Convolving new noise for each recording would take most of the time of a run.
    with patch.object(array, "render_noise", draw_noise_excerpt):
        return [
            Trial(kind, label, np.atleast_2d(np.clip(audio, -1, 1) * 32767).astype(np.int16))
            for kind, label, audio in renderer.render_trials()
        ]


def draw_noise_excerpt(
    data_directory: Path, position: str, sample_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a (channels, sample_count) excerpt of one of a few cached results of `array.render_noise`."""
    noise = _render_cached_noise(data_directory, position, int(rng.integers(_NOISE_COUNT)))
    start = rng.integers(max(1, noise.shape[1] - sample_count))
    return noise.take(np.arange(start, start + sample_count), axis=1, mode="wrap")


@cache
def _render_cached_noise(data_directory: Path, position: str, seed: int) -> np.ndarray:
    """Return (channels, samples) of noise from a position."""
    rng = np.random.default_rng([seed, *position.encode()])
    return render_noise(data_directory, position, _NOISE_SECONDS * signals.SAMPLE_RATE, rng)


def synthesize_tone(rng: np.random.Generator) -> np.ndarray:
    """Return (samples,) of a beep, a sweep, a buzzer or a burst of mains hum, repeated up to three times."""
    time = np.arange(signals.draw_sample_count(rng, 0.15, 1.0)) / signals.SAMPLE_RATE
    frequency = np.exp(rng.uniform(np.log(120), np.log(3000)))
    waveforms = (
        np.sin(2 * np.pi * frequency * time),
        chirp(time, frequency, time[-1], frequency * rng.uniform(0.5, 2)),
        square(2 * np.pi * frequency / 2 * time),
        sum(np.sin(2 * np.pi * 50 * order * time) / order for order in range(1, rng.integers(2, 14))),
    )
    tone = signals.apply_fades(waveforms[rng.integers(len(waveforms))])
    return np.concatenate([tone, *[np.zeros(1600), tone] * rng.choice([0, 0, 1, 2])])


@dataclass
class _SessionRenderer:
    """Draws a vocabulary of words and of phrases that share their first word, and renders its trials."""

    data_directory: Path
    session: Session
    rng: np.random.Generator

    def __post_init__(self) -> None:
        talker, word_count, rng = self.session.talker, self.session.word_count, self.rng
        self.takes: dict[str, list[np.ndarray]] = {}
        for pattern in (f"commands/*/{talker}_*.flac", f"speakers/{talker}/*.flac"):
            for path in sorted(self.data_directory.glob(pattern)):
                word = path.parent.name if pattern.startswith("commands") else path.stem.partition("_")[0]
                take = signals.trim_silence(signals.read_audio(path))
                self.takes.setdefault(word, []).append(take / take.std())
        self.prefix, *words = rng.permutation(list(self.takes)).tolist()
        single_count = word_count - (word_count // 7 or rng.integers(2))
        self.phrases = [f"{self.prefix} {word}" for word in words[: word_count - single_count]]
        self.commands, self.unknown_words = words[:single_count] + self.phrases, words[single_count:]
        self.sound_paths = sorted(self.data_directory.glob("sounds/*/*.flac"))
        self.profiles = {
            split: [drift.draw_profile(split, rng) for _ in range(drift.PROFILE_COUNT)]
            for split in ("train", "test")
        }

    def render_trials(self) -> Iterator[tuple[str, str, np.ndarray]]:
        """Yield the kind, label and audio of each recording."""
        for command in self.commands:
            profile_index = self.rng.integers(drift.PROFILE_COUNT)
            for take_index in range(self.session.take_count):
                speech = self._join_signals(
                    [self.takes[word][take_index] for word in command.split()], 0, 0.03
                )
                yield "enrolment", command, self._record_source(speech, "train", profile_index)[0]
        for kind, count in TRIAL_COUNTS.items():
            for _ in range(count if self.phrases or kind != "shared_prefix" else 0):
                label, audio = self._render_trial(kind)
                if kind in _CHANNEL_EFFECTS:
                    audio = self._apply_channel_effect(kind, audio)
                elif not label and self.rng.random() < _NEGATIVE_EFFECT_PROBABILITY:
                    audio = self._apply_channel_effect(self.rng.choice(list(_CHANNEL_EFFECTS)), audio)
                yield kind, label, audio

    def _apply_channel_effect(self, name: str, audio: np.ndarray) -> np.ndarray:
        """Apply one of `_CHANNEL_EFFECTS`, to one channel in the scenes in which that is intelligible."""
        channel_count = None if self.session.scene in ("far", "faulty") else 1
        return _CHANNEL_EFFECTS[name](np.atleast_2d(audio)[:channel_count], self.rng)

    def _render_trial(self, kind: str) -> tuple[str, np.ndarray]:
        """Return the label and audio of a trial."""
        rng = self.rng
        command = str(rng.choice(self.commands))
        label, source = "", self._draw_speech(command)
        match kind:
            case "command" | "narrowband" | "automatic_gain" | "gated":
                label = command
            case "paused" if self.phrases and rng.random() < 0.7:
                label = str(rng.choice(self.phrases))
                source = self._draw_speech(label, 0.15, 0.7)
            case "paused":
                parts = np.split(source, [int(rng.uniform(0.3, 0.7) * len(source))])
                label, source = command, self._join_signals(parts, 0.15, 0.5)
            case "stuttered":
                attempts = [self._draw_speech(command) for _ in range(rng.integers(1, 4))]
                parts = [attempt[: int(rng.uniform(0.2, 0.5) * len(attempt))] for attempt in attempts]
                label, source = command, self._join_signals([*parts, source], 0.08, 0.5)
            case "degraded":
                return command, self._render_degraded(source)
            case "unknown":
                source = self._draw_speech(rng.choice(self.unknown_words))
            case "shared_prefix":
                source = self._draw_speech(f"{self.prefix} {rng.choice(self.unknown_words)}")
            case "incomplete":
                return "", self._render_incomplete(source, is_phrase=command in self.phrases)
            case "multiple":
                others = [other for other in self.commands if other != command]
                other = self._draw_speech(rng.choice(others if rng.random() < 0.8 else self.unknown_words))
                parts = [source, other * signals.db_to_amplitude(rng.uniform(-8, 8))]
                source = self._join_signals(parts[:: rng.choice([-1, 1])], 0.05, 1.8)
            case "sound":
                source = signals.read_audio(rng.choice(self.sound_paths))
                if rng.random() < 0.6:
                    return "", source
                source = self._draw_sound()
            case "tone":
                source = synthesize_tone(rng)
        return label, self._record_source(source)[0]

    def _render_degraded(self, source: np.ndarray) -> np.ndarray:
        """Record a whole command with a fault that must not cause its rejection."""
        rng = self.rng
        fault = rng.choice(["clipping", "tight", "late_start", "late_start", "sound", "sound"])
        if fault == "sound":
            sound = self._draw_sound()[: signals.draw_sample_count(rng, 0.05, 0.4)]
            parts = [source, sound * signals.db_to_amplitude(rng.uniform(-15, 0))]
            source = self._join_signals(parts[:: rng.choice([-1, 1])], 0.3, 1.6)
        audio, word_range = self._record_source(source)
        if fault == "clipping":
            return audio / np.abs(audio).max() * rng.uniform(1.5, 4)
        if fault == "tight" and word_range:
            return audio[..., word_range.start : word_range.stop]
        if fault == "late_start" and word_range:
            return audio[..., word_range.start + int(rng.uniform(0, 0.12) * len(word_range)) :]
        return audio

    def _render_incomplete(self, source: np.ndarray, is_phrase: bool) -> np.ndarray:
        """Record part of a command: either the talker or the recording starts late or stops early."""
        rng = self.rng
        # The second half of a phrase is an enrolled word.
        fraction, keeps_start = rng.uniform(0.42, 0.58), rng.random() < 0.35 or is_phrase
        if self.session.scene not in ("drift", "impaired") and rng.random() < 0.6:
            audio, word_range = self._record_source(source)
            cut = word_range[int(fraction * len(word_range))]
            return audio[..., :cut] if keeps_start else audio[..., cut:]
        cut = int(fraction * len(source))
        return self._record_source(signals.apply_fades(source[:cut] if keeps_start else source[cut:]))[0]

    def _draw_speech(self, text: str, min_gap: float = 0.0, max_gap: float = 0.03) -> np.ndarray:
        """Join one take of each word of `text`, drawn from the takes that are not enrolled."""
        takes = [self.takes[word][self.session.take_count :] for word in text.split()]
        return self._join_signals([one[self.rng.integers(len(one))] for one in takes], min_gap, max_gap)

    def _draw_sound(self) -> np.ndarray:
        """Return up to 1 s around the peak of a household sound, at unit power."""
        sound = signals.read_audio(self.rng.choice(self.sound_paths))
        start = max(0, np.abs(sound).argmax() - signals.draw_sample_count(self.rng, 0.01, 0.04))
        sound = sound[max(0, min(start, len(sound) - 4800)) :][
            : signals.draw_sample_count(self.rng, 0.3, 1.0)
        ]
        return signals.apply_fades(sound / sound.std())

    def _join_signals(self, parts: Sequence[np.ndarray], min_gap: float, max_gap: float) -> np.ndarray:
        """Concatenate signals with random gaps, whose limits are in seconds."""
        gaps = [0, *(signals.draw_sample_count(self.rng, min_gap, max_gap) for _ in parts[1:])]
        return np.concatenate(
            [np.pad(signals.apply_fades(part), (gap, 0)) for part, gap in zip(parts, gaps, strict=True)]
        )

    def _record_source(
        self, source: np.ndarray, split: str = "test", profile_index: int | None = None
    ) -> tuple[np.ndarray, range]:
        """Return the audio in the session's scene, and the source's samples in it (empty for `drift`)."""
        scene, rng = self.session.scene, self.rng
        if scene == "drift":
            index = rng.integers(drift.PROFILE_COUNT) if profile_index is None else profile_index
            return drift.render_take(self.data_directory, source, self.profiles[split][index], rng), range(0)
        if scene == "close":
            margins = [signals.draw_sample_count(rng, 0.1, 0.6) for _ in range(2)]
            noise_level = signals.db_to_amplitude(rng.uniform(-55, -30))
            audio = 0.05 * rng.normal(np.pad(source, margins), noise_level)
            return audio, range(margins[0], margins[0] + len(source))
        audio, endpoints = array.render_take(self.data_directory, source, array.CONDITIONS[scene][split], rng)
        return audio, range(
            *(int(endpoints[key] * signals.SAMPLE_RATE) for key in ("soft_start", "soft_end"))
        )
