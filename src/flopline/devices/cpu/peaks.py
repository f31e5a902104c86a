"""Measures a CPU's ceilings inside a worker. Each ceiling is the best of many short trials, spread over time."""

import math
import os
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import torch

from flopline.devices import cores, host
from flopline.devices.ceilings import Ceilings
from flopline.devices.cpu import loops
from flopline.devices.cpu.contention import WaitingMeter

PASSES = 8
TRY_SECONDS = 0.004
SMALLEST_SET = 2**14  # This is the smallest working set of one thread, in bytes.
MIN_MEMORY_SET = 2**28
LIBRARY_SIDES = (256, 512, 1024)
# A library's product is tried for this long at each size, since threads that have just started share a core at first.
LIBRARY_SECONDS = 0.08

Work = Callable[[int], object]  # The argument is the thread's number.


class PinnedThreads:
    """Threads that start a piece of work together, each on a core of its own."""

    def __init__(self, pool: ThreadPoolExecutor, threads: int) -> None:
        self.pool, self.threads = pool, threads
        allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        self.places = [[cpu] for cpu in allowed] if len(allowed) == threads else [[]] * threads

    def seconds(self, work: Work) -> tuple[float, float]:
        """Run `work` on all threads. Return the time from first start to last end, and the fastest thread's time."""
        together = Barrier(self.threads)

        def run_thread(number: int) -> tuple[float, float]:
            with cores.visiting(self.places[number]):
                together.wait()
                start = time.perf_counter()
                work(number)
                return start, time.perf_counter()

        spans = list(self.pool.map(run_thread, range(self.threads)))
        return max(end for _, end in spans) - min(start for start, _ in spans), min(b - a for a, b in spans)


def measure(threads: int, cache_bytes: int) -> Ceilings:
    memory_set = min(max(MIN_MEMORY_SET, 8 * cache_bytes), host.available_memory_bytes() // 4)
    share = max(SMALLEST_SET, memory_set // threads // 4096 * 4096)
    with ThreadPoolExecutor(threads) as pool:
        pinned = PinnedThreads(pool, threads)
        # Each thread touches its own buffer first, which puts it on that thread's memory node.
        buffers: dict[int, tuple[object, int]] = {}
        pinned.seconds(lambda number: buffers.update({number: loops.filled(share)}))
        addresses = [buffers[number][1] for number in range(threads)]
        sizes = [SMALLEST_SET * 4**i for i in range(12) if SMALLEST_SET * 4**i * threads <= cache_bytes] + [share]
        meter, start = WaitingMeter(threads), time.perf_counter()
        found = _one_pass(pinned, addresses, sizes)
        for _ in range(PASSES - 1):
            found = found.best_of(_one_pass(pinned, addresses, sizes))
        waiting_share = meter(time.perf_counter() - start)
    rates, limits = dict(found.flops_per_second), dict(found.hard_limits)
    for narrow in ("float16", "bfloat16"):
        # Any CPU can widen the operands to float32. One with 16-bit instructions may be faster, by an unknown factor.
        library = _library_rate(narrow) if loops.has_16_bit_arithmetic() else 0.0
        rates[narrow] = max(rates["float32"], rates.get(narrow, 0.0), library)
    rates["float8"] = max(rates.values())
    rates["int8"] = max(rates["float32"], _library_rate("int8"))
    for narrow, factor in _most_over_float32().items():
        limits[narrow] = max(factor * limits["float32"], rates[narrow])
    return Ceilings(rates, found.bandwidths, found.call_seconds, limits, waiting_share=waiting_share)


def _most_over_float32() -> dict[str, int]:
    """For each narrow type, return the most by which this CPU's instructions can multiply float32's rate.

    A vector instruction forms up to 4 times as many 16-bit products (Arm's BFMMLA), and 8 times as many 8-bit ones.
    A matrix unit, such as Intel's AMX, forms 16 and 32 times as many.
    """
    if loops.has_matrix_unit():
        sixteen_bit, eight_bit = 16, 32
    else:
        sixteen_bit, eight_bit = 4 if loops.has_16_bit_arithmetic() else 1, 8
    return {"float16": sixteen_bit, "bfloat16": sixteen_bit, "float8": sixteen_bit, "int8": eight_bit}


def _one_pass(pinned: PinnedThreads, addresses: list[int], sizes: list[int]) -> Ceilings:
    def passes_per_second(loop: loops.Loop, size: int, guessed_bytes_per_second: float) -> tuple[float, float]:
        repeats = max(1, round(TRY_SECONDS * guessed_bytes_per_second / size))
        spans = pinned.seconds(lambda number: loop.run(addresses[number], size // loop.stride_bytes, repeats))
        return pinned.threads * repeats / spans[0], pinned.threads * repeats / spans[1]

    rates, limits = {}, {}
    for dtype in loops.native_types():
        loop = loops.multiply_add(dtype, loops.vector_bits())
        flops = SMALLEST_SET // loop.stride_bytes * loop.flops_per_step
        tries = [passes_per_second(loop, SMALLEST_SET, 16e9) for _ in range(PASSES // 2)]
        together, at_fastest_thread_rate = map(max, zip(*tries, strict=True))
        rates[dtype], limits[dtype] = together * flops, at_fastest_thread_rate * flops
    bandwidths = [[size * pinned.threads, size * passes_per_second(loops.read(), size, 80e9)[0]] for size in sizes]
    # Many memory systems reach a higher bandwidth when reads and writes are mixed. The copy is larger than any cache.
    half = sizes[-1] // 2
    bandwidths[-1][1] = max(bandwidths[-1][1], 2 * half * passes_per_second(loops.copy(half), half, 0)[0])
    one = torch.ones(1, 1)
    return Ceilings(rates, bandwidths, timeit.timeit(partial(torch.mm, one, one), number=100) / 100, limits)


def _library_rate(dtype: str) -> float:
    def best_seconds(side: int) -> float:
        operand = torch.randn(side, side).to(getattr(torch, dtype))
        call = partial(torch.nn.functional.linear, operand, operand)
        if dtype == "int8":
            call = partial(torch._int_mm, operand, operand.T)
        end, best = time.perf_counter() + LIBRARY_SECONDS, math.inf
        while time.perf_counter() < end:
            best = min(best, timeit.timeit(call, number=1))
        return best

    # Without native instructions for this type, a large product would take seconds.
    rate = 0.0
    for side in LIBRARY_SIDES:
        if rate and 2 * side**3 / rate > LIBRARY_SECONDS:
            break
        rate = max(rate, 2 * side**3 / best_seconds(side))
    return rate
