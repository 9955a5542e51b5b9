"""Model files written by a release load in every later release."""

from pathlib import Path

import pytest

from array_asr import ArrayRecognizer
from array_asr.io.model_archive import FORMAT_VERSION
from tests.factories import STORED_MODEL_WORDS, make_training_set

MODELS = Path(__file__).with_name("models")


@pytest.mark.parametrize(
    "path", sorted(MODELS.glob("*/*.zip")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_stored_model_recognizes_its_words(path, rng):
    """The golden results also pin the confidences of the format-1 models."""
    assert ArrayRecognizer.load(path).score(*make_training_set(rng, STORED_MODEL_WORDS, channels=1)) == 1


def test_every_format_version_has_stored_models():
    assert {path.name for path in MODELS.iterdir()} == {f"format-{n + 1}" for n in range(FORMAT_VERSION)}
