"""The measuring loop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flopline import console, storage
from flopline.devices.ceilings import Ceilings
from flopline.engine import compiling, memory, roofline, search
from flopline.engine.build_result import conclude
from flopline.engine.job import Job, Kernel
from flopline.engine.journal import Journal, entry_key, job_key
from flopline.engine.lock import hold_device
from flopline.engine.measurement import Visit
from flopline.engine.pool import Crew, Seat
from flopline.engine.processes import Server, StepFailed
from flopline.engine.timing import turn_count
from flopline.operations.base import Case
from flopline.results.record import Result

# For estimates of the time left only. Real rates differ, but by a like factor within a sweep.
GUESSED_FLOPS_PER_THREAD = 50e9
GUESSED_ACCELERATOR_FLOPS = 20e12  # the float64 references take most of the time
GUESSED_BYTES_PER_SECOND = 1e9  # drawing, fingerprinting and checking, not the call itself


def estimate_seconds(job: Job, case: Case) -> float:
    """A rough cost of one round of one kernel."""
    protocol = job.protocol
    on_cpu = job.hardware.kind == "cpu"
    call = case.flops / (GUESSED_FLOPS_PER_THREAD * job.threads if on_cpu else GUESSED_ACCELERATOR_FLOPS)
    timed = call * protocol.calls if protocol.calls else max(call, protocol.seconds / protocol.round_count)
    other_calls = 3 + (protocol.warmup_calls or 0)
    return min(protocol.timeout, timed + other_calls * call + case.bytes / GUESSED_BYTES_PER_SECOND)


@dataclass
class Run:
    job: Job
    cases: Sequence[Case]
    journal: Journal
    server: Server
    models: Path  # the folder of compiled models
    folders: Sequence[str] = ()  # where users' kernels are imported from
    kept: Sequence[Result] = ()  # results of this very job that need no measuring again

    def __post_init__(self) -> None:
        self._job_keys = {kernel: job_key(self.job, kernel) for kernel in self.job.kernels}
        self._kept = {(storage.digest(result.case), result.kernel): result for result in self.kept}

    def measure(self) -> list[Result]:
        """Measure whatever the journal lacks, and return a result for each case and kernel."""

        def of(cases: Sequence[Case]) -> list[Result]:
            return replace(self, cases=cases)._measure()

        return search.climb(self.cases, self.job.search_steps, of, len(self.job.kernels))

    def _measure(self) -> list[Result]:
        rounds = range(self.job.protocol.round_count)
        left = sum(self._weight(case) * len(self._due(case, number)) for number in rounds for case in self.cases)
        ceilings = roofline.stored_ceilings(self.job)
        if not left:
            return self._results(ceilings)
        with hold_device(self.job.hardware):
            with console.progress(self.job.family, left) as advance:
                for number in rounds:
                    self._round(number, advance)
            results = self._results(ceilings)
            # The machine may have been busy when its ceilings were measured.
            if not ceilings or any(result.status == "implausible" for result in results):
                return self._results(roofline.measure_ceilings(self.job, self.server))
        return results

    def _results(self, ceilings: Ceilings | None) -> list[Result]:
        return [
            self._kept_result(case, kernel) or conclude(self.job, kernel, case, self._visits(case, kernel), ceilings)
            for case in self.cases
            for kernel in self.job.kernels
        ]

    def _round(self, number: int, advance: console.Advance) -> None:
        with Crew(self.server, self.job, self.folders) as crew:
            if number == 0:
                crew.vet()
            for case in self.cases:
                due = self._due(case, number)
                for kernel, visit in self._visit(crew, case, due):
                    self.journal.add(entry_key(self._job_keys[kernel], case), visit)
                detail = f"round {number + 1} of {self.job.protocol.round_count}, {case.name}"
                advance(self._weight(case) * len(due), detail)

    def _visit(self, crew: Crew, case: Case, kernels: list[Kernel]) -> Iterator[tuple[Kernel, Visit]]:
        if not kernels:
            return
        if refusal := memory.refusal(self.job, case):
            yield from ((kernel, refusal) for kernel in kernels)
        elif not memory.fit_together(self.job, case, len(kernels)):
            for kernel in kernels:
                yield from self._take_turns(crew, case, [kernel])
                if len(self.job.kernels) > 1:
                    crew.seats[kernel].leave()
        else:
            yield from self._take_turns(crew, case, kernels)

    def _take_turns(self, crew: Crew, case: Case, kernels: list[Kernel]) -> Iterator[tuple[Kernel, Visit]]:
        playing = list(kernels)
        for step in ["begin", *["turn"] * turn_count(self.job.protocol), "finish"]:
            for kernel in list(playing):
                seat = crew.seats[kernel]
                try:
                    if step == "begin":
                        seat.cost_seconds = 0.0
                        model = compiling.saved_model(self.models, self.job, kernel, case)
                        seat.step(step, case, model, self._verified(case, kernel))
                    elif step == "turn":
                        seat.step(step, kernel == playing[0])
                    else:
                        yield kernel, self._completed(seat.step(step), seat, case, kernel)
                        seat.leave_if_grown()
                except StepFailed as failure:
                    playing.remove(kernel)
                    yield kernel, failure.visit
            playing.reverse()  # A B, B A: a steady drift then falls on both alike

    def _completed(self, visit: Visit, seat: Seat, case: Case, kernel: Kernel) -> Visit:
        model = compiling.saved_model(self.models, self.job, kernel, case)
        compiled = {"compile_seconds": compiling.read_record(model).seconds} if model else {}
        return replace(visit, cost_seconds=seat.cost_seconds, details={**visit.details, **compiled})

    def _visits(self, case: Case, kernel: Kernel) -> list[Visit]:
        return self.journal.visits.get(entry_key(self._job_keys[kernel], case), [])

    def _kept_result(self, case: Case, kernel: Kernel) -> Result | None:
        return self._kept.get((storage.digest(case.identity()), kernel.name))

    def _due(self, case: Case, number: int) -> list[Kernel]:
        def due(kernel: Kernel) -> bool:
            visits = self._visits(case, kernel)
            if not visits:
                return not self._kept_result(case, kernel)
            # A slow case makes do with fewer rounds, rather than run over its timeout.
            with_another = sum(visit.cost_seconds for visit in visits) + visits[-1].cost_seconds
            return len(visits) <= number and visits[-1].status == "ok" and with_another <= self.job.protocol.timeout

        return [kernel for kernel in self.job.kernels if due(kernel)]

    def _weight(self, case: Case) -> float:
        return estimate_seconds(self.job, case)

    def _verified(self, case: Case, kernel: Kernel) -> dict[str, list[float]]:
        visits = self._visits(case, kernel)
        return visits[-1].verified if visits else {}
