"""A file of completed trials, from which an interrupted run resumes.

A trial's key is a digest of all its inputs, so a changed input causes a cache miss.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from platform import python_version

from array_asr.core.version import __version__
from array_asr.evaluation.trials import Prediction, TrialResult
from array_asr.io.atomic_write import translate_write_errors, write_atomically
from array_asr.io.specs import SPECS_DIRECTORY

_KEY_LENGTH = 64
_LIBRARIES = ("numpy", "scipy", "numba", "soundfile", "scikit-learn", "hmmlearn", "pyroomacoustics", "joblib")


class TrialJournal:
    """An append-only file with one line per trial: its key, followed by its result as a JSON array.

    Parameters
    ----------
    path : path-like, optional
        Without a path, nothing is stored.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._path = None if path is None else Path(path)
        lines = self._path.read_bytes().split(b"\n") if self._path and self._path.is_file() else []
        self._lines = {line[:_KEY_LENGTH].decode("latin-1"): line for line in lines}
        self._read_keys: set[str] = set()
        self._written_keys: set[str] = set()

    @property
    def resumed_trial_count(self) -> int:
        """The number of results that were reused from an earlier run."""
        return len(self._read_keys - self._written_keys)

    def read_result(self, key: str) -> TrialResult | None:
        """Look up a trial.

        Parameters
        ----------
        key : str
            A result of `compute_digest`.

        Returns
        -------
        TrialResult or None
            None if the line is absent, or was truncated by a crash.
        """
        with suppress(KeyError, TypeError, ValueError):
            predictions, take_errors, *fields = json.loads(self._lines[key][_KEY_LENGTH:])
            result = TrialResult([Prediction(*values) for values in predictions], dict(take_errors), *fields)
            self._read_keys.add(key)
            return result
        return None

    def write_result(self, key: str, result: TrialResult) -> None:
        """Append a trial, unless its training failed.

        Parameters
        ----------
        key : str
            A result of `compute_digest`.
        result : TrialResult
        """
        if self._path is None or result.training_error:
            return
        fields = [
            [
                [p.status, p.best, p.confidence, p.elapsed_seconds, p.channel_words]
                for p in result.predictions
            ],
            list(result.take_errors.items()),
            result.no_speech_indices,
            result.notes,
            result.supports_unseen_words,
            result.microphone_count,
            result.training_error,
        ]
        self._lines[key] = (key + json.dumps(fields)).encode()
        self._written_keys.add(key)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with translate_write_errors(self._path), self._path.open("ab") as file:
            file.write(b"\n" + self._lines[key])

    def prune_entries(self) -> None:
        """Delete the lines that this run has neither read nor written. Call it when the run is complete."""
        used_keys = self._read_keys | self._written_keys
        if self._path and self._lines.keys() - used_keys - {""}:
            with write_atomically(self._path) as temporary_path:
                temporary_path.write_bytes(b"\n".join(self._lines[key] for key in sorted(used_keys)))


def compute_digest(*values: object) -> str:
    """Hash values together with the package's source files and library versions.

    Parameters
    ----------
    *values
        Serialized as JSON, with `str` for other types.

    Returns
    -------
    str
        64 hexadecimal digits.
    """
    text = json.dumps([_compute_source_digest(), *values], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()


def get_file_signatures(paths: Iterable[Path]) -> list[object]:
    """Return metadata that detects changed files without reading gigabytes of audio.

    Parameters
    ----------
    paths : iterable of Path

    Returns
    -------
    list of tuple
        The name, size, modification time and status change time of each accessible file.
    """
    signatures: list[object] = []
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            signatures.append((path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return signatures


@cache
def get_package_versions() -> dict[str, str]:
    """Return the versions of this package, Python and the installed numerical libraries.

    Returns
    -------
    dict of str to str
    """
    versions = {"array-asr": __version__, "python": python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):  # hmmlearn is optional
            versions[name] = version(name)
    return versions


@cache
def _compute_source_digest() -> str:
    """Hash the versions and the source files, which can change in a checkout without a new version."""
    paths = sorted([*Path(__file__).parents[1].rglob("*.py"), *(SPECS_DIRECTORY / "lexicons").iterdir()])
    return hashlib.sha256(
        json.dumps([get_package_versions(), get_file_signatures(paths)]).encode()
    ).hexdigest()
