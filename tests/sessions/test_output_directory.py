import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import soundfile

from array_asr import Corpus, InputError
from array_asr.beamforming.batch import enhance_takes
from array_asr.sessions.splitting import split_session
from tests.factories import SAMPLE_RATE, WORDS
from tests.timelines import interleave_pauses, synthesize_timeline

RELEASE_DIRECTORIES = Path(__file__).parents[1] / "release_directories"


def split_words(path, words, seed=0):
    soundfile.write(path, synthesize_timeline(interleave_pauses(words), seed=seed)[0].samples.T, SAMPLE_RATE)
    return split_session(path, path.with_name("split"), prompts=words)


def read_files(directory, pattern="*"):
    return {path.name: path.read_bytes() for path in directory.glob(pattern)}


def read_words(directory):
    return [take.word for take in Corpus.load(directory / "split")]


@pytest.fixture
def release_directory(tmp_path):
    return shutil.copytree(RELEASE_DIRECTORIES, tmp_path / "release")


@pytest.mark.parametrize("name", ["session.flac", "session.wav", "SESSION.wav"])
def test_other_session_with_same_name_extends_release_directory(release_directory, name):
    original_files = read_files(release_directory / "split", "session*")
    result = split_words(release_directory / name, ["aia", "sou"])
    assert result.textgrid_path.stem.lower() == "session-2"
    assert read_words(release_directory) == ["aia", "sou"] * 2
    assert original_files.items() < read_files(release_directory / "split").items()


def test_moved_session_replaces_its_rows_and_keeps_its_files(release_directory):
    filenames = read_files(release_directory / "split").keys()
    moved_path = (release_directory / "session.flac").rename(release_directory / "moved.flac")
    split_session(moved_path, release_directory / "split", prompts=["one", "two"])
    assert read_words(release_directory) == ["one", "two"]
    assert read_files(release_directory / "split").keys() == filenames
    (release_directory / "split/session.TextGrid").write_text("edited")
    with pytest.raises(InputError, match="--labels"):
        split_session(moved_path, release_directory / "split")


def test_session_is_identified_with_other_channels_or_deleted_clips(tmp_path):
    split_words(tmp_path / "a.wav", WORDS[:2])
    split_session(tmp_path / "a.wav", tmp_path / "split", prompts=WORDS[:2], channels=[3])
    split_session(tmp_path / "a.wav", tmp_path / "split", prompts=WORDS[:2], channels=[2])
    for path in tmp_path.glob("split/*.wav"):
        path.unlink()
    split_session(tmp_path / "a.wav", tmp_path / "split", prompts=WORDS[:2])
    assert read_words(tmp_path) == list(WORDS[:2])


def test_concurrent_runs_keep_all_rows_and_leave_no_lock(tmp_path):
    with ThreadPoolExecutor(3) as executor:
        list(
            executor.map(
                lambda index: split_words(tmp_path / f"{index}.wav", [WORDS[index]], index), range(3)
            )
        )
    assert sorted(read_words(tmp_path)) == sorted(WORDS[:3])
    assert read_files(tmp_path / "split", ".*").keys() == {".split.json"}


def test_manifest_omits_the_directory_of_an_external_session(release_directory):
    (patient_directory := release_directory / "Jane Doe").mkdir()
    session_path = (release_directory / "session.flac").rename(patient_directory / "session.flac")
    result = split_session(session_path, release_directory / "new", prompts=["aia", "sou"])
    assert "Jane" not in result.manifest_path.read_text()
    assert [take.extra["session"] for take in Corpus.load(result.manifest_path)] == ["session.flac"] * 2


def test_derived_manifest_omits_a_stored_session_directory(release_directory):
    manifest_path = release_directory / "split/manifest.csv"
    manifest_path.write_text(manifest_path.read_text().replace("../", "../Jane Doe/"))
    list(enhance_takes(Corpus.load(manifest_path).takes, release_directory / "enhanced", "delay-and-sum"))
    assert {take.extra["session"] for take in Corpus.load(release_directory / "enhanced")} == {"session.flac"}


def test_clip_name_that_another_file_uses_is_numbered(release_directory):
    (clip_path := release_directory / "new/session_00001.29.wav").parent.mkdir()
    clip_path.write_text("notes")
    result = split_session(release_directory / "session.flac", clip_path.parent)
    assert result.takes[0].path.name == "session_00001.29-2.wav" and clip_path.read_text() == "notes"
