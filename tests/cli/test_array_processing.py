import csv
import io
from pathlib import Path

import pytest
import soundfile
from click.testing import CliRunner

from array_asr.cli.main import cli
from array_asr.report.demo_files import write_array_example
from tests.plane_waves import render_plane_waves


@pytest.fixture(autouse=True)
def write_recording(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    soundfile.write("raw.wav", render_plane_waves("respeaker-4", [(60, 0), (200, 0)], rng).samples.T, 16_000)


def run_command(command):
    result = CliRunner().invoke(cli, [*command.split(), "--format", "csv"], catch_exceptions=False)
    return result, list(csv.DictReader(io.StringIO(result.stdout)))


def test_locate_prints_rows_and_continues_after_an_unusable_input():
    result, rows = run_command("locate raw.wav absent.wav raw.wav --array respeaker-4 --plot polar.png")
    assert list(rows[0]) == ["path", "source", "azimuth", "elevation", "strength"]
    assert [row["source"] for row in rows] == ["1", "2", "", "1", "2"]
    assert sorted(float(row["azimuth"]) for row in rows[:2]) == pytest.approx([60, 200], abs=2)
    assert result.exit_code == 1 and result.stderr.count("planar array") == 1
    assert Path("polar.png").read_bytes().startswith(b"\x89PNG")


def test_locate_with_window_adds_times_and_plots_against_time():
    result, rows = run_command("locate raw.wav --array respeaker-4 --sources 1 --window 2 --plot time.svg")
    assert [list(row.values())[-2:] for row in rows] == [["0.0", "2.0"], ["2.0", "3.0"]]
    assert result.exit_code == 0 and ">Seconds<" in Path("time.svg").read_text()


@pytest.mark.parametrize(("filename", "exit_code"), [("photo.png", 1), ("plot.txt", 2)])
def test_locate_checks_the_plot_path_first(filename, exit_code):
    Path("photo.png").write_text("user data")
    result, rows = run_command(f"locate raw.wav --array respeaker-4 --plot {filename}")
    assert (result.exit_code, rows, Path("photo.png").read_text()) == (exit_code, [], "user data")


def test_separate_writes_mono_files_and_never_overwrites():
    result, rows = run_command("separate raw.wav -o out")
    paths = sorted(Path("out").iterdir())
    assert [Path(row["output"]) for row in rows] == paths == [Path(f"out/source_{n}.wav") for n in (1, 2)]
    assert [soundfile.read(path)[0].shape for path in paths] == [(48_000,)] * 2
    paths[0].unlink()
    result, _ = run_command("separate raw.wav -o out")
    assert result.exit_code == 1 and list(Path("out").iterdir()) == paths[1:]


def test_failed_separation_leaves_no_directory():
    result, _ = run_command("separate raw.wav -o out --sources 5")
    assert result.exit_code == 1 and not Path("out").exists()


def test_demo_example_keeps_existing_files_and_restores_missing_ones():
    write_array_example(Path("demo"))
    assert soundfile.info("demo/array-cleaned.wav").frames == soundfile.info("demo/array-raw.wav").frames
    Path("demo/array-cleaned.wav").write_text("user data")
    Path("demo/array-directions.png").unlink()
    assert ["not replaced" in line for line in write_array_example(Path("demo"))] == [True, True, False]
    assert Path("demo/array-cleaned.wav").read_text() == "user data"
    assert Path("demo/array-directions.png").exists()
