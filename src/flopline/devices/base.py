"""What a worker needs from a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import repeat
from time import perf_counter  # The function itself is kept, so that a kernel that patches `time` changes nothing.
from typing import Any, NamedTuple

import torch

from flopline.devices.ceilings import Ceilings
from flopline.devices.hardware import Hardware

OUTSIDE_OPERATORS = "outside any operator"


def is_operator(name: str) -> bool:
    """Tell an operator, such as aten::mm, from the other ranges that torch's profiler records."""
    return "::" in name and not name.startswith(("autograd::", "torch::", "profiler::"))


@dataclass(frozen=True)
class Readings:
    details: dict[str, Any] = field(default_factory=dict)
    yardsticks: dict[str, float] = field(default_factory=dict)


class OperatorTime(NamedTuple):
    calls: float
    seconds: float


class Device(ABC):
    """A device inside a worker. A new one overrides the abstract methods, and the others only if it needs them."""

    timer = "host_clock"
    # A profiler sets this to the number of calls that it can time for one result, one at a time.
    profiled_calls: int | None = None
    # If a call's time includes sending its output to the host, the call may return checksums in place of it.
    times_transfers = False
    # Some allocation failures arrive as a plain RuntimeError that contains one of these.
    out_of_memory_messages: tuple[str, ...] = ("can't allocate memory", "bad_alloc")

    def __init__(self, hardware: Hardware, threads: int, kernel_digest: str = "") -> None:
        self.hardware = hardware
        self.threads = threads
        self.kernel_digest = kernel_digest  # A digest of the source of the kernel that will run, if it is known.
        self.open()

    # Setting up.

    def open(self) -> None:
        """Initialise the device. This happens once, before the kernel is imported."""

    def require_hardware(self) -> None:
        """Raise Unsupported if this host can compile for the device but cannot run on it."""

    def limit_memory(self) -> None:
        """Make an allocation that is too large fail in this worker, before the machine runs short."""

    def memory_budget(self, size_bytes: int) -> AbstractContextManager[None]:
        """Return a context in which allocations fail beyond this size, on a device where filling memory is slow."""
        return nullcontext()

    @abstractmethod
    def configure(self, dtype: str) -> None:
        """Set the precision for a case of this type, or raise Unsupported."""

    def release(self) -> None:
        """Give back what a finished case held."""

    # Placing tensors and checking calls.

    @property
    def place(self) -> torch.device:
        """The torch device on which operands are made and references are computed."""
        return torch.device(self.hardware.device)

    def upload(self, operand: torch.Tensor) -> torch.Tensor:
        """Copy an operand to where kernels compute, if that is not `place`."""
        return operand

    def download(self, output: torch.Tensor) -> torch.Tensor:
        """Bring an output to `place`, where it is checked."""
        return output

    def validate_call(self, call: Callable[[], Any]) -> None:
        """Raise Unsupported for a call that would not run on this device."""

    @abstractmethod
    def synchronize(self) -> None:
        """Return once all queued work is done."""

    # Timing.

    def first_call(self) -> AbstractContextManager[None]:
        """Return a context that surrounds a kernel's first call, to observe how the kernel runs."""
        return nullcontext()

    def prepare_timing(self, call: Callable[[], Any]) -> None:
        """Get ready to time a call that has passed its first check."""

    def park_idle_threads(self) -> None:
        """Park the threads that the check started, so that they do not spin during the timing."""

    def park_kernel_threads(self) -> None:
        """Park the kernel's threads if the checks have others, so that they do not spin while those compute."""

    @abstractmethod
    def evict_cache(self) -> None:
        """Empty the caches, so that the next call reads its operands from memory."""

    def before_stop(self) -> None:
        """Prepare for the worker being stopped by a signal between two steps."""

    def after_stop(self) -> None:
        """Undo what `before_stop` did."""

    # Describing the conditions of a measurement.

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return the settings now in force that change a time."""

    @abstractmethod
    def ceilings(self) -> Ceilings | None:
        """Measure or look up the most that the device can deliver."""

    def yardsticks(self) -> dict[str, float]:
        """Time the calibration loops right now, if the device has any that can run between two samples."""
        return {}

    def waiting_meter(self) -> Callable[[float], float]:
        """Start counting the time for which other processes keep this one from the device.

        The meter is given the seconds of work since then, and returns the share of them that was lost.
        """
        return lambda seconds: 0.0

    def after_turn(self) -> None:
        """Read the sensors while the device is still as the turn left it."""

    def readings(self, call: Callable[[], Any], budget_seconds: float) -> Readings:
        """Return what the sensors showed since `prepare_timing`."""
        return Readings()

    def peak_bytes(self, call: Callable[[], Any]) -> int | None:
        """Make one call, and return the most memory that it held beyond what was held before, if that can be known."""
        return None

    def operator_times(self, call: Callable[[], Any], calls: int) -> dict[str, OperatorTime]:
        """Make some calls under a profiler, and return what each operator took in one of them, if that can be known."""
        return {}

    def clock(self) -> float:
        return perf_counter()

    def time(self, call: Callable[[], Any], calls: int) -> tuple[float, Any]:
        """Return the seconds that `calls` calls take in all, and the last call's output."""
        self.synchronize()
        start = self.clock()
        for _ in repeat(None, calls - 1):
            call()
        output = call()
        self.synchronize()
        return self.clock() - start, output
