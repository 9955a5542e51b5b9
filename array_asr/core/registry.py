"""Lookup of components by name."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from array_asr.core.errors import ChoiceError


def load_class(name: str, kind: str, import_paths: Mapping[str, str]) -> Any:
    """Import the class that a registry lists under a name.

    Parameters
    ----------
    name : str
        The registry key.
    kind : {"combiner", "recognizer"}
        The kind of component. Its plural is the name of the package.
    import_paths : mapping of str to str
        The registry. Each value is "module.Class", relative to the package.

    Returns
    -------
    type
    """
    if name not in import_paths:
        raise ChoiceError(f"unknown {kind} {name!r}; choose from {', '.join(import_paths)}")
    return resolve_name(f"array_asr.{kind}s.{import_paths[name].replace('.', ':')}")
