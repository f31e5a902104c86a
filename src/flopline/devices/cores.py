"""Pins workers to chosen cores, so that the kernels being compared and the calibration loops run on the same ones."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import cycle

import psutil

from flopline.devices import host

# If any of these is set, the user has already placed the threads.
PLACEMENT_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
WATCH_SECONDS = 0.04


def allowed() -> list[int]:
    """Return the CPUs that Flopline may pin this process's threads to, or an empty list if it may not pin them."""
    ours = hasattr(os, "sched_getaffinity") and not any(name in os.environ for name in PLACEMENT_VARIABLES)
    return sorted(os.sched_getaffinity(0)) if ours else []


def choose(threads: int) -> list[int]:
    """Pick one logical CPU on each of the idlest cores. An empty list leaves the threads to the scheduler."""
    if not allowed():
        return []
    cores = host.physical_cores()
    if threads > len(cores):
        return allowed()
    if threads < len(cores):
        busy = dict(enumerate(psutil.cpu_percent(WATCH_SECONDS, percpu=True)))
        # Load is compared in coarse steps, so that an idle machine yields neighbouring cores, which share a cache and a
        # memory node.
        cores.sort(key=lambda siblings: sum(busy.get(cpu, 0) for cpu in siblings) // 50)
    return sorted(siblings[0] for siblings in cores[:threads])


def pin(pid: int, cpus: Sequence[int]) -> None:
    if cpus:
        with suppress(ProcessLookupError):
            os.sched_setaffinity(pid, cpus)


@contextmanager
def visiting(cpus: Sequence[int]) -> Iterator[None]:
    """Pin the calling thread to these CPUs for the duration of the block."""
    before = sorted(os.sched_getaffinity(0)) if cpus else []
    pin(0, cpus)
    try:
        yield
    finally:
        pin(0, before)


def spread_threads(cpus: Sequence[int]) -> None:
    """Pin this process's main thread to the first CPU, and its other threads round-robin to the remaining CPUs."""
    first, *others = _threads()
    pin(first, cpus[:1])
    for thread, cpu in zip(others, cycle(cpus[1:])):
        pin(thread, [cpu])


def free_threads(cpus: Sequence[int]) -> None:
    for thread in _threads():
        pin(thread, cpus)


def _threads() -> list[int]:
    return sorted(map(int, os.listdir("/proc/self/task")), key=lambda thread: (thread != os.getpid(), thread))  # noqa: PTH208
