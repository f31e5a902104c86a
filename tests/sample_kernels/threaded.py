"""Correct gemm kernels that compute in different threads, and report the fewest that their process had in a call."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

POOL = ThreadPoolExecutor(1)


def _counting(multiply):
    def call():
        output = multiply()
        call.info["fewest"] = min(call.info["fewest"], psutil.Process().num_threads())
        return output

    call.info = {"fewest": 1000}
    return call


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
