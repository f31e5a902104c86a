"""The workers of some rivals. Each kernel has a process of its own, so that nothing of one kernel reaches another."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Concatenate, ParamSpec, Self, TypeVar

from flopline.devices import cores
from flopline.engine.job import Candidate, Job
from flopline.engine.measurement import Measurement
from flopline.engine.processes.handles import StepFailed, WorkerProcess
from flopline.engine.processes.servers import Servers
from flopline.engine.worker.steps import Worker
from flopline.engine.workspace import Workspace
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
        servers: Servers,
        job: Job,
        workspace: Workspace,
        kernel: Code | None = None,
        *,
        cpus: Sequence[int] = (),
        timeout: float | None = None,
        kernel_digest: str = "",
        inspects_with: str | None = None,
    ) -> None:
        """`inspects_with` names the module of a worker that only inspects an operation."""
        self.servers, self.job, self.workspace, self.kernel, self.cpus = servers, job, workspace, kernel, cpus
        self.kernel_digest, self.inspects_with = kernel_digest, inspects_with
        self.timeout = timeout or job.protocol.timeout
        self.keywords: set[str] = set()  # The parameters that the kernel names.
        self.cost_seconds = 0.0  # The time of the steps so far, which `timeout` limits. It is reset for each case.
        self.needs_warm_up = True  # This holds for a round's first case, and after one that started slowly.
        self.has_compiled = False
        self._process: WorkerProcess | None = None
        self._least_resident_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> WorkerProcess:
        if not self._process or not self._process.alive:
            server = self.servers.get(self.workspace, self.job.threads)
            preload = [self.job.hardware.module, self.job.problem.module, *filter(None, [self.inspects_with])]
            child = server.fork(preload, from_branch=bool(self.inspects_with))
            self._process = WorkerProcess(child, self.servers.vault)
            self._least_resident_bytes, self.needs_warm_up, self.has_compiled = 0, True, False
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

    def after_case(self, measurement: Measurement) -> None:
        self.needs_warm_up, self.has_compiled = "slow_start_seconds" in measurement.details, measurement.has_compiled
        if self._process and self._process.alive:
            resident = self._process.resident_bytes()
            self._least_resident_bytes = min(resident, self._least_resident_bytes or resident)
            if resident > self._least_resident_bytes + LEAK_BYTES:
                self.close()

    def close(self) -> None:
        if self._process:
            self._process.end()


class WorkerPool:
    """A worker for each candidate. On a CPU, those with as many threads are kept on the same cores."""

    def __init__(self, servers: Servers) -> None:
        self.servers = servers
        self._handles: dict[Candidate, WorkerHandle] = {}

    def of(self, candidate: Candidate) -> WorkerHandle:
        if candidate not in self._handles:
            job, kernel = candidate.job, candidate.kernel
            alike = (
                handle.cpus
                for handle in self._handles.values()
                if (handle.job.hardware.kind, handle.job.threads) == (job.hardware.kind, job.threads)
            )
            cpus = next(alike, None) or cores_for(job)
            self._handles[candidate] = WorkerHandle(
                self.servers, job, candidate.workspace, kernel.code, cpus=cpus, kernel_digest=kernel.source
            )
        return self._handles[candidate]

    def end_round(self) -> None:
        """End the workers, so that the next round has fresh ones. One that has used `torch.compile` stays.

        It would otherwise import the compiler and load every shape's code again, which takes seconds. Its operands
        and its heap are still laid out anew for each case.
        """
        kept = {key: one for key, one in self._handles.items() if one.has_compiled and not one.job.hardware.exclusive}
        self.close_all_but(list(kept.values()))
        self._handles = kept
        for handle in self._handles.values():
            handle.needs_warm_up = True

    def close_all_but(self, kept: Sequence[WorkerHandle]) -> None:
        for handle in self._handles.values():
            if handle not in kept:
                handle.close()
