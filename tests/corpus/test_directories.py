import zipfile

import pytest

from array_asr import Corpus, InputError


def create_files(directory, *names, manifest=None):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    if manifest:
        (directory / "manifest.csv").write_text(manifest)


@pytest.mark.parametrize("listed_path", ["up/1.wav", "up_1.wav"])
def test_word_directory_beside_manifest_is_read_with_its_speaker(tmp_path, listed_path):
    manifest = f"path,word,speaker\n{listed_path},up,ana"
    create_files(tmp_path, listed_path, "replaced.wav", "rotate/1.wav", manifest=manifest)
    corpus = Corpus.load(tmp_path).of_speakers(["ana"])
    assert [take.word for take in corpus] == ["up", "rotate"]
    assert len(corpus.notes) == 1


@pytest.mark.parametrize(
    ("manifest", "unlisted_path"),
    [
        ("path,word\nana/1.wav,up", "ben/1.wav"),
        ("path,word\nup/1.wav,up", "up/2.wav"),
        ("path,word\n00001_up.wav,up", "up/source.wav"),
        ("path,word,session\n1.wav,up,raw/day1.wav", "raw/day2.wav"),
        ("path,word\n1.wav,", "raw/1.wav"),
    ],
)
def test_other_recordings_beside_manifest_are_skipped_with_note(tmp_path, manifest, unlisted_path):
    create_files(tmp_path, unlisted_path, manifest=manifest)
    corpus = Corpus.load(tmp_path)
    assert list(corpus) == list(Corpus.load(tmp_path / "manifest.csv"))
    assert "skipped 1 take(s)" in corpus.notes[0]


@pytest.mark.parametrize("manifest", [None, "path,word\nup/1.wav,up"])
def test_subdirectory_with_manifest_is_not_a_word(tmp_path, manifest):
    create_files(tmp_path, "up/1.wav", "sim/00001_up.wav", "sim/manifest.csv", manifest=manifest)
    assert Corpus.load(tmp_path).words == ["up"]


@pytest.mark.parametrize(
    ("pattern", "take_count"),
    [
        ("next channel/next channel {}.wav", 2),
        ("next channel/ana_Next-Channel_{}.wav", 2),
        ("mute_mic/mute_mic{}.wav", 2),
        ("next channel/next channel 1 ch{}.wav", 1),
        ("next channel/take1_channel{}.wav", 1),
    ],
)
def test_number_after_the_word_is_a_take_number(tmp_path, pattern, take_count):
    create_files(tmp_path, pattern.format(1), pattern.format(2))
    assert len(Corpus.load(tmp_path)) == take_count


def test_ambiguous_grouping_in_flat_directory_has_note(tmp_path):
    create_files(tmp_path, "next channel 1.wav", "next channel 2.wav", "a_ch1.wav", "a_ch2.wav")
    [note] = Corpus.load(tmp_path).notes
    assert "next channel {mic}.wav: read as one take" in note


def test_speaker_selection_reports_inputs_without_speaker(tmp_path):
    create_files(tmp_path, "extra.wav", manifest="path,word,speaker\n1.wav,up,ana")
    with zipfile.ZipFile(tmp_path / "old.model", "w") as archive:
        archive.writestr("model.json", "{}")
    with pytest.raises(InputError, match=r"old\.model: is a model"):
        Corpus.load(tmp_path / "old.model", tmp_path).of_speakers(["ana"])
    assert "extra.wav" in Corpus.load(tmp_path / "extra.wav", tmp_path).of_speakers(["ana"]).notes[0]
