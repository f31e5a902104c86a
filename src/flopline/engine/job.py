"""Everything that decides an operation's results, as plain data."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from flopline.checks.settings import Effort, KernelContext
from flopline.devices.hardware import Hardware
from flopline.engine.protocol import Protocol
from flopline.engine.workspace import Workspace
from flopline.operations.base import Case
from flopline.operations.code import Code
from flopline.operations.family import Kernel
from flopline.results.fields import Origin
from flopline.system import storage


@dataclass(frozen=True, kw_only=True)
class Job:
    """One operation on one device under one protocol. A multirun has one job for each combination of values."""

    family: str
    problem: Code  # Called with a case and a torch device, it makes a `Problem`.
    hardware: Hardware
    threads: int
    protocol: Protocol
    options: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)  # The variables that change a library's speed.
    # Whatever else a measurement depends on: the epoch, and digests of code and of input files.
    depends_on: dict[str, Any] = field(default_factory=dict)
    label: str = ""  # This tells the jobs of a multirun apart, and is stored as the results' `job`.
    origin: Origin = field(default_factory=Origin)
    description: str = ""  # That of a user's operation. Its results store it, as a report runs none of its code.

    @property
    def cache(self) -> str:
        return self.protocol.cache or self.hardware.default_cache

    def kernel_context(self, case: Case, compiled: Path | None) -> KernelContext:
        facts = {"threads": self.threads, "compiled": compiled, self.hardware.kind: self.hardware.facts}
        return KernelContext({**case.identity(), **facts}, self.options)

    def effort(self, checked_earlier: int = 0) -> Effort:
        protocol = self.protocol
        return Effort(
            seconds=protocol.round_seconds,
            rounds=protocol.round_count,
            checked_earlier=checked_earlier,
            least_calls=protocol.verify_calls or 0,
            edge_values=protocol.edge_values,
        )

    @property
    def stored_digests(self) -> dict[str, str]:
        """The digests among `depends_on`. Results store them, so that a later change can be told."""
        return {name: str(value) for name, value in self.depends_on.items() if name not in ("epoch", "build")}

    @property
    def digest(self) -> str:
        """A digest that changes with anything that would change the job's measurements."""
        settings = [self.family, self.threads, self.protocol.model_dump(), self.options]
        return storage.digest([*settings, asdict(self.hardware), self.versions, self.environment, self.depends_on])


@dataclass(frozen=True, eq=False)
class Candidate:
    """A kernel with all that it runs under. It has a worker of its own."""

    job: Job
    kernel: Kernel
    workspace: Workspace

    @cached_property
    def digest(self) -> str:
        """A digest that changes with anything that would change this kernel's measurements, but not its rivals'."""
        python, revision = self.workspace.python, self.workspace.revision
        process = [
            python.executable if python else None,
            revision.commit if revision else None,
            self.workspace.variables,
        ]
        return storage.digest([self.job.digest, self.kernel.name, self.kernel.source, process])


@dataclass(frozen=True, eq=False)
class Entry:
    """One candidate on one case. It gets one measurement in each round, and ends as one result."""

    candidate: Candidate
    case: Case
