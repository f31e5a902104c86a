"""What is known of a device before any worker opens it."""

import re
from dataclasses import dataclass, field
from typing import Any


class Absent(Exception):
    """A device cannot be used. If its hardware was `seen`, that is worth a warning under device=auto."""

    def __init__(self, message: str, *, seen: bool = False) -> None:
        super().__init__(message)
        self.seen = seen


@dataclass(frozen=True, kw_only=True)
class Hardware:
    machine: str  # a label made from the hardware alone
    device: str  # cpu, cuda:1, ...
    description: str
    module: str  # holds the device's class, `Runtime`
    cache_bytes: int  # of the last level
    memory_bytes: int | None = None  # its own, if operands are not made in the host's
    units: int | None = None  # multiprocessors, over which a GEMM's tiles are dealt
    default_cache: str = "warm"
    exclusive: bool = False  # only one process can have it open
    emulated: tuple[str, ...] = ()  # arithmetic that it lacks, and that kernels imitate in a wider type
    # By arithmetic: the FLOP/s that the device cannot exceed.
    peaks: dict[str, float]
    facts: dict[str, Any] = field(default_factory=dict)  # what its own module and its kernels need to know

    @property
    def kind(self) -> str:
        return self.device.partition(":")[0]

    def as_target(self) -> "Hardware":
        """Only what a compiled model depends on, so that one host's models serve another."""
        plain: dict[str, Any] = {"machine": self.kind, "description": "", "cache_bytes": 0, "peaks": {}}
        return Hardware(device=self.device, module=self.module, facts=self.facts, **plain)


def label(*words: object) -> str:
    """Words as a name that is safe in a path and in a DVC metric."""
    return re.sub(r"[^a-z0-9]+", "-", " ".join(map(str, words)).lower()).strip("-")
