"""Write tests/golden/*.json, or with --check compare them exactly with recomputed results.

Exact equality and model hashes hold on one machine only, because the kernels use fast math.
tests/test_golden_results.py runs the same cases with a float tolerance.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.golden.cases import (
    CASES,
    compute_result,
    find_differences,
    get_result_path,
    is_runnable,
    load_result,
)
from tests.golden.workspace import Workspace

MAX_PRINTED_DIFFERENCES = 4


def format_json(value: object, depth: int = 0) -> str:
    """Serialize `value` with one line per take, column or file."""
    if not isinstance(value, dict) or (depth and len(json.dumps(value)) < 400):
        return json.dumps(value, separators=(",", ":"))
    entries = (
        f"{' ' * (depth + 1)}{json.dumps(key)}:{format_json(item, depth + 1)}" for key, item in value.items()
    )
    return "{\n" + ",\n".join(entries) + "\n" + " " * depth + "}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="run only the cases whose name contains one of these")
    parser.add_argument("--check", action="store_true", help="compare instead of writing")
    parser.add_argument(
        "--model-hashes", type=Path, metavar="FILE", help="SHA-256 of each trained model, to write or compare"
    )
    arguments = parser.parse_args()
    for pattern in arguments.patterns:
        if not any(pattern in name for name in CASES):
            parser.error(f"no case name contains {pattern!r}; the cases are {', '.join(CASES)}")
    if arguments.check and arguments.model_hashes and not arguments.model_hashes.is_file():
        parser.error(f"--model-hashes {arguments.model_hashes} does not exist")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    hash_path = arguments.model_hashes
    stored_hashes = json.loads(hash_path.read_text()) if hash_path and hash_path.exists() else {}
    names = [name for name in CASES if any(pattern in name for pattern in arguments.patterns or [""])]
    case_count = failure_count = 0
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace(directory)
        for name in names:
            if not is_runnable(name):
                print(f"{name}: skipped, hmmlearn is not installed")
                continue
            case_count += 1
            result = compute_result(name, workspace)
            if not arguments.check:
                get_result_path(name).write_text(format_json(result) + "\n", encoding="utf-8")
                continue
            differences = list(find_differences(load_result(name), result, exact=True))
            if hash_path and workspace.model_hashes.get(name) != stored_hashes.get(name):
                differences.insert(0, f"the model file's SHA-256 differs from that in {hash_path}")
            if differences:
                failure_count += 1
                print(
                    f"{name}: {len(differences)} differences",
                    *differences[:MAX_PRINTED_DIFFERENCES],
                    sep="\n  ",
                )
    if hash_path and not arguments.check:
        hash_path.write_text(json.dumps(stored_hashes | workspace.model_hashes, indent=1) + "\n")
    print(f"{failure_count} of {case_count} cases differ" if arguments.check else f"wrote {case_count} cases")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
