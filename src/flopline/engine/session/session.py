"""A session: the engine's one entrance. It holds the fork servers and the journal, and turns groups into results."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from flopline.devices.ceilings import Ceilings
from flopline.engine.job import Candidate, Entry
from flopline.engine.processes.handles import StepFailed
from flopline.engine.processes.pool import WorkerHandle, WorkerPool
from flopline.engine.processes.servers import Servers
from flopline.engine.session import compiling, operators, roofline
from flopline.engine.session.build_result import build_result
from flopline.engine.session.journal import Journal
from flopline.engine.session.lock import hold_devices, warn_of_other_users
from flopline.engine.session.loop import Group, run_rounds
from flopline.errors import BadInput
from flopline.results.record import Result
from flopline.results.verdicts import OperatorChange
from flopline.sources.watch import Watch
from flopline.system import console


class CannotLoad(BadInput):
    def __init__(self, candidate: Candidate, reason: str) -> None:
        super().__init__(f"kernel {candidate.kernel.name} cannot be loaded: {reason}")
        self.candidate = candidate


def _kernel_key(candidate: Candidate) -> Hashable:
    """Identify a kernel without its options, so that all the settings that `tune` tries share one load of it."""
    return candidate.job.family, candidate.kernel, candidate.workspace


class Session:
    def __init__(self, journal: Journal | None = None, models: Path | None = None) -> None:
        """`models` is a folder that already holds the compiled models. Without it, they are compiled as needed."""
        self.journal = journal or Journal()
        self.servers = Servers()
        self._models = models
        self._keywords: dict[Hashable, set[str] | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After Ctrl-C or an unexpected error, a server may be halfway through a request, so none is kept.
        self.servers.release(keep_running=kind is None or issubclass(kind, BadInput))

    def measure(self, groups: Sequence[Group], title: str, watch: Watch) -> list[list[Result]]:
        """Measure whatever the journal lacks, and return a result for each entry of each group."""
        unfinished = [group for group in groups if group.next_rounds(self.journal)]
        if not unfinished:
            return self._results(groups)
        candidates = list(dict.fromkeys(candidate for group in unfinished for candidate in group.candidates))
        for candidate in candidates:
            self.servers.get(candidate.workspace, candidate.job.threads)
        if not self._models:
            compiling.compile_models([entry for group in unfinished for entry in group.entries], self.servers)
        with self._workers_for(candidates) as workers:
            warn_of_other_users(candidate.job.hardware for candidate in candidates)
            for candidate in candidates:
                # Every kernel is imported before any is measured. The first group's workers are kept for its first
                # round, unless the device admits only one process.
                goes_on = candidate in unfinished[0].candidates and not candidate.job.hardware.exclusive
                self._load(candidate, workers.of(candidate), goes_on=goes_on)
            self.require_options_taken(candidates)
            run_rounds(unfinished, self.journal, workers, self._models or compiling.model_cache(), watch, title)
            workers.close_all_but([])
            results = self._results(groups)
            if self._renew_ceilings(groups, results):
                results = self._results(groups)
        if busy := sum(result.is_busy for of_group in results for result in of_group):
            console.say(f"warning: other processes held the cores, so {busy:,} time(s) are marked busy; measure again")
        return results

    def changed_operators(self, changed: Sequence[tuple[Sequence[Entry], float]]) -> list[list[OperatorChange]]:
        """For each base and new entry with their ratio, name the operators whose time differs most."""
        models = self._models or compiling.model_cache()
        with self._workers_for([entry.candidate for entries, _ in changed for entry in entries]) as workers:
            found = [(operators.profile_sides(workers, models, entries), ratio) for entries, ratio in changed]
        return [operators.operator_changes(sides[0], sides[1], ratio) if sides else [] for sides, ratio in found]

    def options_taken(self, candidate: Candidate) -> set[str]:
        """Name those of a candidate's options that its kernel has a keyword for. This imports the kernel."""
        if _kernel_key(candidate) not in self._keywords:
            with self._workers_for([candidate]) as workers:
                self._load(candidate, workers.of(candidate))
        options, keywords = candidate.job.options, self._keywords[_kernel_key(candidate)]
        # Any option may be meant for a kernel that cannot be loaded here.
        return set(options) if keywords is None else options.keys() & keywords

    def require_options_taken(self, candidates: Sequence[Candidate]) -> None:
        """Refuse a kernel that cannot be imported, or an option that no kernel takes, before anything is measured."""
        given = {(candidate.job.family, option) for candidate in candidates for option in candidate.job.options}
        taken = {(candidate.job.family, option) for candidate in candidates for option in self.options_taken(candidate)}
        for family, option in sorted(given - taken):
            raise BadInput(f"{family}.options.{option}: none of the kernels has such a keyword")

    @contextmanager
    def _workers_for(self, candidates: Sequence[Candidate]) -> Iterator[WorkerPool]:
        """Hold the candidates' devices, and end all the workers before letting go of them."""
        workers = WorkerPool(self.servers)
        with hold_devices(candidate.job.hardware for candidate in candidates):
            try:
                yield workers
            finally:
                workers.close_all_but([])

    def _load(self, candidate: Candidate, worker: WorkerHandle, *, goes_on: bool = False) -> None:
        """Have a worker import a kernel, and note its keywords unless they are known."""
        if (key := _kernel_key(candidate)) not in self._keywords:
            try:
                worker.start()
                self._keywords[key] = worker.keywords
            except StepFailed as failure:
                if failure.measurement.status != "unsupported":
                    raise CannotLoad(candidate, str(failure)) from None
                self._keywords[key] = None
            if not goes_on:
                worker.close()

    def _results(self, groups: Sequence[Group]) -> list[list[Result]]:
        ceilings: dict[Candidate, Ceilings | None] = {}

        def result(entry: Entry, key: str) -> Result:
            if entry.candidate not in ceilings:
                ceilings[entry.candidate] = roofline.stored_ceilings(entry.candidate.job)
            kept = self.journal.kept_result(key)
            return kept or build_result(entry, self.journal.rounds(key), ceilings[entry.candidate])

        return [[result(entry, key) for entry, key in group.keys.items()] for group in groups]

    def _renew_ceilings(self, groups: Sequence[Group], results: Sequence[Sequence[Result]]) -> bool:
        """Measure the ceilings that are missing or in doubt, and say whether there were any.

        An implausible result casts doubt on them, because the machine may have been busy when they were measured.
        """
        due: dict[Path, Candidate] = {}
        for candidate in {candidate for group in groups for candidate in group.candidates}:
            if not roofline.stored_ceilings(candidate.job):
                due[roofline.ceilings_file(candidate.job)] = candidate
        for group, own in zip(groups, results, strict=True):
            for candidate, result in zip(group.candidates, own, strict=True):
                if result.status == "implausible":
                    due[roofline.ceilings_file(candidate.job)] = candidate
        for candidate in due.values():
            roofline.measure_ceilings(candidate, self.servers)
        return bool(due)
