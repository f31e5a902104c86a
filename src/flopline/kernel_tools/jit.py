"""Compiling with numba into the user's cache, so that each worker loads the code instead of building it."""

import base64
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, ccallback, compiler, serialize

from flopline.system import collector, storage


def compiled(*, parallel: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator for a function that Python calls. It is compiled for the types of each call."""

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(nogil=True, error_model="numpy", parallel=parallel)(function)
        dispatcher._cache = _Cache(function, function.__qualname__)
        return dispatcher

    return decorate


def callback(function: Callable[[int], None], origin: Callable[..., Any]) -> Any:
    """Compile a C function of one address. Its name must tell it from every other that wraps `origin`."""
    code: Any = ccallback.CFunc(function, ((numba.int64,), numba.void), locals={}, options={"error_model": "numpy"})
    code._cache = _Cache(origin, function.__qualname__)
    with collector.paused():  # The compiler makes millions of objects, which the collector would scan again and again.
        code.compile()
    return code


def usable_threads(threads: int | None) -> int:
    available: int = numba.config.NUMBA_NUM_THREADS
    return min(threads or available, available)


class _Cache(caching.NullCache):  # type: ignore[misc]
    """Keeps each compiled function in one file with its digest, and compiles it again if that file is damaged.

    numba's own cache would raise the same error in every run, or execute the damaged code.
    """

    def __init__(self, origin: Callable[..., Any], name: str) -> None:
        self._sources, self._name = Path(origin.__code__.co_filename).parent, f"{origin.__module__}.{name}"

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        target_context.refresh()
        stored = storage.read_cached(self._file(signature, target_context.codegen()))
        if stored is None:
            return None
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(base64.b64decode(stored)))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # The code holds addresses that are valid only in this process.
            return
        stored = base64.b64encode(serialize.dumps(result._reduce())).decode()
        with suppress(OSError):  # Without a writable cache, the next process compiles again.
            storage.write_cached(self._file(signature, result.codegen), stored)

    def _file(self, signature: Any, codegen: Any) -> Path:
        variant = storage.digest([str(signature), codegen.magic_tuple(), numba.__version__, sys.version])
        return storage.cache_folder() / "numba" / _sources_digest(self._sources) / f"{self._name}-{variant}.json"


@cache
def _sources_digest(folder: Path) -> str:
    """Hash the files of a kernel's folder and of this one, which hold all the code that the kernel inlines."""
    files = [*sorted(folder.glob("*.py")), *sorted(Path(__file__).parent.glob("*.py"))]
    return storage.digest([storage.file_digest(file) for file in files])
