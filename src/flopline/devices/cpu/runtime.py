"""The CPU device, as a worker process uses it."""

import math
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any

import psutil
import torch
from threadpoolctl import ThreadpoolController

from flopline.devices import cores, host
from flopline.devices.base import Device, OperatorTime, Readings
from flopline.devices.ceilings import Ceilings
from flopline.devices.cpu import peaks, pools, profiling
from flopline.devices.cpu.contention import WaitingMeter
from flopline.devices.cpu.kernel_threads import KernelThreads
from flopline.errors import Unsupported

MEMORY_SHARE = 0.9  # A worker's allocations fail beyond this share of the available memory.
# The memory limit is reused for this long, because computing it takes longer than a small case does.
LIMIT_SECONDS = 0.5


class Runtime(Device):
    _limited_at = -math.inf

    @cached_property
    def _pools(self) -> ThreadpoolController:
        return ThreadpoolController()

    @cached_property
    def _kernel_threads(self) -> KernelThreads:
        if self.threads == 1:
            return KernelThreads(1)
        openblas = pools.openblas(self._pools.lib_controllers, self.threads)
        return KernelThreads(self.threads, pools.openmp(self.threads), list(openblas))

    @cached_property
    def _sweep(self) -> torch.Tensor:
        return torch.zeros(2 * self.hardware.cache_bytes // 8, dtype=torch.int64)

    def configure(self, dtype: str) -> None:
        if dtype == "tf32":
            raise Unsupported("a CPU has no TF32 arithmetic; use float32, or device=cuda")

    def limit_memory(self) -> None:
        if sys.platform == "linux" and self.clock() > self._limited_at + LIMIT_SECONDS:
            self._limited_at = self.clock()
            _allow_more_memory(int(MEMORY_SHARE * host.available_memory_bytes()))

    @contextmanager
    def memory_budget(self, size_bytes: int) -> Iterator[None]:
        before = resource.getrlimit(resource.RLIMIT_DATA)
        if sys.platform == "linux":
            _allow_more_memory(size_bytes)
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, before)

    def open(self) -> None:
        self._cpus: list[int] = []
        self._busy_threads: int | None = None

    def before_stop(self) -> None:
        # Threads that wake together may land on one core, and lose milliseconds until the scheduler separates them.
        if self.threads > 1 and len(cpus := cores.allowed()) > 1:
            self._cpus = cpus
            cores.spread_threads(cpus)

    def after_stop(self) -> None:
        # Once the threads are awake they are unpinned, because a kernel's own threads may need any of the cores.
        if self._cpus:
            cores.free_threads(self._cpus)

    def synchronize(self) -> None:
        """Do nothing, because a call on the CPU is complete when it returns."""

    def evict_cache(self) -> None:
        # Every thread takes part in the sum, so each core's private caches are flushed too.
        self._sweep.sum()
        self._kernel_threads.park_other_pools()

    def first_call(self) -> AbstractContextManager[None]:
        return self._kernel_threads.finding()

    def park_idle_threads(self) -> None:
        self._kernel_threads.park_other_pools()

    def park_kernel_threads(self) -> None:
        self._kernel_threads.park_own_pool()

    def yardsticks(self) -> dict[str, float]:
        return self._kernel_threads.yardsticks()

    def after_turn(self) -> None:
        self._busy_threads = self._kernel_threads.size()

    def readings(self, call: Callable[[], Any], budget_seconds: float) -> Readings:
        return Readings({"busy_threads": self._busy_threads})

    def peak_bytes(self, call: Callable[[], Any]) -> int:
        return profiling.peak_bytes(call)

    def operator_times(self, call: Callable[[], Any], calls: int) -> dict[str, OperatorTime]:
        return profiling.operator_times(call, calls)

    def waiting_meter(self) -> WaitingMeter:
        return WaitingMeter(self.threads)

    def ceilings(self) -> Ceilings:
        return peaks.measure(self.threads, self.hardware.cache_bytes)

    def describe(self) -> dict[str, Any]:
        pools = {
            " ".join(filter(None, [pool["internal_api"], pool.get("architecture")])): pool["num_threads"]
            for pool in self._pools.info()
        }
        return {
            "instructions": torch.backends.cpu.get_cpu_capability(),
            "thread_pools": {"torch": torch.get_num_threads(), **dict(sorted(pools.items()))},
        }


def _allow_more_memory(size_bytes: int) -> None:
    limit = psutil.Process().memory_info().data + size_bytes
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (limit if hard < 0 else min(limit, hard), hard))
