"""Correct gemm kernels that compute in different threads, and report how many were awake after each call."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

POOL = ThreadPoolExecutor(1)


def _counting(multiply):
    def call():
        output = multiply()
        call.info["awake"].append(sum(map(_is_awake, Path("/proc/self/task").iterdir())))
        return output

    call.info = {"awake": []}
    return call


def _is_awake(thread):
    try:
        return ") R " in (thread / "stat").read_text()
    except OSError:  # it has just ended
        return False


def _serially(a, b):
    return np.einsum("ik,kj->ij", a.numpy(), b.numpy())


def in_openmp(a, b):
    return _counting(lambda: a @ b)


def in_openblas(a, b):
    return _counting(lambda: a.numpy() @ b.numpy())


def alone(a, b):
    return _counting(lambda: _serially(a, b))


def in_openmp_at_first(a, b):
    first = iter([True])
    return _counting(lambda: a @ b if next(first, False) else _serially(a, b))


def in_its_own_pool(a, b):
    return _counting(lambda: POOL.submit(_serially, a, b).result())
