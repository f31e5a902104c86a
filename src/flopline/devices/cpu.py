"""The CPU, inside a worker."""

import resource
import sys
from functools import cached_property
from typing import Any

import psutil
import torch
from threadpoolctl import ThreadpoolController

from flopline.devices import host
from flopline.devices.base import Device
from flopline.errors import Unsupported

MEMORY_SHARE = 0.9  # of what is available, beyond which a worker's allocations fail


class Runtime(Device):
    @cached_property
    def _pools(self) -> ThreadpoolController:
        return ThreadpoolController()

    @cached_property
    def _sweep(self) -> torch.Tensor:
        return torch.zeros(2 * self.hardware.cache_bytes // 8, dtype=torch.int64)

    def configure(self, dtype: str) -> None:
        if dtype == "tf32":
            raise Unsupported("a CPU has no TF32 arithmetic; use float32, or device=cuda")
        if sys.platform == "linux":
            # An allocation that is too large then fails in this worker, before the machine runs short.
            limit = psutil.Process().memory_info().data + int(MEMORY_SHARE * host.available_memory_bytes())
            _, hard = resource.getrlimit(resource.RLIMIT_DATA)
            resource.setrlimit(resource.RLIMIT_DATA, (limit if hard < 0 else min(limit, hard), hard))

    def synchronize(self) -> None:
        """A call on the CPU is complete when it returns."""

    def evict_cache(self) -> None:
        # Every thread takes part, so each core's own caches are emptied too.
        self._sweep.sum()

    def describe(self) -> dict[str, Any]:
        pools = {
            " ".join(filter(None, [pool["internal_api"], pool.get("architecture")])): pool["num_threads"]
            for pool in self._pools.info()
        }
        return {
            "instructions": torch.backends.cpu.get_cpu_capability(),
            "thread_pools": {"torch": torch.get_num_threads(), **dict(sorted(pools.items()))},
        }
