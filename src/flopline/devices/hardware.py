"""What is known of a device before any worker opens it."""

import re
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Hardware:
    machine: str  # a label made from the hardware alone
    device: str  # cpu, cuda:1, ...
    description: str
    module: str  # holds the device's class, `Runtime`
    cache_bytes: int  # of the last level
    default_cache: str = "warm"
    exclusive: bool = False  # only one process can have it open
    emulated: tuple[str, ...] = ()  # arithmetic that it lacks, and that kernels imitate in a wider type
    # By arithmetic: the FLOP/s that the device cannot exceed.
    peaks: dict[str, float]

    @property
    def kind(self) -> str:
        return self.device.partition(":")[0]


def label(*words: object) -> str:
    """Words as a name that is safe in a path and in a DVC metric."""
    return re.sub(r"[^a-z0-9]+", "-", " ".join(map(str, words)).lower()).strip("-")
