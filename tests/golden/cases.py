"""Running a golden case, and comparing its result with the stored one."""

import json
import math
from importlib.util import find_spec
from pathlib import Path

from tests.golden import command_cases, recognition_cases

CASES = recognition_cases.CASES | command_cases.CASES
RELATIVE_TOLERANCE = 1e-3
ABSOLUTE_TOLERANCE = 2e-3
# Levels in columns named `*_db` are printed with one decimal.
DECIBEL_TOLERANCE = 0.11


def get_result_path(name):
    return Path(__file__).with_name(f"{name}.json")


def is_runnable(name):
    """Return False if case `name` needs hmmlearn and hmmlearn is not installed."""
    return "hmmlearn" not in name or find_spec("hmmlearn") is not None


def compute_result(name, workspace):
    """Run case `name` and return its JSON value, with the workspace's path masked."""
    text = json.dumps(CASES[name](workspace), default=lambda scalar: scalar.item())
    return json.loads(text.replace(str(workspace.directory), "<workspace>"))


def load_result(name):
    return json.loads(get_result_path(name).read_text(encoding="utf-8"))


def find_differences(expected, actual, *, exact=False, location=""):
    """Yield one line per difference. Unless `exact`, floats may differ within the tolerances."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        if list(expected) != list(actual):
            yield f"{location}: expected keys {list(expected)}, got {list(actual)}"
        children = [(key, expected[key], actual[key]) for key in expected if key in actual]
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        children = zip(range(len(expected)), expected, actual, strict=True)
    else:
        if not is_equal(expected, actual, exact, location):
            yield f"{location}: expected {expected!r:.150}, got {actual!r:.150}"
        return
    for key, expected_child, actual_child in children:
        yield from find_differences(expected_child, actual_child, exact=exact, location=f"{location}/{key}")


def is_equal(expected, actual, exact, location):
    if exact or not (isinstance(expected, float) and isinstance(actual, float)):
        return repr(expected) == repr(actual)
    tolerance = DECIBEL_TOLERANCE if "_db/" in location else ABSOLUTE_TOLERANCE
    return math.isclose(expected, actual, rel_tol=RELATIVE_TOLERANCE, abs_tol=tolerance)
