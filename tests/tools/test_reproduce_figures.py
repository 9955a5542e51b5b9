"""The conversion and the plan of tools/reproduce_figures.py, on mocks of the publishers' layouts."""

import csv
import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from array_asr import Corpus
from array_asr.simulation.room import measure_rt60
from tests.factories import synthesize_word

TOOLS_DIRECTORY = Path(__file__).parents[2] / "tools"


@pytest.fixture
def run_tool(monkeypatch, capfd):
    monkeypatch.syspath_prepend(TOOLS_DIRECTORY)

    def run_main(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        importlib.import_module(name).main()
        return capfd.readouterr().out

    return run_main


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("sources"), np.random.default_rng(0)
    word = np.pad(synthesize_word("aia", rng), 3000)

    def write_file(name, content=word, rate=16_000, **options):
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            soundfile.write(path, content, rate, **options)

    for talker in (1, 2):
        for take in (1, 2, 3, 7):
            write_file(f"arabic/dataset/zoom in/{talker:08d}_NO_{take:02d}.wav")
    for name in ("boiler", "washing_machine"):
        write_file(f"arabic/background_noise/{name}.wav", rng.normal(0, 0.01, 41 * 16_000))
    for room, rt60 in (("smallroom1", 0.25), ("mediumroom1", 0.45), ("largeroom1", 0.65)):
        for position in ("near_angla", "near_anglb", "far_angla", "far_anglb"):
            taps = rng.normal(0, 0.02, (14_000, 8)) * 10 ** (-3 * np.arange(14_000)[:, None] / 16_000 / rt60)
            taps[0] = 0.5
            name = f"RIRS_NOISES/real_rirs_isotropic_noises/RVB2014_type1_rir_{room}_{position}.wav"
            write_file(name, np.pad(taps, ((2000, 0), (0, 0))))
    clips = {"1-10-A": "CC0", "1-10-B": "CC0", "2-20-A": "CC-BY", "4-40-A": "CC0"}
    credits = "".join(f"- [{name}.ogg]: clip of s\xf6 [{terms}]\n" for name, terms in clips.items())
    write_file("ESC-50/LICENSE", credits.encode("latin-1"))
    table = "filename,category\n" + "".join(f"{name}-23.wav,breathing\n" for name in clips)
    write_file("ESC-50/meta/esc50.csv", table.encode())
    write_file("ESC-50/audio/1-10-A-23.wav", rng.normal(0, 0.1, 44_100), 44_100)
    transcription = b"<s> YES </s> (an251-fash-b)\n<s> A B </s> (cen1-fash-b)\nSIX TWO (cen5-fash-b)\n"
    write_file("an4/etc/an4_train.transcription", transcription)
    for name in ("an251", "cen1", "cen5"):
        write_file(f"an4/wav/an4_clstk/fash/{name}-fash-b.sph", format="NIST")
    for take in (7, 8, 17):
        write_file(f"fsdd/recordings/3_george_{take}.wav", rate=8000)
    for name in ("01/4_01_20", "01/4_01_3", "02/4_02_20"):
        write_file(f"AudioMNIST/data/{name}.wav", rate=48_000)
    for name in ("men/m01ae", "men/m02ae", "kids/g05uw"):
        write_file(f"h95/{name}.wav")
    write_file("h95/timedata.dat", b"File Start End\r\nm01ae  100.5 400 250 260\r\ng05uw 80 300 150 160\r\n")
    write_file("h95/vowdata.dat", b"col1: name\nm01ae 300 120  650 1900 2600\ng05uw 220 240  450 0 0\n")
    array_clips = "b845200 b341800 b6ede00 c866c00 ce64200 a9b2d80 c275280 c186780 d690880"
    for name in array_clips.split():
        write_file(f"Multi_SSL/data/a0e20/50cm/a0e19_3_1{name}.wav", np.tile(word[:, None], 4))
    return root


def read_rows(path):
    return list(csv.reader(path.read_text().splitlines()))[1:]


def test_conversion_selects_and_renames_the_documented_subsets(run_tool, sources, tmp_path):
    run_tool("reproduce_figures", sources, tmp_path, "--only", "data")
    data = tmp_path / "data"

    def list_files(name):
        return sorted(path.relative_to(data / name).as_posix() for path in (data / name).rglob("*.*"))

    assert list_files("commands") == [f"zoom_in/t01_{take}.flac" for take in ("01", "02", "07")]
    np.testing.assert_array_equal(
        soundfile.read(data / "commands/zoom_in/t01_07.flac")[0],
        soundfile.read(sources / "arabic/dataset/zoom in/00000001_NO_07.wav")[0],
    )
    assert [soundfile.info(data / "noise" / name).duration for name in list_files("noise")] == [40, 35, 40]
    assert list_files("sounds") == ["breathing/1-10-A.flac"]
    assert soundfile.info(data / "sounds/breathing/1-10-A.flac").frames == 16_000
    assert len(list_files("rooms")) == 8
    for name, expected_rt60 in (("quiet_far_b", 0.25), ("live_near_a", 0.65)):
        taps = soundfile.read(data / f"rooms/{name}.wav")[0].T
        assert taps.shape == (7, 12_000)
        assert set(taps.argmax(axis=1)) == {32}
        assert measure_rt60(taps).mean() == pytest.approx(expected_rt60, rel=0.1)
    assert [take.word for take in Corpus.load(data / "sentences/all.csv")] == ["yes", "six two"]
    assert read_rows(data / "digits/all.csv") == [["three/george_7.flac", "three", "george"]]
    assert read_rows(data / "speakers/all.csv") == [["01/4_20.flac", "four", "01", "20"]]
    assert read_rows(data / "vowels/men.csv") == [
        ["men/m01ae.flac", "had", "m01", "men", "0.1005", "0.4", "0.25", "650", "1900"]
    ]
    assert read_rows(data / "vowels/others.csv")[0][-2:] == ["450", ""]
    assert read_rows(data / "array/all.csv")[5] == ["1a9b2d80.flac", "180 225"]

    # The converted directory is a valid SOURCES, and a rendered scene is not rendered again.
    arguments = (data, tmp_path, "--only", "peers", "--talkers", "t01", "--dry-run")
    assert run_tool("reproduce_figures", *arguments).count("render_scenes.py") == 5
    run_tool("render_scenes", data, tmp_path / "scenes", "--scenes", "far", "drift", "--talkers", "t01")
    assert len(Corpus.load(tmp_path / "scenes/far/t01/test.csv")[0].load().microphones) == 7
    assert run_tool("reproduce_figures", *arguments).count("render_scenes.py") == 3


def test_missing_dataset_is_named_and_leaves_no_directory(run_tool, sources, tmp_path):
    with pytest.raises(SystemExit, match=r"no file matches etc/an4_train\.transcription"):
        run_tool("reproduce_figures", sources / "arabic", tmp_path, "--only", "locate")
    assert list((tmp_path / "data").iterdir()) == []


def test_dry_run_lists_existing_tools_and_writes_nothing(run_tool, sources, tmp_path):
    lines = run_tool("reproduce_figures", sources, tmp_path, "--dry-run").split("\n$ python tools/")[1:]
    scripts = {line.split()[0] for line in lines}
    assert len(scripts) == 8
    assert all((TOOLS_DIRECTORY / script).is_file() for script in scripts)
    assert list(tmp_path.iterdir()) == []
