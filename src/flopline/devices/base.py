"""What a worker needs from a device."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import torch

from flopline.devices.ceilings import Ceilings
from flopline.devices.hardware import Hardware


@dataclass(frozen=True)
class Readings:
    details: dict[str, Any] = field(default_factory=dict)
    yardsticks: dict[str, float] = field(default_factory=dict)


class Device(ABC):
    timer = "host_clock"
    single_calls: int | None = None  # set by a timer that can take only this many calls, one at a time
    remote = False  # whether a call may send back its output in short, as the transfer would be timed

    def __init__(self, hardware: Hardware, threads: int) -> None:
        self.hardware = hardware
        self.threads = threads
        self.open()

    def open(self) -> None:
        """Once in a worker, before its kernel is imported."""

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

    @abstractmethod
    def ceilings(self) -> Ceilings | None: ...

    def before_stop(self) -> None:
        """The worker is about to be stopped between two steps."""

    def after_stop(self) -> None: ...

    def claim(self) -> None:
        """Raise Unsupported if cases can only be compiled here."""

    def release(self) -> None:
        """Give back what a finished case held."""

    def upload(self, operand: torch.Tensor) -> torch.Tensor:
        """The operand where kernels compute, if that is not `place`."""
        return operand

    def download(self, output: torch.Tensor) -> torch.Tensor:
        """The output where it can be checked."""
        return output

    def accept(self, call: Callable[[], Any]) -> None:
        """Raise Unsupported for a call that would not run on this device."""

    def first_call(self) -> AbstractContextManager[None]:
        """Stands around a kernel's first call, to see how it runs."""
        return nullcontext()

    def adopt(self, call: Callable[[], Any], *, singly: bool) -> None:
        """Get ready to time a call that has passed its check."""

    def settle(self) -> None:
        """The checker is done until the timing is, and must not disturb it."""

    def yardsticks(self) -> dict[str, float]:
        """The seconds of fixed pieces of work, right now, if they can be run between two samples."""
        return {}

    def waited_seconds(self) -> float:
        """A running total of the time that other processes kept this one from the device."""
        return 0.0

    def after_turn(self) -> None:
        """Read sensors while the device is still as the turn left it."""

    def readings(self, call: Callable[[], Any], budget_seconds: float) -> Readings:
        """What the sensors showed since `adopt`."""
        return Readings()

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
