"""How much of this process's time on its cores was taken by other processes."""

import time
from contextlib import suppress
from pathlib import Path

from flopline.devices import cores

MIN_SECONDS = 0.01  # A shorter span counts as this long, or a single interruption would be a large share of it.


class WaitingMeter:
    """Counts from the moment at which it is made. The process may be stopped in between, which counts as nothing."""

    def __init__(self, threads: int) -> None:
        self._cores = max(threads, len(cores.allowed()))
        self._ran, self._waited = time.process_time(), _waited_seconds()

    def __call__(self, seconds: float) -> float:
        """Return the share that was lost of the `seconds` for which the process has been at work."""
        ran = time.process_time() - self._ran
        # Threads that outnumber the cores wait for each other. Only time that none of them got can have been lost.
        lost = max(0.0, min(_waited_seconds() - self._waited, self._cores * seconds - ran))
        return lost / max(lost + ran, seconds, MIN_SECONDS)


def _waited_seconds() -> float:
    """Return how long this process's threads have been ready to run without a core, as far as Linux tells."""
    nanoseconds = 0
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):
            nanoseconds += int(file.read_text().split()[1])
    return nanoseconds / 1e9
