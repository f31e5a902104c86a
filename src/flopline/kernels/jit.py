"""Compiling with numba into the user's cache, so that each worker loads the code instead of building it."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

from flopline import storage


@cache
def _sources_digest(folder: Path) -> str:
    """Hash the files of a kernel's folder and of this one.

    numba notices a change only in the file that defines a function, not in the files whose code it inlines.
    """
    files = [*sorted(folder.glob("*.py")), *sorted(Path(__file__).parent.glob("*.py"))]
    return storage.digest([storage.file_digest(file) for file in files])


def compiled(*, parallel: bool = False) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        config: Any = numba.config
        sources = _sources_digest(Path(function.__code__.co_filename).parent)
        theirs, config.CACHE_DIR = config.CACHE_DIR, str(storage.cache_folder() / "numba" / sources)
        try:
            return numba.njit(cache=True, nogil=True, error_model="numpy", parallel=parallel)(function)
        finally:
            config.CACHE_DIR = theirs

    return decorate


def usable_threads(threads: int | None) -> int:
    available: int = numba.config.NUMBA_NUM_THREADS
    return min(threads or available, available)
