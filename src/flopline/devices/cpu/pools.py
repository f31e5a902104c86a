"""The thread pools that a kernel may compute in: OpenMP's (used by torch, MKL and numba) and OpenBLAS's.

A pool's idle threads spin for milliseconds, so a pool that the kernel does not use would take cores from it.
"""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

OMP_PAUSE_SOFT = 1


@dataclass(frozen=True)
class Pool:
    # `run(address, pointer)` makes every thread call the C function at that address, with the pointer as its argument.
    run: Callable[[int, int], object]
    rest: Callable[[], object]  # This ends or parks the threads. They come back when they are next needed.
    started: Callable[[], bool] = lambda: True


def openmp(threads: int) -> Pool | None:
    # Loading torch's library finds the OpenMP runtime that it links to. Every runtime has GNU's entry point.
    library = ctypes.CDLL(torch._C.__file__)
    if not (hasattr(library, "GOMP_parallel") and hasattr(library, "omp_pause_resource_all")):
        return None
    library.GOMP_parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]

    def run(function: Any, argument: int) -> None:
        library.GOMP_parallel(function, argument, threads, 0)

    def put_to_sleep() -> None:
        """Put the threads to sleep. In LLVM's and Intel's runtimes, a pause leaves them spinning for their block time.

        The block time is 0.2 s by default.
        """
        before = library.kmp_get_blocktime()
        library.kmp_set_blocktime(0)
        run(library.omp_get_thread_num, 0)  # Any harmless function will do.
        library.kmp_set_blocktime(before)

    pause = partial(library.omp_pause_resource_all, OMP_PAUSE_SOFT)
    return Pool(run, put_to_sleep if hasattr(library, "kmp_set_blocktime") else pause)


def openblas(controllers: Iterable[Any], threads: int) -> Iterator[Pool]:
    """Yield a pool for each OpenBLAS among threadpoolctl's controllers. NumPy and SciPy each bring their own copy."""
    needed = ("gotoblas_pthread", "blas_thread_shutdown_", "blas_server_avail")
    for one in controllers:
        if one.info().get("threading_layer") == "pthreads" and all(hasattr(one.dynlib, name) for name in needed):
            yield _openblas(one.dynlib, min(threads, one.num_threads))


def _openblas(library: ctypes.CDLL, threads: int) -> Pool:
    library.gotoblas_pthread.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int]
    running = ctypes.c_int.in_dll(library, "blas_server_avail")
    return Pool(
        run=lambda function, argument: library.gotoblas_pthread(threads, function, argument, 0),
        rest=lambda: running.value and library.blas_thread_shutdown_(),
        started=lambda: bool(running.value),
    )
