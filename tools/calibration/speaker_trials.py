"""Rendering of each talker's enrolments and test takes. A test take is an impostor for the other talkers."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import joblib
import numpy as np
from scenes import array, drift, signals
from scipy.signal import butter, sosfilt

from array_asr import ArrayRecognizer, Recording
from array_asr.pipeline.preprocessing import PreparedUtterance
from calibration.trials import draw_noise_excerpt

ENROLMENT_SCENES = {"commands": ("desk", "far", "impaired", "drift"), "speakers": ("close", "desk", "drift")}
TEST_SCENES = {
    "commands": ("desk", "desk", "moved", "moved", "far", "far", "impaired", "impaired", "drift", "drift",
                 "narrowband"),
    "speakers": ("close", "close", "close", "close", "desk", "moved", "far", "impaired", "drift",
                 "narrowband"),
}  # fmt: skip
"""One take of each word for each entry. `close` has no room, and `moved` is `desk` from 2 m."""
_ENROLMENT_TAKE_COUNT = 2
_MAX_WORD_COUNT = 14
_REPORTING_TALKER_COUNT = 4
_TELEPHONE_FILTER = butter(6, (300, 3400), "bandpass", fs=signals.SAMPLE_RATE, output="sos")


class Talker(NamedTuple):
    """A talker of the data directory."""

    corpus: str
    """commands or speakers"""
    name: str


class RenderedTake(NamedTuple):
    """One preprocessed recording that contains speech."""

    split: str
    """train or test"""
    scene: str
    word: str
    take_index: int
    utterance: PreparedUtterance


def split_talkers(data_directory: Path) -> tuple[list[Talker], list[Talker]]:
    """Return the fitting talkers, and the reporting ones, which are the first four of commands/."""
    names = sorted({path.stem.partition("_")[0] for path in data_directory.glob("commands/*/*.flac")})
    commands = [Talker("commands", name) for name in names]
    digits = [Talker("speakers", path.name) for path in sorted(data_directory.glob("speakers/*/"))]
    if len(commands) < _REPORTING_TALKER_COUNT + 2:
        raise ValueError(f"{data_directory}/commands must have at least 6 talkers, got {len(commands)}")
    reporting = commands[:_REPORTING_TALKER_COUNT]
    return [talker for talker in commands + digits if talker not in reporting], reporting


def is_matched_scene(enrolment_scene: str, test_scene: str) -> bool:
    """Return whether a test scene has the room and the manner of speaking of an enrolment scene."""
    return enrolment_scene == ("desk" if test_scene in ("moved", "narrowband") else test_scene)


def load_takes(data_directory: Path, cache_directory: Path, talker: Talker) -> list[RenderedTake]:
    """Return a talker's takes, which are rendered unless `cache_directory` has them."""
    path = cache_directory / f"{talker.corpus}_{talker.name}.pkl"
    if not path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        with patch.object(array, "render_noise", draw_noise_excerpt):
            takes = [take for take in _render_takes(data_directory, talker) if take.utterance.streams]
        joblib.dump(takes, path)
    return joblib.load(path)


def _find_recordings(data_directory: Path, talker: Talker) -> dict[str, list[Path]]:
    """Return the dry takes of evenly spaced words."""
    paths: dict[str, list[Path]] = {}
    is_command = talker.corpus == "commands"
    pattern = f"commands/*/{talker.name}_*.flac" if is_command else f"speakers/{talker.name}/*.flac"
    for path in sorted(data_directory.glob(pattern)):
        paths.setdefault(path.parent.name if is_command else path.stem.partition("_")[0], []).append(path)
    return dict(list(paths.items())[:: -(-len(paths) // _MAX_WORD_COUNT)])


def _render_takes(data_directory: Path, talker: Talker) -> Iterator[RenderedTake]:
    """Render and preprocess every word in every scene."""
    rng, estimator = np.random.default_rng(list("/".join(talker).encode())), ArrayRecognizer("word-hmm")
    profiles = {
        split: [drift.draw_profile(split, rng) for _ in range(drift.PROFILE_COUNT)]
        for split in ("train", "test")
    }
    for word, paths in _find_recordings(data_directory, talker).items():
        sources = [signals.trim_silence(signals.read_audio(path)) for path in paths]
        word_profiles = {split: profiles[split][rng.integers(drift.PROFILE_COUNT)] for split in profiles}
        scenes = ENROLMENT_SCENES[talker.corpus]
        plan = [("train", scene, index) for scene in scenes for index in range(_ENROLMENT_TAKE_COUNT)]
        indices = rng.permutation(range(_ENROLMENT_TAKE_COUNT, len(paths))).tolist()
        for position, scene in enumerate(TEST_SCENES[talker.corpus]):
            plan.append(("test", scene, indices[position % len(indices)]))
        for split, scene, index in plan:
            source = sources[index] / sources[index].std()
            audio = _record_source(data_directory, source, scene, split, word_profiles[split], rng)
            utterance = estimator.prepare_utterance(Recording(np.atleast_2d(audio), signals.SAMPLE_RATE))
            yield RenderedTake(split, scene, word, index, utterance)


def _record_source(
    data_directory: Path,
    source: np.ndarray,
    scene: str,
    split: str,
    profile: drift.Profile,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the audio of a dry word in a scene."""
    if scene == "drift":
        return drift.render_take(data_directory, source, profile, rng)
    if scene == "close":
        margins = [signals.draw_sample_count(rng, 0.1, 0.6) for _ in range(2)]
        return 0.05 * rng.normal(np.pad(source, margins), signals.db_to_amplitude(rng.uniform(-55, -35)))
    condition = array.CONDITIONS.get(scene, array.CONDITIONS["desk"])[split]
    if scene == "moved":
        condition = replace(condition, talker_position="quiet_far_b")
    audio, _ = array.render_take(data_directory, source, condition, rng)
    return sosfilt(_TELEPHONE_FILTER, audio) if scene == "narrowband" else audio
