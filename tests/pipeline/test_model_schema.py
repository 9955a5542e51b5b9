import re
import subprocess
import sys
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest

from array_asr import ArrayRecognizer, ChoiceError, InputError
from array_asr.io import model_archive
from array_asr.recognizers import RECOGNIZERS, get_recognizer_class
from array_asr.recognizers.protocol import SupportsStateValidation

MODELS = Path(__file__).parents[1] / "models" / "format-1"
NAMES = ["array", "plain", "hybrid", "word-svm", "triphone-split-tree", "hmmlearn", "imported-projection"]


def iter_nodes(value, keys=()):
    """Yield the keys and value of each node; of a list, only of its first item."""
    yield keys, value
    children = (
        value.items() if isinstance(value, dict) else enumerate(value[:1]) if type(value) is list else ()
    )
    for key, child in children:
        yield from iter_nodes(child, (*keys, key))


def load_with_value(name, keys, value, monkeypatch):
    content = model_archive.read_model_archive(MODELS / f"{name}.zip")
    reduce(getitem, keys[:-1], content)[keys[-1]] = value
    with monkeypatch.context() as patch:
        patch.setattr(model_archive, "read_model_archive", lambda path: content)
        return ArrayRecognizer.load("ana.model")


@pytest.mark.parametrize("name", RECOGNIZERS)
def test_registered_recognizer_has_schema(name):
    assert issubclass(get_recognizer_class(name), SupportsStateValidation)


@pytest.mark.parametrize("name", NAMES)
def test_wrong_type_or_shape_names_file_and_key(name, monkeypatch):
    content = model_archive.read_model_archive(MODELS / f"{name}.zip")
    for keys, value in iter_nodes({section: content[section] for section in ("params", "learned", "state")}):
        if not keys:
            continue
        key = [key for key in keys if isinstance(key, str)][-1]
        invalid_values = [(key, 3 if isinstance(value, str) else "text")]
        if isinstance(value, np.ndarray):
            invalid_values += [(key, value[None]), (key, value.astype(complex))]
        if isinstance(value, np.ndarray) and value.size:
            # A length that differs from a sibling's is reported at the later of the two.
            invalid_values += [(key, value * np.nan), (keys[0], value[:-1]), (keys[0], value[..., :-1])]
        for expected_key, invalid in invalid_values:
            with pytest.raises(InputError, match=rf"^ana\.model: is damaged.*\(.*{re.escape(expected_key)}"):
                load_with_value(name, keys, invalid, monkeypatch)


@pytest.mark.parametrize(
    ("name", "keys", "value", "message"),
    [
        (
            "array",
            ("state", "states", "aia"),
            10**9,
            r"state.states\['aia'\] must be an integer from 1 to 200",
        ),
        ("array", ("state", "states", "aia"), 9, "states must sum"),
        ("array", ("state", "clean", "starts"), np.array([0, 1, 9, 10**9]), "clean.starts"),
        ("array", ("state", "words"), ["aia", "aia"], "state.words: must be distinct"),
        ("array", ("learned", "n_channels_"), 10**9, "learned.n_channels_"),
        ("array", ("params", "array", "device_channels"), 10**9, "params.array.device_channels"),
        ("array", ("params", "features", "bands"), 10**9, "params.features.*bands"),
        ("array", ("params", "channels"), [], "params.channels"),
        ("array", ("params", "words"), ["hello"], "params.words.*hello"),
        ("word-svm", ("params", "frames"), 10**9, "params: frames"),
        ("phone-hmm", ("state", "trees", "AA", 0), 19, r"state.trees\['AA'\]\[0\].* 1 to 18"),
        ("hmmlearn", ("state", "margin"), 10**9, "state.margin"),
        (
            "plain",
            ("state", "gaussians", "means"),
            np.full((73, 1, 39), 1e17, "f4"),
            "state: .*feasible path",
        ),
    ],
)
def test_out_of_range_value_is_rejected(name, keys, value, message, monkeypatch):
    with pytest.raises(InputError, match=rf"^ana\.model: .*{message}"):
        load_with_value(name, keys, value, monkeypatch)


def test_seed_may_be_null(monkeypatch):
    assert load_with_value("array", ("params", "seed"), None, monkeypatch).seed is None


@pytest.mark.parametrize("name", ["words", "channels"])
def test_empty_list_cannot_be_set_and_then_saved(name):
    with pytest.raises(ChoiceError, match=f"{name} must be None or a non-empty list"):
        ArrayRecognizer.load(MODELS / "array.zip").set_params(**{name: []})


def test_load_does_not_import_pydantic():
    source = (
        "import sys, array_asr; array_asr.ArrayRecognizer.load(sys.argv[1]); print('pydantic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", source, MODELS / "array.zip"]).strip() == b"False"
