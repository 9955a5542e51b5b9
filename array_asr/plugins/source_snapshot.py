"""Copies of a user's source files, which any process can import without access to the files."""

import ast
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import resolve_name, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple


class SourceFile(NamedTuple):
    """One module's path where it was read, and its content."""

    path: str
    content: bytes


type SourceSnapshot = Mapping[str, SourceFile]
"""By module name."""


class _SnapshotLoader(SourceFileLoader):
    """Compiles a module from memory. It uses no bytecode cache, which can miss a quick edit."""

    def __init__(self, module_name: str, file: SourceFile) -> None:
        super().__init__(module_name, file.path)
        self._content = file.content

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._content, self.path, "exec", dont_inherit=True)


class _SnapshotFinder(MetaPathFinder):
    """Finds the registered modules."""

    def __init__(self) -> None:
        self.files: dict[str, SourceFile] = {}
        self.snapshots: dict[str, SourceSnapshot] = {}

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # `importlib.reload` passes a target, and must read the current file.
        if fullname not in self.files or target is not None:
            return None
        file = self.files[fullname]
        loader: Any = _SnapshotLoader(fullname, file)  # the stubs require the removed method load_module
        return spec_from_file_location(fullname, file.path, loader=loader)


_FINDER = _SnapshotFinder()


def find_source_file(root: Path, module_name: str) -> Path | None:
    """Locate a module's source below a directory.

    Parameters
    ----------
    root : Path
    module_name : str

    Returns
    -------
    Path or None
    """
    stem = root.joinpath(*module_name.split("."))
    return next(filter(Path.is_file, (stem / "__init__.py", Path(f"{stem}.py"))), None)


def is_reserved_name(root: Path, module_name: str) -> bool:
    """Return whether a module below `root` would replace a library that the process may depend on.

    Parameters
    ----------
    root : Path
    module_name : str

    Returns
    -------
    bool
    """
    package = module_name.partition(".")[0]
    if package in sys.stdlib_module_names or package == "array_asr":
        return True
    path = None if package in _FINDER.files else getattr(sys.modules.get(package), "__file__", None)
    return path is not None and Path(path).resolve() != (find_source_file(root, package) or root).resolve()


def read_snapshot(root: Path, module_name: str) -> SourceSnapshot:
    """Read a module and, recursively, those below `root` that its import statements name. No code runs.

    Parameters
    ----------
    root : Path
        The directory of the top-level modules.
    module_name : str

    Returns
    -------
    mapping of str to SourceFile
    """
    files: dict[str, SourceFile] = {}
    pending = [module_name]
    while pending:
        name = pending.pop()
        if name in files or not (path := find_source_file(root, name)) or is_reserved_name(root, name):
            continue
        files[name] = SourceFile(str(path), path.read_bytes())
        parent = name.rpartition(".")[0]
        pending += _iter_imported_names(files[name], name if path.name == "__init__.py" else parent)
        while parent and not find_source_file(root, parent):  # a namespace package
            files[parent] = SourceFile(str(root.joinpath(*parent.split("."), "__init__.py")), b"")
            parent = parent.rpartition(".")[0]
        pending += filter(None, [parent])
    return files


def register_snapshot(module_name: str, snapshot: SourceSnapshot) -> None:
    """Make `import` load the snapshot's modules, in place of any earlier version.

    Parameters
    ----------
    module_name : str
        The module from which the snapshot was read.
    snapshot : mapping of str to SourceFile
    """
    if not snapshot or _FINDER.snapshots.get(module_name) == snapshot:
        return
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    _FINDER.files |= snapshot
    _FINDER.snapshots[module_name] = snapshot
    for name in snapshot:
        sys.modules.pop(name, None)


def _iter_imported_names(file: SourceFile, package: str) -> Iterator[str]:
    """Yield each absolute name that may be a module. The import itself reports invalid source."""
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(file.content)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):  # a relative import outside a package
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
