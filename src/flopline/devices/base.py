"""What a worker needs from a device."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import repeat
from typing import Any

import torch

from flopline.devices.hardware import Hardware


class Device(ABC):
    timer = "host_clock"

    def __init__(self, hardware: Hardware, threads: int) -> None:
        self.hardware = hardware
        self.threads = threads

    @property
    def place(self) -> torch.device:
        """Where operands are made."""
        return torch.device(self.hardware.device)

    @abstractmethod
    def configure(self, dtype: str) -> None:
        """Set threads, precision and limits for a case, or raise Unsupported."""

    @abstractmethod
    def synchronize(self) -> None:
        """Return once all queued work is done."""

    @abstractmethod
    def evict_cache(self) -> None: ...

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The settings now in force that change a time."""

    def clock(self) -> float:
        return time.perf_counter()

    def time(self, call: Callable[[], Any], calls: int) -> tuple[float, Any]:
        """The seconds that `calls` calls take in all, and the last one's output."""
        self.synchronize()
        start = self.clock()
        for _ in repeat(None, calls - 1):
            call()
        output = call()
        self.synchronize()
        return self.clock() - start, output
