import errno
import os
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from array_asr import ChoiceError, InputError, Recording
from array_asr.audio.writer import write_audio
from array_asr.io.atomic_write import write_atomically
from array_asr.io.overwrite_protection import OutputDirectory

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes, links and signals")
WRITER_SOURCE = """
import signal, sys
from array_asr.io.atomic_write import write_atomically
from array_asr.io.overwrite_protection import OutputDirectory
signal.signal(signal.SIGINT, signal.default_int_handler)
with OutputDirectory(".").lock(), write_atomically("file") as path:
    path.write_text("partial")
    signal.raise_signal(int(sys.argv[1]))
"""


def write_text(path, text):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text)


def read_files(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def interrupt_writer(directory, signal_number):
    (directory / "file").write_text("original")
    command = [sys.executable, "-c", WRITER_SOURCE, str(signal_number)]
    assert (
        subprocess.run(command, cwd=directory, capture_output=True, check=False).returncode == -signal_number
    )


@requires_posix
def test_write_follows_link_and_preserves_mode(tmp_path):
    write_text(target := tmp_path / "target", "original")
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to(target)
    with write_atomically(link) as temporary_path:
        assert temporary_path.stat().st_mode & 0o077 == 0
        temporary_path.write_text("new")
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "new", 0o640)


@requires_posix
def test_special_file_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="special file"):
        write_text(tmp_path / "pipe", "text")


@requires_posix
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_signal_leaves_only_original_file(tmp_path, signal_number):
    interrupt_writer(tmp_path, signal_number)
    assert read_files(tmp_path) == {"file": "original"}


@requires_posix
def test_later_run_removes_files_left_by_sigkill(tmp_path):
    interrupt_writer(tmp_path, signal.SIGKILL)
    assert "partial" in read_files(tmp_path).values()
    write_text(tmp_path / "file", "new")
    assert "partial" not in read_files(tmp_path).values()
    interrupt_writer(tmp_path, signal.SIGKILL)
    with OutputDirectory(tmp_path).lock():
        pass
    assert read_files(tmp_path) == {"file": "original"}


def test_full_disk_at_sync_is_named_and_preserves_file(tmp_path, monkeypatch):
    def raise_no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_text(tmp_path / "file", "original")
    monkeypatch.setattr(os, "fsync", raise_no_space)
    with pytest.raises(InputError, match=r"file: cannot be written .the disk is full"):
        write_text(tmp_path / "file", "new")
    assert read_files(tmp_path) == {"file": "original"}


@pytest.mark.parametrize("name", ["take.wav", "take.flac"])
@pytest.mark.parametrize("missing_byte_count", [10, 20_000])
def test_audio_writer_reports_system_error(tmp_path, rng, name, missing_byte_count):
    resource = pytest.importorskip("resource")
    write_audio(path := tmp_path / name, recording := Recording(rng.uniform(-1, 1, (1, 16_000)), 16_000))
    np.testing.assert_allclose(Recording.load(path).samples, recording.samples, atol=1e-6)
    size, limits = path.stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
    path.unlink()
    resource.setrlimit(resource.RLIMIT_FSIZE, (size - missing_byte_count, limits[1]))
    try:
        with pytest.raises(InputError, match=os.strerror(errno.EFBIG)):
            write_audio(path, recording)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not read_files(tmp_path)


@pytest.mark.parametrize("marker_filename", [".marker.json", ".marker"])
def test_interrupted_write_is_not_mistaken_for_edit(tmp_path, monkeypatch, marker_filename):
    def write_tracked(text):
        with OutputDirectory(tmp_path, marker_filename).lock() as output, output.track_writes():
            write_text(tmp_path / "file", text)

    def interrupt_rename(source, target, rename=os.replace):
        if target.name == "file":
            raise KeyboardInterrupt
        rename(source, target)

    write_tracked("first")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", interrupt_rename)
        write_tracked("second")
    write_tracked("third")
    (tmp_path / "file").write_text("edited")
    with pytest.raises(InputError, match="will not be overwritten"):
        write_tracked("fourth")
    assert (tmp_path / "file").read_text() == "edited"


@pytest.mark.parametrize("member", ["xl/workbook.xml", "model.json"])
def test_save_replaces_only_models(trained, tmp_path, member):
    trained.save(tmp_path / "model")
    trained.save(tmp_path / "model")
    with zipfile.ZipFile(path := tmp_path / "other.zip", "w") as archive:
        archive.writestr(member, '{"format": "layers-model"}')
    original = path.read_bytes()
    with pytest.raises(ChoiceError, match="not an array-asr model"):
        trained.save(path)
    assert path.read_bytes() == original
