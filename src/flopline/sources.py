"""Finding modules and hashing source code, without importing any of it."""

import ast
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from flopline import storage
from flopline.errors import BadInput

PACKAGE = Path(__file__).parent
# Every result stores the versions of these libraries, so their files need no hashing.
LIBRARIES = ("torch", "numpy", "scipy", "numba")
# With `ab --base-rev` in Flopline's own repository, the modules of these packages come from that revision.
KERNEL_PACKAGES = ("flopline.families", "flopline.kernels")


class NotFound(BadInput):
    """A module, or a name in it, does not exist. In a revision, that means that a kernel was added or removed."""


class Sources:
    """Looks for modules in `folders` first, and then where Python does.

    If the folders belong to a revision that was checked out aside, `working_tree` is the tree that it stands in
    for. Nothing in that tree is found, apart from installed packages.
    """

    def __init__(self, folders: Sequence[str], working_tree: Path | None = None) -> None:
        self.folders, self.working_tree = tuple(folders), working_tree
        self.read: set[Path] = set()  # Every file that has gone into a digest.
        self.find = cache(self._locate)
        self._imports = cache(self._read_imports)

    def require(self, path: str, problem: str) -> None:
        """Raise NotFound, with a message that starts with `problem`, unless `module.name` seems to exist."""
        module, _, name = path.rpartition(".")
        file = self.find(module)
        if not file:
            raise NotFound(f"{problem}: there is no module '{module}' in the current folder or the environment")
        if file.suffix == ".py" and not _bound_names(file.read_bytes(), file) & {name, "*", "__getattr__", "globals"}:
            raise NotFound(f"{problem}: {file} defines no '{name}'")

    def find_file(self, name: str, problem: str) -> Path:
        """Find a Python file by its path, which may be relative to any of the folders."""
        path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own method fails on a name such as ~old.)
        for file in ((folder / path).resolve() for folder in map(Path, self.folders)):
            if self.working_tree and is_own_file(file, self.working_tree):
                raise BadInput(f"{problem}: give a path relative to the current folder, so that a revision has it too")
            if file.is_file():
                return file
        raise NotFound(f"{problem}: there is no such file")

    def digest(self, modules: Iterable[str]) -> str:
        """Hash the modules, and all that they import from their own package or from `folders`."""
        found: dict[str, Path] = {}
        waiting = list(modules)
        while waiting:
            module = waiting.pop()
            if module not in found and module.partition(".")[0] not in LIBRARIES and (file := self.find(module)):
                found[module] = file
                waiting += [name for name in self._imports(module) if self._is_near(name, module)]
        self.read.update(found.values())
        return storage.digest({module: storage.file_digest(file) for module, file in found.items()})

    def file_digest(self, file: Path) -> str:
        """Hash a Python file that is run by its path, and all that it imports from its own folder or `folders`."""
        nearby = Sources([str(file.parent), *self.folders], self.working_tree)
        imported = [name for name in _imported_names(file.read_bytes(), file, ()) if nearby._is_near(name, "")]
        digest = storage.digest([storage.file_digest(file), nearby.digest(imported)])
        self.read |= {file, *nearby.read}
        return digest

    def data_digest(self, place: Path, files: Sequence[Path]) -> str:
        """Hash the names, sizes and times of data files at or below `place`, without reading them."""
        # The folders are noted too, because that is where a new file shows.
        self.read.update([place, *files, *(Path(folder) for folder, _, _ in os.walk(place))])
        return storage.stat_digest(files)

    def _is_near(self, module: str, importer: str) -> bool:
        top = module.partition(".")[0]
        if module == "flopline":  # It holds only the version and the public names.
            return False
        return top in (importer.partition(".")[0], "flopline") or PathFinder.find_spec(top, self.folders) is not None

    def _locate(self, module: str) -> Path | None:
        top, *rest = module.split(".")
        if top == "flopline":
            revisions = [folder for folder in self.folders if self.working_tree and Path(folder, top).is_dir()]
            spec = PathFinder.find_spec(
                top, (module.startswith(KERNEL_PACKAGES) and revisions) or [str(PACKAGE.parent)]
            )
        else:
            spec = PathFinder.find_spec(top, [*self.folders, *sys.path])
            if not spec and top not in sys.modules:
                spec = find_spec(top)  # A package that is installed editable may have an import hook of its own.
        for part in rest:
            spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
        if not (spec and spec.origin and spec.has_location):
            return None
        file = Path(spec.origin)
        return None if self.working_tree and is_own_file(file, self.working_tree) else file

    def _read_imports(self, module: str) -> list[str]:
        file = self.find(module)
        if not file or file.suffix != ".py":
            return []
        package = module.split(".") if file.name == "__init__.py" else module.split(".")[:-1]
        return _imported_names(file.read_bytes(), file, tuple(package))


def is_own_file(file: Path, tree: Path) -> bool:
    """Say whether a file is the user's own code in this tree, and neither an installed package's nor Flopline's."""
    file = file.resolve()
    return file.is_relative_to(tree) and "site-packages" not in file.parts and not file.is_relative_to(PACKAGE)


# Parsing takes most of a digest's time, so a process that plans again and again remembers the answers by content.
@lru_cache(maxsize=1024)
def _imported_names(content: bytes, file: Path, package: tuple[str, ...]) -> list[str]:
    names = []
    for node in _statements(_parse(content, file)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) - node.level + 1] if node.level else ()
            base = ".".join([*above, *filter(None, [node.module])])
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return [name for name in names if name and not name.startswith(".")]


@lru_cache(maxsize=1024)
def _bound_names(content: bytes, file: Path) -> set[str]:
    """List every name in a file. That is more than it defines, but the worker that imports it has the last word."""
    names = set()
    for node in ast.walk(_parse(content, file)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name):
            names.add(node.id)
    return names


def _parse(content: bytes, file: Path) -> ast.Module:
    try:
        return ast.parse(content, file)
    except (SyntaxError, ValueError) as error:
        raise BadInput(f"{file} is not valid Python: {error}") from None


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Walk a tree as ast.walk does, but several times more quickly, by not entering expressions."""
    for part in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, part, ()):
            # Imports that only a type checker reads do not run, so nothing depends on them.
            if not (isinstance(child, ast.If) and getattr(child.test, "id", None) == "TYPE_CHECKING"):
                yield child
                yield from _statements(child)
