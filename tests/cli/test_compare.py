import base64
import csv
import io
import json
import re
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner
from fontTools.ttLib import TTFont

from array_asr.cli.main import cli
from array_asr.combiners import COMBINERS
from array_asr.evaluation import grid
from tests.factories import simulate_recording, synthesize_word, write_corpus

LABELS = {"aia": "<b>", "sou": "=1+1", "oi": r"$\x$"}


def invoke_cli(*arguments):
    return CliRunner().invoke(cli, [*map(str, arguments), "--jobs", "1"], catch_exceptions=False)


def read_rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def extract_embedded_files(page, media_type):
    return [base64.b64decode(data) for data in re.findall(f'src="data:{media_type}[^,]*,([^"]*)"', page)]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    path = write_corpus(tmp_path_factory.mktemp("takes"), words=LABELS, speakers=("ana", "ben"), channels=3)
    text = path.read_text().replace(",ben,", ",<i>ben,")
    for word, label in LABELS.items():
        text = text.replace(f",{word},", f",{label},")
    # Swapping the labels of two takes produces errors for the confusion plot.
    text = text.replace("ana_aia_2.wav,<b>", "ana_aia_2.wav,=1+1")
    path.write_text(text.replace("ana_sou_2.wav,=1+1", "ana_sou_2.wav,<b>"))
    return path


