"""Everything that decides one family's results, as plain data."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from flopline.devices.hardware import Hardware
from flopline.schema import Count, Model, Positive, Size

DEFAULT_ROUNDS = 3
MAX_SECONDS = 7 * 24 * 3600


class Protocol(Model):
    seconds: Annotated[Positive, Field(le=MAX_SECONDS)] = 0.075
    rounds: Annotated[Size, Field(le=1000)] | None = None
    warmup_seconds: Annotated[float, Field(ge=0, le=MAX_SECONDS)] = 0.2
    calls: Size | None = None
    warmup_calls: Count | None = None
    verify_calls: Count | None = None
    timeout: Annotated[Positive, Field(le=MAX_SECONDS)] = 300
    cache: Literal["warm", "cold"] | None = None
    peak_gflops: Positive | None = None
    latency_limit_us: Positive | None = None

    @property
    def round_count(self) -> int:
        return self.rounds or (1 if self.calls else DEFAULT_ROUNDS)


@dataclass(frozen=True)
class Kernel:
    name: str  # as the user wrote it
    path: str  # module.function
    source: str  # a digest of its source files
    compiler: str | None = None  # module.function that saves the model which it loads


@dataclass(frozen=True, kw_only=True)
class Job:
    family: str
    kernels: tuple[Kernel, ...]
    hardware: Hardware
    threads: int
    protocol: Protocol
    options: dict[str, Any] = field(default_factory=dict)
    search_steps: int = 0
    versions: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)  # the variables that change a library's speed
    # Whatever else a measurement depends on: digests of the measuring code and of input files, the epoch.
    depends_on: dict[str, Any] = field(default_factory=dict)
    label: str = ""  # tells the jobs of a multirun apart

    @property
    def cache(self) -> str:
        return self.protocol.cache or self.hardware.default_cache
