"""The workers of one round: a process for each kernel, so that nothing of one kernel reaches another."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from flopline.devices import cores
from flopline.engine.job import Job, Kernel
from flopline.engine.processes import Server, StepFailed, Worker
from flopline.errors import BadInput
from flopline.families import problem_module

START_SECONDS = 120  # to open the device and import a kernel's module
LEAK_BYTES = 256 * 2**20  # a worker that has grown by this much is replaced; torch's CSR @ CSR leaks


def cores_for(job: Job) -> list[int]:
    return cores.choose(job.threads) if job.hardware.kind == "cpu" else []


class Seat:
    """A kernel's place in the round. Its worker is replaced whenever it can no longer be trusted."""

    def __init__(
        self, server: Server, job: Job, path: str | None, folders: Sequence[str], cpus: Sequence[int] = ()
    ) -> None:
        self.server, self.job, self.path, self.folders, self.cpus = server, job, path, folders, cpus
        self.keywords: set[str] = set()
        self.cost_seconds = 0.0
        self._worker: Worker | None = None
        self._settled_bytes = 0

    def start(self) -> Worker:
        if not self._worker or not self._worker.alive:
            self._worker = self.server.fork([self.job.hardware.module, problem_module(self.job.family)])
            self._settled_bytes = 0
            cores.pin(self._worker.pid, self.cpus)
            try:
                self._worker.step("open", self.job, timeout=START_SECONDS)
                if self.path:
                    self.keywords = self._worker.step("load", self.path, self.folders, timeout=START_SECONDS)
            except StepFailed:
                self.leave()
                raise
        return self._worker

    def step(self, name: str, *arguments: Any) -> Any:
        """Carry out a step within what is left of the timeout since `cost_seconds` was reset."""
        worker, timeout = self.start(), self.job.protocol.timeout
        before = worker.busy_seconds
        try:
            return worker.step(name, *arguments, timeout=timeout - self.cost_seconds)
        except StepFailed as failure:
            if failure.visit.status != "unsupported":
                self.leave()
            if failure.visit.status == "timeout":
                reason = f"not done after {timeout:g} s, {failure.visit.reason}; protocol.timeout sets the limit"
                failure.visit = replace(failure.visit, reason=reason)
            raise
        finally:
            self.cost_seconds += worker.busy_seconds - before

    def leave_if_grown(self) -> None:
        if self._worker and self._worker.alive:
            resident = self._worker.resident_bytes()
            self._settled_bytes = min(resident, self._settled_bytes or resident)
            if resident > self._settled_bytes + LEAK_BYTES:
                self.leave()

    def leave(self) -> None:
        if self._worker:
            self._worker.end()


class Crew:
    def __init__(self, server: Server, job: Job, folders: Sequence[str]) -> None:
        self.job, cpus = job, cores_for(job)
        self.seats: dict[Kernel, Seat] = {k: Seat(server, job, k.path, folders, cpus) for k in job.kernels}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.dismiss()

    def dismiss(self) -> None:
        for seat in self.seats.values():
            seat.leave()

    def vet(self) -> None:
        """Refuse a kernel that cannot be imported, or an option that none takes, before anything is measured."""
        unused = set(self.job.options)
        for kernel, seat in self.seats.items():
            try:
                seat.start()
                unused -= seat.keywords
            except StepFailed as failure:
                if failure.visit.status != "unsupported":
                    raise BadInput(f"kernel {kernel.name} cannot be loaded: {failure}") from None
                unused.clear()
            if self.job.hardware.exclusive:
                seat.leave()
        if unused:
            raise BadInput(f"{self.job.family}.options.{min(unused)}: none of the kernels has such a keyword")
