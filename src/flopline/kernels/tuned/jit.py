"""Compiling with numba into the user's cache, so that each worker loads the code instead of building it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from flopline import storage

# numba notices a change only in the file that defines a function, not in the files whose code it inlines.
SOURCES = storage.digest([storage.file_digest(file) for file in sorted(Path(__file__).parent.glob("*.py"))])


def compiled(*, parallel: bool = False) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        config: Any = numba.config
        theirs, config.CACHE_DIR = config.CACHE_DIR, str(storage.cache_folder() / "numba" / SOURCES)
        try:
            return numba.njit(cache=True, nogil=True, error_model="numpy", parallel=parallel)(function)
        finally:
            config.CACHE_DIR = theirs

    return decorate


def usable_threads(threads: int | None) -> int:
    available: int = numba.config.NUMBA_NUM_THREADS
    return min(threads or available, available)
