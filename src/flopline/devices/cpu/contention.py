"""How much of this process's time on its cores was taken by other processes, or by other virtual machines."""

import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from flopline.devices import cores

MIN_SECONDS = 0.01  # A shorter span counts as this long, or a single interruption would be a large share of it.
IDLE_SHARE = 0.05  # A thread that ran for less than this share of the busiest one's time is not at work.


class ThreadTime(NamedTuple):
    ran: float = 0.0
    waited: float = 0.0  # For this many seconds the thread was ready to run, but had no core.


class WaitingMeter:
    """Counts from the moment at which it is made. The process may be stopped in between, which counts as nothing."""

    def __init__(self, threads: int) -> None:
        self._cores = max(threads, len(cores.allowed()))
        self._ran, self._threads = time.process_time(), _thread_times()
        self._started, self._stolen = time.monotonic(), _stolen_seconds()

    def __call__(self, seconds: float) -> float:
        """Return the share that was lost of the `seconds` for which the process has been at work."""
        ran = time.process_time() - self._ran
        # Stolen time is counted for whole cores, even while this process is stopped for another kernel to be timed.
        # Only the part that fell into this process's own `seconds` is wanted.
        own_part = seconds / max(time.monotonic() - self._started, seconds, 1e-9)
        waits = _waits_since(self._threads)
        waited = sum(waits) + own_part * (_stolen_seconds() - self._stolen)
        # Threads also wait for each other, and between turns. Only time that they could have used can have been lost.
        usable_cores = min(self._cores, len(waits) or self._cores)
        lost = max(0.0, min(waited, usable_cores * seconds - ran))
        return lost / max(lost + ran, seconds, MIN_SECONDS)


def _thread_times() -> dict[Path, ThreadTime]:
    """Return the times of each of this process's threads, as far as Linux tells."""
    times = {}
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):
            ran, waited, _ = file.read_text().split()
            times[file] = ThreadTime(int(ran) / 1e9, int(waited) / 1e9)
    return times


def _waits_since(earlier: dict[Path, ThreadTime]) -> list[float]:
    """Return the seconds for which each thread that is at work has waited."""
    spans = []
    for thread, now in _thread_times().items():
        before = earlier.get(thread, ThreadTime())
        spans.append(ThreadTime(now.ran - before.ran, now.waited - before.waited))
    busiest = max((span.ran for span in spans), default=0.0)
    return [span.waited for span in spans if span.ran >= IDLE_SHARE * busiest]


def _stolen_seconds() -> float:
    """Return how long the hypervisor has kept this process's cores from running, if this is a virtual machine."""
    own = set(cores.allowed())
    each = enumerate(psutil.cpu_times(percpu=True))
    return float(sum(getattr(times, "steal", 0.0) for cpu, times in each if cpu in own))
