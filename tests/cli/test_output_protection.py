import shutil
from importlib.metadata import PackageNotFoundError

import pytest
from click.testing import CliRunner

from array_asr import Corpus
from array_asr.beamforming import batch
from array_asr.cli import experiment_output
from array_asr.cli.main import cli
from array_asr.evaluation import journal
from tests.factories import WORDS, write_corpus


def run_compare(directory, options="--combiner single"):
    arguments = [
        "compare",
        str(directory / "all.csv"),
        "-o",
        str(directory / "out"),
        "--jobs",
        "1",
        "--plain",
        "--recognizer",
        "word-hmm",
    ]
    return CliRunner().invoke(cli, arguments + options.split(), catch_exceptions=False)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def write_words(directory, seed=0, take_count=2):
    write_corpus(directory, seed=seed, words=WORDS[:3], takes_per_word=take_count)


@pytest.fixture(scope="module")
def completed_directory(tmp_path_factory):
    write_words(directory := tmp_path_factory.mktemp("compare"))
    assert run_compare(directory).exit_code == 0
    return directory


@pytest.fixture
def directory(completed_directory, tmp_path):
    return shutil.copytree(completed_directory, tmp_path / "copy")


@pytest.mark.parametrize(
    ("change_files", "options", "message"),
    [
        (lambda path: (path / "out/summary.csv").write_text("edited"), "--combiner single", "was edited"),
        (lambda path: write_words(path, seed=1), "--combiner single", "other takes"),
        (lambda path: None, "--combiner vote", "other systems"),
        (lambda path: None, "--combiner single --channels 2", "other settings"),
    ],
)
def test_compare_refuses_before_running(directory, monkeypatch, change_files, options, message):
    change_files(directory)
    original_files = read_files(directory / "out")
    monkeypatch.setattr(experiment_output, "run", None)
    result = run_compare(directory, options)
    assert result.exit_code == 1 and message in result.stderr
    assert read_files(directory / "out") == original_files


def test_compare_accepts_moved_data_and_added_system(directory):
    assert run_compare(directory, "--combiner single,vote").exit_code == 0
    assert "vote" in (directory / "out/summary.csv").read_text()


def test_compare_resumes_after_repair_of_unreadable_file(tmp_path):
    write_words(tmp_path, take_count=3)
    original_bytes = (path := min(tmp_path.glob("*.wav"))).read_bytes()
    path.write_text("corrupt")
    assert run_compare(tmp_path).exit_code == 1
    assert (tmp_path / "out/summary.csv").exists()
    path.write_bytes(original_bytes)
    assert run_compare(tmp_path).exit_code == 0


def test_results_without_checksums_are_backed_up(directory):
    for path in directory.glob("out/.comparison*"):
        path.unlink()
    (directory / "out/summary.csv").write_text("edited")
    original_files = read_files(directory / "out")
    del original_files[".trials"]
    result = run_compare(directory)
    assert result.exit_code == 0 and "backup" in result.stderr
    assert read_files(directory / "out/backup-1") == original_files
    assert "backup" not in run_compare(directory).stderr


def test_unreadable_file_does_not_exempt_takes_with_the_same_file_name(tmp_path):
    def write_word_directories(seed):
        for take in Corpus.load(write_corpus(tmp_path / "flat", seed=seed, words=WORDS[:3], channels=1)):
            (tmp_path / take.word).mkdir(exist_ok=True)
            take.path.replace(tmp_path / take.word / f"{take.take}.wav")

    write_word_directories(seed=0)
    (tmp_path / "corrupt").mkdir()
    for number in (1, 2):
        (tmp_path / f"corrupt/{number}.wav").write_text(f"corrupt {number}")
    rows = [f"{word}/{number}.wav,{word}\n" for word in (*WORDS[:3], "corrupt") for number in (1, 2)]
    (tmp_path / "all.csv").write_text("path,word\n" + "".join(rows))
    assert "Report" in run_compare(tmp_path).stderr
    write_word_directories(seed=1)
    assert "other takes" in run_compare(tmp_path).stderr


def test_train_onto_another_file_is_a_usage_error(directory):
    result = CliRunner().invoke(cli, ["train", str(directory / "all.csv"), "-o", str(directory / "all.csv")])
    assert result.exit_code == 2 and "not an array-asr model" in result.stderr


@pytest.mark.parametrize("max_file_bytes", [50, 20_000])
def test_compare_keeps_its_results_and_resumes_after_a_failed_write(directory, max_file_bytes):
    resource = pytest.importorskip("resource")
    assert run_compare(directory).exit_code == 0
    original_files, limits = read_files(directory / "out"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
    try:
        result = run_compare(directory)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.exit_code == 1 and "cannot be written" in result.stderr
    assert read_files(directory / "out") == original_files
    assert run_compare(directory).exit_code == 0


def test_enhance_continues_after_memory_error(directory, monkeypatch):
    takes = Corpus.load(directory / "all.csv").takes[:2]

    def enhance_or_raise(excerpt, *arguments, enhance=batch.enhance_excerpt, **options):
        if excerpt.name == takes[0].name:
            raise MemoryError
        return enhance(excerpt, *arguments, **options)

    monkeypatch.setattr(batch, "enhance_excerpt", enhance_or_raise)
    failed, succeeded = batch.enhance_takes(takes, directory / "enhanced")
    assert failed.notes == (f"{takes[0].name}: cannot be processed in the available memory",)
    assert [take.path for take in Corpus.load(directory / "enhanced")] == [succeeded.output]


def test_package_versions_omit_absent_package(monkeypatch):
    def get_version(name):
        if name == "hmmlearn":
            raise PackageNotFoundError(name)
        return "1"

    monkeypatch.setattr(journal, "version", get_version)
    versions = journal.get_package_versions.__wrapped__()
    assert versions["numpy"] == "1" and "hmmlearn" not in versions
