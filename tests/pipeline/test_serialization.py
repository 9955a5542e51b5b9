import gc
import io
import json
import tracemalloc
import zipfile

import numpy as np
import pytest

from array_asr import ArrayRecognizer, InputError
from array_asr.io import model_archive
from tests.factories import WORDS, simulate_recording, synthesize_word


@pytest.fixture
def model(trained, tmp_path):
    trained.save(tmp_path / "ana.model")
    return tmp_path / "ana.model"


def modify_archive(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def encode_npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"plain": True, "decoder": "mate", "combiner": "vote", "channels": [2, 3, 5]},
        {"features": "plp:bands=20", "mixtures": 2, "threshold": 0.3, "words": ["oi", "sou"]},
        {"combiner": "delay-and-sum", "array": "monitor-line", "direction": 90.0},
    ],
)
def test_round_trip_preserves_results_and_bytes(params, takes, rng, tmp_path):
    system = ArrayRecognizer("word-hmm", **params).fit(*takes)
    system.save(tmp_path / "first")
    loaded = ArrayRecognizer.load(tmp_path / "first")
    loaded.save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    for word in WORDS:
        recording = simulate_recording(synthesize_word(word, rng), rng)
        actual, expected = system.recognize(recording), loaded.recognize(recording)
        assert (actual.status, actual.candidates, actual.channels) == (
            expected.status,
            expected.candidates,
            expected.channels,
        )


def test_load_of_newer_format_requests_upgrade(model):
    def increment_version(members):
        members["model.json"] = json.dumps(json.loads(members["model.json"]) | {"format_version": 99})

    modify_archive(model, increment_version)
    with pytest.raises(InputError, match=r"ana\.model: has model format 99.*upgrade"):
        ArrayRecognizer.load(model)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "array", [np.array([print], object), np.array([np.nan]), np.zeros((2, 2, 2)), np.array([0, 10**9, 3])]
)
def test_load_rejects_invalid_array(array, model):
    original, archive = model.read_bytes(), zipfile.ZipFile(io.BytesIO(model.read_bytes()))
    arrays = [name for name in archive.namelist() if name.endswith(".npy")]
    for name in [name for name in arrays if np.load(archive.open(name)).size]:
        model.write_bytes(original)
        modify_archive(model, lambda members, name=name: members.update({name: encode_npy(array)}))
        with pytest.raises(InputError, match=r"ana\.model: is damaged"):
            ArrayRecognizer.load(model)


def test_load_rejects_truncated_or_corrupt_file(model):
    original = model.read_bytes()
    middle = len(original) // 2
    for content in (
        b"",
        original[:middle],
        original[:middle] + bytes([original[middle] ^ 1]) + original[middle + 1 :],
    ):
        model.write_bytes(content)
        with pytest.raises(InputError, match=r"ana\.model: is damaged"):
            ArrayRecognizer.load(model)


def test_load_rejects_archive_above_size_limit(model, monkeypatch):
    monkeypatch.setattr(model_archive, "MAX_UNPACKED_BYTES", 2_000_000)
    modify_archive(model, lambda members: members.update({"big": bytes(3_000_000)}))
    with pytest.raises(InputError, match="the limit is 2 MB"):
        ArrayRecognizer.load(model)


def test_save_rejects_nan_and_preserves_existing_file(model):
    before = model.read_bytes()
    with pytest.raises(InputError, match="not finite"):
        model_archive.write_model_archive(model, {"means": np.array([np.nan])})
    assert model.read_bytes() == before


def test_failed_load_releases_arrays_without_garbage_collection(model):
    """A service may reload a damaged file many times between collections."""

    def corrupt_pause(members):
        document = json.loads(members["model.json"])
        document["learned"]["pause_"] = "text"
        members["model.json"] = json.dumps(document)

    def measure_retained_bytes():
        tracemalloc.start()
        try:
            ArrayRecognizer.load(model)
        except InputError:
            pass
        else:
            pytest.fail("the damaged model was loaded")
        retained_bytes = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return retained_bytes

    array_bytes = model.stat().st_size
    modify_archive(model, corrupt_pause)
    gc.disable()
    try:
        assert min(measure_retained_bytes() for _ in range(2)) < array_bytes / 4
    finally:
        gc.enable()
