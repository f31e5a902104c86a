"""The thread pools that a kernel may compute in: OpenMP's, as torch, MKL and numba do, and OpenBLAS's.

A pool's idle threads spin for milliseconds. Those that the kernel does not use would take cores from it.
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
    run: Callable[[int, int], object]  # has every thread call the C function at an address, with one pointer
    rest: Callable[[], object]  # ends or stills the threads; they are back when next needed
    started: Callable[[], bool] = lambda: True


def openmp(threads: int) -> Pool | None:
    library = ctypes.CDLL(torch._C.__file__)  # finds the runtime that torch is linked to. All have GNU's entry point.
    if not (hasattr(library, "GOMP_parallel") and hasattr(library, "omp_pause_resource_all")):
        return None
    library.GOMP_parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]

    def run(function: Any, argument: int) -> None:
        library.GOMP_parallel(function, argument, threads, 0)

    def put_to_sleep() -> None:
        """In LLVM's and Intel's runtimes, paused threads still spin for their block time, by default 0.2 s."""
        before = library.kmp_get_blocktime()
        library.kmp_set_blocktime(0)
        run(library.omp_get_thread_num, 0)  # any harmless function
        library.kmp_set_blocktime(before)

    pause = partial(library.omp_pause_resource_all, OMP_PAUSE_SOFT)
    return Pool(run, put_to_sleep if hasattr(library, "kmp_set_blocktime") else pause)


def openblas(controllers: Iterable[Any], threads: int) -> Iterator[Pool]:
    """Among threadpoolctl's controllers. NumPy and SciPy each bring a copy."""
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
