"""How fast the CPU is right now, by fixed loops that no library's upgrade changes.

A shared core slows a GEMM and scalar code by different amounts, so there is a loop of each kind. Stored results
are compared through them: a change to what they execute needs new names.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import fmean, median

from flopline.devices import cores, loops

DATA_BYTES = 2**14
MAX_CORES = 4
PASSES = 5


@cache
def _plans() -> tuple[object, int, dict[str, tuple[loops.Loop, int, int]]]:
    """Each loop with its steps and repeats, which take some 50 us."""
    plans = {
        "gemm": (loops.outer_product(min(256, loops.vector_bits())), 128, 160),
        "scalar": (loops.scalar(), 256, 100),
    }
    return *loops.filled(DATA_BYTES), plans


def here() -> dict[str, float]:
    """The seconds that each loop takes on the calling thread's core."""
    _, address, plans = _plans()
    seconds = {}
    for name, (loop, steps, repeats) in plans.items():
        loop.run(address, steps, repeats // 8)  # brings the code and the data back into the cache
        start = time.perf_counter()
        loop.run(address, steps, repeats)
        seconds[name] = time.perf_counter() - start
    return seconds


def on(cpus: Sequence[int]) -> dict[str, float]:
    """The same, averaged over some of these CPUs, which must be idle."""
    typical = []
    for place in [[cpu] for cpu in cpus[:: -(-len(cpus) // MAX_CORES) or 1]] or [[]]:
        with cores.visiting(place):
            passes = [here() for _ in range(PASSES)]
        typical.append({name: median(one[name] for one in passes) for name in passes[0]})
    return {name: fmean(core[name] for core in typical) for name in typical[0]}


def waited_seconds() -> float:
    """How long this process's threads have waited for a core. The loops are too short to notice that."""
    nanoseconds = 0
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):
            nanoseconds += int(file.read_text().split()[1])
    return nanoseconds / 1e9
