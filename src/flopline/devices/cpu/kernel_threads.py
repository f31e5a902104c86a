"""Finds the thread pool that a kernel computes in, parks all other pools, and samples the speed of its cores."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from flopline.devices.cpu.pools import Pool
from flopline.devices.cpu.yardsticks import Yardsticks

# The calibration loops are compiled on import, so that all the workers of a fork server share one compilation.
YARDSTICKS = Yardsticks()
# Other threads count as taking part in a kernel once their CPU time exceeds this share of the calling thread's.
UNKNOWN_SHARE = 0.3


class KernelThreads:
    def __init__(self, threads: int, openmp: Pool | None = None, openblas: Sequence[Pool] = ()) -> None:
        self.threads, self._openmp, self._openblas = threads, openmp, openblas
        self._pool: Pool | None = None
        self._sampled = 1
        self._since = self._cpu_seconds()

    @contextmanager
    def finding(self) -> Iterator[None]:
        """Detect which thread pool the kernel uses. Wrap the kernel's first call in this context."""
        self._pool = self._openmp
        self.park_other_pools()
        self._busy(self._openmp)  # This clears the record of what the pool's threads did earlier.
        yield
        in_openmp = self._openmp if len(self._busy(self._openmp)) > 1 else None
        self._pool = next((pool for pool in self._openblas if pool.started()), in_openmp)

    def park_other_pools(self) -> None:
        """Park the pools that the kernel does not use, so that threads started by a check do not spin during timing."""
        for pool in (self._openmp, *self._openblas):
            if pool and pool is not self._pool:
                pool.rest()
        self._since = self._cpu_seconds()

    def park_own_pool(self) -> None:
        """Park the kernel's pool, unless it is OpenMP's, in which the checks compute too."""
        if self._pool and self._pool is not self._openmp:
            self._pool.rest()

    def yardsticks(self) -> dict[str, float]:
        """Return each calibration loop's time on the slowest core, since a call ends only when its last thread does."""
        cores = self._busy(self._pool)
        if len(cores) == 1:  # Only the kernel's first call used the pool.
            self._pool = None
            self.park_other_pools()
        cores = cores if self._pool else [YARDSTICKS.here()]
        self._sampled = len(cores)
        return {name: max(core[name] for core in cores) for name in cores[0]}

    def size(self) -> int | None:
        """Return the number of threads that were sampled.

        Return None if the kernel computes in a thread pool of its own, whose cores the calibration loops cannot reach.
        """
        own, others = (now - then for now, then in zip(self._cpu_seconds(), self._since, strict=True))
        return None if not self._pool and others > UNKNOWN_SHARE * own else self._sampled

    def _busy(self, pool: Pool | None) -> list[dict[str, float]]:
        return YARDSTICKS.of_busy_threads(pool.run, self.threads) if pool else []

    @staticmethod
    def _cpu_seconds() -> tuple[float, float]:
        own = time.thread_time()
        return own, time.process_time() - own
