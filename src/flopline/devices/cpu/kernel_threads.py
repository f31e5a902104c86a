"""The threads that a kernel computes on: finding them, stilling all others, and sampling their cores' speed."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from flopline.devices.cpu.pools import Pool
from flopline.devices.cpu.yardsticks import Yardsticks

# Compiled on import, and so once for all the workers of a fork server.
YARDSTICKS = Yardsticks()
UNKNOWN_SHARE = 0.3  # of the first thread's CPU time, beyond which other threads count as taking part


class Team:
    def __init__(self, threads: int, openmp: Pool | None = None, openblas: Sequence[Pool] = ()) -> None:
        self.threads, self._openmp, self._openblas = threads, openmp, openblas
        self._pool: Pool | None = None
        self._sampled = 1
        self._since = self._cpu_seconds()

    @contextmanager
    def finding(self) -> Iterator[None]:
        """Around a kernel's first call."""
        self._pool = self._openmp
        self.still_others()
        self._busy(self._openmp)  # forgets what its threads did before
        yield
        in_openmp = self._openmp if len(self._busy(self._openmp)) > 1 else None
        self._pool = next((pool for pool in self._openblas if pool.started()), in_openmp)

    def still_others(self) -> None:
        """After the checker's own work, whose idle threads would spin into the kernel's time."""
        for pool in (self._openmp, *self._openblas):
            if pool and pool is not self._pool:
                pool.rest()
        self._since = self._cpu_seconds()

    def yardsticks(self) -> dict[str, float]:
        """Of the slowest core, as a call is over only when its last thread is."""
        cores = self._busy(self._pool)
        if len(cores) == 1:  # only the first call used the pool
            self._pool = None
            self.still_others()
        cores = cores if self._pool else [YARDSTICKS.here()]
        self._sampled = len(cores)
        return {name: max(core[name] for core in cores) for name in cores[0]}

    def size(self) -> int | None:
        """None if the kernel computes in a pool of its own, whose cores the yardsticks do not reach."""
        own, others = (now - then for now, then in zip(self._cpu_seconds(), self._since, strict=True))
        return None if not self._pool and others > UNKNOWN_SHARE * own else self._sampled

    def _busy(self, pool: Pool | None) -> list[dict[str, float]]:
        return YARDSTICKS.of_busy_threads(pool.run, self.threads) if pool else []

    @staticmethod
    def _cpu_seconds() -> tuple[float, float]:
        own = time.thread_time()
        return own, time.process_time() - own
