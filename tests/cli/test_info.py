import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from array_asr import ArrayRecognizer
from array_asr.cli.main import cli
from tests.factories import STORED_MODEL_WORDS, make_training_set

STORED_MODELS = sorted((Path(__file__).parents[1] / "models").glob("format-1/*.zip"))


def read_info(path):
    result = CliRunner().invoke(cli, ["info", str(path), "--format", "json"], catch_exceptions=False)
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    return (
        *({row["name"]: row["value"] for row in rows if row["kind"] == kind} for kind in ("setting", "word")),
        [row["value"] for row in rows if row["kind"] == "note"],
    )


def test_info_shows_settings_take_counts_and_notes(tmp_path, rng):
    recordings, labels = make_training_set(rng, ["aia", "sou", "sou"], channels=3)
    estimator = ArrayRecognizer("word-hmm", combiner="vote", channels=[1, 3], threshold=0.25, features="plp")
    estimator.fit(recordings, labels).notes_.append("a note")
    estimator.save(tmp_path / "model")
    settings, take_counts, notes = read_info(tmp_path / "model")
    expected = {"recognizer": "word-hmm", "combiner": "vote", "channels": "1,3", "threshold": 0.25}
    assert expected.items() <= settings.items() and "array" not in settings
    assert ArrayRecognizer(features=settings["features"]).config.options.features == estimator.model_.features
    assert take_counts == {"aia": 2, "sou": 4} and notes[-1] == "a note"


@pytest.mark.parametrize("path", STORED_MODELS, ids=lambda path: path.stem)
def test_format_1_model_has_words_without_take_counts(path):
    settings, take_counts, _ = read_info(path)
    assert take_counts == dict.fromkeys(STORED_MODEL_WORDS) and settings["any_speaker"]
