"""The workers of one round. Each kernel has a process of its own, so that nothing of one kernel reaches another."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Concatenate, ParamSpec, Self, TypeVar

from flopline.devices import cores
from flopline.engine.job import Candidate, Job, Workspace
from flopline.engine.processes import Server, StepFailed, WorkerProcess
from flopline.engine.servers import Servers
from flopline.engine.worker import TORCH_COMPILER, Worker
from flopline.operations.code import Code

P = ParamSpec("P")
T = TypeVar("T")

START_SECONDS = 120  # The least time allowed for opening the device, and again for importing the kernel.
LEAK_BYTES = 256 * 2**20  # A worker that has grown by this much is replaced. torch's CSR @ CSR leaks, for one.

CORE_CHOICE_SECONDS = 2  # Finding the idlest cores takes a while, so a choice is kept for up to this long.


def cores_for(job: Job) -> list[int]:
    if job.hardware.kind != "cpu":
        return []
    return list(_chosen_cores(job.threads, tuple(cores.allowed()), time.monotonic() // CORE_CHOICE_SECONDS))


@lru_cache(maxsize=1)
def _chosen_cores(threads: int, allowed: tuple[int, ...], period: float) -> list[int]:
    """The last two arguments only tell the cache when a choice is out of date."""
    return cores.choose(threads)


class WorkerHandle:
    """Starts a worker when one is needed, and again whenever the last one can no longer be trusted."""

    def __init__(
        self,
        server: Server,
        job: Job,
        workspace: Workspace,
        kernel: Code | None = None,
        *,
        cpus: Sequence[int] = (),
        timeout: float | None = None,
        preload: Sequence[str] = (),
        kernel_digest: str = "",
    ) -> None:
        self.server, self.job, self.workspace, self.kernel, self.cpus = server, job, workspace, kernel, cpus
        self.kernel_digest = kernel_digest
        self.timeout = timeout or job.protocol.timeout
        self.preload = [job.hardware.module, job.problem.module, *preload]
        self.keywords: set[str] = set()  # The parameters that the kernel names.
        self.cost_seconds = 0.0  # The time of the steps so far, which `timeout` limits. It is reset for each case.
        self._process: WorkerProcess | None = None
        self._least_resident_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> WorkerProcess:
        if not self._process or not self._process.alive:
            self._process = self.server.fork(self.preload)
            self._least_resident_bytes = 0
            cores.pin(self._process.pid, self.cpus)
            seconds = max(START_SECONDS, self.timeout)  # Importing a kernel may compile an extension.
            try:
                self._process.call(seconds, Worker.open, self.job, self.workspace, self.kernel_digest)
                if self.kernel:
                    self.keywords = self._process.call(seconds, Worker.load, self.kernel)
            except StepFailed:
                self.close()
                raise
        return self._process

    def call(self, step: Callable[Concatenate[Worker, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Carry out a step within what is left of the timeout."""
        process = self.start()
        try:
            return process.call(self.timeout - self.cost_seconds, step, *args, **kwargs)
        except StepFailed as failure:
            found = failure.measurement
            if found.status not in ("unsupported", "unchecked"):
                self.close()
            if found.status == "timeout":
                reason = f"not done after {self.timeout:g} s, {found.reason}; protocol.timeout sets the limit"
                raise StepFailed(replace(found, reason=reason)) from None
            raise
        finally:
            self.cost_seconds += process.step_seconds

    def close_if_grown(self) -> None:
        if self._process and self._process.alive:
            resident = self._process.resident_bytes()
            self._least_resident_bytes = min(resident, self._least_resident_bytes or resident)
            if resident > self._least_resident_bytes + LEAK_BYTES:
                self.close()

    def close(self) -> None:
        if self._process:
            self._process.end()


class WorkerPool:
    """A worker for each candidate. On a CPU they are all kept on the same cores."""

    def __init__(self, servers: Servers, *, with_compiler: bool = False) -> None:
        """`with_compiler` has the server import torch's compiler, which would take seconds in every worker."""
        self._servers, self._with_compiler = servers, with_compiler
        self._handles: dict[Candidate, WorkerHandle] = {}
        self._cpus: list[int] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close_all_but([])

    def of(self, candidate: Candidate) -> WorkerHandle:
        if candidate not in self._handles:
            job, workspace = candidate.job, candidate.workspace
            if self._cpus is None:
                self._cpus = cores_for(job)
            server = self._servers.get(workspace, job.threads, "measure compiled" if self._with_compiler else "measure")
            self._handles[candidate] = WorkerHandle(
                server,
                job,
                workspace,
                candidate.kernel.code,
                cpus=self._cpus,
                preload=[TORCH_COMPILER] if self._with_compiler else [],
                kernel_digest=candidate.kernel.source,
            )
        return self._handles[candidate]

    def close_all_but(self, kept: Sequence[WorkerHandle]) -> None:
        for handle in self._handles.values():
            if handle not in kept:
                handle.close()
