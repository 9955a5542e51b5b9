from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from array_asr import Corpus
from array_asr.beamforming import batch
from tests.factories import write_corpus


def test_enhance_takes_is_independent_of_worker_directory(tmp_path, monkeypatch):
    """Files are written relative to the caller's directory, and results name the paths as given."""
    takes = Corpus.load(write_corpus(tmp_path / "input", words=("oi",))).takes
    worker_directory = tmp_path / "worker"
    worker_directory.mkdir()

    def map_in_worker_directory(function, items, **options):
        with chdir(worker_directory):
            return [function(item) for item in items]

    monkeypatch.setattr(batch, "map_in_order", map_in_worker_directory)
    monkeypatch.chdir(tmp_path)
    existing_path, new_path = (Path("output", take.path.name) for take in takes)
    existing_path.parent.mkdir()
    existing_path.touch()

    failed, written = batch.enhance_takes(takes, "output")
    assert failed.output is None and failed.notes[0].startswith(f"{existing_path}: exists")
    assert written.output == new_path
    assert [take.load().samples.shape[0] for take in Corpus.load("output")] == [1]
    assert not any(worker_directory.iterdir())


def test_enhance_takes_uses_only_channels_of_take(tmp_path):
    take = replace(Corpus.load(write_corpus(tmp_path / "input", words=("oi",))).takes[0], mic_files=(1, 2, 3))
    (result,) = batch.enhance_takes([take], tmp_path / "all.wav")
    assert list(result.delays) == [1, 2, 3]
    (result,) = batch.enhance_takes([take], tmp_path / "some.wav", channels=[2, 3, 4])
    assert list(result.delays) == [2, 3]
