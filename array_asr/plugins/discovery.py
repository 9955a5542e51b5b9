"""Resolution of MODULE:NAME to a user's object, and conversion of its exceptions."""

import hashlib
import inspect
import site
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module, invalidate_caches
from pathlib import Path
from threading import RLock
from typing import Any, TypeGuard
from uuid import uuid4

from array_asr.core.errors import ChoiceError, InputError
from array_asr.plugins.source_snapshot import (
    SourceSnapshot,
    find_source_file,
    is_reserved_name,
    read_snapshot,
    register_snapshot,
)

_IMPORT_LOCK = RLock()


class PluginError(InputError):
    """A plug-in raised an exception or returned an invalid value. The message names it."""


class Plugin(str):
    """The name MODULE:NAME, bound to one version of its code. A pickled copy contains that code."""

    digest: str
    """Changes when the code changes."""
    snapshot: SourceSnapshot
    """Empty for an installed module, which each worker imports itself."""
    main_object: Any = None
    """The object if it is defined in `__main__`, which joblib and Dask pickle by value."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Instances of the plug-in's classes may follow in the same pickle.
        with _IMPORT_LOCK:
            register_snapshot(self.partition(":")[0], self.snapshot)

    def load_object(self) -> Any:
        """Import the module, unless this version is already imported, and return its attribute NAME."""
        if self.main_object is not None:
            return self.main_object
        module_name, _, attribute = self.partition(":")
        with _IMPORT_LOCK, self.convert_exceptions("cannot be imported:"):
            register_snapshot(module_name, self.snapshot)
            return getattr(import_module(module_name), attribute)

    @contextmanager
    def convert_exceptions(self, description: str) -> Iterator[None]:
        """Raise `PluginError` for an exception in the `with` block, with its line in the user's code.

        Parameters
        ----------
        description : str
            The text between the plug-in's name and the exception.
        """
        try:
            yield
        except (Exception, SystemExit) as error:
            paths = {file.path for file in self.snapshot.values()}
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in paths]
            location = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
            cause = f"{type(error).__name__}: {error}"
            # The message can be part of a shared report.
            for directory in sorted({Path(path).parent for path in paths}, reverse=True):
                cause = cause.replace(str(directory / "_")[:-1], "") if directory.name else cause
            raise PluginError(f"plug-in {self} {description} {cause}{location}") from error


def is_plugin_name(value: object) -> TypeGuard[str]:
    """Return whether a parameter's value refers to a plug-in. Nothing is imported.

    Parameters
    ----------
    value : object

    Returns
    -------
    bool
    """
    return isinstance(value, str) and ":" in value


def list_plugins(params: Mapping[str, object]) -> list[Plugin]:
    """Select the values that `find_plugin` returned.

    Parameters
    ----------
    params : mapping

    Returns
    -------
    list of Plugin
    """
    return [value for value in params.values() if isinstance(value, Plugin)]


def find_plugin(name: str) -> Plugin:
    """Import the current version of a plug-in, from the working directory or else the import path.

    Parameters
    ----------
    name : str
        MODULE:NAME. A `Plugin` is returned unchanged.

    Returns
    -------
    Plugin

    Raises
    ------
    ChoiceError
        If the name is malformed or the import fails.
    """
    if isinstance(name, Plugin):
        return name
    module_name, _, attribute = name.partition(":")
    if not all(map(str.isidentifier, [*module_name.split("."), attribute])) or module_name.endswith(".py"):
        raise ChoiceError(
            f"a plug-in must be MODULE:NAME, as in mine:beamform for the file mine.py, got {name!r}"
        )
    plugin, root = Plugin(name), _find_source_root(module_name)
    plugin.snapshot = read_snapshot(root, module_name) if root else {}
    try:
        target = plugin.load_object()
    except PluginError as error:
        raise ChoiceError(str(error)) from error.__cause__
    contents = sorted((module, file.content) for module, file in plugin.snapshot.items())
    if module_name == "__main__":
        plugin.main_object = target
    elif not contents:
        with suppress(TypeError, OSError):  # a module without a file
            modules = filter(None, (sys.modules[module_name], inspect.getmodule(target)))
            contents = [(module.__name__, Path(inspect.getfile(module)).read_bytes()) for module in modules]
    # If a change is undetectable, results are never reused.
    plugin.digest = hashlib.sha256(repr(contents).encode()).hexdigest() if contents else uuid4().hex
    return plugin


def _find_source_root(module_name: str) -> Path | None:
    """Return the directory that has the module's source, or None unless it is the user's own file."""
    invalidate_caches()
    if module_name == "__main__":
        return None
    library_directories = {Path(path) for path in (*site.getsitepackages(), site.getusersitepackages())}
    for root in (Path.cwd(), *(Path(entry).absolute() for entry in sys.path)):
        if path := find_source_file(root, module_name):
            if not is_reserved_name(root, module_name):
                return None if root in library_directories else root
            if root == Path.cwd() and path.parent == root:
                raise ChoiceError(f"plug-in file {path.name} has the name of another module; rename it")
    return None
