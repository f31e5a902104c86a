"""Where a worker's code comes from, and the process that it runs in."""

from dataclasses import dataclass
from pathlib import Path

from flopline.sources.revision import Revision


@dataclass(frozen=True)
class Python:
    """An interpreter, and the folders that go before and after its own on the import path."""

    executable: str
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()


@dataclass(frozen=True)
class Workspace:
    """The folders, interpreter and variables that a worker runs with. Each side of `ab` may have its own."""

    folders: tuple[str, ...] = ()  # The user's modules are imported from these.
    python: Python | None = None  # None stands for this process's interpreter.
    variables: tuple[tuple[str, str], ...] = ()  # An empty value unsets the variable.
    revision: Revision | None = None  # The kernel comes from this, if it does not come from the working tree.
    cache_variables: tuple[tuple[str, str], ...] = ()  # These give a side compiler caches of its own.
    tree: Path | None = None  # If this is set, results list the libraries that were loaded from below it.
