"""How much of this process's time on its cores was taken by other processes, or by other virtual machines."""

import time
from contextlib import suppress
from pathlib import Path

import psutil

from flopline.devices import cores

MIN_SECONDS = 0.01  # A shorter span counts as this long, or a single interruption would be a large share of it.


class WaitingMeter:
    """Counts from the moment at which it is made. The process may be stopped in between, which counts as nothing."""

    def __init__(self, threads: int) -> None:
        self._cores = max(threads, len(cores.allowed()))
        self._ran, self._waited = time.process_time(), _waited_seconds()
        self._started, self._stolen = time.monotonic(), _stolen_seconds()

    def __call__(self, seconds: float) -> float:
        """Return the share that was lost of the `seconds` for which the process has been at work."""
        ran = time.process_time() - self._ran
        # Stolen time is counted for whole cores, so a part of it fell into the rivals' turns.
        own_part = seconds / max(time.monotonic() - self._started, seconds, 1e-9)
        waited = _waited_seconds() - self._waited + own_part * (_stolen_seconds() - self._stolen)
        # Threads that outnumber the cores wait for each other. Only time that none of them got can have been lost.
        lost = max(0.0, min(waited, self._cores * seconds - ran))
        return lost / max(lost + ran, seconds, MIN_SECONDS)


def _waited_seconds() -> float:
    """Return how long this process's threads have been ready to run without a core, as far as Linux tells."""
    nanoseconds = 0
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):
            nanoseconds += int(file.read_text().split()[1])
    return nanoseconds / 1e9


def _stolen_seconds() -> float:
    """Return how long the hypervisor has kept this process's cores from running, if this is a virtual machine."""
    own = set(cores.allowed())
    each = enumerate(psutil.cpu_times(percpu=True))
    return float(sum(getattr(times, "steal", 0.0) for cpu, times in each if cpu in own))
