"""Finding kernels and hashing source code, without importing any of it."""

import ast
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

from flopline import storage
from flopline.engine.job import Kernel
from flopline.errors import BadInput, suggest
from flopline.kernels import COMPILERS, SHORT_NAMES
from flopline.planning.project import PACKAGE


class MissingKernel(BadInput):
    pass


class Sources:
    """Looks for modules in `folders` first, then where Python does."""

    def __init__(self, folders: Sequence[str]) -> None:
        self.folders = list(folders)
        self.read: set[Path] = set()  # every file that went into a digest
        self._find = cache(self._locate)
        self._imports = cache(self._read_imports)

    def kernel(self, family: str, name: str) -> Kernel:
        short = SHORT_NAMES[family]
        path = f"flopline.families.{short[name]}" if name in short else name
        module, _, function = path.rpartition(".")
        problem = f"{family}.kernels: unknown kernel '{name}'"
        if not module or not all(part.isidentifier() for part in path.split(".")):
            raise BadInput(f"{problem}; {suggest(name, short)}, or your own as module.function")
        file = self._find(module)
        if not file:
            raise MissingKernel(f"{problem}: there is no module '{module}' in the current folder or the environment")
        if file.suffix == ".py" and not (name in short and file.is_relative_to(PACKAGE)):
            names = set(_bound_names(_parse(file)))
            if not names & {function, "*", "__getattr__", "globals"}:
                raise MissingKernel(f"{problem}: {file} defines no '{function}'")
        return Kernel(name, path, self.digest([module]), COMPILERS.get(path))

    def file_of(self, kernel: Kernel) -> Path:
        file = self._find(kernel.path.rpartition(".")[0])
        assert file
        return file.resolve()

    def digest(self, modules: Iterable[str]) -> str:
        """Covers the modules, and all that they import from their own package or from `folders`."""
        found: dict[str, Path] = {}
        waiting = list(modules)
        while waiting:
            module = waiting.pop()
            if module not in found and (file := self._find(module)):
                found[module] = file
                waiting += [name for name in self._imports(module) if self._is_near(name, module)]
        self.read.update(found.values())
        return storage.digest({module: storage.file_digest(file) for module, file in found.items()})

    def data_digest(self, place: Path, files: Sequence[Path]) -> str:
        """Covers data files at or below `place`, without reading them."""
        # The folders too, as that is where a new file shows.
        self.read.update([place, *files, *(Path(folder) for folder, _, _ in os.walk(place))])
        return storage.stat_digest(files)

    def _is_near(self, module: str, importer: str) -> bool:
        top = module.partition(".")[0]
        if module == "flopline":  # holds only the version, and a name for what `errors` defines
            return False
        return top in (importer.partition(".")[0], "flopline") or PathFinder.find_spec(top, self.folders) is not None

    def _locate(self, module: str) -> Path | None:
        places = [str(PACKAGE.parent)] if module.partition(".")[0] == "flopline" else self.folders + sys.path
        if module.startswith("flopline.kernels."):  # another revision of Flopline lends its kernels
            places = [folder for folder in self.folders if Path(folder, "flopline/kernels").is_dir()] or places
        spec = None
        for part in module.split("."):
            spec = PathFinder.find_spec(part, places)
            if not spec:
                return None
            places = list(spec.submodule_search_locations or [])
        return Path(spec.origin) if spec and spec.origin else None

    def _read_imports(self, module: str) -> list[str]:
        file = self._find(module)
        if not file or file.suffix != ".py":
            return []
        package = module.split(".") if file.name == "__init__.py" else module.split(".")[:-1]
        names = []
        for node in _statements(_parse(file)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                above = package[: len(package) - node.level + 1] if node.level else []
                base = ".".join([*above, *filter(None, [node.module])])
                names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
        return [name for name in names if name and not name.startswith(".")]


def _parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), file)
    except (SyntaxError, ValueError) as error:
        raise BadInput(f"{file} is not valid Python: {error}") from None


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Like ast.walk, but several times quicker, as it does not enter expressions."""
    for part in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, part, ()):
            yield child
            yield from _statements(child)


def _bound_names(tree: ast.Module) -> Iterator[str]:
    """More than the module defines at its top level; the worker that imports it has the last word."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name
        elif isinstance(node, ast.Name):
            yield node.id
