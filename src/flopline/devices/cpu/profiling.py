"""What a call on the CPU holds in memory, and where its time goes. No such call is timed for a result."""

import ctypes
import re
import tracemalloc
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from torch._C._profiler import ProfilerConfig, ProfilerState, _ExperimentalConfig

from flopline.devices.base import OUTSIDE_OPERATORS, OperatorTime, is_operator

PYTHON_NOISE_BYTES = 2**14  # Any call makes a few Python objects, which are not worth reporting.
RESIDENT_NOISE_BYTES = 2**21  # Linux counts resident pages in batches, and threads' stacks add some.
# The profiler keeps about 500 bytes for each event, which raises the resident size too. Twice that is allowed for.
EVENT_BYTES = 1024


@contextmanager
def _events(*, of_memory: bool) -> Iterator[list[list[Any]]]:
    """Yield a list that gets each thread's events from torch's profiler when the block ends."""
    config = ProfilerConfig(ProfilerState.CPU, False, of_memory, False, False, False, _ExperimentalConfig())
    threads: list[list[Any]] = []
    torch.autograd._enable_profiler_legacy(config)  # type: ignore[attr-defined]
    try:
        yield threads
    finally:
        threads += torch.autograd._disable_profiler_legacy()  # type: ignore[attr-defined]


def peak_bytes(call: Callable[[], Any]) -> int:
    """torch's allocator and Python's, which NumPy and numba report to, give exact figures.

    Memory from any other allocator shows only in the process's resident size, which is used if it is far larger.
    """
    with _events(of_memory=True) as threads, _resident_rise() as resident, _python_peak() as of_python:
        output = call()
    del output
    events = [event for thread in threads for event in thread if event.kind() == "memory_alloc"]
    events.sort(key=lambda event: event.start_us())
    of_torch = max(accumulate((event.cpu_memory_usage() for event in events), initial=0))
    known: int = max(of_torch, of_python[0] if of_python[0] > PYTHON_NOISE_BYTES else 0)
    noise = RESIDENT_NOISE_BYTES + EVENT_BYTES * sum(map(len, threads))
    return resident[0] if resident[0] > 2 * known + noise else known


@contextmanager
def _python_peak() -> Iterator[list[int]]:
    peak = [0]
    tracemalloc.start()
    try:
        yield peak
        peak[0] = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@contextmanager
def _resident_rise() -> Iterator[list[int]]:
    rise, before = [0], None
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)  # Otherwise a call would reuse pages that are resident already.
        Path("/proc/self/clear_refs").write_text("5")  # This resets the highest resident size.
        before = _highest_resident_bytes()
    yield rise
    if before is not None:
        rise[0] = _highest_resident_bytes() - before


def _highest_resident_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def operator_times(call: Callable[[], Any], calls: int) -> dict[str, OperatorTime]:
    """An operator's time includes that of the operators which it calls, so each name is one that the kernel used."""
    with _events(of_memory=False) as threads:
        start = perf_counter()
        for _ in range(calls):
            call()
        seconds = perf_counter() - start
    times = defaultdict(list)
    for name, spent in _outermost(max(threads, key=len, default=[])):
        times[name].append(spent)
    found = {name: OperatorTime(len(spent) / calls, sum(spent) / calls) for name, spent in times.items()}
    outside = seconds / calls - sum(one.seconds for one in found.values())
    return {**found, OUTSIDE_OPERATORS: OperatorTime(0, max(0.0, outside))}


def _outermost(events: list[Any]) -> Iterator[tuple[str, float]]:
    begun = None
    for event in events:
        if not begun and event.kind() == "push" and is_operator(event.name()):
            begun = event
        elif begun and event.kind() == "pop" and event.handle() == begun.handle():
            yield begun.name(), begun.cpu_elapsed_us(event) / 1e6
            begun = None
