"""Input data that the golden cases share, generated on first use in a temporary directory."""

import csv
import hashlib
import re
import zipfile
from functools import cached_property
from pathlib import Path

import numpy as np
import soundfile

from array_asr import ArrayRecognizer, Corpus
from array_asr.simulation.batch import simulate_corpus
from array_asr.simulation.simulator import Simulator

REPOSITORY = Path(__file__).resolve().parents[2]
SAMPLE_RATE = 16_000
# Similar words, so that some test takes are misrecognized.
WORDS = ("five", "nine", "line", "one", "left", "right")
UNTRAINED_WORD = "eight"
NOTES_PATTERN = re.compile(rb'"notes_": \[(?:"(?:[^"\\]|\\.)*"(?:, )?)*\]')


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


class Workspace:
    def __init__(self, directory):
        self.directory = Path(directory).resolve()
        self.model_hashes = {}

    def get_dry_manifest(self, subset):
        """Return a manifest of demo speech: "train" has takes 1 and 2, "test" takes 3 and 4, "all" both."""
        take_numbers = {"train": (1, 2), "test": (3, 4), "all": (1, 2, 3, 4)}[subset]
        entries = [(word, number) for word in WORDS for number in take_numbers]
        if subset == "test":
            entries.append((UNTRAINED_WORD, 3))
        # Copies keep the checkout's path out of manifests and simulator seeds.
        dry_directory = self.directory / "dry"
        dry_directory.mkdir(exist_ok=True)
        rows = []
        for word, number in entries:
            name = f"{word}_{number}.flac"
            (dry_directory / name).write_bytes((REPOSITORY / "data_specs" / "demo" / name).read_bytes())
            rows.append({"path": name, "word": word, "speaker": "ana", "take": number})
        return write_csv(dry_directory / f"{subset}.csv", rows)

    def get_manifest(self, scene, subset):
        """Return the manifest of `subset` simulated in `scene`."""
        manifest = self.directory / f"{scene}-{subset}" / "manifest.csv"
        if not manifest.exists():
            corpus = Corpus.load(self.get_dry_manifest(subset))
            simulate_corpus(corpus, manifest.parent, Simulator(scene, seed=1))
        return manifest

    def load_corpus(self, scene, subset):
        return Corpus.load(self.get_manifest(scene, subset))

    def get_model(self, recognizer):
        """Return the path of a `recognizer` model trained in the desk scene."""
        path = self.directory / f"desk-{recognizer}.model"
        if not path.exists():
            ArrayRecognizer(recognizer).fit(self.load_corpus("desk", "train")).save(path)
        return path

    def record_model_hash(self, name, path):
        """Hash the archive's members in order. `notes_` is masked: it has message text and paths."""
        digest = hashlib.sha256()
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                content = archive.read(member)
                if member.filename == "model.json":
                    content = NOTES_PATTERN.sub(b'"notes_": []', content)
                digest.update(repr((member.filename, member.date_time, member.compress_type)).encode())
                digest.update(content)
        self.model_hashes[name] = digest.hexdigest()

    @cached_property
    def session_path(self):
        """A three-channel recording of each of `WORDS` once, in white noise, with 1.5 s pauses."""
        pause = np.zeros(int(1.5 * SAMPLE_RATE))
        pieces = [pause]
        for take in Corpus.load(self.get_dry_manifest("train")).takes[::2]:
            pieces += [0.5 * take.load().samples[0], pause]
        signal = np.concatenate(pieces)
        samples = np.stack([np.roll(signal, delay) for delay in range(3)], axis=1)
        samples += 1e-3 * np.random.default_rng(0).standard_normal(samples.shape)
        soundfile.write(self.directory / "session.wav", samples, SAMPLE_RATE)
        return self.directory / "session.wav"
