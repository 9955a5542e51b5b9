from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from array_asr import Corpus, Recording, parallel
from array_asr.cli.main import cli
from array_asr.corpus.manifest import get_reference_path, write_manifest
from array_asr.evaluation.stream_scoring import read_reference_commands
from array_asr.simulation.simulator import Simulator
from tests.factories import write_corpus


@pytest.fixture
def manifest(tmp_path):
    return write_corpus(tmp_path / "dry", words=("aia", "sou"), channels=1)


def run_simulate(*arguments):
    return CliRunner().invoke(cli, ["simulate", *map(str, arguments)])


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_simulate_preserves_labels_and_records_impairment(manifest, tmp_path):
    result = run_simulate(
        manifest, "-o", tmp_path / "out", "--impairment", "stutter", "--array", "respeaker-4"
    )
    assert result.exit_code == 0
    assert "simulated stutter" in result.stderr
    for source, rendered in zip(Corpus.load(manifest), Corpus.load(tmp_path / "out"), strict=True):
        assert (rendered.word, rendered.speaker, rendered.take) == (source.word, source.speaker, source.take)
        assert rendered.extra["impairment"] == "simulated stutter"
        assert len(rendered.load().samples) == 4
        start, end = float(rendered.extra["speech_start"]), float(rendered.extra["speech_end"])
        assert 0.5 < start < end < rendered.load().duration


def test_simulate_output_is_independent_of_job_count(manifest, tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "_MIN_PROCESS_SECONDS", 0)
    for job_count in (1, 2):
        options = ("--jobs", job_count, "--scene", "noisy")
        assert run_simulate(manifest, "-o", tmp_path / str(job_count), *options).exit_code == 0
    assert read_files(tmp_path / "1") == read_files(tmp_path / "2")


def test_repeated_simulation_preserves_source_column(manifest, tmp_path):
    run_simulate(manifest, "-o", tmp_path / "a", "--scene", "dry", "--impairment", "typical")
    run_simulate(tmp_path / "a", "-o", tmp_path / "b", "--seed", 1)
    first, second = ([take.extra for take in Corpus.load(tmp_path / name)] for name in "ab")
    assert [row["source"] for row in first] == [row["source"] for row in second]
    assert len({row["source"] for row in first}) == 4
    assert second[0]["impairment"] == "simulated typical"


def test_simulate_reports_unusable_take_and_continues(manifest, tmp_path):
    Corpus.load(manifest)[1].path.write_bytes(b"")
    result = run_simulate(manifest, "-o", tmp_path / "out", "--scene", "dry")
    assert result.exit_code == 1
    assert "all_ana_aia_2.wav" in result.stderr
    assert len(Corpus.load(tmp_path / "out")) == 3


def test_simulate_resumes_without_overwriting_files(manifest, tmp_path):
    output_directory = tmp_path / "out"
    run_simulate(manifest, "-o", output_directory)
    original_contents = read_files(output_directory)
    assert "will not be overwritten" in run_simulate(manifest, "-o", output_directory, "--seed", 1).stderr
    (output_directory / "manifest.csv").unlink()
    assert "will not be overwritten" in run_simulate(manifest, "-o", output_directory, "--seed", 1).stderr
    assert run_simulate(manifest, "-o", output_directory).exit_code == 0
    assert read_files(output_directory) == original_contents


@pytest.mark.parametrize("options", [("--rt60", 300), ("--scene", "cave"), ("--scene", "dry", "--rt60", 0.3)])
def test_invalid_option_exits_with_2_without_output(manifest, tmp_path, options):
    assert run_simulate(manifest, "-o", tmp_path / "out", *options).exit_code == 2
    assert not (tmp_path / "out").exists()


def find_peak_time(take):
    recording = take.load()
    return recording.offset + np.abs(recording.samples[0]).argmax() / recording.rate


def test_time_annotations_are_shifted_or_removed(manifest, tmp_path):
    takes = [replace(take, start=0.1) for take in Corpus.load(manifest)]
    write_manifest(
        manifest, [replace(take, extra={"steady_time": str(find_peak_time(take))}) for take in takes]
    )
    (scene_path := tmp_path / "noiseless.toml").write_text("margin = 0.4")
    run_simulate(manifest, "-o", tmp_path / "shifted", "--scene", scene_path)
    for take in Corpus.load(tmp_path / "shifted"):
        assert float(take.extra["steady_time"]) == pytest.approx(find_peak_time(take), abs=0.002)
    run_simulate(manifest, "-o", tmp_path / "impaired", "--scene", "dry", "--impairment", "stutter")
    assert "steady_time" not in Corpus.load(tmp_path / "impaired")[0].extra


def test_user_source_column_is_not_a_fingerprint(manifest, tmp_path):
    write_manifest(manifest, [replace(take, extra={"source": "clinic"}) for take in Corpus.load(manifest)])
    run_simulate(manifest, "-o", tmp_path / "out", "--scene", "dry")
    assert len({take.extra["source"] for take in Corpus.load(tmp_path / "out")}) == 4


