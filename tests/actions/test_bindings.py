import json
import sys

import pytest

from array_asr import InputError
from array_asr.actions.bindings import ActionBindings

PROGRAM = json.dumps(sys.executable)


def load_bindings(directory, text):
    (directory / "actions.toml").write_text(text, encoding="utf-8")
    return ActionBindings.load(directory / "actions.toml")


def test_words_are_normalized_and_checked_against_vocabulary(tmp_path):
    bindings = load_bindings(tmp_path, f'timeout = 3\n[actions]\n"si\u0301  no" = [{PROGRAM}, "-V"]')
    assert (bindings.commands, bindings.timeout) == ({"s\u00ed no": (sys.executable, "-V")}, 3)
    bindings.check_vocabulary(["s\u00ed no", "up"])
    with pytest.raises(InputError, match=r"actions\.toml: the model has no word 's\u00ed no'.* down, up"):
        bindings.check_vocabulary(["up", "down"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[actions", "not valid TOML"),
        ("[actions]", "at least one word"),
        ("actions = 1", "must be a table"),
        (f"up = [{PROGRAM}]", "unknown key 'up'"),
        (f"timeout = 0\n[actions]\nup = [{PROGRAM}]", "timeout must be a number"),
        ('[actions]\nup = "echo on"', "list of strings"),
        ("[actions]\nup = []", "list of strings"),
        (f"[actions]\nup = [{PROGRAM}, 1]", "list of strings"),
        (f'[actions]\nup = [{PROGRAM}, "\\u0000"]', "list of strings"),
        ('[actions]\nup = ["no such program"]', "'no such program', which is no executable"),
        (f'[actions]\nup = [{PROGRAM}]\n"up " = [{PROGRAM}]', "twice"),
    ],
)
def test_invalid_file_is_refused_with_its_name(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"actions\.toml: .*{cause}"):
        load_bindings(tmp_path, text)