@pytest.fixture(scope="module")
def report(manifest, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    result = invoke_cli("compare", manifest, "-o", directory, "--format", "json")
    assert result.exit_code == 0
    return directory, result


def test_compare_ranks_all_combiners_by_default(report):
    directory, result = report
    summary, predictions = read_rows(directory / "summary.csv"), read_rows(directory / "predictions.csv")
    assert {row["combiner"] for row in summary} == set(COMBINERS)
    assert [json.loads(line)["combiner"] for line in result.stdout.splitlines()] == [
        r["combiner"] for r in summary
    ]
    for row in summary:
        errors = [p["best"] != p["word"] for p in predictions if p["combiner"] == row["combiner"]]
        assert (len(errors), 100 * np.mean(errors)) == (12, pytest.approx(float(row["wer"]), abs=1e-3))
    metadata = json.loads((directory / "run.json").read_text())
    assert metadata["answer"] in result.stderr
    assert metadata["answer"] in (directory / "report.html").read_text(encoding="utf-8")
    assert (metadata["seed"], len(metadata["splits"]), metadata["versions"]["numpy"]) == (
        0,
        4,
        np.__version__,
    )


def test_report_escapes_markup_and_formulas(report):
    page = (report[0] / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;" in page
    assert not re.search("<[bi]>", page)
    plot_text = {
        text
        for svg in extract_embedded_files(page, "image")
        for text in ElementTree.fromstring(svg).itertext()
    }
    assert {*LABELS.values(), "<i>ben"} <= plot_text
    for table in report[0].glob("*.csv"):
        assert not any(cell.startswith("=") for row in read_rows(table) for cell in row.values())


def test_report_is_self_contained_and_embeds_audio_only_on_request(manifest, report, tmp_path):
    page = (report[0] / "report.html").read_text(encoding="utf-8")
    assert not re.search('(src|href)="(?!data:image)', page)
    arguments = "compare", manifest, "-o", tmp_path, "--combiner", "mvdr", "--speakers", "ana"
    invoke_cli(*arguments, "--include-audio")
    audio_files = extract_embedded_files((tmp_path / "report.html").read_text(encoding="utf-8"), "audio")
    assert [soundfile.info(io.BytesIO(audio_file)).duration > 1 for audio_file in audio_files] == [True] * 6
    assert "Resumed: 2" in invoke_cli(*arguments).stderr
    assert not extract_embedded_files((tmp_path / "report.html").read_text(encoding="utf-8"), "audio")


def test_compare_reports_missing_file_and_scores_the_rest(manifest, tmp_path):
    extended_manifest = manifest.with_name("longer.csv")
    extended_manifest.write_text(manifest.read_text() + "gone.wav,<b>,ana,3\n")
    result = invoke_cli(
        "compare", extended_manifest, "-o", tmp_path, "--combiner", "single", "--speakers", "ana"
    )
    assert (result.exit_code, read_rows(tmp_path / "summary.csv")[0]["tested"]) == (1, "6")
    assert "gone.wav" in result.stderr
    assert "gone.wav" in json.loads((tmp_path / "run.json").read_text())["skipped"][0]


def test_report_has_latex_tables_and_figures_with_truetype_fonts(report):
    directory = report[0]
    assert r"\textless{}i\textgreater{}ben &" in (directory / "tables/speakers.tex").read_text()
    ranking = (directory / "tables/ranking.tex").read_text()
    for row in read_rows(directory / "summary.csv"):
        assert f"\n{row['system']} & {float(row['wer']):.1f} &" in ranking
    pdf_paths = list(directory.glob("figures/*.pdf"))
    assert len(pdf_paths) == (directory / "report.html").read_text(encoding="utf-8").count("<figure>")
    for path in pdf_paths:
        assert b"/FontFile2" in path.read_bytes() and b"/Type3" not in path.read_bytes()
        svg = ElementTree.parse(path.with_suffix(".svg")).getroot()
        (font_data,) = re.findall(r"data:font/ttf;base64,([^)]*)", "".join(svg.itertext()))
        font = TTFont(io.BytesIO(base64.b64decode(font_data)))
        text = "".join(element.text or "" for element in svg.findall(".//{*}text"))
        assert text and "glyf" in font and set(map(ord, text)) <= font.getBestCmap().keys()


def test_compare_protects_edited_table_and_keeps_other_files(manifest, tmp_path):
    arguments = "compare", manifest, "-o", tmp_path, "--combiner", "single", "--speakers", "ana"
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures/mine.pdf").write_text("mine")
    assert invoke_cli(*arguments).exit_code == 0
    (tmp_path / "tables/ranking.tex").write_text("edited")
    result = invoke_cli(*arguments)
    assert result.exit_code == 1 and "ranking.tex: was edited" in result.stderr
    assert [(tmp_path / n).read_text() for n in ("figures/mine.pdf", "tables/ranking.tex")] == [
        "mine",
        "edited",
    ]


def test_compare_passes_training_scene_and_endpoints(manifest, tmp_path):
    arguments = (
        "compare",
        manifest,
        "-o",
        tmp_path / "out",
        "--endpoints",
        "reference",
        "--combiner",
        "single",
    )
    result = invoke_cli(*arguments)
    assert result.exit_code == 1 and "speech_start" in result.stderr
    options = "--speakers ana --channels 1 --scene dry --train-scene dry --sweep seed=1,2"
    result = invoke_cli(*arguments, *options.split())
    assert result.exit_code == 0 and "p_against" in result.stdout and "first channel" in result.stdout
    settings = json.loads((tmp_path / "out/run.json").read_text())["settings"]
    assert settings["endpoints"] == "reference"
    assert [(c["train_scene"]["name"], c["seed"]) for c in settings["conditions"]] == [("dry", 1), ("dry", 2)]


def test_compare_does_not_overwrite_user_file(manifest, tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    assert invoke_cli("compare", manifest, "-o", tmp_path).exit_code == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "options",
    [
        "--combiner vot",
        "--split 2 --protocol saz-tables",
        "--sweep snr=5",
        "--states x",
        "--lexicon none.dict",
    ],
)
def test_usage_error_writes_nothing(manifest, tmp_path, options):
    assert invoke_cli("compare", manifest, "-o", tmp_path / "out", *options.split()).exit_code == 2
    assert not (tmp_path / "out").exists()


def test_uaspeech_protocols_run_on_directory_tree(tmp_path):
    rng, directory = np.random.default_rng(0), tmp_path / "audio" / "F02"
    directory.mkdir(parents=True)
    for block in (1, 2, 3):
        for code, word in {"D1": "aia", "D2": "sou", "UW1": "oi"}.items():
            for microphone, samples in enumerate(
                simulate_recording(synthesize_word(word, rng), rng, channels=2).samples, 2
            ):
                soundfile.write(directory / f"F02_B{block}_{code}_M{microphone}.wav", samples, 16_000)
    result = invoke_cli("compare", tmp_path / "audio", "-o", tmp_path / "out", "--protocol", "uaspeech-155")
    assert re.search(r"^F02 +0\.0$", result.stdout, re.MULTILINE)
    assert [row["word"] for row in read_rows(tmp_path / "out" / "predictions.csv")] == ["one", "two"]
    for text in (result.stdout, (tmp_path / "out" / "report.html").read_text(encoding="utf-8")):
        assert "microphones is 2, not 7" in text
    arguments = "compare", tmp_path / "audio", "--protocol", "uaspeech-255", "-o"
    assert "will not be overwritten" in invoke_cli(*arguments, tmp_path / "out").stderr
    invoke_cli(*arguments, tmp_path / "other")
    summary = read_rows(tmp_path / "other" / "summary.csv")
    assert {(row["recognizer"], row["tested"], row["unseen"]) for row in summary} == {
        ("phone-hmm", "3", "1"),
        ("triphone-hmm", "3", "1"),
    }


def test_demo_separates_combiners_and_discloses_synthetic_voice(tmp_path, monkeypatch):
    monkeypatch.setattr(
        grid, "COMBINERS", ("single", "mvdr")
    )  # the other combiners would only lengthen the test
    assert invoke_cli("demo", "-o", tmp_path).exit_code == 0
    summary = {row["combiner"]: row for row in read_rows(tmp_path / "summary.csv")}
    assert float(summary["single"]["p_against_best"]) < 0.05
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "voice is synthetic" in page
    assert "LaTeX" not in page and not (tmp_path / "tables").exists()
    assert page.count("<label>Output of enhance") == 3
    assert len(extract_embedded_files(page, "audio")) == 6
    plot_text = b"".join(extract_embedded_files(page, "image"))
    assert all(label in plot_text for label in (b"Mic 7", b"Scored: mvdr", b"MATE warp", b"Microphones"))
