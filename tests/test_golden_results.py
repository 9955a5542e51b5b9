"""Results equal those in tests/golden, which tools/make_golden_results.py writes."""

import pytest

from tests.golden.cases import CASES, compute_result, find_differences, is_runnable, load_result
from tests.golden.workspace import Workspace


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("golden"))


@pytest.mark.parametrize("name", CASES)
def test_result_matches_golden_file(name, workspace):
    if not is_runnable(name):
        pytest.skip("hmmlearn is not installed")
    differences = list(find_differences(load_result(name), compute_result(name, workspace)))
    assert not differences, "\n".join(differences[:20])


@pytest.mark.parametrize(
    ("actual", "tolerant_count", "exact_count"),
    [
        ({"best": ["five", 0.5]}, 0, 0),
        ({"best": ["five", 0.5001]}, 0, 1),
        ({"best": ["nine", 0.51]}, 2, 2),
        ({"best": ["five"]}, 1, 1),
        ({}, 1, 1),
    ],
)
def test_find_differences_tolerates_only_small_float_errors(actual, tolerant_count, exact_count):
    expected = {"best": ["five", 0.5]}
    assert len(list(find_differences(expected, actual))) == tolerant_count
    assert len(list(find_differences(expected, actual, exact=True))) == exact_count