def test_memory_error_fails_only_its_take(manifest, tmp_path, monkeypatch):
    render = Simulator.render

    def render_or_fail(self, take, **params):
        if take.word == "aia":
            raise MemoryError
        return render(self, take, **params)

    monkeypatch.setattr(Simulator, "render", render_or_fail)
    result = run_simulate(manifest, "-o", tmp_path / "out", "--scene", "dry", "--jobs", 1)
    assert result.exit_code == 1 and "memory" in result.stderr
    assert [take.word for take in Corpus.load(tmp_path / "out")] == ["sou", "sou"]


def test_existing_file_that_is_not_audio_is_reported_as_protected(manifest, tmp_path):
    (tmp_path / "00001_aia.wav").write_text("notes")
    assert "will not be overwritten" in run_simulate(manifest, "-o", tmp_path, "--scene", "dry").stderr


@pytest.mark.parametrize("options", [(), ("--stream",)])
def test_references_do_not_change_mixtures_and_are_not_takes(manifest, tmp_path, options):
    run_simulate(manifest, "-o", tmp_path / "plain", "--scene", "faulty", *options)
    run_simulate(manifest, "-o", tmp_path / "out", "--scene", "faulty", "--references", *options)
    plain, files = read_files(tmp_path / "plain"), read_files(tmp_path / "out")
    assert str(tmp_path).encode() not in files.pop("manifest.csv")
    assert plain.pop("manifest.csv") and files == plain
    corpus = Corpus.load(tmp_path / "out")
    assert (len(corpus), corpus.notes) == (4, ())
    for take in corpus:
        reference = replace(take, path=get_reference_path(take.extra)).load()
        assert reference.samples.shape == take.load().samples.shape
        assert reference.samples.std() > 0.005


def test_reference_column_resolves_after_enhance(manifest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_simulate(manifest, "-o", "out", "--references")
    assert CliRunner().invoke(cli, ["enhance", "out", "-o", "nested/enhanced"]).exit_code == 0
    assert ",../../out/_references/00001_aia.wav" in (tmp_path / "nested/enhanced/manifest.csv").read_text()
    assert all(get_reference_path(take.extra).is_file() for take in Corpus.load("nested/enhanced"))


def test_simulate_drops_stale_reference_and_keeps_transcript(manifest, tmp_path):
    cells = ["clean.wav", "lights on/off.", "", ""]
    takes = zip(Corpus.load(manifest), cells, strict=True)
    write_manifest(manifest, [replace(take, extra={"reference": cell}) for take, cell in takes])
    run_simulate(manifest, "-o", tmp_path / "out", "--scene", "dry")
    assert [take.extra["reference"] for take in Corpus.load(tmp_path / "out")] == ["", *cells[1:]]


def test_stream_has_one_recording_per_speaker_with_true_times(tmp_path):
    manifest = write_corpus(tmp_path / "dry", words=("aia", "sou"), speakers=("ana", "Ana!"), channels=1)
    result = run_simulate(manifest, "-o", tmp_path, "--stream", "--scene", "dry", "--impairment", "stutter")
    assert result.exit_code == 0
    for name in ("001_ana.wav", "002_ana.wav"):
        commands = read_reference_commands(tmp_path, tmp_path / name)
        assert sorted(command.word for command in commands) == ["aia", "aia", "sou", "sou"]
        samples = Recording.load(tmp_path / name).samples[0]
        for command in commands:
            word = samples[int(command.start * 16_000) : int(command.end * 16_000)]
            assert word.std() == pytest.approx(0.05, rel=0.02)
            word[:] = 0
        assert samples.std() < 0.05 * 10 ** (-25 / 20)  # the noise of the source takes


def test_stream_is_reproducible_and_never_overwritten(manifest, tmp_path, monkeypatch):
    options = (manifest, "--stream", "--references", "--scene", "dry", "--impairment", "typical", "-o")
    run_simulate(*options, tmp_path / "a", "--jobs", 1)
    expected = read_files(tmp_path / "a")
    (tmp_path / "a/manifest.csv").unlink()
    assert "will not be overwritten" in run_simulate(*options, tmp_path / "a", "--seed", 1).stderr
    monkeypatch.setattr(parallel, "_MIN_PROCESS_SECONDS", 0)
    assert run_simulate(*options, tmp_path / "a", "--jobs", 2).exit_code == 0
    assert read_files(tmp_path / "a") == expected
    (tmp_path / "001_ana.wav").write_text("notes")
    assert "will not be overwritten" in run_simulate(*options, tmp_path).stderr


def test_stream_omits_speaker_without_usable_take(tmp_path):
    manifest = write_corpus(tmp_path / "dry", words=("aia",), speakers=("ana", "ben"), channels=1)
    for take in Corpus.load(manifest).takes[:3]:
        take.path.write_bytes(b"")
    result = run_simulate(manifest, "-o", tmp_path / "out", "--stream", "--scene", "dry")
    assert result.exit_code == 1 and "1 of 4 takes" in result.stderr
    assert set(read_files(tmp_path / "out")) == {"002_ben.wav", "manifest.csv"}
