import pytest

from array_asr.io.relative_names import RelativeNames, strip_stored_directories


@pytest.mark.parametrize("root", ["/data/Doe, Jane", "../Doe, Jane", "Doe, Jane/words"])
def test_names_and_messages_are_relative_to_the_root(root):
    names = RelativeNames([f"{root}/up/1.wav"], ["up"])
    assert names.get_name(f"{root}/up/1.wav") == "up/1.wav"
    message = f"{root}/up/1.wav: see '{root}/up/2.wav' and/or run ffmpeg -i ./{root}/up/1.wav"
    assert names.strip_roots(message) == "up/1.wav: see 'up/2.wav' and/or run ffmpeg -i up/1.wav"


def test_equal_names_have_root_prefixes_that_are_independent_of_the_argument_order():
    paths = ["/ana/up/1.wav", "/ben/up/1.wav"]
    for names in (RelativeNames(paths, ["up"]), RelativeNames(paths[::-1], ["up"])):
        assert list(map(names.get_name, paths)) == ["root1/up/1.wav", "root2/up/1.wav"]
        assert names.strip_roots("/ben/up/1.wav: empty") == "root2/up/1.wav: empty"


def test_undecodable_bytes_are_escaped():
    assert RelativeNames(["/data/caf\udce9.wav"]).get_name("/data/caf\udce9.wav") == r"caf\udce9.wav"


def test_manifest_directory_is_the_root_of_the_files_below_it():
    paths = ["/study/audio/ana/1.wav", "/study/../patient/2.wav"]
    names = RelativeNames(paths, source_paths=["/study/manifest.csv"])
    assert list(map(names.get_name, paths)) == ["audio/ana/1.wav", "2.wav"]


@pytest.mark.parametrize(
    ("note", "expected"),
    [
        ("/data/Doe, Jane/up/1.wav: looks mislabelled", "up/1.wav: looks mislabelled"),
        (r"C:\Doe\1.wav: too short", "1.wav: too short"),
        ("/data/Doe/take: too short", "take: too short"),
        (
            "takes of 'on/off' differ; listen, and record: ../Doe/up/1.wav, /Doe/2.flac and 3 more",
            "takes of 'on/off' differ; listen, and record: up/1.wav, 2.flac and 3 more",
        ),
        ("root2/up/1.wav: too short", "root2/up/1.wav: too short"),
        ("easily confused: on/off, up/down", "easily confused: on/off, up/down"),
    ],
)
def test_stored_paths_are_shortened(note, expected):
    assert strip_stored_directories(note, ["up"]) == expected
