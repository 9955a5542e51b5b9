"""Write one small model of each kind in the current format, for the tests of stored models.

    python tools/make_stored_models.py

Run it from the repository root when an unreleased format changes. Files of released formats are immutable.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from array_asr import ArrayRecognizer
from array_asr.io.model_archive import FORMAT_VERSION
from array_asr.recognizers import RECOGNIZERS, get_recognizer_class

sys.path.insert(0, str(Path.cwd()))
from tests.checkpoints import write_random_checkpoint
from tests.factories import STORED_MODEL_WORDS, make_training_set

PHONES = {"a": "AA", "e": "EH", "i": "IY", "o": "OW", "u": "UW", "s": "S"}


def main() -> None:
    """Train and save the models in the current format's directory under tests/models."""
    output_directory = Path(f"tests/models/format-{FORMAT_VERSION}")
    output_directory.mkdir(exist_ok=True)
    takes = make_training_set(np.random.default_rng(1), STORED_MODEL_WORDS, channels=1)
    with tempfile.TemporaryDirectory() as temporary_directory:
        lexicon = Path(temporary_directory, "lexicon.dict")
        lexicon.write_text(
            "".join(f"{word} {' '.join(PHONES[letter] for letter in word)}\n" for word in STORED_MODEL_WORDS)
        )
        write_random_checkpoint(Path(temporary_directory))
        paths: dict = {"lexicon": lexicon, "encoder": Path(temporary_directory)}
        for name in RECOGNIZERS:
            params = {key: path for key, path in paths.items() if key in get_recognizer_class(name).accepts}
            ArrayRecognizer(name, **params).fit(*takes).save(output_directory / f"{name}.zip")
    ArrayRecognizer(plain=True, decoder="mate", combiner="vote").fit(*takes).save(
        output_directory / "plain.zip"
    )


if __name__ == "__main__":
    main()
